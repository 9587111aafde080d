"""Every setting of some methods on every seed, with no tuning. By default they are the paper's."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import ella, td
from gtdella_jax.core.numerics import select
from gtdella_jax.core.status import usable
from gtdella_jax.driver.learn import quadratic
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.driver.runtime.progress import Monitor
from gtdella_jax.uses.bench import Method, Task, grids
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.folder import Folder
from gtdella_jax.uses.bench.methods import ours
from gtdella_jax.uses.bench.methods.linear import each
from gtdella_jax.uses.bench.methods.streaming import streamed
from gtdella_jax.uses.bench.running import Bench
from gtdella_jax.uses.bench.study import Study

FIRST_COLUMNS = "method", "seed", "mu", "lam", "step_size", "aux_step_size", "loss", "diverged"


def sweep(
    domain: str,
    given: Mapping[str, Any],
    compute: Compute,
    monitor: Monitor,
    methods: str = "gtd-ella,gtd0,literal",
    seeds: int = 3,
    seed: int = 0,
    train_tasks: int = 50,
    train_rows: int = Study.train_rows,
    test_tasks: int = 25,
    test_rows: int = 1000,
) -> list[dict[str, Any]]:
    """A row for each method, setting and seed, scored after all of the new tasks' rows.

    Args:
        given: Grids, as for a `Study`.
        methods: The paper's three, whose settings are absolute, or any of compare's.
        seeds: How many independent repeats.
        seed: The first one's seed.
        train_tasks: The library's size.
        train_rows: The transitions of each training task.
        test_tasks: The number of unseen tasks.
        test_rows: The transitions of each of those.
    """
    sizes = {"train_tasks": train_tasks, "train_rows": train_rows, "test_tasks": test_tasks}
    study = Study.of(
        sizes
        | {
            "domains": [domain],
            "methods": named(methods),
            "grids": given,
            "seeds": seeds,
            "seed": seed,
            "rows": test_rows,
            "dtype": compute.dtype,
        }
    )
    bench = Bench(study, compute, Folder(None), monitor, counts=[test_rows])
    [domain] = bench.domains
    tried = {name: grids.settings(grid) for name, grid in bench.axes.items()}
    columns = dict.fromkeys(
        [*FIRST_COLUMNS, *METRICS, *(x for grid in bench.axes.values() for x in grid)]
    )
    return [
        columns
        | {name: choice.shown for name, choice in setting.items()}
        | {
            name: x
            for name, x in zip(METRICS, runs.scores[i, j, -1].tolist(), strict=True)
            if x == x
        }
        | {"method": method, "seed": seed, "diverged": int(runs.diverged[i, j, -1])}
        for method, runs in bench.measure(domain, tried, study.seeds, revisit=False).items()
        for i, seed in enumerate(study.seeds)
        for j, setting in enumerate(tried[method])
    ]


def named(methods: str | None) -> dict[str, Any]:
    """These methods, or else the paper's three."""
    return {name: METHODS.get(name, name) for name in Study(methods=methods or [*METHODS]).methods}


def _gtd0(_: None, task: Task, step_size: Any, aux_step_size: Any) -> Array:
    return streamed(td.learners.gtd0(step_size, aux_step_size), task)


def _literal(task: Task, step_size: Any, aux_step_size: Any) -> tuple[ella.Quadratic, Array]:
    """J expanded without its gradient at GTD(0)'s iterate, or at zero if that diverged."""
    learner, sums = td.learners.gtd0(step_size, aux_step_size), td.moments(task.rows)
    theta, _, status = td.assess(learner.run(learner.init(task.start), task.rows).theta, sums)
    return quadratic(sums, select(usable(status), theta, 0 * theta), gradient_term=False), usable(
        status
    )


def _learn_literal(
    library: Any, tasks: Task, k: int, mu: Any, lam: Any, step_size: Any, aux_step_size: Any
) -> Any:
    return ours.arrived(
        library, jax.vmap(lambda x: _literal(x, step_size, aux_step_size)[0])(tasks), k, mu, lam
    )


def _code_literal(library: Any, task: Task, mu: Any, step_size: Any, aux_step_size: Any) -> Array:
    own, sound = _literal(task, step_size, aux_step_size)
    return jnp.where(sound, task.asked_phi @ ours.coded(library, own, mu), jnp.nan)


def _learn(library: Any, tasks: Task, k: int, mu: Any, lam: Any) -> Any:
    return ours.arrived(library, each(lambda task: ours.quadratic(task, 0.0), tasks), k, mu, lam)


def _code(library: Any, task: Task, mu: Any) -> Array:
    return task.asked_phi @ ours.coded(library, ours.quadratic(task, 0.0), mu)


_PENALTIES: dict[str, list] = {"mu": [3e-8, 1e-5], "lam": [1e-11, 1e-9, 1e-7], "k": [5]}
_STEPS: dict[str, list] = {"step_size": [4.0, 32.0, 256.0], "aux_step_size": [0.004]}
# As in the paper, these settings are absolute, and not relative to the features' scale.
METHODS: Mapping[str, Method] = {
    "gtd-ella": Method(jax.jit(_code), jax.jit(_learn), _PENALTIES),
    "gtd0": Method(jax.jit(_gtd0), None, _STEPS, 16),
    "literal": Method(jax.jit(_code_literal), jax.jit(_learn_literal), _PENALTIES | _STEPS, 16),
}

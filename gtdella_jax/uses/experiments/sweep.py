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
from gtdella_jax.uses.bench import Method, Task, grids
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.methods import ours
from gtdella_jax.uses.bench.methods.linear import each
from gtdella_jax.uses.bench.methods.streaming import streamed
from gtdella_jax.uses.bench.running import Bench

FIRST_COLUMNS = "method", "seed", "mu", "lam", "step_size", "aux_step_size", "loss", "diverged"


def sweep(bench: Bench) -> list[dict[str, Any]]:
    """A row for each method, setting and seed, scored after all of the new tasks' rows."""
    [domain], seeds = bench.domains, bench.study.seeds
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
        for method, runs in bench.measure(domain, tried, seeds, revisit=False).items()
        for i, seed in enumerate(seeds)
        for j, setting in enumerate(tried[method])
    ]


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
    return jnp.where(sound, ours.coded(library, task, own, mu), jnp.nan)


def _learn(library: Any, tasks: Task, k: int, mu: Any, lam: Any) -> Any:
    return ours.arrived(library, each(lambda task: ours.quadratic(task, 0.0), tasks), k, mu, lam)


def _code(library: Any, task: Task, mu: Any) -> Array:
    return ours.coded(library, task, ours.quadratic(task, 0.0), mu)


_PENALTIES: dict[str, list] = {"mu": [3e-8, 1e-5], "lam": [1e-11, 1e-9, 1e-7], "k": [5]}
_STEPS: dict[str, list] = {"step_size": [4.0, 32.0, 256.0], "aux_step_size": [0.004]}
# As in the paper, these settings are absolute, and not relative to the features' scale.
METHODS: Mapping[str, Method] = {
    "gtd-ella": Method(jax.jit(_code), jax.jit(_learn), _PENALTIES),
    "gtd0": Method(jax.jit(_gtd0), None, _STEPS, 16),
    "literal": Method(jax.jit(_code_literal), jax.jit(_learn_literal), _PENALTIES | _STEPS, 16),
}

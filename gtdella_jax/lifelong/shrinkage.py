"""The default estimator over a model's tasks.

The prior is learned in rounds, and a round tallies every task of the library. To keep the cost
of an update from growing with the library, a round is spread over as many updates as it takes:
each tallies a fixed number of batches, and the prior advances whenever a round completes.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax import shrinkage, td
from gtdella_jax._numerics import add, map_present
from gtdella_jax.errors import SettingError
from gtdella_jax.lifelong.batching import capacity, frozen, joined, stack, zeros
from gtdella_jax.lifelong.model import Estimates, Method, Model, Task
from gtdella_jax.lifelong.passes import fold
from gtdella_jax.logs import Logs
from gtdella_jax.shrinkage.library import FIRST_ROUNDS, SECOND_ROUNDS
from gtdella_jax.status import Status

MAX_FEATURES = 1024
_BATCH = 64
# A library this small is refitted from scratch at every update.
_SMALL = 16
# A fit's early rounds use a sample of this many tasks, and only its last rounds use them all.
_SAMPLE = 256
_FULL_ROUNDS = 3


class Library(NamedTuple):
    """The prior, and the round in progress.

    Batch j of a round is every `stride`-th member from the j-th on, and `tally` adds up the
    first `done` batches.
    """

    prior: shrinkage.Prior
    tally: shrinkage.Tally
    stride: Any
    done: Any


class State(NamedTuple):
    """What the estimator keeps of a task besides its moments."""

    errors: shrinkage.Errors
    noise: shrinkage.Noise


@dataclass(frozen=True)
class Shrinkage(Method):
    """θ = m + Ls + r, with nothing to tune."""

    name = "shrinkage"

    def empty(self, d: int) -> tuple[Library, State, shrinkage.Evidence]:
        if d > MAX_FEATURES:
            raise SettingError(
                f"{d:,} features is past the default method's limit of {MAX_FEATURES:,}; "
                f"use fewer, or method='paper'"
            )
        return _empty(d)

    @staticmethod
    def add_rows(sums: tuple[td.Moments, State], rows: td.Transitions) -> tuple[td.Moments, State]:
        moments, state = sums
        errors = add(state.errors, shrinkage.error_sums(rows))
        return td.merge(moments, td.moments(rows)), state._replace(errors=errors)

    def discounted(self, state: State, retain: float) -> State:
        return jax.tree.map(lambda total: frozen(retain * total), state)

    def absorb(
        self, model: Model, logs: Logs, visited: dict[str, Task], learn: bool
    ) -> tuple[Library, dict[str, Task]]:
        library, changed = model.library, {}
        for name, task in visited.items():
            if learn:
                task = task._replace(member=True, contribution=None)
            elif task.member and task.contribution is None:
                task = task._replace(contribution=_evidence(model.tasks[name]))
            changed[name] = _checked(task)
        if all(task.status.failed for task in changed.values()):
            return library, changed

        afresh = learn and (size := len(_members(model, changed))) <= max(_SMALL, 2 * len(changed))
        if afresh:
            library = _begin(library, _members(model, changed))
        changed |= self._with_noise(library, model, logs, changed)
        if afresh:
            library = _finish(library, _members(model, changed))
        elif learn:
            # As much work for each new task as in a fit, and more while a round is one batch.
            steps = math.ceil(SECOND_ROUNDS * len(changed) / _BATCH) + (size <= _BATCH)
            library = _sweep(library, _members(model, changed), steps)
        return library, changed

    def relearn(self, model: Model) -> tuple[Library, dict[str, Task]]:
        members = _members(model, {})
        return _finish(_begin(model.library, members), members), {}

    def estimate(self, library: Library, tasks: Sequence[Task]) -> Estimates:
        prior = library.prior
        size, parts = min(_BATCH, capacity(len(prior.mean))), []
        for first in range(0, len(tasks), size):
            run = [_evidence(task) for task in tasks[first : first + size]]
            parts.append(_estimates(prior, stack(run, size), np.arange(size) < len(run)))
        theta, codes, residuals, stranger, status = joined(parts, len(tasks))
        mean, basis = map(np.array, _parts(prior))
        used = np.asarray(prior.loadings).any(0)
        return Estimates(mean, basis[:, used], codes[:, used], residuals, theta, stranger, status)

    def covariance(self, library: Library, task: Task) -> np.ndarray:
        return np.asarray(_covariance(library.prior, _evidence(task)))

    def newcomer(self, library: Library, blank: Task) -> Task:
        return blank._replace(gamma=float(library.prior.gamma))

    def _with_noise(
        self, library: Library, model: Model, logs: Logs, tasks: dict[str, Task]
    ) -> dict[str, Task]:
        """The second pass: add the new rows' noise, at each task's estimate."""
        found = self.estimate(library, list(tasks.values()))
        thetas = dict(zip(tasks, found.theta, strict=True))
        no_trace = np.zeros(model.d + 1)

        def start(name: str) -> tuple:
            return tasks[name].state.noise, thetas[name], tasks[name].moments.rows, no_trace

        return {
            name: _checked(tasks[name]._replace(state=tasks[name].state._replace(noise=noise)))
            for name, (noise, *_) in fold(logs, model.features, _add_noise, start).items()
        }


def _evidence(task: Task) -> shrinkage.Evidence:
    gamma: Any = np.float64(task.gamma)
    return shrinkage.Evidence(task.moments, task.state.errors, task.state.noise, gamma)


def _checked(task: Task) -> Task:
    """The task, marked as failed if a sum has overflowed. Any that has shows in one of these."""
    errors, noise = task.state
    totals = errors.reward_reward, errors.psi_psi.trace(), task.moments.sum_c.trace(), noise.fourth
    sound = all(abs(total) < 1e150 for total in totals)
    return task if sound else task._replace(status=Status.NOT_FINITE)


def _members(model: Model, changed: Mapping[str, Task]) -> list[Task]:
    sound = {name: task for name, task in changed.items() if not task.status.failed}
    return [task for task in {**model.tasks, **sound}.values() if task.member]


def _batch(members: Sequence[Task], first: int, stride: int) -> shrinkage.Evidence:
    """Every `stride`-th member. Unlike a run of neighbours, that is a fair sample."""
    chosen = [task.contribution or _evidence(task) for task in members[first::stride][:_BATCH]]
    return stack(chosen, _BATCH)


def _stride(members: Sequence[Task], size: int = _BATCH) -> int:
    return math.ceil(len(members) / size)


def _rounds(library: Library, members: Sequence[Task], rounds: int) -> Library:
    return _sweep(_restarted(library, library.prior), members, rounds * _stride(members))


def _restarted(library: Library, prior: shrinkage.Prior) -> Library:
    return Library(prior, jax.tree.map(np.zeros_like, library.tally), np.int64(0), np.int64(0))


def _begin(library: Library, members: Sequence[Task]) -> Library:
    """A first prior, good enough to measure the noise at."""
    if not members:
        return jax.tree.map(np.zeros_like, library)
    sample = members[:: _stride(members, _SAMPLE)]
    stride = _stride(sample)
    pooled = _total(_pool(_batch(sample, first, stride)) for first in range(stride))
    return _rounds(_restarted(library, _start(pooled)), sample, FIRST_ROUNDS)


def _finish(library: Library, members: Sequence[Task]) -> Library:
    if not members:
        return library
    sample = members[:: _stride(members, _SAMPLE)]
    return _rounds(_rounds(library, sample, SECOND_ROUNDS - _FULL_ROUNDS), members, _FULL_ROUNDS)


def _sweep(library: Library, members: Sequence[Task], steps: int) -> Library:
    """Tally this many batches, and advance the prior at the end of each round."""
    for _ in range(steps):
        prior, tally, stride, done = library
        stride = int(stride) or _stride(members)
        tally = _merge(tally, _tally(prior, _batch(members, int(done), stride)))
        library = Library(prior, tally, np.int64(stride), done + 1)
        if library.done == stride:
            library = _restarted(library, _advance(prior, tally))
    return library


def _total(parts: Iterable[Any]) -> Any:
    return functools.reduce(_add, parts)


def _add_noise(carry: tuple, rows: td.Transitions) -> tuple:
    noise, theta, length, trace = carry
    more, trace = shrinkage.noise_sums(rows, theta, length, trace)
    return add(noise, more), theta, length, trace


_add = jax.jit(add)
_merge = jax.jit(shrinkage.merge)
_parts = jax.jit(shrinkage.parts)
_pool = jax.jit(shrinkage.pool)
_start = jax.jit(shrinkage.start)
_tally = jax.jit(shrinkage.tally)
_advance = jax.jit(shrinkage.advance)
_covariance = jax.jit(shrinkage.covariance)


@jax.jit
def _estimates(
    prior: shrinkage.Prior, tasks: shrinkage.Evidence, present: Array
) -> shrinkage.Estimate:
    return map_present(functools.partial(shrinkage.estimate, prior), tasks, present)


@functools.cache
def _empty(d: int) -> tuple[Library, State, shrinkage.Evidence]:
    def shapes() -> tuple[Library, State, shrinkage.Evidence]:
        task = shrinkage.empty_evidence(d)
        tasks = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (_BATCH, *leaf.shape)), task)
        prior, count = shrinkage.start(shrinkage.pool(tasks)), jnp.zeros((), int)
        library = Library(prior, shrinkage.tally(prior, tasks), count, count)
        return library, State(task.errors, task.noise), task

    return zeros(jax.eval_shape(shapes))

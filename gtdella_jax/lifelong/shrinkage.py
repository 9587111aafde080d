"""The default estimator over a model's tasks."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gtdella_jax import shrinkage, td
from gtdella_jax._numerics import add
from gtdella_jax.errors import SettingError
from gtdella_jax.lifelong.batching import frozen, zeros
from gtdella_jax.lifelong.hosts import Team
from gtdella_jax.lifelong.model import Estimates, Method, Model, Task
from gtdella_jax.lifelong.passes import fold
from gtdella_jax.lifelong.rounds import BATCH, Batches, Library, Rounds, deal, evidence
from gtdella_jax.logs import Logs
from gtdella_jax.shrinkage.library import SECOND_ROUNDS
from gtdella_jax.shrinkage.prior import empty_prior
from gtdella_jax.shrinkage.tallies import empty_tally
from gtdella_jax.status import Status

MAX_FEATURES = 1024
# A library this small is refitted from scratch at every update.
_SMALL = 16
# The largest sum that leaves room for the algebra, by the bytes in a number.
_LARGEST = {4: 1e30, 8: 1e150}


class State(NamedTuple):
    """What the estimator keeps of a task besides its moments."""

    errors: shrinkage.Errors
    noise: shrinkage.Noise


@dataclass(frozen=True)
class Shrinkage(Method):
    """θ = m + Ls + r, with nothing to tune."""

    name = "shrinkage"

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        at_once = min(model.compute.threads, math.ceil(tasks / BATCH))
        return 4 * tasks * model.d**2, 16 * BATCH * at_once * model.d**2

    def empty(self, d: int, dtype: str) -> tuple[Library, State, shrinkage.Evidence]:
        if d > MAX_FEATURES:
            raise SettingError(
                f"{d:,} features is past the default method's limit of {MAX_FEATURES:,}; "
                f"use fewer, or method='paper'"
            )
        return _empty(d, dtype)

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
        changed, rounds = _entered(model, visited, learn), Rounds(model.compute)
        if all(task.status.failed for task in changed.values()):
            return model.library, changed
        if not learn:
            return model.library, _with_noise(model, model.library, logs, changed)
        if (size := len(_members(model, changed))) <= max(_SMALL, 2 * len(changed)):
            return self._fit(model, logs, changed, rounds, lambda new: deal(_members(model, new)))

        changed = _with_noise(model, model.library, logs, changed)
        # As much work for each new task as in a fit, and more while a round is one batch.
        steps = math.ceil(SECOND_ROUNDS * len(changed) / BATCH) + (size <= BATCH)
        return rounds.sweep(model.library, _members(model, changed), steps), changed

    def share(self, team: Team) -> Sequence[str]:
        return [name for batch in deal(team.roster)[team.index :: team.size] for name in batch]

    def absorb_as(
        self, team: Team, model: Model, logs: Logs, visited: dict[str, Task]
    ) -> tuple[Library, dict[str, Task]]:
        def batches(tasks: Mapping[str, Task]) -> Batches:
            sound = _sound(tasks)
            return [[sound[name] for name in run if name in sound] for run in deal(team.roster)]

        changed = _entered(model, visited, learn=True)
        return self._fit(model, logs, changed, Rounds(model.compute, team), batches)

    def relearn(self, model: Model) -> tuple[Library, dict[str, Task]]:
        rounds, batches = Rounds(model.compute), deal(_members(model, {}))
        return rounds.finish(rounds.begin(model.empty[0], batches), batches), {}

    def estimate(self, model: Model, tasks: Sequence[Task], variance: bool = False) -> Estimates:
        prior = model.library.prior
        if variance:
            found, variances = _each(model, prior, _with_variance, tasks)
        else:
            found, variances = _each(model, prior, shrinkage.estimate, tasks), None
        theta, codes, residuals, stranger, status = found
        mean, basis = map(np.array, _parts(prior))
        used = prior.loadings.any(0)
        return Estimates(
            mean, basis[:, used], codes[:, used], residuals, theta, stranger, variances, status
        )

    def posterior(self, model: Model, task: Task) -> tuple[np.ndarray, np.ndarray]:
        found, covariance = _posterior(model.library.prior, evidence(task))
        return np.asarray(found.theta, float), np.asarray(covariance, float)

    def newcomer(self, model: Model) -> Task:
        return model.blank_task()._replace(gamma=float(model.library.prior.gamma))

    def _fit(
        self,
        model: Model,
        logs: Logs,
        changed: dict[str, Task],
        rounds: Rounds,
        batches: Callable[[Mapping[str, Task]], Batches],
    ) -> tuple[Library, dict[str, Task]]:
        library = rounds.begin(model.empty[0], batches(changed))
        changed = _with_noise(model, library, logs, changed)
        return rounds.finish(library, batches(changed)), changed


def _entered(model: Model, visited: dict[str, Task], learn: bool) -> dict[str, Task]:
    """The tasks, marked with what the library is to hold of them."""
    changed = {}
    for name, task in visited.items():
        if learn:
            task = task._replace(member=True, contribution=None)
        elif task.member and task.contribution is None:
            task = task._replace(contribution=evidence(model.tasks[name]))
        changed[name] = _checked(task)
    return changed


def _with_noise(
    model: Model, library: Library, logs: Logs, tasks: dict[str, Task]
) -> dict[str, Task]:
    """The second pass: add the new rows' noise, at each task's estimate."""
    if not tasks:
        return tasks
    found = _each(model, library.prior, shrinkage.estimate, list(tasks.values()))
    thetas = dict(zip(tasks, found.theta, strict=True))
    no_trace = np.zeros(model.d + 1, model.compute.dtype)

    def start(name: str) -> tuple:
        return tasks[name].state.noise, thetas[name], tasks[name].moments.rows, no_trace

    ends = fold(model, logs, _add_noise, start, "Measuring noise")
    return {
        name: _checked(task._replace(state=task.state._replace(noise=ends[name][0])))
        for name, task in tasks.items()
    }


def _each(model: Model, prior: shrinkage.Prior, function: Callable, tasks: Sequence[Task]) -> Any:
    records = [evidence(task) for task in tasks]
    return model.compute.each(function, shared=prior, records=records, d=model.d)


def _checked(task: Task) -> Task:
    """The task, marked as failed if a sum has overflowed. Any that has shows in one of these."""
    errors, noise = task.state
    totals = errors.reward_reward, errors.psi_psi.trace(), task.moments.sum_c.trace(), noise.fourth
    return (
        task
        if sum(map(float, totals)) < _LARGEST[noise.fourth.itemsize]
        else task._replace(status=Status.NOT_FINITE)
    )


def _sound(tasks: Mapping[str, Task]) -> dict[str, Task]:
    return {name: task for name, task in tasks.items() if not task.status.failed}


def _members(model: Model, changed: Mapping[str, Task]) -> list[Task]:
    return [task for task in {**model.tasks, **_sound(changed)}.values() if task.member]


def _add_noise(carry: tuple, rows: td.Transitions) -> tuple:
    noise, theta, length, trace = carry
    more, trace = shrinkage.noise_sums(rows, theta, length, trace)
    return add(noise, more), theta, length, trace


def _with_variance(
    prior: shrinkage.Prior, task: shrinkage.Evidence
) -> tuple[shrinkage.Estimate, Array]:
    found, covariance = shrinkage.posterior(prior, task)
    phi = task.moments.mean_phi
    return found, (jax.numpy.outer(phi, phi) * covariance).sum()


_parts = jax.jit(shrinkage.parts)
_posterior = jax.jit(shrinkage.posterior)


@functools.cache
def _empty(d: int, dtype: str) -> tuple[Library, State, shrinkage.Evidence]:
    prior, tally, task = zeros(
        lambda: (
            empty_prior(d, dtype),
            empty_tally(d, BATCH, dtype),
            shrinkage.empty_evidence(d, dtype),
        )
    )
    return Library(prior, tally, np.int64(0), np.int64(0)), State(task.errors, task.noise), task

"""The default method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import shrinkage
from gtdella_jax.core.shrinkage.library import SECOND_ROUNDS
from gtdella_jax.core.shrinkage.tallies import BATCH
from gtdella_jax.core.shrinkage.task import LIBRARY_ROWS
from gtdella_jax.core.status import Status
from gtdella_jax.core.td import changes
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.method import SUMS, Lesson, Method
from gtdella_jax.driver.learn.passes import Pass, Run
from gtdella_jax.driver.learn.rounds import Rounds, deal, evidence
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Estimate, Task
from gtdella_jax.driver.runtime.hosts import Team
from gtdella_jax.errors import SettingError

MAX_FEATURES = 1024
# A library this small is refitted from scratch at every update.
_SMALL = 16
# The largest sum that leaves room for the algebra.
_LARGEST = {"float32": 1e30, "float64": 1e150}

# The prior, and whether the task step is to find the covariance too.
_Shared = tuple[shrinkage.Prior, bool]


@dataclass(frozen=True)
class Shrinkage(Method):
    """θ = m + Ls + r, with nothing to tune."""

    name = "shrinkage"
    additive = ("moments", "state")

    @staticmethod
    def add_rows(task: Task, run: Run) -> Task:
        errors = run.added(task.state.errors, shrinkage.error_sums(run.rows))
        return Method.add_rows(task, run)._replace(state=task.state._replace(errors=errors))

    def prior(self, model: Model) -> _Shared:
        return model.library.prior, True

    @staticmethod
    def parts(prior: _Shared) -> tuple[Array, Array, Array]:
        return *shrinkage.parts(prior[0]), prior[0].loadings.any(0)

    @staticmethod
    def estimate(prior: _Shared, task: Task) -> Estimate:
        task = task._replace(gamma=jnp.where(task.moments.rows > 0, task.gamma, prior[0].gamma))
        found, covariance = shrinkage.posterior(prior[0], evidence(task), prior[1])
        misfit, noise = shrinkage.variances(prior[0], evidence(task), found.theta)
        return Estimate(
            found.theta, found.code, covariance, misfit, noise, found.stranger, found.status
        )

    @staticmethod
    def informed(prior: _Shared, clue: Array) -> _Shared:
        return prior[0]._replace(mean=prior[0].mean + clue), prior[1]

    def learn(self, model: Model, lesson: Lesson) -> Model:
        model = _entered(_screened(model, lesson), lesson)
        given, members = len(lesson.sound(model)[1]), model.tasks.columns.member.sum()
        given, members = np.sum(lesson.team.gather((given, int(members))), 0)
        if lesson.logs and lesson.team.size == 1 and not given:
            return model
        if not lesson.teaches:
            return _with_noise(model.library, model, lesson)
        if not lesson.logs or members <= max(_SMALL, 2 * given):
            library, model = shrinkage.schedule(
                Rounds(model, lesson).start(),
                model,
                lambda library, model, *how: Rounds(model, lesson).whole(library, *how),
                lambda library, model: _with_noise(library, model, lesson),
            )
            return estimates.moved(replace(model, library=library))

        model = _with_noise(model.library, model, lesson)
        if lesson.team.size > 1:
            # Hosts cannot keep a round half done between them, so they run whole ones.
            count = math.ceil(SECOND_ROUNDS * given / members)
            library = Rounds(model, lesson).whole(
                model.emptied.library._replace(prior=model.library.prior), count, False
            )
            return estimates.moved(replace(model, library=library))
        # As much work for each new task as in a fit, and more while a round is one batch.
        steps = math.ceil(SECOND_ROUNDS * given / BATCH) + int(members <= BATCH)
        swept = replace(model, library=Rounds(model, lesson).sweep(steps))
        return swept if swept.library.prior is model.library.prior else estimates.moved(swept)

    def step_noise(self, model: Model, rows: np.ndarray, theta: np.ndarray) -> np.ndarray:
        prior, columns = model.library.prior, model.tasks.columns
        square, cross, outer = columns.state.take(rows, lambda x: x.errors)
        total = square - np.vecdot(theta, 2 * cross - np.matvec(outer, theta))
        # With heavy tails, a task's own rows take longer to show how large its errors can be.
        borrowed = LIBRARY_ROWS * prior.heaviness
        return (total.clip(0) + borrowed * prior.variance) / (
            columns.moments.take(rows, lambda x: x.rows) + borrowed
        )

    def patience(self, model: Model) -> float:
        return changes.DRIFTING if model.fading else 1.0

    def share(self, names: Sequence[str], team: Team) -> Sequence[str]:
        return [name for batch in deal(names)[team.index :: team.size] for name in batch]

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        if model.d > MAX_FEATURES:
            raise SettingError(
                f"{model.d:,} features is past the default method's limit of {MAX_FEATURES:,}; "
                f"use fewer, or method='paper'"
            )
        at_once = min(model.compute.threads, math.ceil(tasks / BATCH))
        return 5 * tasks * model.d**2, 16 * BATCH * at_once * model.d**2


def _entered(model: Model, lesson: Lesson) -> Model:
    """The model, marked with what the library is to hold of the lesson's tasks."""
    (_, rows), columns = lesson.sound(model), model.tasks.columns
    if lesson.teaches:
        return model.put(rows, member=True, contribution=None)
    held = rows[columns.member[rows] & ~columns.contribution.written[rows]]
    return model.put(held, contribution=evidence(lesson.before.take(held, *SUMS)))


def _with_noise(library: shrinkage.Library, model: Model, lesson: Lesson) -> Model:
    """The second pass: add the new rows' noise, at each task's estimate."""
    (_, rows), columns = lesson.sound(model), model.tasks.columns
    if not len(rows):
        return model
    found = estimates.each(model, Shrinkage.estimate, (library.prior, False), rows)
    thetas, state = np.concatenate([x.theta for x in found]), columns.state.take(rows)
    lengths = columns.moments.take(rows, lambda moments: moments.rows)
    start = state.noise, thetas, lengths, np.zeros((len(rows), model.d + 3), thetas.dtype)
    noise, *_ = lesson.read(model, start, Pass("Measuring noise", _add_noise))
    return _screened(model.put(rows, state=state._replace(noise=noise)), lesson)


def _add_noise(carry: tuple, run: Run) -> tuple:
    noise, theta, length, trace = carry
    more, trace = shrinkage.noise_sums(run.rows, theta, length, trace)
    return run.added(noise, more), theta, length, trace


def _screened(model: Model, lesson: Lesson) -> Model:
    """The model without new rows that overflowed a sum. Any that has shows in one of these."""
    (_, rows), columns = lesson.sound(model), model.tasks.columns
    sizes = (
        *columns.state.take(rows, lambda x: (x.errors.reward_reward, x.noise.fourth)),
        columns.state.take(rows, lambda x: x.errors.psi_psi.diagonal(0, -2, -1)).max(1),
        columns.moments.take(rows, lambda x: x.sum_c.diagonal(0, -2, -1)).max(1),
    )
    sound = np.max(sizes, 0) < _LARGEST[model.compute.dtype]
    return lesson.judged(model, np.where(sound, Status.OK, Status.NOT_FINITE))

"""The default method on learned features."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import network as core
from gtdella_jax.core.features import Network
from gtdella_jax.core.numerics import add, all_finite, nonzero, precise
from gtdella_jax.core.status import Status, flag
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.method import Lesson, Method
from gtdella_jax.driver.learn.passes import Run
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Estimate, Task
from gtdella_jax.driver.runtime.batching import joined, runs
from gtdella_jax.driver.runtime.compiling import compiled

_Shared = tuple[Network, core.Prior]


@dataclass(frozen=True)
class Learned(Method):
    """Each task's weights from the GTD objective, under the network's own prior.

    A task's contribution is its part in the library's tally, which an update replaces.
    """

    name, label = "learned", "shrinkage"
    additive = ("moments", "state")

    @staticmethod
    def add_rows(task: Task, run: Run) -> Task:
        state = core.add_rows(run.features, task.state, run.rows, run.spread)
        return Method.add_rows(task, run)._replace(state=state)

    def prior(self, model: Model) -> tuple:
        return jax.device_get(_prior(model.features, model.library))

    @staticmethod
    def parts(prior: _Shared) -> tuple[Array, Array, Array]:
        network, library = prior
        return library.mean, jnp.sqrt(network.variances[0]) * library.root, library.used

    @staticmethod
    @precise
    def estimate(prior: _Shared, task: Task) -> Estimate:
        network, library = prior
        found = core.solve(
            network, core.blend(network, task.state.sums), library.mean, library.root
        )
        (doubt, misfit, noise), root = (
            found.error * network.variances,
            library.root @ found.spread.T,
        )
        return Estimate(
            theta=found.theta,
            code=found.code / jnp.sqrt(network.variances[0]),
            covariance=doubt * root @ root.T,
            misfit=misfit,
            noise=noise,
            stranger=core.stranger(library, found),
            status=flag(~all_finite(found), Status.NOT_FINITE),
        )

    @staticmethod
    def informed(prior: _Shared, clue: Array) -> _Shared:
        return prior[0], prior[1]._replace(mean=prior[1].mean + clue)

    def learn(self, model: Model, lesson: Lesson) -> Model:
        _, rows = lesson.sound(model)
        if len(rows):
            model = lesson.judged(model, joined(estimates.each(model, _screen, None, rows)))
            _, rows = lesson.sound(model)
        if not lesson.teaches or (lesson.logs and lesson.team.size == 1 and not len(rows)):
            return model
        tally = change = model.emptied.library
        if lesson.logs is None:
            rows = np.flatnonzero(model.tasks.columns.member & model.tasks.columns.state.written)
            model = model.put(rows, contribution=None)
        else:
            tally = model.library
        if len(rows):
            before = _total(model, rows)
            found = joined(estimates.each(model, _contribution, model.features, rows))
            model = model.put(rows, member=True, contribution=found)
            change = jax.tree.map(np.subtract, _total(model, rows), before)
        return estimates.moved(replace(model, library=add(tally, lesson.team.total(change))))

    def step_noise(self, model: Model, rows: np.ndarray, theta: np.ndarray) -> np.ndarray:
        network: Any = model.features
        noise = model.tasks.columns.estimate.take(rows, lambda x: x.noise + x.misfit)
        return (noise * network.usual_error / nonzero(network.variances[1:].sum())).astype(
            theta.dtype
        )

    def patience(self, model: Model) -> float:
        return float(core.patience(model.features))  # type: ignore[arg-type]

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        return 11 * tasks * model.d**2, 40 * model.compute.capacity(model.d) * model.d**2


def _total(model: Model, rows: np.ndarray) -> core.Tally:
    """The sum of these tasks' contributions."""
    parts = (model.tasks.columns.contribution.take(run) for run in runs(rows, 4096))
    sums = (jax.tree.map(lambda x: x.sum(0), part) for part in parts)
    return functools.reduce(add, sums, model.emptied.library)


def _screen(_: None, task: Task) -> Array:
    """Whether the task's sums leave room for the algebra, which squares them."""
    return flag(~all_finite(jax.tree.map(jnp.square, task.state)), Status.NOT_FINITE)


def _contribution(network: Network, task: Task) -> core.Tally:
    return core.contribution(network, core.blend(network, task.state.sums))


@compiled
def _prior(network: Network, tally: core.Tally) -> _Shared:
    return network, core.prior(network, tally)

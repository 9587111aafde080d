"""The estimator for given features."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import shrinkage, td
from gtdella_jax.core.learners.method import Estimate, Method, Run, Summed
from gtdella_jax.core.learners.slots import Info, Learner, each_task, sound
from gtdella_jax.core.linalg import inverse_root
from gtdella_jax.core.numerics import add, select
from gtdella_jax.core.shrinkage import Evidence, Prior
from gtdella_jax.core.shrinkage.library import SECOND_ROUNDS
from gtdella_jax.core.shrinkage.prior import LIBRARY_ROWS
from gtdella_jax.core.shrinkage.tallies import BATCH
from gtdella_jax.core.status import Status, flag
from gtdella_jax.core.td import Steps

MAX_FEATURES = 1024
# The largest sum that leaves room for the algebra.
LARGEST = {"float32": 1e30, "float64": 1e150}


def evidence(task: Summed) -> Evidence:
    """A task, or stacked ones, as `shrinkage` takes it."""
    return Evidence(task.moments, *task.state, task.gamma.astype(task.moments.rows.dtype))  # type: ignore[call-arg]


@dataclass(frozen=True)
class Shrinkage(Method):
    """θ = m + Ls + r, with nothing to tune."""

    name = "shrinkage"

    @staticmethod
    def add_rows(task: Summed, run: Run) -> Summed:
        errors = run.added(task.state.errors, shrinkage.error_sums(run.rows))
        return Method.add_rows(task, run)._replace(state=task.state._replace(errors=errors))

    @staticmethod
    def screen(task: Summed) -> Array:
        errors = task.state.errors
        size = errors.reward_reward + jnp.trace(errors.psi_psi) + jnp.trace(task.moments.sum_c)
        return flag(~(size < LARGEST[size.dtype.name]), Status.NOT_FINITE)

    def prior(self, features: Any, library: shrinkage.Library) -> Prior:
        return library.prior

    @staticmethod
    def parts(prior: Prior) -> tuple[Array, Array, Array]:
        return *shrinkage.parts(prior), prior.loadings.any(0)

    @staticmethod
    def estimate(prior: Prior, task: Summed) -> Estimate:
        (theta, code, _, stranger, status), covariance = shrinkage.posterior(prior, evidence(task))
        misfit, noise = shrinkage.variances(prior, evidence(task), theta)
        return Estimate(theta, code, covariance, misfit, noise, stranger, status)

    @staticmethod
    def informed(prior: Prior, clue: Array) -> Prior:
        return prior._replace(mean=prior.mean + clue)

    @staticmethod
    def step_noise(prior: Prior, task: Summed, theta: Array) -> Array:
        # With heavy tails, a task's own rows take longer to show how large its errors can be.
        borrowed = LIBRARY_ROWS * prior.heaviness
        total = task.state.errors.at(theta) + borrowed * prior.variance
        return total / (task.moments.rows + borrowed)

    def footprint(self, tasks: int, batch: int, threads: int) -> tuple[int, int]:
        return 5 * tasks, 16 * BATCH * min(threads, math.ceil(tasks / BATCH))


class State(NamedTuple):
    """The library's prior, and each slot's sums."""

    prior: Prior
    tasks: Summed


@dataclass(frozen=True, eq=False)
class Shrunk(Learner):
    """`Shrinkage` on a fixed number of tasks."""

    features: Callable[[Array], Array]
    obs_size: int
    tasks: int
    method = Shrinkage()

    def init(self, key: Array) -> State:
        phi = self.features(jnp.zeros((1, self.obs_size)))
        blank = self.stacked(shrinkage.evidence(td.transitions(phi, 0, phi, 0, mask=False)))
        covered, own = shrinkage.reach(0 * phi), shrinkage.State(blank.errors, blank.noise)
        prior = shrinkage.start(shrinkage.pool(covered, blank), covered)
        return State(prior, Summed(blank.gamma, blank.moments, own))

    def step(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        """A round of the library step; or a whole fit, whenever the rows have doubled."""
        (old, tasks), info = self.adapt(state, task, steps)
        sums = jax.tree.map(lambda x: x.sum(0), tasks.moments)
        # The states that the values must suit are all those that any task has visited.
        root, _, _ = inverse_root(sums.c)
        covered = shrinkage.Reach(sums.c, root @ (sums.mean_phi @ root))
        fresh = sums.rows >= 2 * state.tasks.moments.rows.sum()
        vague = shrinkage.start(shrinkage.pool(covered, evidence(tasks)), covered)
        prior = select(fresh, vague, old._replace(reach=covered))
        prior = shrinkage.learn(prior, evidence(tasks), jnp.where(fresh, SECOND_ROUNDS, 1))

        def measured(own: Summed, steps: Steps) -> tuple[Summed, Info]:
            theta = shrinkage.estimate(prior, evidence(own)).theta
            noise, _ = shrinkage.noise_sums(self.rows(steps), theta, own.moments.rows)
            new = own._replace(state=own.state._replace(noise=add(own.state.noise, noise)))
            return sound(own, new, flag(~jnp.isfinite(noise.fourth), Status.NOT_FINITE))

        tasks, _ = each_task(measured, tasks, task, self.checked(task, steps))
        return State(prior, tasks), info._replace(trained=jnp.bool_(True))

    def prior(self, state: State) -> Prior:
        return state.prior

"""The estimator for given features, as pure functions over one state."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.learners.base import Info, Learner, each_task, looked_up, sound
from gtdella_jax.core.linalg import inverse_root
from gtdella_jax.core.numerics import add, precise, select
from gtdella_jax.core.shrinkage.bounds import Reach, reach
from gtdella_jax.core.shrinkage.evidence import Evidence, evidence, noise_sums
from gtdella_jax.core.shrinkage.library import SECOND_ROUNDS, learn, start
from gtdella_jax.core.shrinkage.prior import Prior, pool
from gtdella_jax.core.shrinkage.task import estimate, posterior, variances
from gtdella_jax.core.td import Steps


class State(NamedTuple):
    """The library's prior, and each slot's evidence."""

    prior: Prior
    tasks: Evidence


@dataclasses.dataclass(frozen=True, eq=False)
class Shrunk(Learner):
    """θ = m + Ls + r on given features, with nothing to tune."""

    features: Callable[[Array], Array]
    obs_size: int
    tasks: int

    def init(self, key: Array) -> State:
        phi = self.features(jnp.zeros((1, self.obs_size)))
        blank = self.stacked(evidence(td.transitions(phi, 0, phi, 0, mask=False)))
        covered = reach(0 * phi)
        return State(start(pool(covered, blank), covered), blank)

    def step(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        """A round of the library step; or a whole fit, whenever the rows have doubled."""
        tasks, info = self._added(None, state.tasks, task, steps)
        sums = jax.tree.map(lambda x: x.sum(0), tasks.moments)
        # The states that the values must suit are all those that any task has visited.
        root, _, _ = inverse_root(sums.c)
        covered = Reach(sums.c, root @ (sums.mean_phi @ root))
        fresh = sums.rows >= 2 * state.tasks.moments.rows.sum()
        prior = select(
            fresh, start(pool(covered, tasks), covered), state.prior._replace(reach=covered)
        )
        prior = learn(prior, tasks, jnp.where(fresh, SECOND_ROUNDS, 1))
        tasks, info = self._added(prior, state.tasks, task, steps)
        return State(prior, tasks), info._replace(trained=jnp.bool_(True))

    def adapt(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        tasks, info = self._added(state.prior, state.tasks, task, steps)
        return state._replace(tasks=tasks), info

    @precise
    def moments(self, state: State, task: Any, obs: Array) -> tuple[Array, Array, Array, Any]:
        own, phi = looked_up(state.tasks, task), self.features(obs)
        # LAPACK may not return on NaN, so a slot that there is not is solved as an empty one.
        unknown, own = 0 * own.gamma, jax.tree.map(jnp.nan_to_num, own)
        own = own._replace(gamma=jnp.where(own.moments.rows > 0, own.gamma, state.prior.gamma))
        found, covariance = posterior(state.prior, own)
        misfit, noise = variances(state.prior, own, found.theta)
        return phi @ found.theta + unknown, jnp.vecdot(phi @ covariance, phi) + misfit, noise, 101

    def _added(
        self, prior: Prior | None, tasks: Evidence, task: Any, steps: Steps
    ) -> tuple[Evidence, Info]:
        return each_task(
            functools.partial(self._one, prior), tasks, task, self.checked(task, steps)
        )

    def _one(self, prior: Prior | None, old: Evidence, steps: Steps) -> tuple[Evidence, Info]:
        """With a prior, the rows' noise is measured too, at the estimate that they lead to."""
        rows = steps.transitions(self.features(steps.obs), self.features(steps.next_obs))
        more = evidence(rows)
        new = add(old, more)._replace(gamma=jnp.maximum(old.gamma, more.gamma))
        new, info = sound(old, new, new)
        if prior is None:
            return new, info
        noise, _ = noise_sums(rows, estimate(prior, new).theta, new.moments.rows)
        return sound(old, new._replace(noise=add(old.noise, noise)), (more, noise))

"""Model-based policy iteration, as in the paper: act by looking ahead on the learned values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.numerics import precise, select
from gtdella_jax.driver import learn
from gtdella_jax.driver.logs import Logs, from_arrays
from gtdella_jax.driver.model import Model, query
from gtdella_jax.driver.runtime.compiling import compiled


@dataclass(frozen=True)
class Planner:
    """A deterministic simulator, and how to plan in it.

    Attributes:
        step: (parameters, state, action) to (next state, reward, terminated), in JAX.
        actions: A tuple of those to choose among.
        features: A map with its bounds.
        gamma: The discount for one step.
        hold: The steps for which an action is held, in evaluation and lookahead alike. One step
            often moves the state less than the features can resolve, and the policy then fails.
    """

    step: Callable[[Any, Array, Array], tuple[Array, Array, Array]]
    actions: tuple[float, ...]
    features: FeatureMap
    gamma: float
    hold: int = 10

    def held(self, parameters: Any, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """The state after holding an action, the discounted reward, and whether it terminated."""

        def advance(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            state, total, ended = carry
            after, reward, ends = self.step(parameters, state, action)
            earned = total + jnp.asarray(self.gamma**i, total.dtype) * reward
            return select(ended, carry, (after, earned, ends))

        return jax.lax.fori_loop(0, self.hold, advance, (state, 0 * state[0], jnp.bool_(False)))

    @precise
    def greedy(self, parameters: Any, theta: Array, state: Array) -> Array:
        """The action with the best reward and value ahead."""
        actions = jnp.array(self.actions, state.dtype)
        after, reward, ended = jax.vmap(self.held, (None, None, 0))(parameters, state, actions)
        ahead = jnp.where(ended, 0, self.gamma**self.hold * self.features(after) @ theta)
        return actions[jnp.argmax(reward + ahead)]

    def logs(self, tasks: Sequence[Any], parameters: Any, thetas: Any, states: Any) -> Logs:
        """One held greedy action from each of the `states` [task, row, …]."""
        after, reward, ended = jax.device_get(_follow(self, parameters, thetas, states))
        return from_arrays(
            task=np.repeat(tasks, reward.shape[1]),
            obs=np.concatenate(states),
            reward=reward.ravel(),
            next_obs=np.concatenate(after),
            terminated=ended.ravel(),
            gamma=self.gamma**self.hold,
        )

    def fit(
        self, tasks: Sequence[Any], parameters: Any, states: Any, rounds: int = 8, **settings: Any
    ) -> Model:
        """Policy iteration on all the tasks at once, from values of zero, learning a library."""
        thetas = np.zeros((len(tasks), self.features.size(np.shape(states)[-1])))
        for _ in range(rounds):
            logs = self.logs(tasks, parameters, thetas, states)
            model = learn.fit(logs, self.features, **settings)
            thetas = query.parameters(model, tasks).theta
        return model

    def adapt(
        self, model: Model, tasks: Sequence[Any], parameters: Any, states: Any, rounds: int = 2
    ) -> Model:
        """Policy iteration on new tasks, from the known tasks' mean values. The library stays."""
        thetas = np.tile(query.parameters(model).theta.mean(0), (len(tasks), 1))
        for _ in range(rounds):
            adapted = learn.adapt(model, self.logs(tasks, parameters, thetas, states), retain=0)
            thetas = query.parameters(adapted, tasks).theta
        return adapted


jax.tree_util.register_dataclass(Planner, ["features"], ["step", "actions", "gamma", "hold"])


@compiled
def _follow(planner: Planner, parameters: Any, thetas: Array, states: Array) -> tuple:
    def one(own: Any, theta: Array, state: Array) -> tuple[Array, Array, Array]:
        return planner.held(own, state, planner.greedy(own, theta, state))

    return jax.vmap(jax.vmap(one, (None, None, 0)))(parameters, thetas, states)

"""A family of tasks, from one step function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

Box = tuple[Sequence[float | int], Sequence[float | int]]


class Trajectory(NamedTuple):
    """Episodes end to end. `follows` is false on the first row of each."""

    obs: Float[Array, "*rows obs_dim"]
    reward: Float[Array, "*rows"]
    next_obs: Float[Array, "*rows obs_dim"]
    terminated: Bool[Array, "*rows"]
    ratio: Float[Array, "*rows"]
    follows: Bool[Array, "*rows"]


@dataclass(frozen=True)
class Family:
    """Tasks that differ in their parameters, under the policy to be evaluated.

    Attributes:
        step: (parameters, state, key) to (next state, reward, terminated), in JAX.
        parameters: The low and high ends of the tasks' uniform parameters.
        starts: The same for an episode's first state.
        gamma: The discount.
        horizon: An episode's most steps. With 1, rows are independent.
        features: A name or a map, as for `fit`.
    """

    step: Callable[[Array, Array, Array], tuple[Any, Any, Any]]
    parameters: Box
    starts: Box
    gamma: float
    horizon: int = 200
    features: Any = None

    def task(self, key: PRNGKeyArray) -> Array:
        """A task's parameters."""
        return uniform(key, self.parameters)

    def sample(self, key: PRNGKeyArray, parameters: Array, rows: int) -> Trajectory:
        """One task's episodes."""

        def advance(carry: tuple, draws: tuple[Array, Array]) -> tuple[tuple, Trajectory]:
            (state, age), (start, key) = carry, draws
            state = jnp.where(age > 0, state, start)
            after, reward, ended = self.step(parameters, state, key)
            after, reward = (jnp.asarray(x, state.dtype) for x in (after, reward))
            ended = jnp.asarray(ended, bool)
            row = Trajectory(state, reward, after, ended, jnp.ones_like(reward), age > 0)
            return (after, jnp.where(ended, 0, (age + 1) % self.horizon)), row

        for_starts, for_steps = jax.random.split(key)
        starts = uniform(for_starts, self.starts, rows)
        draws = starts, jax.random.split(for_steps, rows)
        return jax.lax.scan(advance, (starts[0], jnp.int32(0)), draws)[1]


def uniform(key: PRNGKeyArray, box: Box, *shape: int) -> Array:
    """Points in a box."""
    low, high = (jnp.broadcast_to(jnp.array(end, float), (*shape, len(end))) for end in box)
    return jax.random.uniform(key, low.shape, float, low, high)

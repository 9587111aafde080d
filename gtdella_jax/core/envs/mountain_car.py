"""Mountain car, where a task is the valley's slope. A state is (position, velocity).

    v ← v + 0.001·a − 0.0025·cos(slope·x),  a ∈ {−1, 0, 1}
    x ← x + v

>>> state, reward, terminated = step(3.0, jnp.array([0.49, 0.05]), 1.0)
>>> float(reward), bool(terminated)
(0.0, True)
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray, ScalarLike

from gtdella_jax.core.envs.family import Family
from gtdella_jax.core.features import RBF

LOW = (-1.2, -0.07)
HIGH = (0.6, 0.07)
GOAL = 0.5
# The slopes over which `push_forward` always reaches the goal.
SLOPES = (2.2, 4.0)


class Sample(NamedTuple):
    """Transitions in state space."""

    obs: Float[Array, "*rows 2"]
    reward: Float[Array, "*rows"]
    next_obs: Float[Array, "*rows 2"]
    terminated: Bool[Array, "*rows"]


def step(
    slope: ScalarLike, state: Float[Array, "2"], action: ScalarLike
) -> tuple[Float[Array, "2"], Float[Array, ""], Bool[Array, ""]]:
    """Return the next state, the reward (−1, or 0 on reaching the goal), and whether it did."""
    position, velocity = state
    velocity += 0.001 * action - 0.0025 * jnp.cos(slope * position)
    velocity = jnp.clip(velocity, LOW[1], HIGH[1])
    position = jnp.clip(position + velocity, LOW[0], HIGH[0])
    velocity = jnp.where((position <= LOW[0]) & (velocity < 0), 0, velocity)
    terminated = position >= GOAL
    return jnp.stack([position, velocity]), terminated.astype(state.dtype) - 1, terminated


def push_forward(state: Float[Array, "2"]) -> Float[Array, ""]:
    """The evaluated policy: push the way the car is moving."""
    return jnp.where(state[1] >= 0, 1, -1).astype(state.dtype)


def sample(key: PRNGKeyArray, slope: ScalarLike, rows: int, dtype: DTypeLike = float) -> Sample:
    """Take one step of `push_forward` from each of `rows` uniform states short of the goal."""
    low, high = jnp.array([LOW], dtype), jnp.array([[GOAL, HIGH[1]]], dtype)
    obs = jax.random.uniform(key, (rows, 2), dtype, low, high)
    next_obs, reward, terminated = jax.vmap(lambda s: step(slope, s, push_forward(s)))(obs)
    return Sample(obs, reward, next_obs, terminated)


FAMILY = Family(
    lambda slope, state, _: step(slope[0], state, push_forward(state)),
    parameters=(SLOPES[:1], SLOPES[1:]),
    starts=(LOW, (GOAL, HIGH[1])),
    gamma=0.99,
    horizon=1,
    features=RBF(6, low=LOW, high=HIGH),
)

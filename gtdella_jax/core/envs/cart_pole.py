"""Cart-pole, where a task is the pole's mass and half-length. Gymnasium's has 0.1 and 0.5.

A state is the cart's position and velocity, then the pole's angle and its rate.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, ScalarLike

from gtdella_jax.core.envs.family import Family

_GRAVITY, _CART_MASS, _FORCE, _SECONDS = 9.8, 1.0, 10.0, 0.02
_EDGE, _TILT = 2.4, math.radians(12)


def step(
    pole: Float[Array, "2"], state: Float[Array, "4"], action: ScalarLike
) -> tuple[Float[Array, "4"], Float[Array, ""], Bool[Array, ""]]:
    """Push left (−1) or right (1). Returns the next state, the reward of 1, and whether it fell."""
    (mass, length), (_, velocity, angle, rate) = pole, state
    total, sin, cos = _CART_MASS + mass, jnp.sin(angle), jnp.cos(angle)
    push = (_FORCE * action + mass * length * rate**2 * sin) / total
    turning = (_GRAVITY * sin - cos * push) / (length * (4 / 3 - mass * cos**2 / total))
    speeding = push - mass * length * turning * cos / total
    after = state + _SECONDS * jnp.stack([velocity, speeding, rate, turning])
    return after, jnp.ones_like(angle), (jnp.abs(after[0]) > _EDGE) | (jnp.abs(after[2]) > _TILT)


def wobbly(state: Float[Array, "4"], key: PRNGKeyArray) -> Float[Array, ""]:
    """The evaluated policy: push toward the pole's fall, but the other way three times in ten."""
    toward = jnp.where(state[2] + state[3] / 2 > 0, 1, -1)
    return jnp.where(jax.random.bernoulli(key, 0.3), -toward, toward).astype(state.dtype)


FAMILY = Family(
    lambda pole, state, key: step(pole, state, wobbly(state, key)),
    parameters=((0.05, 0.25), (0.5, 1.0)),
    starts=((-0.05,) * 4, (0.05,) * 4),
    gamma=0.95,
    features="polynomial:2",
)

"""The pendulum, where a task is gravity, the mass and the length. Gymnasium's has 10, 1 and 1.

A state is the angle from upright, between −π and π, and its rate.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, ScalarLike

from gtdella_jax.core.envs.family import Family

_MOST_TORQUE, _FASTEST, _SECONDS = 2.0, 8.0, 0.05


def wrapped(angle: Array) -> Array:
    """The same angle, between −π and π."""
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


def step(
    rod: Float[Array, "3"], state: Float[Array, "2"], torque: ScalarLike
) -> tuple[Float[Array, "2"], Float[Array, ""], Bool[Array, ""]]:
    """Return the next state, the reward, which is best at rest upright, and that it never ends."""
    (gravity, mass, length), (angle, rate) = rod, state
    torque = jnp.clip(torque, -_MOST_TORQUE, _MOST_TORQUE)
    turning = 1.5 * gravity / length * jnp.sin(angle) + 3 * torque / (mass * length**2)
    faster = jnp.clip(rate + _SECONDS * turning, -_FASTEST, _FASTEST)
    cost = angle**2 + 0.1 * rate**2 + 0.001 * torque**2
    return jnp.stack([wrapped(angle + _SECONDS * faster), faster]), -cost, jnp.bool_(False)


def swing(state: Float[Array, "2"], key: PRNGKeyArray) -> Float[Array, ""]:
    """The evaluated policy: push with the swing when low and brake when high, with noise."""
    angle, rate = state
    wanted = jnp.where(jnp.abs(angle) < 1, -6 * angle - 2 * rate, rate / 3)
    return wanted + jax.random.normal(key, (), state.dtype)


FAMILY = Family(
    lambda rod, state, key: step(rod, state, swing(state, key)),
    parameters=((7, 0.6, 0.8), (13, 1.4, 1.2)),
    starts=((-math.pi, -4), (math.pi, 4)),
    gamma=0.95,
    horizon=100,
    features="rbf:6",
)

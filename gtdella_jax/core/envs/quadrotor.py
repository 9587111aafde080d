"""A quadrotor's attitude, where a task is its three moments of inertia and its arms' length.

A state is the roll, pitch and yaw, then their rates. Body rates stand for the angles' own, which
holds near a hover.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from gtdella_jax.core.envs.family import Family

# In newtons, the largest difference between opposite rotors; in metres, their drag over their lift.
_MOST_THRUST, _DRAG, _SECONDS = 0.5, 0.1, 0.03


def step(
    frame: Float[Array, "4"], state: Float[Array, "6"], thrusts: Float[Array, "3"]
) -> tuple[Float[Array, "6"], Float[Array, ""], Bool[Array, ""]]:
    """Apply a difference in thrust about each axis. The reward is best at rest and level."""
    inertia, angles, rates = frame[:3], state[:3], state[3:]
    levers = jnp.stack([frame[3], frame[3], _DRAG])
    torque = levers * jnp.clip(thrusts, -_MOST_THRUST, _MOST_THRUST)
    faster = rates + _SECONDS * (torque - jnp.cross(rates, inertia * rates)) / inertia
    cost = (angles**2 + 0.1 * rates**2).sum()
    return jnp.concatenate([angles + _SECONDS * faster, faster]), -cost, jnp.bool_(False)


def level(state: Float[Array, "6"], key: PRNGKeyArray) -> Float[Array, "3"]:
    """The evaluated policy: thrust against each angle and its rate, with noise."""
    return -0.6 * state[:3] - 0.1 * state[3:] + 0.15 * jax.random.normal(key, (3,), state.dtype)


FAMILY = Family(
    lambda frame, state, key: step(frame, state, level(state, key)),
    parameters=((0.005, 0.005, 0.01, 0.15), (0.015, 0.015, 0.025, 0.3)),
    starts=((-0.5,) * 3 + (-1,) * 3, (0.5,) * 3 + (1,) * 3),
    gamma=0.95,
    horizon=50,
    features="polynomial:2",
)

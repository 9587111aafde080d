"""A mass on a damped spring, where a task is the mass, the stiffness and the damping.

A state is the position and the velocity. The aim is to hold the mass at 1.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, ScalarLike

from gtdella_jax.core.envs.family import Family

_GOAL, _SECONDS = 1.0, 0.1


def step(
    spring: Float[Array, "3"], state: Float[Array, "2"], force: ScalarLike
) -> tuple[Float[Array, "2"], Float[Array, ""], Bool[Array, ""]]:
    """Return the next state, the reward, which is a quadratic cost, and that it never ends."""
    (mass, stiffness, damping), (position, velocity) = spring, state
    faster = velocity + _SECONDS * (force - stiffness * position - damping * velocity) / mass
    cost = (position - _GOAL) ** 2 + 0.1 * velocity**2
    return jnp.stack([position + _SECONDS * faster, faster]), -cost, jnp.bool_(False)


def pull(state: Float[Array, "2"], key: PRNGKeyArray) -> Float[Array, ""]:
    """The evaluated policy: pull toward the goal and against the motion, with noise."""
    return 3 * (_GOAL - state[0]) - state[1] + 2 * jax.random.normal(key, (), state.dtype)


FAMILY = Family(
    lambda spring, state, key: step(spring, state, pull(state, key)),
    parameters=((0.5, 1, 0.01), (5, 7, 0.2)),
    starts=((-2, -2), (2, 2)),
    gamma=0.95,
    horizon=50,
    features="rbf:6",
)

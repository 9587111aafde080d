"""The acrobot, where a task is its two links' masses and lengths. Gymnasium's are all 1.

A state is the first link's angle from hanging, the second's from the first, and their rates.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, ScalarLike

from gtdella_jax.core.envs.family import Family
from gtdella_jax.core.envs.pendulum import wrapped

_GRAVITY, _INERTIA, _SECONDS = 9.8, 1.0, 0.2
_FASTEST = (4 * math.pi, 9 * math.pi)


def step(
    links: Float[Array, "4"], state: Float[Array, "4"], torque: ScalarLike
) -> tuple[Float[Array, "4"], Float[Array, ""], Bool[Array, ""]]:
    """Return the next state, the reward (−1, or 0 on swinging high enough), and whether it did."""
    # One step of the classical Runge–Kutta method.
    slope, total = jnp.zeros_like(state), jnp.zeros_like(state)
    for ahead, weight in ((0, 1), (0.5, 2), (0.5, 2), (1, 1)):
        slope = _rates(links, state + ahead * _SECONDS * slope, torque)
        total += weight / 6 * slope
    after, fastest = state + _SECONDS * total, jnp.array(_FASTEST, state.dtype)
    high = -jnp.cos(after[0]) - jnp.cos(after[0] + after[1]) > 1
    after = jnp.concatenate([wrapped(after[:2]), jnp.clip(after[2:], -fastest, fastest)])
    return after, high.astype(state.dtype) - 1, high


def _rates(links: Array, state: Array, torque: ScalarLike) -> Array:
    """Solve M(q)q̈ = forces, with each link's mass at its middle."""
    (upper, lower, first, second), (shoulder, elbow, swing, bend) = links, state
    reach, own = lower * first * second / 2, lower * second**2 / 4 + _INERTIA
    joint, spin = own + reach * jnp.cos(elbow), reach * jnp.sin(elbow)
    whole = (upper / 4 + lower) * first**2 + _INERTIA + 2 * joint - own
    hanging = _GRAVITY * lower * second / 2 * jnp.sin(shoulder + elbow)
    weight = _GRAVITY * (upper / 2 + lower) * first * jnp.sin(shoulder) + hanging
    at_shoulder = spin * bend * (bend + 2 * swing) - weight
    at_elbow = torque - spin * swing**2 - hanging
    turning = jnp.stack(
        [own * at_shoulder - joint * at_elbow, whole * at_elbow - joint * at_shoulder]
    )
    return jnp.concatenate([state[2:], turning / (whole * own - joint**2)])


def pump(state: Float[Array, "4"], key: PRNGKeyArray) -> Float[Array, ""]:
    """The evaluated policy: turn against the first link's swing, but with it one time in five."""
    against = jnp.where(state[2] > 0, -1, 1)
    return jnp.where(jax.random.bernoulli(key, 0.2), -against, against).astype(state.dtype)


FAMILY = Family(
    lambda links, state, key: step(links, state, pump(state, key)),
    parameters=((0.6, 0.6, 0.7, 0.7), (1.4, 1.4, 1.3, 1.3)),
    starts=((-1,) * 4, (1,) * 4),
    gamma=0.95,
    features="polynomial:3",
)

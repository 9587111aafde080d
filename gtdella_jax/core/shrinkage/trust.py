"""How much say each task gets in the library, so that a few corrupt ones cost nothing."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.core.shrinkage.evidence import Evidence

# A task is distrusted at these multiples of the largest size that must be trusted.
GROSS = 30.0
DISTANCE = 25.0
SURPRISE = 3.0


def gross_sizes(tasks: Evidence) -> Float[Array, "2 tasks"]:
    """Each task's mean squared features and rewards: the sizes that need no library."""
    power = jnp.diagonal(tasks.moments.c, axis1=1, axis2=2)
    features = (power / nonzero(power.sum(0, keepdims=True))).sum(1)
    return jnp.stack([features, tasks.errors.reward_reward / nonzero(tasks.moments.rows)])


def trust(
    sizes: Float[Array, "kinds tasks"], present: Bool[Array, " tasks"], multiple: float = GROSS
) -> Float[Array, " tasks"]:
    """Weights near 1, falling steeply to 0 for a task that stands out in any kind of size.

    An eighth of the tasks can stand out, or three if that is more, and never over a quarter.
    A larger group is part of the family, however different.
    """
    count = present.sum()
    allowed = jnp.minimum(count // 4, jnp.maximum(3, count // 8))

    def weights(size: Array) -> Array:
        ordinary = jnp.sort(jnp.where(present, size, 0))[len(size) - 1 - allowed]
        excess = jnp.where(ordinary > 0, size / nonzero(multiple * ordinary), 0)
        return 1 / (1 + excess**8)

    return jnp.where(present, jax.vmap(weights)(sizes).min(0), 0)

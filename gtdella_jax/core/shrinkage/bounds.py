"""Keeping values within what the rewards allow.

Logs visit a thin part of the states. A weight in a direction that they barely touch can be huge and
still fit, and the task's equations can be nearly singular there. Either gives absurd values.

True values have a bound. They differ from any V₀ by a discounted sum of V₀'s TD errors, so by at
most the horizon H times the size of those errors. For an estimate that is further from V₀,
`bounded` minimises the GTD objective with a prior of that width, which cannot leave the bound
whatever the rows. It keeps the estimate only as far as it lies within the same distance of that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax.core import lapack, td
from gtdella_jax.core.linalg import inverse_root
from gtdella_jax.core.numerics import epsilon, nonzero, precise

# An estimate may lie this share of the bound from the cautious one, and this many steps' errors
# more for states that the rows have not visited. Sound estimates of simulated tasks stay inside.
_SHARE, _SPARE_STEPS = 0.25, 2
# A direction is thin if the rows give it under this share of what all the states do.
_THIN = 0.003
# The cautious estimate's prior is twice as strong at this many rows a feature as with ample rows.
_ROWS_A_FEATURE = 5
_LONGEST_HORIZON = 1e4


class Reach(NamedTuple):
    """E[φφᵀ] over all the states that the features cover, and the weights of the value 1 there."""

    gram: Float[Array, "*libraries d d"]
    constant: Float[Array, "*libraries d"]


class Bounded(NamedTuple):
    """The weights, the share of the given estimate in them, and the covariance of the other."""

    theta: Float[Array, " d"]
    trust: Float[Array, ""]
    covariance: Float[Array, "d d"]


@precise
def reach(phi: Float[Array, "states d"], count: ScalarLike | None = None) -> Reach:
    """From the features of states spread over all that may be asked; `count` leaves out padding."""
    count = jnp.asarray(len(phi) if count is None else count, phi.dtype)
    gram = phi.T @ phi / count
    root, _, _ = inverse_root(gram)
    return Reach(gram, root @ (phi.sum(0) @ root / count))


def horizon(discount: Array) -> Array:
    """H = 1 / (1 − γ)."""
    return 1 / jnp.maximum(1 - discount, 1 / _LONGEST_HORIZON)


def level(covered: Reach, moments: td.Moments, gamma: Array) -> Array:
    """The TD fixed point among the weights that give one value everywhere."""
    one = covered.constant
    slope = jnp.maximum(one @ moments.a @ one, one @ moments.c @ one / horizon(gamma))
    return one * (one @ moments.b) / nonzero(slope)


@precise
def bounded(
    theta: Array,
    centre: Array,
    moments: td.Moments,
    seen: Array,
    covered: Reach,
    error: Array,
    steps: Array,
) -> Bounded:
    """θ, or weights nearer the cautious estimate if θ is too far from that.

    Args:
        centre: The weights of V₀.
        seen: C over the states at which θ rests on rows.
        error: The mean squared TD error of a constant value.
        steps: The horizon.
    """
    measure, allowed = (covered.gram + moments.c) / 2, error * (_SHARE * steps + _SPARE_STEPS) ** 2
    size = jnp.sqrt(nonzero(jnp.diagonal(measure)))
    scale = jnp.outer(size, size)

    def trusted(gap: Array) -> Array:
        distance = gap @ measure @ gap
        return jnp.where(distance <= allowed, 1, allowed / nonzero(distance))

    def drawn_in() -> Bounded:
        even = measure / scale + epsilon(theta) ** 0.5 * lapack.eye_like(seen)
        sides = jnp.column_stack([moments.a / scale, (moments.b - moments.a @ centre) / size])
        _, sides = lapack.half_solve(_padded(moments.c / scale) + _THIN * even, sides)
        normal = sides[:, :-1].T @ sides
        strength = (1 + _ROWS_A_FEATURE * len(theta) / nonzero(moments.rows)) / (2 * steps**2)
        root = lapack.inverse_factor(_padded(normal[:, :-1]) + strength * even)
        cautious = centre + root @ normal[:, -1] @ root / size

        finite = jnp.isfinite(theta @ measure @ theta)
        gap = jnp.where(finite, theta - cautious, 0)
        trust = finite * trusted(gap)
        # Often only the thin directions are wild, and the rest of the gap can stay.
        firm = lapack.solve(_padded(seen / scale) + _THIN * even, seen @ gap / size) / size
        found = cautious + trust * gap + (1 - trust) * trusted(firm) * firm
        covariance = error / (2 * len(theta)) * root.T @ root / scale
        return Bounded(jnp.where(trust < 1, found, theta), trust, covariance)

    inside = Bounded(theta, jnp.ones_like(allowed), jnp.zeros_like(seen))
    return jax.lax.cond(trusted(theta - centre) == 1, lambda: inside, drawn_in)


def _padded(gram: Array) -> Array:
    """With enough more on its diagonal to outweigh rounding."""
    return gram + jnp.diag(4 * len(gram) * epsilon(gram) * jnp.diagonal(gram))

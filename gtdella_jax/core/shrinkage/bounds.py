"""Keeping values within what the rewards allow.

Logs visit a thin part of the states. A weight in a direction that they barely touch can be huge and
still fit, and the task's equations can be nearly singular there. Either gives absurd values.

True values have a bound. They differ from any V₀ by a discounted sum of V₀'s TD errors, so by at
most the horizon H times the size of those errors. `bounded` minimises the GTD objective with a
prior of that width around V₀, which cannot leave the bound whatever the rows. It then keeps another
estimate only as far as that one lies within the same distance of its own.
"""

from typing import NamedTuple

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
    d, measure, eye = len(theta), (covered.gram + moments.c) / 2, lapack.eye_like(seen)
    size = jnp.sqrt(nonzero(jnp.diagonal(measure)))
    scale = jnp.outer(size, size)
    even = measure / scale + epsilon(theta) ** 0.5 * eye

    sides = jnp.column_stack([moments.a / scale, (moments.b - moments.a @ centre) / size])
    _, sides = lapack.half_solve(
        moments.c / scale + _THIN * even + _rounding(moments.c / scale), sides
    )
    normal = sides[:, :-1].T @ sides
    strength = (1 + _ROWS_A_FEATURE * d / nonzero(moments.rows)) / (2 * steps**2)
    root = lapack.inverse_factor(normal[:, :-1] + strength * even + _rounding(normal[:, :-1]))
    cautious = centre + root @ normal[:, -1] @ root / size

    def trusted(gap: Array) -> Array:
        allowed, distance = error * (_SHARE * steps + _SPARE_STEPS) ** 2, gap @ measure @ gap
        return jnp.where(distance <= allowed, 1, allowed / nonzero(distance))

    finite = jnp.isfinite(theta @ measure @ theta)
    gap = jnp.where(finite, theta - cautious, 0)
    trust = finite * trusted(gap)
    # Often only the thin directions are wild, and the rest of the gap can stay.
    firm = (
        lapack.solve(seen / scale + _THIN * even + _rounding(seen / scale), seen @ gap / size)
        / size
    )
    found = cautious + trust * gap + (1 - trust) * trusted(firm) * firm
    return Bounded(
        jnp.where(trust < 1, found, theta), trust, error / (2 * d) * root.T @ root / scale
    )


def _rounding(gram: Array) -> Array:
    return jnp.diag(4 * len(gram) * epsilon(gram) * jnp.diagonal(gram))

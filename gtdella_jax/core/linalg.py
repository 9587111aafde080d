"""Functions of symmetric matrices."""

import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack
from gtdella_jax.core.numerics import epsilon, nonzero, square_root


def white_axes(matrix: Array, cutoff: float | None = None) -> tuple[Array, Array, Array]:
    """W, its inverse, and which columns span M's range. WᵀMW is I on those, and 0 on the others.

    M is equilibrated first, so that the range does not depend on the units of its rows.
    """
    cutoff = len(matrix) * epsilon(matrix) if cutoff is None else cutoff
    size = nonzero(square_root(jnp.diagonal(matrix)))
    eigen = lapack.eigh(matrix / jnp.outer(size, size))
    kept = eigen.values > cutoff * eigen.values[-1]

    def power(exponent: float) -> Array:
        return eigen.vectors @ eigen.mapped(lambda values: jnp.where(kept, values, 1) ** exponent)

    return power(-0.5) / size[:, None], (power(0.5) * size[:, None]).T, kept


def inverse_root(matrix: Array, cutoff: float | None = None) -> tuple[Array, Array, Array]:
    """`white_axes`, with zeros outside M's range."""
    whiten, unwhiten, kept = white_axes(matrix, cutoff)
    inside = kept[None, :] & (jnp.diagonal(matrix) > 0)[:, None]
    return jnp.where(inside, whiten, 0), jnp.where(inside.T, unwhiten, 0), kept


def sandwich(outer: Array, inner: Array) -> Array:
    """outer · inner · outerᵀ."""
    return outer @ inner @ outer.T


def damped_inverse(matrix: Array, damping: float) -> Array:
    """The inverse of a dimensionless matrix, fading to zero on singular values under `damping`."""
    gram = matrix.T @ matrix
    ridge = damping**2 + len(matrix) * epsilon(matrix) * jnp.diagonal(gram)
    return lapack.solve(gram + jnp.diag(ridge), matrix.T)

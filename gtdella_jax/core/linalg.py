"""Functions of symmetric matrices."""

import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack
from gtdella_jax.core.numerics import epsilon, nonzero, square_root


def inverse_root(matrix: Array, cutoff: float | None = None) -> tuple[Array, Array, Array]:
    """W with WᵀMW = I on M's range, W's inverse there, and which columns span that range.

    M is equilibrated first, so that the range does not depend on the units of its rows.
    """
    cutoff = len(matrix) * epsilon(matrix) if cutoff is None else cutoff
    size = square_root(jnp.diagonal(matrix))
    eigen = lapack.eigh(matrix / jnp.outer(nonzero(size), nonzero(size)))
    kept = eigen.values > cutoff * eigen.values[-1]
    vectors = jnp.where(kept[None, :] & (size[:, None] > 0), eigen.vectors, 0)

    def power(exponent: float) -> Array:
        return vectors @ eigen.mapped(lambda values: jnp.where(kept, values, 1) ** exponent)

    return power(-0.5) / nonzero(size)[:, None], (power(0.5) * size[:, None]).T, kept


def sandwich(outer: Array, inner: Array) -> Array:
    """outer · inner · outerᵀ."""
    return outer @ inner @ outer.T


def damped_inverse(matrix: Array, damping: float) -> Array:
    """The inverse of a dimensionless matrix, fading to zero on singular values under `damping`."""
    gram = matrix.T @ matrix
    ridge = damping**2 + len(matrix) * epsilon(matrix) * jnp.diagonal(gram)
    return lapack.solve(gram + jnp.diag(ridge), matrix.T)

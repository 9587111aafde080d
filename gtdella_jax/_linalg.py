"""Functions of symmetric matrices."""

import jax.numpy as jnp
from jax import Array

from gtdella_jax import _lapack
from gtdella_jax._numerics import epsilon, nonzero


def inverse_root(matrix: Array, cutoff: float | None = None) -> tuple[Array, Array, Array]:
    """W with WᵀMW = I on M's range, W's inverse there, and which columns span that range.

    M is equilibrated first, so that the range does not depend on the units of its rows.
    """
    cutoff = len(matrix) * epsilon(matrix) if cutoff is None else cutoff
    size = jnp.sqrt(jnp.maximum(jnp.diagonal(matrix), 0))
    values, vectors = _lapack.eigh(matrix / jnp.outer(nonzero(size), nonzero(size)))
    kept = values > cutoff * values[-1]
    root = jnp.sqrt(jnp.where(kept, values, 1))
    vectors = jnp.where(kept[None, :] & (size[:, None] > 0), vectors, 0)
    return vectors / jnp.outer(nonzero(size), root), (vectors * jnp.outer(size, root)).T, kept


def sandwich(outer: Array, inner: Array) -> Array:
    """outer · inner · outerᵀ."""
    return outer @ inner @ outer.T


def damped_inverse(matrix: Array, damping: float) -> Array:
    """The inverse of a dimensionless matrix, fading to zero on singular values under `damping`."""
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)
    gram = matrix.T @ matrix
    ridge = damping**2 + len(matrix) * epsilon(matrix) * jnp.diagonal(gram)
    return _lapack.solve(gram + eye * ridge[None, :], matrix.T)

"""Splitting the scatter of tasks into a few shared directions, a residual, and noise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack
from gtdella_jax.core.linalg import inverse_root, sandwich
from gtdella_jax.core.numerics import nonzero

_REFINEMENTS = 6


class Split(NamedTuple):
    """Loadings, largest first and zero beyond the rank, and the residual's covariance."""

    loadings: Array
    residual: Array


def split(scatter: Array, noise: Array, shapes: Array, tasks: Array, live: Array) -> Split:
    """Fit scatter ≈ LLᵀ + Σ cⱼ·shapesⱼ + noise, given that it is a sample of `tasks` draws.

    Against the residual and noise, a direction joins L only if its eigenvalue passes the largest
    that chance would give, (1 + √(d/T))². The sizes c are fitted to the other directions. So
    nothing needs tuning, and noise does not pass for structure.

    Coordinates that are not `live` must be zero in `scatter`, `noise` and `shapes`.
    """
    idle = jnp.diag((~live).astype(scatter.dtype))
    d, draws = live.sum(dtype=scatter.dtype), jnp.maximum(tasks - 1, 1)
    ratio = d / draws
    shapes /= nonzero(jnp.trace(shapes, axis1=1, axis2=2))[:, None, None]

    def spectrum(sizes: Array) -> tuple[Array, Array, Array, Array]:
        whiten, unwhiten, _ = inverse_root(noise + jnp.tensordot(sizes, shapes, 1) + idle, 0.0)
        values, vectors, _ = lapack.eigh(sandwich(whiten.T, scatter))
        values, vectors = values[::-1], vectors[:, ::-1]
        # A quarter of the draws stay with the residual, so that its size can be estimated.
        allowed = jnp.arange(1, len(values) + 1) <= 0.75 * draws
        shared = (values > (1 + jnp.sqrt(ratio)) ** 2) & allowed
        return values, whiten @ vectors, unwhiten.T @ vectors, shared

    def refine(_: Array, sizes: Array) -> Array:
        values, vectors, _, shared = spectrum(sizes)
        rest = jnp.where(shared[None, :], 0, vectors)
        effects = jax.vmap(sandwich, (None, 0))(rest.T, shapes)
        excess = values * draws / (draws - shared.sum()) - 1
        information = jnp.einsum("aij,bij->ab", effects, effects)
        target = jnp.diagonal(effects, axis1=1, axis2=2) @ excess + information @ sizes
        return jnp.maximum(_nonnegative_solve(information, target, sizes), sizes / 50)

    sizes = jnp.full(len(shapes), d / len(shapes))
    sizes = jax.lax.fori_loop(0, _REFINEMENTS, refine, sizes)
    values, _, directions, shared = spectrum(sizes)

    # A sample's top eigenvalues overshoot, and its eigenvectors miss: Paul (2007) has by how much.
    middle = values + 1 - ratio
    spike = (middle + jnp.sqrt(jnp.maximum(middle**2 - 4 * values, 0))) / 2 - 1
    spike = jnp.where(shared, spike, 1)
    captured = jnp.where(shared, jnp.maximum(spike - ratio / spike, 0) / (1 + ratio / spike), 0)
    missed = jnp.where(shared, spike - captured, 0).sum() / jnp.maximum(d - shared.sum(), 1)
    background = jnp.where(live[:, None], directions, 0)
    return Split(
        loadings=background * jnp.sqrt(captured)[None, :],
        residual=jnp.tensordot(sizes, shapes, 1) + missed * background @ background.T,
    )


def _nonnegative_solve(matrix: Array, target: Array, start: Array) -> Array:
    """Minimise ½xᵀMx − targetᵀx over x ≥ 0, for a few unknowns, by coordinate descent."""

    def update(step: Array, x: Array) -> Array:
        j = step % len(x)
        change = (target[j] - (matrix[j] * x).sum()) / nonzero(matrix[j, j])
        return x.at[j].set(jnp.maximum(x[j] + change, 0))

    return jax.lax.fori_loop(0, 50 * len(start), update, start)

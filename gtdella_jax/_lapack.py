"""Matrix factorisations that are safe under `vmap` on a CPU.

jaxlib splits a batched LAPACK call over XLA's thread pool and blocks until the parts are done.
When as many such calls run at once as the pool has threads, none is left to do the parts, and
the process hangs: two are enough on a two-core machine. So on a CPU these functions loop over a
batch, and on other devices they stay batched. Always factorise through this module.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import linalg

F = TypeVar("F", bound=Callable[..., Any])


def _looped_on_cpu(function: F) -> F:
    single: Any = jax.custom_batching.custom_vmap(function)

    @single.def_vmap
    def batched(size: int, mapped: list[bool], *args: Array) -> tuple[Any, Any]:
        stacked = [
            arg if is_mapped else jnp.broadcast_to(arg, (size, *arg.shape))
            for arg, is_mapped in zip(args, mapped, strict=True)
        ]
        result = jax.lax.platform_dependent(
            *stacked,
            cpu=lambda *batch: jax.lax.map(lambda one: single(*one), batch),
            default=jax.vmap(function),
        )
        return result, jax.tree.map(lambda _: True, result)

    jitted: Any = jax.jit(single)  # so that each shape is traced and lowered once
    return jitted


@_looped_on_cpu
def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ · right, by LU."""
    return linalg.lu_solve(linalg.lu_factor(matrix), right)


@_looped_on_cpu
def solve_positive(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ · right, by Cholesky. It is NaN unless the matrix is positive definite."""
    return linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)


@_looped_on_cpu
def half_solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """The Cholesky factor F of a positive definite matrix, and F⁻¹ · right."""
    factor = jnp.linalg.cholesky(matrix)
    return factor, linalg.solve_triangular(factor, right, lower=True)


@_looped_on_cpu
def eigh(matrix: Array) -> tuple[Array, Array]:
    """A symmetric matrix's rising eigenvalues, and its eigenvectors."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@_looped_on_cpu
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, the falling singular values, and Vᵀ."""
    left, values, right = jnp.linalg.svd(matrix)
    return left, values, right


@_looped_on_cpu
def orthonormal(matrix: Array) -> Array:
    """Q of the QR factorisation."""
    return jnp.linalg.qr(matrix)[0]

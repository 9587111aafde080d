"""Matrix factorisations that are safe under `vmap` on a CPU, with their derivatives.

jaxlib splits a batched LAPACK call over XLA's thread pool and blocks until the parts are done.
When as many such calls run at once as the pool has threads, none is left to do the parts, and
the process hangs: two are enough on a two-core machine. So on a CPU these functions loop over a
batch, and on other devices they stay batched. Always factorise through this module.

JAX cannot transpose such a loop, so each derivative is written out in matrix products.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import linalg

from gtdella_jax.core.numerics import epsilon, nonzero, precise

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


def _linear_solver(function: F) -> F:
    solver: Any = jax.custom_jvp(_looped_on_cpu(function))

    @solver.defjvp
    @precise
    def derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        (matrix, right), (d_matrix, d_right) = primals, tangents
        found, inverse = solver(matrix, right), solver(matrix, eye_like(matrix))
        return found, inverse @ (d_right - d_matrix @ found)

    return solver


def eye_like(matrix: Array) -> Array:
    """The identity with as many rows, in the same dtype."""
    return jnp.eye(len(matrix), dtype=matrix.dtype)


@_linear_solver
def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ · right, by LU."""
    return linalg.lu_solve(linalg.lu_factor(matrix), right)


@_linear_solver
def solve_positive(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ · right, by Cholesky. It is NaN unless the matrix is positive definite."""
    return linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)


@jax.custom_jvp
@_looped_on_cpu
def half_solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """The Cholesky factor F of a positive definite matrix, and F⁻¹ · right."""
    factor = jnp.linalg.cholesky(matrix)
    return factor, linalg.solve_triangular(factor, right, lower=True)


@half_solve.defjvp
@precise
def _half_solve_derivative(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (matrix, right), (d_matrix, d_right) = primals, tangents
    (factor, found), inverse = half_solve(matrix, right), inverse_factor(matrix)
    change = _factor_change(inverse, d_matrix)
    return (factor, found), (factor @ change, inverse @ d_right - change @ found)


@jax.custom_jvp
def inverse_factor(matrix: Array) -> Array:
    """F⁻¹, for the Cholesky factor F. Its derivative needs no second factorisation."""
    return half_solve(matrix, eye_like(matrix))[1]


@inverse_factor.defjvp
@precise
def _inverse_factor_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    inverse = inverse_factor(*primals)
    return inverse, -_factor_change(inverse, *tangents) @ inverse


def _factor_change(inverse: Array, d_matrix: Array) -> Array:
    """F⁻¹ · dF."""
    return jnp.tril(inverse @ (d_matrix + d_matrix.T) @ inverse.T) / (2 + 2 * eye_like(inverse))


class Eigen(NamedTuple):
    """A symmetric matrix as vectors · (diag(values) + ties) · vectorsᵀ, with rising values.

    `ties` is zero, but its derivative is not. The eigenvectors of a repeated value have no
    derivative among themselves, so they are held still, and `ties` takes the change.
    """

    values: Array
    vectors: Array
    ties: Array

    def mapped(self, function: Callable[[Array], Array]) -> Array:
        """diag(function(values)), with the derivative of that function of the matrix."""
        found, slope = jax.jvp(function, (self.values,), (jnp.ones_like(self.values),))
        return jnp.diag(found) + slope[:, None] * self.ties


@jax.custom_jvp
@_looped_on_cpu
def eigh(matrix: Array) -> Eigen:
    """A symmetric matrix's eigenvalues and eigenvectors."""
    values, vectors = jnp.linalg.eigh(matrix)
    return Eigen(values, vectors, jnp.zeros_like(matrix))


@eigh.defjvp
@precise
def _eigh_derivative(primals: tuple, tangents: tuple) -> tuple[Eigen, Eigen]:
    values, vectors, _ = found = eigh(*primals)
    change = vectors.T @ (tangents[0] + tangents[0].T) @ vectors / 2
    gaps, sizes, eps = values[None, :] - values[:, None], jnp.abs(values), epsilon(values)
    rounding = 30 * len(values) * eps * sizes.max()
    tied = jnp.abs(gaps) <= eps**0.5 * (sizes[None, :] + sizes[:, None]) + rounding
    turn = vectors @ (jnp.where(tied, 0, 1 / nonzero(gaps)) * change)
    return found, Eigen(
        jnp.diagonal(change), turn, jnp.where(tied, change, 0) * (1 - eye_like(gaps))
    )


@_looped_on_cpu
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, the falling singular values, and Vᵀ. It has no derivative."""
    left, values, right = jnp.linalg.svd(matrix)
    return left, values, right


@_looped_on_cpu
def orthonormal(matrix: Array) -> Array:
    """Q of the QR factorisation. It has no derivative."""
    return jnp.linalg.qr(matrix)[0]

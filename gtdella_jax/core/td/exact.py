"""The exact minimiser of J, which is the LSTD solution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from gtdella_jax.core import lapack
from gtdella_jax.core.numerics import all_finite, epsilon, nonzero, precise, select
from gtdella_jax.core.status import Status, flag
from gtdella_jax.core.td.objective import Solution, loss
from gtdella_jax.core.td.sums import Moments


@precise
def solve_exact(moments: Moments) -> Solution:
    """Minimise J(θ) = ‖b − Aθ‖², taking the θ of least norm when A is singular.

    It never forms Γ, which would square A's condition number. The rank is decided after
    equilibration, so a feature in small units is not mistaken for a missing one. Its
    derivative is that at a constant rank.

    >>> from gtdella_jax import td
    >>> twins = jnp.ones((1, 2))
    >>> solution = td.solve_exact(td.moments(td.transitions(twins, 2.0, twins, 0.0)))
    >>> solution.theta.round(3).tolist(), Status(int(solution.status)).label
    ([1.0, 1.0], 'rank deficient')
    """
    finite = all_finite(moments)
    # LAPACK's SVD may not return on NaN.
    sound = select(finite, moments, jax.tree.map(jnp.zeros_like, moments))
    size = jnp.sqrt(jnp.diagonal(jax.lax.stop_gradient(sound.c)))
    theta, status = _least_norm(sound.a, sound.b, size)
    found = Solution(theta, loss(theta, sound), status.astype(jnp.int32))
    none = Solution(0 * size, jnp.full_like(size[0], jnp.inf), jnp.int32(Status.NOT_FINITE))
    return select(finite & all_finite(found), found, none)


@precise
def screen(moments: Moments) -> Int[Array, ""]:
    """A `Status` for a task's moments, at a small part of the cost of solving them."""
    size = nonzero(jnp.sqrt(jnp.diagonal(moments.c)))
    factor, _ = lapack.half_solve(moments.c / jnp.outer(size, size), size)
    independent = jnp.diagonal(factor).min() ** 2 > 4 * len(size) * epsilon(size)
    finite = all_finite((moments, (moments.a**2).sum(), moments.b @ moments.b))
    return jnp.maximum(flag(~independent, Status.RANK_DEFICIENT), flag(~finite, Status.NOT_FINITE))


@jax.custom_jvp
def _least_norm(a: Array, right: Array, size: Array) -> tuple[Array, Array]:
    """A⁺ · right, and a `Status` as a float. `size` is that of each feature."""
    # Equilibration can scale the far tails of unvisited RBFs up until they swamp the solution.
    # If much is left unexplained, a second attempt limits the scaling.
    floors = jnp.array([0, epsilon(size) ** (1 / 3)], size.dtype) * size.max()

    def unsolved(carry: tuple) -> Array:
        _, left_over, tried = carry
        retry = ~(left_over <= epsilon(size) * (right**2).sum()) & (size.min() < floors[1])
        return (tried == 0) | ((tried == 1) & retry)

    def attempt(carry: tuple) -> tuple:
        best, least, tried = carry
        found = _equilibrated(a, right, jnp.maximum(size, floors[tried]))
        left_over = ((right - a @ found[0]) ** 2).sum()
        return *select(left_over < least, (found, left_over), (best, least)), tried + 1

    none = jnp.zeros_like(right), jnp.full_like(size[0], Status.NOT_FINITE)
    start = none, jnp.full_like(size[0], jnp.inf), jnp.int32(0)
    return jax.lax.while_loop(unsolved, attempt, start)[0]


@_least_norm.defjvp
@precise
def _least_norm_derivative(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """The derivative of a pseudo-inverse of constant rank: Golub and Pereyra (1973)."""
    (a, right, size), (d_a, d_right, _) = primals, tangents
    found, status = _least_norm(a, right, size)
    inverse, _ = _least_norm(a, lapack.eye_like(a), size)
    turned = d_a.T @ (inverse.T @ found)
    singular = inverse @ (inverse.T @ (d_a.T @ (right - a @ found)) - a @ turned) + turned
    # At full rank that part is zero, and would only add rounding errors.
    change = inverse @ (d_right - d_a @ found) + jnp.where(status > 0, singular, 0)
    return (found, status), (change, jnp.zeros_like(status))


def _equilibrated(a: Array, right: Array, size: Array) -> tuple[Array, Array]:
    row = nonzero(size)
    # A feature that is active only in successors has a column in A, but no size in C.
    column = nonzero(jnp.maximum(size, jnp.abs(a / row[:, None]).max(0)))
    inputs, values, outputs = lapack.svd(a / jnp.outer(row, column))
    inputs, outputs = inputs / row[:, None], outputs.T / column[:, None]
    null = values <= 4 * len(a) * epsilon(a) * jnp.maximum(values[0], 1)

    def outside(columns: Array, vectors: Array) -> Array:
        """The vectors less their parts in the span of the null columns, which come last."""
        basis = lapack.orthonormal(columns[:, ::-1]) * null[None, ::-1]
        return vectors - basis @ (basis.T @ vectors)

    # Equilibration changed both norms; the two projections restore the Euclidean ones.
    scaled = outputs * jnp.where(null, 0, 1 / nonzero(values))[None, :]
    found = outside(outputs, scaled @ (inputs.T @ outside(inputs, right)))
    return found, flag(null.any(), Status.RANK_DEFICIENT).astype(a.dtype)

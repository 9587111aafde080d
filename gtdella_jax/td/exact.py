"""The exact minimiser of J, which is the LSTD solution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from gtdella_jax import _lapack
from gtdella_jax._numerics import all_finite, epsilon, nonzero, precise, select
from gtdella_jax.status import Status, flag
from gtdella_jax.td.objective import Solution, loss
from gtdella_jax.td.sums import Moments


@precise
def solve_exact(moments: Moments) -> Solution:
    """Minimise J(θ) = ‖b − Aθ‖², taking the θ of least norm when A is singular.

    It never forms Γ, which would square A's condition number. The rank is decided after
    equilibration, so a feature in small units is not mistaken for a missing one.

    >>> from gtdella_jax import td
    >>> twins = jnp.ones((1, 2))
    >>> solution = td.solve_exact(td.moments(td.transitions(twins, 2.0, twins, 0.0)))
    >>> solution.theta.round(3).tolist(), Status(int(solution.status)).label
    ([1.0, 1.0], 'rank deficient')
    """
    finite = all_finite(moments)
    # LAPACK's SVD may not return on NaN.
    sound = select(finite, moments, jax.tree.map(jnp.zeros_like, moments))
    size = jnp.sqrt(jnp.diagonal(sound.c))
    # Equilibration can scale the far tails of unvisited RBFs up until they swamp the solution.
    # If J is left high, a second attempt limits the scaling.
    floors = jnp.array([0, epsilon(size) ** (1 / 3)], size.dtype) * size.max()

    def unsolved(carry: tuple[Solution, Array]) -> Array:
        best, tried = carry
        retry = ~(best.loss <= epsilon(size) * sound.b @ sound.b) & (size.min() < floors[1])
        return (tried == 0) | ((tried == 1) & retry)

    def attempt(carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        best, tried = carry
        found = _solve(sound, jnp.maximum(size, floors[tried]))
        return select(found.loss < best.loss, found, best), tried + 1

    none = Solution(0 * size, jnp.full_like(size[0], jnp.inf), jnp.int32(Status.NOT_FINITE))
    best, _ = jax.lax.while_loop(unsolved, attempt, (none, jnp.int32(0)))
    return select(finite, best, none)


@precise
def screen(moments: Moments) -> Int[Array, ""]:
    """A `Status` for a task's moments, at a small part of the cost of solving them."""
    size = nonzero(jnp.sqrt(jnp.diagonal(moments.c)))
    factor, _ = _lapack.half_solve(moments.c / jnp.outer(size, size), size)
    independent = jnp.diagonal(factor).min() ** 2 > 4 * len(size) * epsilon(size)
    finite = all_finite((moments, (moments.a**2).sum(), moments.b @ moments.b))
    return jnp.maximum(flag(~independent, Status.RANK_DEFICIENT), flag(~finite, Status.NOT_FINITE))


def _solve(moments: Moments, size: Float[Array, " d"]) -> Solution:
    a, b = moments.a, moments.b
    row = nonzero(size)
    # A feature that is active only in successors has a column in A, but no size in C.
    column = nonzero(jnp.maximum(size, jnp.abs(a / row[:, None]).max(0)))
    left, values, right_t = _lapack.svd(a / jnp.outer(row, column))
    left, right = left / row[:, None], right_t.T / column[:, None]
    null = values <= 4 * len(b) * epsilon(a) * jnp.maximum(values[0], 1)

    # Equilibration changed both norms; these two projections restore the Euclidean ones.
    reachable = _project_out(b, left, null)
    theta = right @ jnp.where(null, 0, (reachable @ left) / nonzero(values))
    theta = _project_out(theta, right, null)

    return Solution(theta, loss(theta, moments), flag(null.any(), Status.RANK_DEFICIENT))


def _project_out(
    vector: Float[Array, " d"], columns: Float[Array, "d d"], trailing: Bool[Array, " d"]
) -> Float[Array, " d"]:
    """Remove from `vector` its part in the span of the marked last columns."""
    basis = _lapack.orthonormal(columns[:, ::-1])
    return vector - basis @ jnp.where(trailing[::-1], vector @ basis, 0)

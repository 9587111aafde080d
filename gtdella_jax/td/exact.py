"""The exact minimiser of J, which is the LSTD solution."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gtdella_jax import _lapack
from gtdella_jax._numerics import all_finite, epsilon, nonzero, precise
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
    a, b, c = (jnp.where(finite, mean, 0) for mean in (moments.a, moments.b, moments.c))
    size = jnp.sqrt(jnp.diagonal(c))
    # Without a limit, the far tails of unvisited RBFs would be scaled up until they overflow.
    size = jnp.maximum(size, epsilon(a) ** (1 / 3) * size.max())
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

    value = loss(theta, moments)
    status = jnp.maximum(
        flag(null.any(), Status.RANK_DEFICIENT),
        flag(~(finite & jnp.isfinite(value)), Status.NOT_FINITE),
    )
    return Solution(theta, value, status)


def _project_out(
    vector: Float[Array, " d"], columns: Float[Array, "d d"], trailing: Bool[Array, " d"]
) -> Float[Array, " d"]:
    """Remove from `vector` its part in the span of the marked last columns."""
    basis = _lapack.orthonormal(columns[:, ::-1])
    return vector - basis @ jnp.where(trailing[::-1], vector @ basis, 0)

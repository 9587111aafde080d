"""The shared basis L: equation 5."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, ScalarLike

from gtdella_jax.core import lapack
from gtdella_jax.core.ella.sums import Sums, Term, add_terms, block_index, block_weights, empty_term
from gtdella_jax.core.numerics import all_finite, epsilon, nonzero, precise
from gtdella_jax.core.status import Status, flag

# Up to this many unknowns, a Cholesky factorisation is as quick as iterating.
DENSE = 256
# The iteration stops when what is left to gain is this share of the objective.
TOLERANCE = 1e-6
_MAX_STEPS = 2000
_STEPS_PER_REFRESH = 100
# The solution, the residual, the direction, about what is left to gain, and the steps taken.
_Iterate = tuple[Array, Array, Array, Array, Array]


class Spectrum(NamedTuple):
    """The eigenvalues and eigenvectors of a typical Γ, and the iterations that they have served."""

    values: Float[Array, "*libraries d"]
    vectors: Float[Array, "*libraries d d"]
    uses: Float[Array, "*libraries"]


class Basis(NamedTuple):
    """L, a `Status`, and the preconditioner to pass to the next solve."""

    basis: Float[Array, "d k"]
    status: Int[Array, ""]
    spectrum: Spectrum


def no_spectrum(d: int, dtype: DTypeLike = float) -> Spectrum:
    """A spectrum that its first use replaces."""
    return Spectrum(jnp.zeros(d, dtype), jnp.zeros((d, d), dtype), jnp.zeros((), dtype))


@precise
def solve_basis(
    sums: Sums,
    lam: ScalarLike,
    start: Float[Array, "d k"] | None = None,
    spectrum: Spectrum | None = None,
    pending: Term | None = None,
) -> Basis:
    """Equation 5: solve (Σ ssᵀ ⊗ Γ + TλI) vec(L) = vec(Σ h sᵀ).

    A small system is factorised. A large one is solved by conjugate gradients, at O(d²k²) a step,
    from the previous basis `start` and with the previous solve's `spectrum`, if given.
    `pending` is a few stacked terms to count as if they were in the sums. The derivative is
    implicit: that of the exact solution.
    """
    (k, d), dtype = sums.target.shape, sums.target.dtype
    pending = empty_term(d, k, dtype, (0,)) if pending is None else pending
    spectrum = no_spectrum(d, dtype) if spectrum is None else spectrum
    if k * d <= DENSE or k == 1:
        basis = _factorised(add_terms(sums, pending), lam)
        return Basis(basis, flag(~all_finite(basis), Status.NOT_FINITE), spectrum)
    start = jnp.zeros((d, k), dtype) if start is None else start
    return _iterated(sums, pending, lam, start, spectrum)


def _ridge(diagonal: Array, weight: Array) -> Array:
    # A ridge below the sums' rounding error would leave the system indefinite.
    return nonzero(jnp.maximum(weight, diagonal.size * epsilon(diagonal) * jnp.abs(diagonal)))


def _factorised(sums: Sums, lam: ScalarLike) -> Array:
    k, d = sums.target.shape
    system = sums.gram[block_index(k)].transpose(0, 2, 1, 3).reshape(k * d, k * d)
    system += jnp.diag(_ridge(jnp.diagonal(system), sums.tasks * lam))
    return lapack.solve_positive(system, sums.target.ravel()).reshape(k, d).T


def _iterated(
    sums: Sums, pending: Term, lam: ScalarLike, start: Array, spectrum: Spectrum
) -> Basis:
    """Conjugate gradients on Lᵀ, preconditioned by the nearby Kronecker product S ⊗ Γ̄ + TλI."""
    k = len(sums.target)
    index, pairs = block_index(k), np.column_stack(np.triu_indices(k))
    # Only the small sums of `total` are used, so its gram is never computed.
    total, metrics = add_terms(sums, pending), pending.task.metric
    diagonals = jnp.diagonal(sums.gram, axis1=1, axis2=2)
    diagonals += block_weights(pending).T @ jnp.diagonal(metrics, axis1=1, axis2=2)
    ridge = _ridge(diagonals[index.diagonal()], total.tasks * lam)

    def product(x: Array) -> Array:
        both = jnp.einsum("pcb,pba->pca", x[pairs], sums.gram)
        pulls = jnp.einsum("tb,tba->ta", pending.code @ x, metrics)
        known = both[index, np.triu(np.ones((k, k), int))].sum(1)
        return known + (pending.weight[:, None] * pending.code).T @ pulls + ridge * x

    # The preconditioner does not change the solution, so it has no part in the derivative.
    still = jax.lax.stop_gradient
    traces, spectrum = still((diagonals.sum(1), spectrum))

    def refreshed() -> Spectrum:
        shares = jnp.where(pairs[:, 0] == pairs[:, 1], 1 / nonzero(traces), 0)
        typical = jnp.tensordot(shares, sums.gram, 1)
        typical += jnp.tensordot(block_weights(pending) @ shares, metrics, 1)
        values, vectors, _ = lapack.eigh(still(typical / nonzero(jnp.trace(typical))))
        return Spectrum(jnp.maximum(values, 0), vectors, jnp.ones_like(spectrum.uses))

    stale = (spectrum.uses == 0) | (spectrum.uses > _STEPS_PER_REFRESH)
    values, vectors, uses = jax.lax.cond(stale, refreshed, lambda: spectrum)
    sizes, mixing, _ = lapack.eigh(traces[index])
    damped = jnp.outer(jnp.maximum(sizes, 0), values)
    damped += (mixing**2).T @ still(ridge).mean(1, keepdims=True)

    def precondition(residual: Array) -> Array:
        return mixing @ (mixing.T @ residual @ vectors / damped) @ vectors.T

    def unfinished(carry: _Iterate) -> Array:
        x, residual, _, gain, steps = carry
        objective = total.energy - (x * (total.target + residual)).sum()
        enough = TOLERANCE * jnp.maximum(objective, 0) + epsilon(x) ** 1.5 * total.energy
        return (gain > enough) & (steps < _MAX_STEPS)

    def advance(carry: _Iterate) -> _Iterate:
        x, residual, direction, gain, steps = carry
        change = product(direction)
        length = gain / (direction * change).sum()
        residual -= length * change
        turned = precondition(residual)
        left = (residual * turned).sum()
        return x + length * direction, residual, turned + left / gain * direction, left, steps + 1

    def iterate(_system: Callable, x: Array) -> tuple[Array, tuple[Array, Array]]:
        residual = total.target - product(x)
        direction = precondition(residual)
        carry = x, residual, direction, (residual * direction).sum(), jnp.zeros_like(uses)
        x, _, _, gain, steps = jax.lax.while_loop(unfinished, advance, carry)
        return x, (gain, steps)

    def from_zero(system: Callable, right: Array) -> Array:
        return cg(system, right, tol=epsilon(right) ** 0.5, maxiter=_MAX_STEPS, M=precondition)[0]

    invert = functools.partial(jax.lax.custom_linear_solve, solve=from_zero, symmetric=True)
    x, (gain, steps) = jax.lax.custom_root(
        lambda x: product(x) - total.target, start.T, iterate, invert, has_aux=True
    )
    status = jnp.maximum(
        flag(steps >= _MAX_STEPS, Status.NOT_CONVERGED),
        flag(~all_finite((x, gain)), Status.NOT_FINITE),
    )
    return Basis(x.T, status, Spectrum(values, vectors, uses + steps))

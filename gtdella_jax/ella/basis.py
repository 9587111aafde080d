"""The shared basis L, from sums over the tasks' terms."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, ScalarLike

from gtdella_jax import _lapack
from gtdella_jax._numerics import all_finite, epsilon, nonzero, precise
from gtdella_jax.ella.quadratic import Quadratic
from gtdella_jax.status import Status, flag

MU_SHARE = 1e-6
LAM_SHARE = 1e-4


class Term(NamedTuple):
    """A task as last contributed to the sums. `weight` is 1, or 0 for an all-zero absent task."""

    task: Quadratic
    code: Float[Array, "*tasks k"]
    weight: Float[Array, "*tasks"]


class Sums(NamedTuple):
    """All that equation 5 needs from the tasks.

    Attributes:
        gram: Σ ssᵀ ⊗ Γ.
        target: Σ s hᵀ.
        tasks: T, the number of distinct tasks.
        curvature: Σ tr(Γ)/d, the scale of λ.
        energy: Σ of the losses at θ = 0, the scale of μ.
    """

    gram: Float[Array, "*libraries k k d d"]
    target: Float[Array, "*libraries k d"]
    tasks: Float[Array, "*libraries"]
    curvature: Float[Array, "*libraries"]
    energy: Float[Array, "*libraries"]


def empty_term(d: int, k: int, dtype: DTypeLike = float, tasks: tuple[int, ...] = ()) -> Term:
    """The term of a task that has not contributed; `tasks` gives leading axes."""

    def zeros(*shape: int) -> Array:
        return jnp.zeros(tasks + shape, dtype)

    return Term(Quadratic(zeros(d, d), zeros(d), zeros()), zeros(k), zeros())


@precise
def sum_terms(terms: Term) -> Sums:
    """Add up terms stacked on a leading axis. A weight of −1 subtracts its term."""
    task, code, weight = terms
    weighted = weight[:, None] * code
    return Sums(
        gram=jnp.einsum("tij,tab->ijab", weighted[:, :, None] * code[:, None, :], task.metric),
        target=weighted.T @ task.target,
        tasks=weight.sum(),
        curvature=weight @ jnp.diagonal(task.metric, axis1=1, axis2=2).mean(1),
        energy=weight @ task.offset,
    )


def penalties(
    sums: Sums, mu: ScalarLike | None = None, lam: ScalarLike | None = None
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """μ and λ as given, or else in proportion to the mean J(0) and the mean tr(Γ)/d."""
    tasks, dtype = nonzero(sums.tasks), sums.energy.dtype
    return (
        jnp.asarray(MU_SHARE * sums.energy / tasks if mu is None else mu, dtype),
        jnp.asarray(LAM_SHARE * sums.curvature / tasks if lam is None else lam, dtype),
    )


@precise
def solve_basis(sums: Sums, lam: ScalarLike) -> tuple[Float[Array, "d k"], Int[Array, ""]]:
    """Equation 5: solve (Σ ssᵀ ⊗ Γ + TλI) vec(L) = vec(Σ h sᵀ). Returns L and a `Status`."""
    k, d = sums.target.shape
    system = sums.gram.transpose(0, 2, 1, 3).reshape(k * d, k * d)
    diagonal = jnp.diagonal(system)
    # A ridge below the sums' rounding error would leave the system indefinite.
    ridge = nonzero(jnp.maximum(sums.tasks * lam, k * d * epsilon(system) * jnp.abs(diagonal)))
    basis = _lapack.solve_positive(system + jnp.diag(ridge), sums.target.ravel()).reshape(k, d).T
    return basis, flag(~all_finite(basis), Status.NOT_FINITE)

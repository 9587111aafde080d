"""What the library keeps of its tasks: sums over their terms."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax.core.ella.quadratic import Quadratic
from gtdella_jax.core.numerics import add, nonzero, precise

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
        gram: Σ ssᵀ ⊗ Γ, as its blocks Σ sᵢsⱼΓ for i ≤ j, in the order of `np.triu_indices(k)`.
        target: Σ s hᵀ.
        tasks: T, the number of distinct tasks.
        curvature: Σ tr(Γ)/d, the scale of λ.
        energy: Σ of the losses at θ = 0, the scale of μ.
    """

    gram: Float[Array, "*libraries pairs d d"]
    target: Float[Array, "*libraries k d"]
    tasks: Float[Array, "*libraries"]
    curvature: Float[Array, "*libraries"]
    energy: Float[Array, "*libraries"]


def block_index(k: int) -> np.ndarray:
    """[k, k]: where block (i, j) lies in `Sums.gram`."""
    index, upper = np.zeros((k, k), int), np.triu_indices(k)
    index[upper] = index.T[upper] = np.arange(len(upper[0]))
    return index


def block_weights(terms: Term) -> Float[Array, "tasks pairs"]:
    """The multiple of each task's Γ in each block of `Sums.gram`."""
    first, second = np.triu_indices(terms.code.shape[1])
    return terms.weight[:, None] * terms.code[:, first] * terms.code[:, second]


def empty_term(d: int, k: int, dtype: DTypeLike = float, tasks: tuple[int, ...] = ()) -> Term:
    """The term of a task that has not contributed; `tasks` gives leading axes."""

    def zeros(*shape: int) -> Array:
        return jnp.zeros(tasks + shape, dtype)

    return Term(Quadratic(zeros(d, d), zeros(d), zeros()), zeros(k), zeros())


@precise
def sum_terms(terms: Term) -> Sums:
    """Add up terms stacked on a leading axis. A weight of −1 subtracts its term."""
    task, code, weight = terms
    return Sums(
        gram=jnp.tensordot(block_weights(terms).T, task.metric, 1),
        target=(weight[:, None] * code).T @ task.target,
        tasks=weight.sum(),
        curvature=weight @ jnp.diagonal(task.metric, axis1=1, axis2=2).mean(1),
        energy=weight @ task.offset,
    )


def add_terms(sums: Sums, few: Term) -> Sums:
    """The sums with one or two stacked terms added, in a single pass over `gram`."""
    gram = sums.gram
    for weights, metric in zip(block_weights(few), few.task.metric, strict=True):
        gram += weights[:, None, None] * metric[None]
    return add(sums, sum_terms(few))._replace(gram=gram)


def penalties(
    sums: Sums, mu: ScalarLike | None = None, lam: ScalarLike | None = None
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """μ and λ as given, or else in proportion to the mean J(0) and the mean tr(Γ)/d."""
    tasks, dtype = nonzero(sums.tasks), sums.energy.dtype
    return (
        jnp.asarray(MU_SHARE * sums.energy / tasks if mu is None else mu, dtype),
        jnp.asarray(LAM_SHARE * sums.curvature / tasks if lam is None else lam, dtype),
    )

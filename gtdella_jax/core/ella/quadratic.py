"""A task as ELLA sees it, and the multi-task objective."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike

from gtdella_jax.core.numerics import nonzero, precise


class Quadratic(NamedTuple):
    """A task's loss θᵀΓθ − 2hᵀθ + c. This form needs no inverse or square root of Γ.

    Attributes:
        metric: Γ, positive semidefinite and often singular.
        target: h.
        offset: c, the loss at θ = 0.
    """

    metric: Float[Array, "*tasks d d"]
    target: Float[Array, "*tasks d"]
    offset: Float[Array, "*tasks"]


@precise
def around(alpha: Float[Array, " d"], metric: Float[Array, "d d"]) -> Quadratic:
    """The loss ‖α − θ‖²_Γ."""
    target = metric @ alpha
    return Quadratic(metric, target, alpha @ target)


@precise
def task_loss(theta: Float[Array, " d"], task: Quadratic) -> Float[Array, ""]:
    """One task's loss at θ."""
    return theta @ (task.metric @ theta - 2 * task.target) + task.offset


@precise
def objective(
    basis: Float[Array, "d k"],
    codes: Float[Array, "tasks k"],
    tasks: Quadratic,
    mu: ScalarLike,
    lam: ScalarLike,
    mask: Bool[Array, " tasks"] | None = None,
) -> Float[Array, ""]:
    """Equation 3, at the given codes: mean(J(Ls) + μ‖s‖₁) + λ‖L‖²_F."""
    mask = jnp.ones(len(codes), bool) if mask is None else mask
    each = jax.vmap(task_loss)(codes @ basis.T, tasks) + mu * jnp.abs(codes).sum(1)
    return jnp.where(mask, each, 0).sum() / nonzero(mask.sum()) + lam * (basis**2).sum()

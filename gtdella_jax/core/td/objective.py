"""The GTD objective J, and its derivatives by automatic differentiation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gtdella_jax.core.linalg import inverse_root
from gtdella_jax.core.numerics import epsilon, precise
from gtdella_jax.core.status import Status, flag
from gtdella_jax.core.td.sums import Moments


@precise
def loss(theta: Float[Array, " d"], moments: Moments) -> Float[Array, ""]:
    """Equation 1: J(θ) = E[δφ]ᵀE[δφ], where E[δφ] = b − Aθ.

    >>> from gtdella_jax import td
    >>> one = jnp.ones((1, 1))
    >>> sums = td.moments(td.transitions(one, 1.0, one, 0.5))
    >>> float(td.loss(jnp.array([0.0]), sums)), float(td.loss(jnp.array([2.0]), sums))
    (1.0, 0.0)
    """
    expected_update = moments.b - moments.a @ theta
    return expected_update @ expected_update


@precise
def mspbe(theta: Float[Array, " d"], moments: Moments) -> Float[Array, ""]:
    """The mean squared projected Bellman error, E[δφ]ᵀC⁺E[δφ].

    It is zero where J is, but does not depend on the features' units.
    """
    whiten, _, _ = inverse_root(moments.c)
    white = (moments.b - moments.a @ theta) @ whiten
    return white @ white


def gradient(theta: Float[Array, " d"], moments: Moments) -> Float[Array, " d"]:
    """Equation 2: ∇J(θ) = −2AᵀE[δφ]."""
    return jax.grad(loss)(theta, moments)


def half_hessian(theta: Float[Array, " d"], moments: Moments) -> Float[Array, "d d"]:
    """Γ = ½∇²J = AᵀA. With the half, J's Taylor expansion in ‖·‖²_Γ is exact."""
    return jax.hessian(loss)(theta, moments) / 2


Objective = Callable[[Array, Moments], Array]


class Solution(NamedTuple):
    """A single task's solution α, its loss J(α), and a `Status`."""

    theta: Float[Array, "*tasks d"]
    loss: Float[Array, "*tasks"]
    status: Int[Array, "*tasks"]


def assess(theta: Float[Array, " d"], moments: Moments, objective: Objective = loss) -> Solution:
    """Judge an iterate. It has converged once ∇J is tiny beside ∇J(0).

    It has diverged once J is 10,000 times J(0): noise in a stable learner stays far below that.
    """
    zero = jnp.zeros_like(theta)
    value, start = objective(theta, moments), objective(zero, moments)
    slope, start_slope = (jnp.abs(jax.grad(objective)(at, moments)).max() for at in (theta, zero))
    problems = [
        flag(slope > epsilon(theta) ** 0.5 * start_slope, Status.NOT_CONVERGED),
        flag(~(value <= 1e4 * start), Status.DIVERGED),
        flag(~jnp.isfinite(start + start_slope), Status.NOT_FINITE),
    ]
    return Solution(theta, value, jnp.stack(problems).max())

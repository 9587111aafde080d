"""The gradient-TD family, behind one `init` and `step`. Each costs O(d) a transition.

Below, δ = r + γV(x′) − V(x), ρ is the importance ratio, and the trace z ← ρ(λγz + φ) starts afresh
with each trajectory. A step size is a number, an Optax schedule or an Optax optimiser. A learner is
a pytree of its numbers, so `jax.vmap` runs it over settings as well as over tasks and seeds.

V(x) is θᵀx unless a learner is given `value(θ, x)`. Then θ may be any pytree, such as a network's
weights, and φ is the value's gradient in θ, which each step takes as fixed.

>>> from gtdella_jax import td
>>> one = jnp.ones((2000, 1))
>>> learner = td.learners.tdrc(0.1)
>>> state = learner.run(learner.init(jnp.zeros(1)), td.transitions(one, 1.0, one, 0.5))
>>> round(float(state.theta[0]), 3)
2.0
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ScalarLike

from gtdella_jax.core.td.data import Transitions, feature_difference
from gtdella_jax.core.td.gtd0 import directions as gtd0_directions
from gtdella_jax.core.td.stepping import Learner, StepSize, Value
from gtdella_jax.core.td.stepping import State as State


def td(
    step_size: StepSize, trace_decay: ScalarLike = 0.0, *, value: Value | None = None
) -> Learner:
    """TD(λ): θ moves by δz. Off-policy it can diverge. Sutton (1988)."""
    return Learner(_semi_gradient, step_size, None, trace_decay, value=value)


def emphatic(
    step_size: StepSize, trace_decay: ScalarLike = 0.0, *, value: Value | None = None
) -> Learner:
    """Emphatic TD(λ): TD with φ weighted by λ + (1 − λ)F in the trace, where F ← γρF + 1.

    Sutton, Mahmood and White (2016).
    """
    return Learner(_semi_gradient, step_size, None, trace_decay, emphatic=True, value=value)


def gtd0(
    step_size: StepSize, aux_step_size: StepSize | None = None, *, value: Value | None = None
) -> Learner:
    """GTD(0), which descends J: θ moves by ρ(φ − γφ′)φᵀh, and h by ρδφ − h.

    Sutton, Szepesvári and Maei (2008).
    """
    return Learner(gtd0_directions, step_size, aux_step_size, value=value)


def gtd2(
    step_size: StepSize,
    aux_step_size: StepSize | None = None,
    trace_decay: ScalarLike = 0.0,
    *,
    value: Value | None = None,
) -> Learner:
    """GTD2(λ), which descends the MSPBE: θ moves by (φ − γφ′)zᵀh, and h by δz − (φᵀh)φ.

    Sutton et al. (2009).
    """
    return Learner(_gtd2, step_size, aux_step_size, trace_decay, value=value)


def tdc(
    step_size: StepSize,
    aux_step_size: StepSize | None = None,
    trace_decay: ScalarLike = 0.0,
    *,
    value: Value | None = None,
) -> Learner:
    """TDC(λ): θ moves by δz − γ(1 − λ)(zᵀh)φ′, and h by δz − (φᵀh)φ. Maei (2011)."""
    return tdrc(step_size, aux_step_size, trace_decay, beta=0.0, value=value)


def tdrc(
    step_size: StepSize,
    aux_step_size: StepSize | None = None,
    trace_decay: ScalarLike = 0.0,
    beta: ScalarLike = 1.0,
    *,
    value: Value | None = None,
) -> Learner:
    """TDRC: TDC, with h also moving by −βh. Ghiassian et al. (2020)."""
    rule: Any = _Corrected(beta)
    return Learner(rule, step_size, aux_step_size, trace_decay, value=value)


def _gtd2(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
    return (trace @ aux) * feature_difference(row), delta * trace - (row.phi @ aux) * row.phi


class _Corrected(NamedTuple):
    """TDRC's rule, which is a pytree. The learner fills in its own λ."""

    beta: Any
    decay: Any = None

    def __call__(
        self, row: Transitions, delta: Array, trace: Array, aux: Array
    ) -> tuple[Array, Array]:
        correction = row.discount * (1 - self.decay) * (trace @ aux) * row.next_phi
        return delta * trace - correction, delta * trace - (
            row.phi @ aux
        ) * row.phi - self.beta * aux


def _semi_gradient(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
    return delta * trace, jnp.zeros_like(aux)


LEARNERS: dict[str, Callable[..., Learner]] = {
    learner.__name__: learner for learner in (td, gtd0, gtd2, tdc, tdrc, emphatic)
}

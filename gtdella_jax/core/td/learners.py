"""The gradient-TD family, behind one `init` and `step`. Each costs O(d) a transition.

Below, δ = r + γφ′ᵀθ − φᵀθ, ρ is the importance ratio, and the trace z ← ρ(λγz + φ) starts afresh
with each trajectory. A step size is a number, an Optax schedule or an Optax optimiser. Numbers may
be traced, so `jax.vmap` runs a learner over settings as well as over tasks and seeds.

>>> from gtdella_jax import td
>>> one = jnp.ones((2000, 1))
>>> learner = td.learners.tdrc(0.1)
>>> state = learner.run(learner.init(jnp.zeros(1)), td.transitions(one, 1.0, one, 0.5))
>>> round(float(state.theta[0]), 3)
2.0
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax.core.numerics import precise, select
from gtdella_jax.core.td.data import (
    Transitions,
    feature_difference,
    require_axes,
    starts_from,
    without_padding,
)
from gtdella_jax.core.td.gtd0 import directions as gtd0_directions

# A number, an Optax schedule or an Optax optimiser.
StepSize = Any
# From the row, δ, z and the auxiliary weights h, the directions in which θ and h move.
Rule = Callable[[Transitions, Array, Array, Array], tuple[Array, Array]]


class State(NamedTuple):
    """θ, the auxiliary weights h, what the last row passes on, and the optimisers' states."""

    theta: Float[Array, "*tasks d"]
    aux: Float[Array, "*tasks d"]
    trace: Float[Array, "*tasks d"]
    follow_on: Float[Array, "*tasks"]
    awaited: Float[Array, "*tasks d"]
    optimizers: Any


@dataclass(frozen=True)
class Learner:
    """A rule with its settings. `td.assess` says how a run went."""

    rule: Rule
    step_size: StepSize
    aux_step_size: StepSize | None = None
    trace_decay: ScalarLike = 0.0
    emphatic: bool = False

    def init(self, theta: Float[Array, " d"]) -> State:
        """Start from these weights, such as zeros or a library's estimate."""
        zeros = jnp.zeros_like(theta)
        states = tuple(optimizer.init(theta) for optimizer in self._optimizers)
        return State(theta, zeros, zeros, zeros[0], zeros, states)

    @precise
    def step(self, state: State, row: Transitions) -> tuple[State, Float[Array, ""]]:
        """Learn from one transition; also return its TD error. Padding changes nothing."""
        require_axes(row, 1, "step")
        row, decay = without_padding(row), self.trace_decay
        follows = starts_from(row.phi, state.awaited) if row.follows is None else row.follows
        delta = row.reward - feature_difference(row) @ state.theta
        follow_on = 1 + jnp.where(follows & self.emphatic, state.follow_on, 0)
        emphasis = decay + (1 - decay) * follow_on
        trace = row.ratio * (jnp.where(follows, state.trace, 0) + emphasis * row.phi)
        directions = self.rule(row, delta, trace, state.aux)

        weights, states = [], []
        for optimizer, direction, old, at in zip(
            self._optimizers, directions, state.optimizers, (state.theta, state.aux), strict=True
        ):
            change, new = optimizer.update(-direction, old, at)
            weights.append(optax.apply_updates(at, change))
            states.append(new)
        onward = decay * row.discount * trace, row.discount * row.ratio * follow_on, row.next_phi
        return select(row.mask, State(weights[0], weights[1], *onward, tuple(states)), state), delta

    def run(self, state: State, rows: Transitions) -> State:
        """Learn from one task's transitions in order."""
        return jax.lax.scan(self.step, state, rows)[0]

    @property
    def _optimizers(self) -> list[optax.GradientTransformation]:
        sizes = self.step_size, self.step_size if self.aux_step_size is None else self.aux_step_size
        return [x if isinstance(x, optax.GradientTransformation) else optax.sgd(x) for x in sizes]


def td(step_size: StepSize, trace_decay: ScalarLike = 0.0) -> Learner:
    """TD(λ): θ moves by δz. Off-policy it can diverge. Sutton (1988)."""
    return Learner(_semi_gradient, step_size, None, trace_decay)


def emphatic(step_size: StepSize, trace_decay: ScalarLike = 0.0) -> Learner:
    """Emphatic TD(λ): TD with φ weighted by λ + (1 − λ)F in the trace, where F ← γρF + 1.

    Sutton, Mahmood and White (2016).
    """
    return Learner(_semi_gradient, step_size, None, trace_decay, emphatic=True)


def gtd0(step_size: StepSize, aux_step_size: StepSize | None = None) -> Learner:
    """GTD(0), which descends J: θ moves by ρ(φ − γφ′)φᵀh, and h by ρδφ − h.

    Sutton, Szepesvári and Maei (2008).
    """
    return Learner(gtd0_directions, step_size, aux_step_size)


def gtd2(step_size: StepSize, aux_step_size: StepSize | None = None) -> Learner:
    """GTD2, which descends the MSPBE: θ moves by ρ(φ − γφ′)φᵀh, and h by (ρδ − φᵀh)φ.

    Sutton et al. (2009).
    """

    def rule(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
        return (trace @ aux) * feature_difference(row), delta * trace - (row.phi @ aux) * row.phi

    return Learner(rule, step_size, aux_step_size)


def tdc(
    step_size: StepSize, aux_step_size: StepSize | None = None, trace_decay: ScalarLike = 0.0
) -> Learner:
    """TDC(λ): θ moves by δz − γ(1 − λ)(zᵀh)φ′, and h by δz − (φᵀh)φ. Maei (2011)."""
    return tdrc(step_size, aux_step_size, trace_decay, beta=0.0)


def tdrc(
    step_size: StepSize,
    aux_step_size: StepSize | None = None,
    trace_decay: ScalarLike = 0.0,
    beta: ScalarLike = 1.0,
) -> Learner:
    """TDRC: TDC, with h also moving by −βh. Ghiassian et al. (2020)."""

    def rule(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
        correction = row.discount * (1 - trace_decay) * (trace @ aux) * row.next_phi
        return delta * trace - correction, delta * trace - (row.phi @ aux) * row.phi - beta * aux

    return Learner(rule, step_size, aux_step_size, trace_decay)


def _semi_gradient(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
    return delta * trace, jnp.zeros_like(aux)


LEARNERS: dict[str, Callable[..., Learner]] = {
    learner.__name__: learner for learner in (td, gtd0, gtd2, tdc, tdrc, emphatic)
}

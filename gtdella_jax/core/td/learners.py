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

import functools
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, ScalarLike

from gtdella_jax.core.numerics import nonzero, precise, select
from gtdella_jax.core.td.data import (
    Steps,
    Transitions,
    feature_difference,
    starts_from,
    without_padding,
)
from gtdella_jax.core.td.gtd0 import directions as gtd0_directions

# A number, an Optax schedule or an Optax optimiser.
StepSize = Any
# From the row, δ, z and the auxiliary weights h, the directions in which θ and h move.
Rule = Callable[[Transitions, Array, Array, Array], tuple[Array, Array]]
# From θ and one state, its value.
Value = Callable[[Any, Array], Array]


class Trace(NamedTuple):
    """What a row passes on to the next of its trajectory, which starts from the `awaited` state."""

    eligibility: Array
    follow_on: Array
    awaited: Array


class State(NamedTuple):
    """θ, the auxiliary weights h in the same form, any trace, and the optimisers' states."""

    theta: Any
    aux: Any
    trace: Trace | None
    optimizers: Any


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Learner:
    """A rule with its settings. `td.assess` says how a run went."""

    rule: Rule
    step_size: StepSize
    aux_step_size: StepSize | None = None
    trace_decay: ScalarLike = 0.0
    emphatic: bool = False
    value: Value | None = None

    def init(self, theta: Any, envs: int | None = None) -> State:
        """Start from these weights. With traces, `envs` is the number of rows in each step."""
        flat, batch = ravel_pytree(theta)[0], () if envs is None else (envs,)
        zeros = jnp.zeros((*batch, len(flat)), flat.dtype)
        plain = isinstance(self.trace_decay, numbers.Real) and not self.trace_decay
        trace = None if plain and not self.emphatic else Trace(zeros, zeros[..., 0], zeros)
        states = tuple(optimizer.init(theta) for optimizer in self._optimizers)
        return State(theta, jax.tree.map(jnp.zeros_like, theta), trace, states)

    @precise
    def step(self, state: State, row: Transitions | Steps) -> tuple[State, Array]:
        """Learn from one transition, or from the mean over a batch; also return the TD errors.

        A batch has a row from each of several environments. Padding changes nothing.
        """
        rows, shape = self._flattened(row)
        one = functools.partial(self._directions, shape, state.theta, ravel_pytree(state.aux)[0])
        _require_batch(rows, state.trace)
        if rows.mask.ndim:
            directions, trace, delta = jax.vmap(one)(state.trace, rows)
            directions = [x.sum(0) / nonzero(rows.mask.sum(dtype=x.dtype)) for x in directions]
        else:
            directions, trace, delta = one(state.trace, rows)

        weights, states = [], []
        for optimizer, direction, old, at in zip(
            self._optimizers, directions, state.optimizers, (state.theta, state.aux), strict=True
        ):
            flat, unravel = ravel_pytree(at)
            change, new = optimizer.update(unravel(-direction.astype(flat.dtype)), old, at)
            weights.append(optax.apply_updates(at, change))
            states.append(new)
        new = select(rows.mask.any(), (*weights, tuple(states)), (*state[:2], state.optimizers))
        return State(new[0], new[1], trace, new[2]), delta

    def run(self, state: State, rows: Transitions | Steps) -> State:
        """`step` along the first axis."""
        if isinstance(rows, Steps):
            rows = _broadcast(rows, self._batch(rows))
        return jax.lax.scan(self.step, state, rows)[0]

    def _directions(
        self, shape: tuple, theta: Any, aux: Array, old: Trace | None, row: Transitions
    ) -> tuple:
        """For one row: how θ and h move, as vectors; the next trace; and the TD error."""
        states = row.phi, row.next_phi
        row, delta = self._linearised(shape, theta, without_padding(row))
        trace, new = row.ratio * row.phi, None
        if old is not None:
            # A state is known by as many of its numbers as there are weights.
            here, after = (jnp.resize(x, aux.shape).astype(aux.dtype) for x in states)
            follows = starts_from(here, old.awaited) if row.follows is None else row.follows
            decay = self.trace_decay
            follow_on = 1 + jnp.where(follows & self.emphatic, old.follow_on, 0)
            emphasis = decay + (1 - decay) * follow_on
            trace = emphasis * trace + row.ratio * jnp.where(follows, old.eligibility, 0)
            onward = decay * row.discount * trace, row.discount * row.ratio * follow_on, after
            new = select(row.mask, Trace._make(x.astype(aux.dtype) for x in onward), old)
        return [jnp.where(row.mask, x, 0) for x in self.rule(row, delta, trace, aux)], new, delta

    def _linearised(self, shape: tuple, theta: Any, row: Transitions) -> tuple[Transitions, Array]:
        """The row with the value's gradients as its features, and its TD error."""
        if (value := self.value) is None:
            return row, row.reward - feature_difference(row) @ theta
        slope = jax.value_and_grad(lambda theta, x: value(theta, x.reshape(shape)).reshape(()))
        (here, phi), (after, next_phi) = slope(theta, row.phi), slope(theta, row.next_phi)
        row = row._replace(phi=ravel_pytree(phi)[0], next_phi=ravel_pytree(next_phi)[0])
        return without_padding(row), jnp.where(
            row.mask, row.reward + jnp.where(row.discount == 0, 0, row.discount * after) - here, 0
        )

    def _flattened(self, rows: Transitions | Steps) -> tuple[Transitions, tuple]:
        """The rows with each state as a vector, and the shape that a state had."""
        if isinstance(rows, Transitions):
            return rows, rows.phi.shape[-1:]
        batch = self._batch(rows)
        obs, after = (jnp.reshape(x, (*batch, -1)) for x in (rows.obs, rows.next_obs))
        return rows.transitions(obs, after), jnp.shape(rows.obs)[len(batch) :]

    def _batch(self, rows: Steps) -> tuple:
        """The leading axes. A value function's states may have any shape, so the rewards tell."""
        return jnp.shape(rows.reward) if self.value else jnp.shape(rows.obs)[:-1]

    @property
    def _optimizers(self) -> list[optax.GradientTransformation]:
        sizes = self.step_size, self.step_size if self.aux_step_size is None else self.aux_step_size
        return [x if isinstance(x, optax.GradientTransformation) else optax.sgd(x) for x in sizes]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list, tuple]:
        fixed = {name: x for name, x in vars(self).items() if _is_code(x)}
        return [{k: x for k, x in vars(self).items() if k not in fixed}], tuple(fixed.items())

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: Any) -> Any:
        made = object.__new__(cls)
        vars(made).update(fixed, **children[0])
        return made


def _is_code(setting: Any) -> bool:
    """Whether it decides the program, and so cannot be traced."""
    fixed = callable(setting) or isinstance(setting, bool | str | optax.GradientTransformation)
    return fixed and not isinstance(setting, Partial)


def _broadcast(rows: Steps, batch: tuple) -> Steps:
    """With a number for each row, where one was given for all."""
    numbers = rows._replace(obs=None, next_obs=None)
    numbers = jax.tree.map(lambda x: jnp.broadcast_to(x, batch), numbers)
    return numbers._replace(obs=rows.obs, next_obs=rows.next_obs)


def _require_batch(rows: Transitions, trace: Trace | None) -> None:
    if len(batch := rows.mask.shape) > 1:
        raise ValueError(
            f"step takes one row or a batch of them, but these have the axes {batch}; use `run` "
            f"for steps in turn, or `jax.vmap` for several tasks"
        )
    if trace is not None and trace.follow_on.shape != batch:
        wanted = f"init(theta, envs={batch[0]})" if batch else "init(theta)"
        raise ValueError(f"each environment has its own trace, so these rows need {wanted}")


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
    rule = Partial(_tdrc, trace_decay, beta)
    return Learner(rule, step_size, aux_step_size, trace_decay, value=value)


def _gtd2(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
    return (trace @ aux) * feature_difference(row), delta * trace - (row.phi @ aux) * row.phi


def _tdrc(
    decay: Any, beta: Any, row: Transitions, delta: Array, trace: Array, aux: Array
) -> tuple[Array, Array]:
    correction = row.discount * (1 - decay) * (trace @ aux) * row.next_phi
    return delta * trace - correction, delta * trace - (row.phi @ aux) * row.phi - beta * aux


def _semi_gradient(row: Transitions, delta: Array, trace: Array, aux: Array) -> tuple[Array, Array]:
    return delta * trace, jnp.zeros_like(aux)


LEARNERS: dict[str, Callable[..., Learner]] = {
    learner.__name__: learner for learner in (td, gtd0, gtd2, tdc, tdrc, emphatic)
}

"""What the gradient-TD learners share: traces, batches, optimisers and value functions."""

import functools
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

# A number, an Optax schedule or an Optax optimiser.
StepSize = Any
# From the row, δ, z and the auxiliary weights h, the directions in which θ and h move. A rule that
# is a named tuple is a pytree of its settings, and its `decay`, if any, is set to the learner's λ.
Rule = Callable[..., tuple[Array, Array]]
# From θ and one state, its value.
Value = Callable[[Any, Any], Array]


class Trace(NamedTuple):
    """What a row passes on to the next of its trajectory, which starts from the `awaited` state."""

    eligibility: Array
    follow_on: Array
    awaited: Array


class State(NamedTuple):
    """θ, the auxiliary weights h in the same form, the trace, and the optimisers' states."""

    theta: Any
    aux: Any
    trace: Trace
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
        theta = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, float)), theta)
        flat, batch = ravel_pytree(theta)[0], () if envs is None else (envs,)
        zeros = jnp.zeros((*batch, len(flat)), flat.dtype)
        states = tuple(optimizer.init(theta) for optimizer in self._optimizers)
        aux = jax.tree.map(jnp.zeros_like, theta)
        return State(theta, aux, Trace(zeros, zeros[..., 0], zeros), states)

    @precise
    def step(self, state: State, row: Transitions | Steps) -> tuple[State, Array]:
        """Learn from one transition, or from the mean over a batch; also return the TD errors.

        A batch has a row from each of several environments. Padding changes nothing.
        """
        aux = ravel_pytree(state.aux)[0]
        rows, states = self._parts(row, aux)
        old = self._trace_for(rows, state.trace)
        one = functools.partial(self._directions, state.theta, aux)
        if rows.mask.ndim:
            directions, trace, delta = jax.vmap(one)(old, rows, states)
            directions = [x.sum(0) / nonzero(rows.mask.sum(dtype=x.dtype)) for x in directions]
        else:
            directions, trace, delta = one(old, rows, states)

        weights, optimizers = [], []
        for optimizer, direction, before, at in zip(
            self._optimizers, directions, state.optimizers, (state.theta, state.aux), strict=True
        ):
            flat, unravel = ravel_pytree(at)
            change, after = optimizer.update(unravel(-direction.astype(flat.dtype)), before, at)
            weights.append(optax.apply_updates(at, change))
            optimizers.append(after)
        new = State(weights[0], weights[1], trace or state.trace, tuple(optimizers))
        return select(rows.mask.any(), new, state), delta

    def run(self, state: State, rows: Transitions | Steps) -> State:
        """`step` along the first axis."""
        if isinstance(rows, Steps):
            rows = _broadcast(rows, self._batch(rows))
        return jax.lax.scan(self.step, state, rows)[0]

    def _directions(
        self, theta: Any, aux: Array, old: Trace | None, given: Transitions, states: Any
    ) -> tuple:
        """For one row: how θ and h move, as vectors; the next trace; and the TD error."""
        (row, delta), decay = self._linearised(theta, given, states), self.trace_decay
        if old is None:
            # A λ that is traced cannot be refused, so one that needed a trace gives NaN.
            trace, new = row.ratio * row.phi * jnp.where(decay == 0, 1, jnp.nan), None
        else:
            follows = starts_from(given.phi, old.awaited) if row.follows is None else row.follows
            follow_on = 1 + jnp.where(follows & self.emphatic, old.follow_on, 0)
            emphasis = decay + (1 - decay) * follow_on
            trace = row.ratio * (jnp.where(follows, old.eligibility, 0) + emphasis * row.phi)
            onward = decay * row.discount * trace, row.discount * row.ratio * follow_on
            after = jnp.where(row.discount == 0, 0, given.next_phi)
            new = select(row.mask, Trace._make(x.astype(aux.dtype) for x in (*onward, after)), old)
        rule: Any = self.rule
        rule = rule._replace(decay=decay) if "decay" in getattr(rule, "_fields", ()) else rule
        return [jnp.where(row.mask, x, 0) for x in rule(row, delta, trace, aux)], new, delta

    def _linearised(self, theta: Any, row: Transitions, states: Any) -> tuple[Transitions, Array]:
        """The row with the value's gradients as its features, and its TD error."""
        if (value := self.value) is None:
            row = without_padding(row)
            return row, row.reward - feature_difference(row) @ theta
        slope = jax.value_and_grad(lambda theta, x: value(theta, x).reshape(()))
        (here, phi), (after, next_phi) = (slope(theta, x) for x in states)
        row = row._replace(phi=ravel_pytree(phi)[0], next_phi=ravel_pytree(next_phi)[0])
        delta = row.reward + jnp.where(row.discount == 0, 0, row.discount * after) - here
        return without_padding(row), jnp.where(row.mask, delta, 0)

    def _parts(self, rows: Transitions | Steps, like: Array) -> tuple[Transitions, Any]:
        """The rows, with vectors `like` the weights that tell states apart; and their states."""
        states = rows[0], rows[2]
        here, after = (_folded(x, self._batch(rows), like) if self.value else x for x in states)
        if isinstance(rows, Steps):
            return rows.transitions(here, after), states
        return rows._replace(phi=here, next_phi=after), states

    def _batch(self, rows: Transitions | Steps) -> tuple:
        """The leading axes. A value function's states may have any shape, so the rewards tell."""
        return jnp.shape(rows.reward) if self.value else jnp.shape(rows[0])[:-1]

    def _trace_for(self, rows: Transitions, trace: Trace) -> Trace | None:
        """The trace that these rows go on from, unless they need none."""
        if len(batch := rows.mask.shape) > 1:
            raise ValueError(
                f"step takes one row or a batch of them, but these have the axes {batch}; use "
                f"`run` for steps in turn, or `jax.vmap` for several tasks"
            )
        is_known = self.emphatic or not isinstance(self.trace_decay, jax.core.Tracer)
        if is_known and not (self.emphatic or self.trace_decay):
            return None
        if trace.follow_on.shape == batch:
            return trace
        if is_known:
            wanted = f"init(theta, envs={batch[0]})" if batch else "init(theta)"
            raise ValueError(f"each environment has its own trace, so these rows need {wanted}")
        return None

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
    is_function = callable(setting) and not isinstance(setting, Partial | tuple)
    return is_function or isinstance(setting, bool | str | optax.GradientTransformation)


def _broadcast(rows: Steps, batch: tuple) -> Steps:
    """With a number for each row, where one was given for all."""
    numbers = rows._replace(obs=None, next_obs=None)
    numbers = jax.tree.map(lambda x: jnp.broadcast_to(x, batch), numbers)
    return numbers._replace(obs=rows.obs, next_obs=rows.next_obs)


def _folded(states: Any, batch: tuple, like: Array) -> Array:
    """[*batch, d]: each state's numbers, in strips of d that are added with unequal weights."""
    flat = jnp.concatenate([jnp.reshape(x, (*batch, -1)) for x in jax.tree.leaves(states)], -1)
    flat = jnp.pad(
        flat.astype(like.dtype), [(0, 0)] * len(batch) + [(0, -flat.shape[-1] % len(like))]
    )
    strips = flat.reshape(*batch, -1, len(like))
    return strips.mT @ jnp.sqrt(1 + jnp.arange(strips.shape[-2], dtype=like.dtype))

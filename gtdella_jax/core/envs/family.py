"""A family of tasks, from one step function."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, ScalarLike

# A rollout ends when this share of the discounted weight is left, or after this many steps.
_LEFT, _MOST_STEPS = 1e-3, 10_000
# Rollouts are added in batches, until their error is this share of the values' spread.
_BATCH, _PRECISION = 8, 0.01

Box = tuple[Sequence[float | int], Sequence[float | int]]


class Trajectory(NamedTuple):
    """Episodes end to end. `follows` is false on the first row of each."""

    obs: Float[Array, "*rows obs_dim"]
    reward: Float[Array, "*rows"]
    next_obs: Float[Array, "*rows obs_dim"]
    terminated: Bool[Array, "*rows"]
    ratio: Float[Array, "*rows"]
    follows: Bool[Array, "*rows"]


@dataclass(frozen=True)
class Family:
    """Tasks that differ in their parameters, under the policy to be evaluated.

    Attributes:
        step: (parameters, state, key) to (next state, reward, terminated), in JAX.
        parameters: The low and high ends of the tasks' uniform parameters.
        starts: The same for an episode's first state.
        gamma: The discount.
        horizon: An episode's most steps. With 1, rows are independent.
        features: A name or a map, as for `fit`.
        behaviour: For off-policy rows, a step under the policy that logs them. It also returns
            the importance ratio of the action that it took.
    """

    step: Callable[[Array, Array, Array], tuple[Any, Any, Any]]
    parameters: Box
    starts: Box
    gamma: float
    horizon: int = 200
    features: Any = None
    behaviour: Callable[[Array, Array, Array], tuple[Any, Any, Any, Any]] | None = None

    def task(self, key: PRNGKeyArray) -> Array:
        """A task's parameters."""
        return uniform(key, self.parameters)

    def sample(self, key: PRNGKeyArray, parameters: Array, rows: int) -> Trajectory:
        """One task's episodes."""

        def advance(carry: tuple, draws: tuple[Array, Array]) -> tuple[tuple, Trajectory]:
            (state, age), (start, key) = carry, draws
            state = jnp.where(age > 0, state, start)
            after, reward, ended, ratio = _typed(
                self.behaviour or self.step, parameters, state, key
            )
            row = Trajectory(state, reward, after, ended, ratio, age > 0)
            return (after, jnp.where(ended, 0, (age + 1) % self.horizon)), row

        for_starts, for_steps = jax.random.split(key)
        starts = uniform(for_starts, self.starts, rows)
        draws = starts, jax.random.split(for_steps, rows)
        return jax.lax.scan(advance, (starts[0], jnp.int32(0)), draws)[1]

    def values(
        self, key: PRNGKeyArray, parameters: Array, states: Array, rollouts: ScalarLike = 128
    ) -> tuple[Array, Array]:
        """The states' true values and their standard errors, from up to this many rollouts each.

        A value is NaN if γ is so near 1 that its rollouts do not end.
        """

        def unsure(returns: tuple) -> Array:
            count, mean, squares = returns
            noise = squares.mean() / jnp.maximum(count * (count - 1), 1)
            return (count == 0) | ((count < rollouts) & (noise > _PRECISION**2 * mean.var()))

        def more(returns: tuple) -> tuple:
            count, mean, squares = returns
            starts = jnp.tile(states, (_BATCH, 1))
            found = self._returns(jax.random.fold_in(key, count.astype(int)), parameters, starts)
            gaps = found.reshape(_BATCH, -1) - mean[None]
            shift = gaps.sum(0) / (count + _BATCH)
            return count + _BATCH, mean + shift, squares + (gaps * (gaps - shift[None])).sum(0)

        zeros = jnp.zeros_like(states[:, 0])
        count, mean, squares = jax.lax.while_loop(unsure, more, (zeros[0], zeros, zeros))
        return mean, jnp.sqrt(jnp.abs(squares) / count / (count - 1))

    def _returns(self, key: Array, parameters: Array, starts: Array) -> Array:
        step = jax.vmap(functools.partial(_typed, self.step, parameters))

        def advance(carry: tuple) -> tuple:
            age, states, total, weight = carry
            keys = jax.random.split(jax.random.fold_in(key, age), len(starts))
            after, reward, ended, _ = step(states, keys)
            total += jnp.where(weight > 0, weight * reward, 0)
            return age + 1, after, total, jnp.where(ended, 0, self.gamma * weight)

        ones = jnp.ones_like(starts[:, 0])
        _, _, total, weight = jax.lax.while_loop(
            lambda x: (x[0] < _MOST_STEPS) & (x[3].max() > _LEFT),
            advance,
            (0, starts, 0 * ones, ones),
        )
        return jnp.where(weight > _LEFT, jnp.nan, total)


def mixed(families: Sequence[Family], gamma: float, features: Any = None) -> Family:
    """Unlike tasks: each is of one of these on-policy families, whose states must be equally long.

    A state is scaled so that its family's starts lie from −1 to 1.
    """
    count = max(len(family.parameters[0]) for family in families)

    def scaled(family: Family, unit: Array, state: Array, key: Array) -> tuple:
        (low, high), (first, last) = (
            jnp.array(x, float) for x in (family.starts, family.parameters)
        )
        own = first + unit[: len(first)] * (last - first)
        centre = (high + low) / 2
        radius = (high - low) / 2
        after, reward, ended, _ = _typed(family.step, own, centre + radius * state, key)
        return (after - centre) / radius, reward, ended

    def step(parameters: Array, state: Array, key: Array) -> tuple:
        steps = [functools.partial(scaled, family) for family in families]
        return jax.lax.switch(parameters[0].astype(int), steps, parameters[1:], state, key)

    size, horizon = len(families[0].starts[0]), max(family.horizon for family in families)
    kinds = (0,) * (count + 1), (len(families), *[1] * count)
    return Family(step, kinds, ((-1,) * size, (1,) * size), gamma, horizon, features)


def _typed(step: Callable, parameters: Array, state: Array, key: Array) -> tuple:
    """A step's next state, reward, ending and ratio, as arrays."""
    after, reward, ended, *rest = step(parameters, state, key)
    ratio = rest[0] if rest else 1
    after, reward, ratio = (jnp.asarray(x, state.dtype) for x in (after, reward, ratio))
    return after, reward.reshape(()), jnp.asarray(ended, bool).reshape(()), ratio.reshape(())


def uniform(key: PRNGKeyArray, box: Box, *shape: int) -> Array:
    """Points in a box."""
    low, high = (jnp.broadcast_to(jnp.array(end, float), (*shape, len(end))) for end in box)
    return jax.random.uniform(key, low.shape, float, low, high)

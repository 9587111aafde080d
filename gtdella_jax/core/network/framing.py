"""What is read off the rows before training: their units, and whether the tasks drift."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.network.tape import Tape
from gtdella_jax.core.numerics import nonzero, square_root

# Sines are most of a step's work, and on a useless column they only help to learn noise.
_WAVED, _SAMPLE = 12, 4096
# Under drift, a window is asked about this many steps after it, or a quarter of its task.
AHEAD = 300
# Tasks drift if some column's means over neighbouring stretches have this correlation, by this many
# standard errors. Steady simulators gave up to 0.19, and four real logs 0.33 and more.
_PERSISTENCE, _EVIDENCE, _STRETCHES = 0.25, 3.0, 16
# Under drift, rewards are scaled by this share of the tasks' own spread in scale.
_RESCALE = 0.6


class Hosts(NamedTuple):
    """The hosts that train together, along a named `axis`; by default there is only this one."""

    axis: str | None = None

    def mean(self, tree: Any) -> Any:
        return tree if self.axis is None else jax.lax.pmean(tree, self.axis)

    def total(self, tree: Any) -> Any:
        return tree if self.axis is None else jax.lax.psum(tree, self.axis)


class Units(NamedTuple):
    """Training's rewards are (r − level · (1 − γ)) / scale, so its returns are standard scores."""

    level: Array
    scale: Array


class Drift(NamedTuple):
    """Whether the tasks drift, and how far a window's columns and rewards are then moved at random.

    A few tasks and one season are too narrow a sample, which a network would learn by heart.
    """

    found: Array
    shifts: Array
    rescale: Array


def blank(levels: Sequence[Any], paired: bool = True, derived: int = 0) -> Network:
    """A network for columns with these `levels`, which has no units or weights yet."""
    numeric = np.zeros(sum(values is None for values in levels))
    weights = ("frequencies", "loudness", "first", "second", "head", "gains", "mean", "shares")
    return Network(
        levels=levels,
        **dict.fromkeys(("low", "high", "centre"), numeric),
        scale=numeric + 1,
        waved=np.arange(min(len(numeric) - derived, _WAVED)),
        paired=paired,
        derived=derived,
        rates=np.zeros(2),
        trace_decay=0,
        **dict.fromkeys(weights, 0),
    )


def sampled(tape: Tape, values: Array) -> Array:
    """The values at some steps. Multiples of the golden ratio follow no period of the logs."""
    shares = np.float32(np.arange(_SAMPLE) * (5**0.5 - 1) / 2 % 1)
    return values[jnp.minimum((shares * tape.stops[-1]).astype(jnp.int32), tape.stops[-1] - 1)]


def framed(frame: Network, tape: Tape, hosts: Hosts) -> tuple[Network, Tape, Units]:
    """The frame with the tape's units, and the tape in those units and in float32."""
    sample = sampled(tape, tape.obs)[:, np.array(frame.numeric, int)]
    # One glitch must not set the units, nor be followed far. New tasks do go beyond the old range.
    least, bottom, top, most = jnp.quantile(sample, jnp.array([0, 0.01, 0.99, 1], sample.dtype), 0)
    reach = jnp.where(top > bottom, 2 * (top - bottom), jnp.inf)
    low, high = jnp.maximum(least, bottom - reach), jnp.minimum(most, top + reach)
    sample = jnp.clip(sample, low[None], high[None])
    centre = hosts.mean(low + (sample - low[None]).mean(0))
    spread = jnp.sqrt(hosts.mean(((sample - centre[None]) ** 2).mean(0)))
    width = jnp.maximum(*hosts.mean((high - low, 2 * jnp.abs(centre - (low + high) / 2))))
    low, high = hosts.mean((low, high))

    # Without returns, the rewards times the horizon give their size.
    ending = nonzero(tape.mean(1 - tape.discount))
    returns = tape.returns(0 * tape.reward) / jnp.maximum(tape.observed, ending)
    level = hosts.mean(tape.mean(returns))
    # Equal returns, or very few, show no spread of their own.
    least = jnp.abs(level) * jnp.maximum(
        1e-3, 1 / hosts.mean(nonzero(tape.real.sum(dtype=level.dtype)))
    )
    scale = nonzero(jnp.maximum(jnp.sqrt(hosts.mean(tape.mean((returns - level) ** 2))), least))
    frame = dataclasses.replace(
        frame,
        low=low - width,
        high=high + width,
        centre=centre,
        scale=jnp.where(width > 0, nonzero(spread), 1),
        waved=_telling(
            sample[:, : sample.shape[1] - frame.derived],
            (sampled(tape, returns) - level) / scale,
            hosts,
        ).astype(centre.dtype),
    )
    reward = tape.real * (tape.reward - level * (1 - tape.discount)) / scale
    columns = frame.standardised(tape.obs), reward, tape.discount, tape.ratio
    return (
        frame,
        Tape._make([*(x.astype(jnp.float32) for x in columns), *tape[4:]]),
        Units(level, scale),
    )


def stepwise(frame: Network, tape: Tape) -> tuple[Network, Tape, Units]:
    """`framed`, for training on one step at a time, where no returns give the values' size.

    They have a size near 1 if the rewards' changes persist for about a horizon.
    """
    frame, tape, (level, scale) = framed(frame, tape, Hosts())
    size = nonzero(jnp.sqrt(tape.mean(tape.reward**2) / nonzero(tape.mean(1 - tape.discount))))
    return frame, tape._replace(reward=tape.reward / size), Units(level, scale * size)


def _telling(states: Array, returns: Array, hosts: Hosts) -> Array:
    """The `_WAVED` columns whose quantiles explain most of the returns."""
    if states.shape[1] <= _WAVED:
        return jnp.arange(states.shape[1])
    means = returns[jnp.argsort(states, 0)].reshape(16, -1, states.shape[1]).mean(1)
    # A constant column sorts as the rows came, and so would seem to explain their drift.
    return jnp.sort(jnp.argsort(hosts.mean(means.var(0) * (jnp.ptp(states, 0) > 0)))[-_WAVED:])


def drift(tape: Tape, errors: Array, level: Array, frame: Network, hosts: Hosts) -> Drift:
    """From a `framed` tape, and its TD errors under each task's own linear values.

    Tasks drift if those errors persist, or if the states of all the tasks wander together, as with
    seasons. The tape's true rewards are `reward + level · (1 − γ)`.
    """
    reward, lengths = tape.reward + level * (1 - tape.discount), tape.stops - tape.starts
    numeric = len(frame.numeric) - frame.derived
    columns = jnp.column_stack([jnp.arcsinh(tape.obs[:, :numeric]), errors])
    ages = tape.stops[tape.owner] - 1 - jnp.arange(len(reward), dtype=jnp.int32)

    def means(values: Array, stretch: Array, count: int) -> tuple[Array, Array]:
        """[task, stretch, column], and whether each stretch has rows."""
        places = jnp.where(tape.real & (stretch < count), tape.owner * count + stretch, -1)
        both = jnp.column_stack([values, jnp.ones_like(reward)])
        sums = jax.ops.segment_sum(both, places, len(lengths) * count).reshape(
            len(lengths), count, -1
        )
        return sums[..., :-1] / nonzero(sums[..., -1:]), sums[..., -1:] > 0

    fine, filled = means(columns, _STRETCHES * ages // nonzero(lengths)[tape.owner], _STRETCHES)
    begins = (tape.real & ~jnp.roll(tape.real, 1)).astype(jnp.int32)
    found, episodes = jnp.bool_(False), jax.ops.segment_sum(begins, tape.owner, len(lengths))
    for count in (_STRETCHES, _STRETCHES // 2, fewest := _STRETCHES // 4):
        own = fine.reshape(len(lengths), count, -1, fine.shape[-1]).mean(2)
        varies = filled.all(1) & (own.var(1) > 1e-8)
        # Linear values' errors also persist along an episode's own course, as when a pendulum dies
        # down. So in a task that restarts, they count over stretches as long as its episodes.
        varies = varies.at[:, -1].min((episodes == 1) | (count <= jnp.maximum(episodes, fewest)))
        persistence = 1 - (jnp.diff(own, axis=1) ** 2).mean(1) / nonzero(2 * own.var(1, ddof=1))
        own = (
            varies[:, None]
            * (own - own.mean(1, keepdims=True))
            / jnp.sqrt(nonzero(own.var(1, keepdims=True)))
        )
        total, tasks, common = hosts.total(
            ((varies * persistence).sum(0), varies.sum(0, dtype=own.dtype), own.sum(0))
        )
        persists = total > jnp.maximum(_PERSISTENCE * tasks, _EVIDENCE * jnp.sqrt(tasks / count))
        together = (common**2).mean(0) - tasks > _PERSISTENCE * tasks * (tasks - 1) + 0.5
        found |= (persists & together.at[-1].set(True)).any()

    # A column moves as far as it does between two spans, in the share that is not the reward's.
    spans, filled = means(columns[:, :-1], ages // ahead(tape)[tape.owner], 4)
    both = filled[:, 1:] & filled[:, :-1]
    moves = square_root(
        (both * jnp.diff(spans, axis=1) ** 2).sum((0, 1)) / nonzero(both.sum(dtype=level.dtype))
    )
    scores = jnp.column_stack([tape.obs, reward])
    scores -= tape.mean(scores)[None]
    squares = nonzero(tape.mean(scores**2))
    free = jnp.maximum(1 - tape.mean(scores * scores[:, -1:]) ** 2 / squares / squares[-1], 0)[:-1]
    sizes, present = (x.ravel() for x in means(jnp.abs(reward), 0 * ages, 1))
    spread = jnp.log(sizes + 0.05 * nonzero(sizes.mean(where=present))).std(where=present)
    # A column that shows the reward would contradict a rescaled one.
    rescale = _RESCALE * jnp.minimum(spread, 0.5) * free.min() ** 0.25
    # With no discount a task is a life, whose wear is its own course and no drift.
    found &= ~are_lives(tape, hosts)
    # Averages of the past tell of the season themselves, and would contradict a moved column.
    moved = found & (not frame.derived)
    return Drift(found, moved * free * jnp.pad(moves, (0, len(free) - numeric)), moved * rescale)


def are_lives(tape: Tape, hosts: Hosts) -> Array:
    """Whether there is no discount, as for remaining life."""
    return hosts.mean(tape.discount.max()) == 1


def ahead(tape: Tape) -> Array:
    """How far after a window each task is asked, under drift."""
    return jnp.clip((tape.stops - tape.starts) // 4, 1, AHEAD)

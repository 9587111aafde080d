"""A task's recent past as a few numbers, which one new row updates.

Each signal has moving averages at a few rates (Rafiee and others, 2021). The first signal also has
a profile for each period: its average at each point of the cycle, as in Holt-Winters smoothing.
This module is part of the pure core.

>>> trace = init(signals=1)
>>> for reading in (4.0, 2.0):
...     trace = step(trace, jnp.array([reading]))
>>> state(trace).tolist()
[3.0, 3.0, 3.0, 3.0]
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.numerics import nonzero

# In rows. Rates four times apart can be mixed into any smooth weighting between them.
SPANS = (2, 8, 32)
# The mean of this many first rows shows where a machine began, which later rows cannot.
FIRST_ROWS = 20
# A profile averages about this many cycles: a few follow the seasons, and more are less noisy.
CYCLES = (3, 15)
# A profile is read until this share of the discount's weight is left, or this many slots ahead.
_LEFT, _AHEAD = 0.02, 128
# A longer period has several rows in each slot of its profile.
_MOST_SLOTS = 1024
# How far the signal runs above its profile is averaged over this many rows.
_SURPRISE = 3
# A profile says nothing of what comes next until it has seen this share of that.
_SEEN = 0.05


class Period(NamedTuple):
    """A cycle's length in rows, and the weight of each slot of its profile after the present."""

    rows: Any
    ahead: Any

    @classmethod
    def of(cls, rows: float, gamma: float) -> "Period":
        """For values with this discount."""
        slots = slots_for(rows)
        weights = gamma ** (np.arange(min(slots, _AHEAD)) * rows / slots)
        return cls(rows, weights[weights >= _LEFT])


def slots_for(rows: float) -> int:
    """How many a profile needs for a period of this many rows."""
    return min(round(rows), _MOST_SLOTS)


class Cycle(NamedTuple):
    """The first signal's means [slot, rate], each slot's rows, and how far above those it runs."""

    profile: Array
    rows: Array
    surprise: Array


class Trace(NamedTuple):
    """[span, signal] of means, with that of the first rows last; and each signal's rows so far."""

    means: Array
    rows: Array
    cycles: tuple[Cycle, ...]


def init(signals: int, periods: Sequence[Period] = ()) -> Trace:
    """No past. A mean is 0 until its signal has been seen."""
    slots = [slots_for(period.rows) for period in periods]
    cycles = tuple(Cycle(jnp.zeros((n, len(CYCLES))), jnp.zeros(n), jnp.zeros(1)) for n in slots)
    return Trace(jnp.zeros((len(SPANS) + 1, signals)), jnp.zeros(signals), cycles)


def step(trace: Trace, signals: Array, phases: Any = (), periods: Sequence[Period] = ()) -> Trace:
    """After one row, which lies at these shares of the periods. A NaN signal changes nothing."""
    known = ~jnp.isnan(signals)
    rows = trace.rows + known
    # Until a span is full, its average is the plain mean.
    plain = 1 / nonzero(rows)
    rates = jnp.stack([*(jnp.maximum(plain, 1 / x) for x in SPANS), plain * (rows <= FIRST_ROWS)])
    means = jnp.where(known[None], trace.means + rates * (signals[None] - trace.means), trace.means)

    def advanced(cycle: Cycle, phase: Array, period: Period) -> Cycle:
        slot = _slot(cycle, phase)
        usual, seen = cycle.profile[slot], cycle.rows[slot]
        gap = jnp.where(known[0], signals[0] - usual, 0)
        rate = jnp.maximum(1 / (seen + 1), len(cycle.rows) / (jnp.array(CYCLES) * period.rows))
        return Cycle(
            jax.lax.dynamic_update_index_in_dim(cycle.profile, usual + rate * gap, slot, 0),
            jax.lax.dynamic_update_index_in_dim(cycle.rows, seen + known[0], slot, 0),
            cycle.surprise + known[0] * (gap[-1] * (seen > 0) - cycle.surprise) / _SURPRISE,
        )

    return Trace(means, rows, tuple(map(advanced, trace.cycles, phases, periods)))


def state(trace: Trace, phases: Any = (), periods: Sequence[Period] = ()) -> Array:
    """Each period's sine and cosine; then what its profile expects and its surprise; the `means`.

    What a profile expects is its discounted mean over the slots ahead, which is what usually
    followed this moment. Until it has seen those, it is that of the shorter period before it.
    """
    angles, found = 2 * jnp.pi * jnp.asarray(phases, trace.means.dtype), []
    expected = jnp.full(len(CYCLES), trace.means[len(SPANS) - 1, 0])
    for cycle, phase, period in zip(trace.cycles, phases, periods, strict=True):
        ahead = (_slot(cycle, phase) + 1 + np.arange(len(period.ahead))) % len(cycle.rows)
        weights = period.ahead * (cycle.rows[ahead] > 0)
        # Slots in which nothing was ever logged, such as nights, are left out.
        own = (weights[:, None] * cycle.profile[ahead]).sum(0) / nonzero(weights.sum())
        expected = jnp.where(weights.sum() > _SEEN * period.ahead.sum(), own, expected)
        found += [expected, cycle.surprise]
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles), *found, trace.means.ravel()])


def restarted(trace: Trace, blank: Trace) -> Trace:
    """For a new episode, which keeps only the profiles."""
    cycles = tuple(cycle._replace(surprise=0 * cycle.surprise) for cycle in trace.cycles)
    return blank._replace(cycles=cycles)


def _slot(cycle: Cycle, phase: Array) -> Array:
    return jnp.round(phase * len(cycle.rows)).astype(jnp.int32) % len(cycle.rows)

"""Which of a task's past a model adds to its states, and running `core.history` along rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import history as core
from gtdella_jax.driver.logs.times import in_words
from gtdella_jax.driver.runtime.compiling import compiled_over_rows

_ROWS_A_CALL = 512


class Readings(NamedTuple):
    """One task's rows in order.

    Attributes:
        earned: The reward of the row before each; NaN if that is not known.
        time: NaN if they have none.
        fresh: Whether it begins an episode.
    """

    obs: np.ndarray
    earned: np.ndarray
    time: np.ndarray
    fresh: np.ndarray


class End(NamedTuple):
    """Where a task's rows have got to. Without a history, only `state` is needed.

    Attributes:
        state: That of its latest row.
        trace: Its past, up to and with the successor of its last transition.
        obs, time: Those of that successor. `obs` is NaN after an ending.
        rows: How many it has had.
        since: The time of the last transition. Times are NaN if the rows have none.
    """

    state: np.ndarray
    trace: Any = None
    obs: Any = None
    time: Any = None
    rows: Any = None
    since: Any = None

    @property
    def ended(self) -> bool:
        """Whether its last transition ended an episode for good."""
        return bool(np.isnan(self.obs).any())


class Followed(NamedTuple):
    """Rows' states with the added columns, the trace after them, and the count of rows in that."""

    states: np.ndarray
    trace: core.Trace
    rows: int


@dataclass(frozen=True)
class History:
    """It is chosen from the first logs, and is plain data.

    Attributes:
        columns: The observation columns that are averaged. If one is the reward, it comes first.
        earned: If the reward varies and is no such column, its mean. The previous row's reward is
            then averaged too, before the columns.
        starts: Whether the means of an episode's first rows are in the state.
        episodic: Whether a break in a trajectory begins an episode, in logs with no times.
        gamma: The usual discount of one row.
        step: The usual wait between rows; None if they are only counted.
        longest: The longest wait that was no gap.
        periods: In the times' units or else in rows, from the shortest.
        origin: A time at which every cycle begins.
        dated: Whether times are seconds.
    """

    columns: Sequence[int]
    earned: float | None
    starts: bool
    episodic: bool
    gamma: float
    step: float | None
    longest: float
    periods: Sequence[float]
    origin: float
    dated: bool

    @property
    def signals(self) -> list[int | None]:
        """The column of each, and None for the previous row's reward."""
        return [*[None] * (self.earned is not None), *self.columns]

    @property
    def sources(self) -> list[int | None]:
        """For each added column, the observation column that it is a mean of, if any."""
        cycles = [*[self.signals[0]] * len(core.CYCLES), None] * len(self.periods)
        means = self.signals * (len(core.SPANS) + self.starts)
        return [*[None] * (2 * len(self.periods)), *cycles, *means]

    @property
    def width(self) -> int:
        """How many columns it adds."""
        return len(self.sources)

    @property
    def derived(self) -> int:
        """How many of those are not phases."""
        return self.width - 2 * len(self.periods)

    @property
    def lengths(self) -> list[str]:
        """The periods in words."""
        return [
            in_words(x, True) if self.dated else f"{x / (self.step or 1):,.0f} steps"
            for x in self.periods
        ]

    def names(self, obs: Sequence[str]) -> list[str]:
        """Those of the added columns, from those of the observation columns."""
        signals = ["the reward" if j is None else obs[j] for j in self.signals]
        phases = [f"{wave} of a cycle of {x}" for wave in ("sine", "cosine") for x in self.lengths]
        cycles = [
            f"{signals[0]} {what} of {x}"
            for x in self.lengths
            for what in (*(f"over {n} cycles" for n in core.CYCLES), "above its usual in a cycle")
        ]
        spans = [f"over {x} rows" for x in core.SPANS] + ["at the start"] * self.starts
        return [*phases, *cycles, *(f"{name} {span}" for span in spans for name in signals)]

    @functools.cached_property
    def blank(self) -> core.Trace:
        """The trace of a task with no rows."""
        shapes = jax.eval_shape(lambda: core.init(len(self.signals), self._periods))
        trace = jax.tree.map(lambda x: np.zeros(x.shape), shapes)
        trace.means[:, 0] = self.earned or 0
        return trace

    @functools.cached_property
    def _periods(self) -> tuple[core.Period, ...]:
        return tuple(core.Period.of(x / (self.step or 1), self.gamma) for x in self.periods)

    def awaits(self, end: End | None, obs: Any, time: float) -> bool:
        """Whether a row is the successor of a task's last transition, and so is in its trace."""
        if end is None or end.ended or time <= end.since:
            return False
        return time == end.time or ((obs == end.obs).all() and not time - end.since > self.longest)

    def followed(self, end: End | None, rows: Readings) -> Followed:
        """Go on from a task's end, or else from nothing, through these rows."""
        trace, count = (end.trace, end.rows) if end else (self.blank, 0)
        known = self.awaits(end, rows.obs[0], rows.time[0])
        counted = count - known + np.arange(len(rows.time))
        places = np.where(np.isnan(rows.time), counted, rows.time) if self.step else counted
        phases = (places[:, None] - self.origin) / np.array(self.periods) % 1
        signals = [rows.earned if j is None else rows.obs[:, j] for j in self.signals]
        table = np.column_stack([rows.fresh, phases, *signals])
        table[: int(known), -len(signals) :] = np.nan
        added = []
        # A GPU would launch kernels for every row.
        with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
            for start in range(0, len(table), _ROWS_A_CALL):
                count = min(len(table) - start, _ROWS_A_CALL)
                run = np.zeros((_ROWS_A_CALL, table.shape[1]))
                run[:count] = table[start : start + count]
                trace, found = _followed(self._periods, self.blank, trace, run, count)
                added.append(np.asarray(found)[:count, : self.width])
        states = np.hstack([rows.obs, np.vstack(added)])
        return Followed(states, jax.tree.map(np.asarray, trace), counted[-1] + 1)


@compiled_over_rows
def _followed(
    periods: tuple[core.Period, ...], blank: core.Trace, trace: core.Trace, run: Array, count: Array
) -> tuple[core.Trace, Array]:
    fresh, phases, signals = jnp.split(run, [1, 1 + len(periods)], 1)

    def advance(i: Array, carry: tuple) -> tuple:
        trace, found = carry
        anew = core.restarted(trace, blank)
        trace = jax.tree.map(lambda x, y: x if x is y else jnp.where(fresh[i], x, y), anew, trace)
        trace = core.step(trace, signals[i], phases[i], periods)
        own = core.state(trace, phases[i], periods)
        return trace, jax.lax.dynamic_update_index_in_dim(found, own, i, 0)

    found = jnp.zeros((len(run), len(core.state(trace, phases[0], periods))))
    return jax.lax.fori_loop(0, count, advance, (trace, found))

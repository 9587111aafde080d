"""Which waits between a task's rows are steps, and which are gaps."""

import bisect
import math
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple, NoReturn

import numpy as np

from gtdella_jax.driver.logs.times import DAY
from gtdella_jax.errors import LogsError

# A wait of over this many steps is nearer to two than to one.
GAP = 1.5
# Waits within this share of each other are alike, as the lengths of months are.
_ALIKE = 0.125
# In judging whether a task has a step at all, the other tasks count as this many of its waits.
_BORROWED = 4
# This many waits in a row that are too short are a finer step, unless they are one brief burst.
_RUN = 8
_KEPT_WAITS, _MINUTES = 9, 1440
_SATURDAY = 2  # counted from 1 January 1970, a Thursday


class Pace(NamedTuple):
    """What a task's rows so far show of its timetable.

    Attributes:
        waits: Quantiles of the waits between them, and `waited`, how many there were.
        minutes, weekdays: A bit for each minute of the day, and each day of the week, with a row.
        regular: Whether the task has a step. In a log of events it has none, and so no gaps.
        in_utc: Whether those minutes and days are UTC's, and not those of the times' own zone.
        latest: The last wait.
    """

    waits: tuple[float, ...] = ()
    waited: int = 0
    minutes: int = 0
    weekdays: int = 0
    regular: bool = True
    in_utc: bool = False
    latest: float = 0.0

    @property
    def step(self) -> float:
        """The median wait."""
        return self.waits[(len(self.waits) - 1) // 2] if self.waits else np.inf

    @property
    def matches(self) -> tuple[float, int]:
        """How many of the other waits are like the median, and how many others there are."""
        low, high = (1 - _ALIKE) * self.step, (1 + _ALIKE) * self.step
        alike = bisect.bisect(self.waits, high) - bisect.bisect_left(self.waits, low)
        return max(alike * self.waited / _KEPT_WAITS - 1, 0), max(self.waited - 1, 0)

    def judged(self, usual: float, by_wait: bool) -> "Pace":
        """With `regular` set, where the share `usual` of all the tasks' waits are like their step.

        If discounts go `by_wait`, a long wait is no harm, so only clear timetables have gaps.
        """
        alike, others = self.matches
        share = (alike + _BORROWED * usual) / (others + _BORROWED)
        return self._replace(regular=bool(share >= (0.7 if by_wait else 0.5)))

    def is_coarser(self, other: "Pace") -> bool:
        """Whether even its shortest waits are the other's gaps, too often for lost rows."""
        if not (self.regular and other.regular and self.waited >= 3 and other.waited):
            return False
        # If a fifth of the rows were lost at random, twice the step eight times running would have
        # a chance of three in a million. Longer waits need fewer repeats.
        ratio = self.waits[0] / other.step
        return ratio > GAP and self.waited * math.log2(ratio) >= _RUN

    def after(self, waits: np.ndarray, dates: np.ndarray) -> "Pace":
        """With more rows' waits, and their times if those are dates."""
        pace = self
        if len(waits):
            every = np.append(self.waits, waits)
            weights = np.ones(len(every))
            weights[: len(self.waits)] = self.waited / _KEPT_WAITS
            order, shares = np.argsort(every), (np.arange(_KEPT_WAITS) + 0.499) / _KEPT_WAITS
            places = np.searchsorted(np.cumsum(weights[order]), shares * weights.sum())
            pace = self._replace(
                waits=tuple(every[order[places]].tolist()),
                waited=self.waited + len(waits),
                latest=float(waits[-1]),
            )
        if len(dates):
            days, minutes = np.divmod((dates // 60).astype(np.int64), _MINUTES)
            pace = pace._replace(
                minutes=self.minutes | _packed(minutes), weekdays=self.weekdays | _packed(days % 7)
            )
        return pace

    def closed(self, starts: np.ndarray, ends: np.ndarray, known: float) -> np.ndarray:
        """Whether each wait skips only hours and weekdays at which the task never has rows.

        `known` is how long it has been logged. Closed hours take more than a day to show, and
        closed days two weeks, apart from Saturday and Sunday.
        """
        if not 0 < self.step < GAP * DAY:
            return np.zeros(len(starts), bool)
        slots = int(np.clip(round(DAY / self.step), 1, _MINUTES))
        hours, days = np.full(slots, known < DAY), np.full(7, known < 14 * DAY)
        hours[_unpacked(self.minutes) * slots // _MINUTES] = True
        days[_SATURDAY : _SATURDAY + 2], days[_unpacked(self.weekdays)] = False, True
        week = np.append(0, np.cumsum(np.outer(days, hours)))

        def open_before(slot: np.ndarray) -> np.ndarray:
            return slot // (7 * slots) * week[-1] + week[slot % (7 * slots)]

        first, last = ((x // 60).astype(np.int64) * slots // _MINUTES for x in (starts, ends))
        return (open_before(last) == open_before(first + 1)) & (last > first + 1)


def usual_share(paces: Iterable[Pace], by_wait: bool) -> float:
    """For `Pace.judged`. Very few waits are taken to have a step, unless discounts go `by_wait`."""
    alike, others = np.sum([pace.matches for pace in paces], 0)
    return (alike + _BORROWED * (not by_wait)) / (others + _BORROWED)


def repeated(waits: np.ndarray, before: float) -> np.ndarray:
    """Whether each wait is like the one before it or the one after."""
    alike = np.abs(np.diff(waits, prepend=before)) <= _ALIKE * waits
    return alike | np.append(alike[1:], False)


def finer_step(waits: np.ndarray, step: float) -> float | None:
    """The wait of a stretch of rows that come much more often than the step."""
    if not len(waits) or waits.min() >= step / GAP:
        return None
    short = np.append(0, np.cumsum(waits < step / GAP))
    runs = np.flatnonzero(short[_RUN:] - short[:-_RUN] == _RUN)
    return (
        float(np.median(waits[runs[0] :][:_RUN]))
        if len(runs) and 20 * short[-1] > len(waits)
        else None
    )


def refuse_steps(first: tuple[str, float], second: tuple[str, float], dated: bool) -> NoReturn:
    """Each is who has the step, in words, and its size."""

    def in_words(who: str, step: float) -> str:
        wait = str(timedelta(seconds=step)).removesuffix(", 0:00:00") if dated else f"{step:g}"
        return f"{who} every {wait}"

    one, other = in_words(*first), in_words(*second)
    raise LogsError(
        f"{one}, but {other}, so one gamma would mean two horizons; resample them to one step, fit "
        f"with a half-life in place of gamma, or give step as 'any' to count every wait as one step"
    )


def _packed(places: np.ndarray) -> int:
    return int.from_bytes(np.packbits(np.bincount(places) > 0, bitorder="little"), "little")


def _unpacked(bits: int) -> np.ndarray:
    packed = np.frombuffer(bits.to_bytes(_MINUTES // 8, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))

"""Which waits between a task's rows are steps, and which are gaps."""

from typing import NamedTuple

import numpy as np

from gtdella_jax.logs.times import DAY

# A wait of over this many steps is nearer to two than to one.
GAP = 1.5
_KEPT_WAITS, _MINUTES = 9, 1440
_SATURDAY = 2  # counted from 1 January 1970, a Thursday


class Pace(NamedTuple):
    """What a task's rows so far show of its timetable.

    Attributes:
        waits: Quantiles of the waits between them, and `waited`, how many there were.
        minutes, weekdays: A bit for each minute of the day, and each day of the week, with a row.
    """

    waits: tuple[float, ...] = ()
    waited: int = 0
    minutes: int = 0
    weekdays: int = 0

    @property
    def step(self) -> float:
        """The median wait."""
        return self.waits[(len(self.waits) - 1) // 2] if self.waits else np.inf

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
                waits=tuple(every[order[places]].tolist()), waited=self.waited + len(waits)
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


def _packed(places: np.ndarray) -> int:
    return int.from_bytes(np.packbits(np.bincount(places) > 0, bitorder="little"), "little")


def _unpacked(bits: int) -> np.ndarray:
    packed = np.frombuffer(bits.to_bytes(_MINUTES // 8, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))

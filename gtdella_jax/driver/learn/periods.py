"""Finding the periods of a signal, as the lags at which it comes to be like itself again."""

from collections.abc import Iterable, Sequence

import numpy as np

from gtdella_jax.core.numerics import nonzero

# Quarters, days, months, hours and weeks, and the usual parts of an hour, in their own cycles.
CUSTOMARY = (4, 7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 1008, 1440, 2016)
# The best of many lags stands about three standard errors high by chance.
_EVIDENCE = 4.0
# Two or three cycles can never show that. A customary period needs only this rise in correlation.
_CLEAR = 0.3
_SHORTEST, _WEEK, _CELLS = 4, 7, 2**16


def found(series: Iterable[tuple[np.ndarray, np.ndarray]], customary: Sequence[float]) -> list:
    """A period in steps and perhaps a multiple, from each task's steps and its readings there.

    One that the rows cannot tell from a `customary` one is taken to be that.
    """
    grid = _grid(series)
    length = int(np.median(grid.shape[1] - np.isnan(grid).argmin(1))) if len(grid) else 0
    if length < 4 * _SHORTEST:
        return []

    def named(period: int) -> float:
        # Two periods are one if they slip apart by under a quarter of a cycle in all the logs.
        usual = min(customary, key=lambda x: abs(x - period))
        return float(usual if abs(usual - period) <= max(period**2 / length / 4, 0.5) else period)

    # The changes show a slight cycle under slow noise, and the readings a smooth one under quick.
    plausible: list[float] = []
    for readings in (grid, np.diff(grid)):
        likeness = _autocorrelation(readings)[: 2 * length // 3]
        rise, cycles, period = _comb(likeness, length)
        # Tasks that move together count as one, and so do neighbouring rows that are alike.
        filled = np.nan_to_num(readings)
        together = max((filled.sum(0) ** 2).sum() / nonzero((filled**2).sum()), 1)
        alike = 1 + 2 * (likeness[1 : period // 4 + 1] ** 2).sum()
        noise = np.sqrt(2 * together * alike / nonzero(np.isfinite(readings).sum()))
        if rise * np.sqrt(cycles) > _EVIDENCE * noise:
            multiple = _multiple(likeness[period : length // 2 + 1 : period], noise)
            return [named(x) for x in (period, period * multiple) if x]
        if rise > _CLEAR and named(period) in customary:
            plausible.append(named(period))
    return plausible[:1]


def _comb(likeness: np.ndarray, length: int) -> tuple[float, float, int]:
    """The lag whose multiples stand highest above those between: that rise, their count, itself."""
    best, last = (0.0, (0.0, 0.0, _SHORTEST)), len(likeness) - 1
    for lag in range(_SHORTEST, length // 2 + 1):
        teeth, half = np.arange(lag, last + 1, lag), lag // 2
        between = np.maximum(likeness[teeth - half], likeness[np.minimum(teeth + half, last)])
        weights = 1 - teeth / length  # the share of the rows that have such a lag
        rise = (likeness[teeth] - between) @ weights / weights.sum()
        best = max(best, (rise * np.sqrt(weights.sum()), (rise, weights.sum(), lag)))
    return best[1]


def _multiple(likeness: np.ndarray, noise: float) -> int:
    """From the likeness after each whole cycle, the number of cycles in a longer one, or 0."""
    if len(likeness) < 2:
        return 0
    rises = likeness[1:] - np.maximum.accumulate(likeness)[:-1]
    # Only what the first cycle leaves unexplained is noise here. A week of days is to be expected.
    needed = np.where(np.arange(len(rises)) + 2 == _WEEK, 0.5, _EVIDENCE)
    clear = rises > needed * noise * max(1 - likeness[0], 0.1)
    return 2 + int(np.argmax(rises * clear)) if clear.any() else 0


def _grid(series: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """[task, step] of standard scores, up to each task's last step. NaN is where there is none."""
    own, width = list[tuple[np.ndarray, np.ndarray]](), 0
    for steps, readings in series:
        ages = steps[-1] - steps
        ages, readings = ages[ages < _CELLS], readings[ages < _CELLS]
        if np.ptp(readings) > 0 and len(own) * width < _CELLS:
            own.append((ages, (readings - readings.mean()) / readings.std()))
            width = max(width, ages[0] + 1)
    grid = np.full((len(own), width), np.nan)
    for row, (ages, scores) in zip(grid, own, strict=True):
        row[width - 1 - ages] = scores
    return grid


def _autocorrelation(grid: np.ndarray) -> np.ndarray:
    """At each lag, over the pairs of readings that far apart."""
    filled = np.nan_to_num(grid)
    known, plain, squares = np.fft.rfft([np.isfinite(grid), filled, filled**2], 2 * grid.shape[1])
    pairs, products, sizes = (
        np.fft.irfft((x * y.conj()).real.sum(0))
        for x, y in ((known, known), (plain, plain), (squares, known))
    )
    return (pairs > 0.5) * products / np.maximum(sizes, 1e-9)

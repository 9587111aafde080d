"""Times as people write them, as numbers."""

import enum
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.errors import LogsError, SettingError
from gtdella_jax.logs.checks import CellError

DAY = 86_400
_SECONDS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_OFFSET = r"\d(?::\d|T\d).*(?:Z|UTC|GMT|[+-]\d\d?(?::?\d\d)?)$"
_FIRST_YEAR, _LAST_YEAR = 1900, 2100


class Kind(enum.IntEnum):
    """Times of different kinds cannot be put in one order."""

    NUMBERS, LOCAL_DATES, DATES_WITH_AN_OFFSET = range(3)

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Times(NamedTuple):
    """Each row's time, in seconds if it is a date, and its `Kind`."""

    value: np.ndarray
    kind: np.ndarray


def from_values(values: Any, pattern: str | None = None) -> Times:
    """From numbers, dates, durations, or texts in ISO 8601 or the pattern."""
    if isinstance(values, Times):
        return values
    if getattr(getattr(values, "dtype", None), "tz", None):  # from pandas
        return _times(
            from_values(values.to_numpy("datetime64[us]")).value, Kind.DATES_WITH_AN_OFFSET
        )
    array = np.asarray(values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise LogsError(f"time must have one value for each row, not the shape {array.shape}")
    if array.dtype.kind in "mM":
        since = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
        return _times(since / np.timedelta64(1, "s"), array.dtype.kind == "M")
    if array.dtype.kind in "iuf" and pattern is None:
        return _from_digits(array.astype(float))
    return _from_texts(array, pattern)


def _times(value: np.ndarray, kind: Any) -> Times:
    return Times(value, np.full(len(value), kind, np.int8))


def _from_digits(numbers: np.ndarray) -> Times:
    """Numbers stay numbers, unless all are dates such as 20260131 or 202601312300."""
    for count, pattern in _DIGITS.items():
        years = numbers / 10 ** (count - 4)
        if ((years >= _FIRST_YEAR) & (years < _LAST_YEAR)).all() and not (numbers % 1).any():
            try:
                return _from_texts(numbers.astype(np.int64), pattern)
            except CellError:
                break
    return _times(numbers, Kind.NUMBERS)


def _from_texts(cells: np.ndarray, pattern: str | None) -> Times:
    import pandas as pd  # here, so that plain numbers do not load it

    rows, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series([str(x).strip() for x in distinct])
    if pattern is None:
        numbers = pd.to_numeric(texts.str.replace(r"^(\d{4})-?Q", r"\1", regex=True), "coerce")
        if numbers.notna().all():
            return _from_digits(numbers.to_numpy(float)[rows])
        if texts.str.fullmatch(r"\d{4}-?W\d\d(-?\d)?").all():
            pattern, texts = "%GW%V%u", (texts.str.replace("-", "") + "1").str[:8]
    try:
        dates = pd.to_datetime(texts, format=pattern or "ISO8601", utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise LogsError(f"the time format {pattern!r} is not valid: {error}") from None
    if (bad := dates.isna().to_numpy()[rows]).any():
        row = int(bad.argmax())
        if pd.isna(cells[row]) or not str(cells[row]).strip():
            raise CellError(row, None, "time is missing")
        raise CellError(
            row,
            None,
            f"time is {str(cells[row])!r}, which is not like {pattern or '2026-01-31 23:00'}; "
            f"give the time format, such as '%d/%m/%Y %H:%M'",
        )
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    zoned = texts.str.contains(_OFFSET).to_numpy(int) if pattern is None else "%z" in pattern
    return _times(seconds[rows], np.broadcast_to(Kind.LOCAL_DATES + zoned, len(texts))[rows])


def from_parts(parts: Mapping[str, np.ndarray], pattern: str | None) -> Times:
    """From several columns by name: a date or a year, then ever smaller parts."""
    (name, first), *rest = parts.items()
    if pattern or any(cells.dtype.kind not in "iuf" for _, cells in rest):
        rows = zip(*(cells.astype(str) for cells in parts.values()), strict=True)
        return from_values(list(map(" ".join, rows)), pattern)
    start = from_values(first)
    if ((start.value >= _FIRST_YEAR) & (start.value < _LAST_YEAR)).all():
        (name, second), *rest = rest
        if not rest:  # a quarter, a day of the year, or a month or week
            base = {"q": 10, "d": 1000}.get(name[0].lower(), 100)
            return _times(start.value * base + second, Kind.NUMBERS)
        (name, third), *rest = rest
        second, third = (third, second) if name.lower().startswith("mon") else (second, third)
        start = from_values(
            np.nan_to_num(first * 10_000.0 + second * 100.0 + third).astype(int), "%Y%m%d"
        )
    elif not start.kind.any():
        start = start._replace(value=start.value * _unit(name, None))
    for (name, cells), usual in zip(rest, ("hour", "minute", "second", None), strict=False):
        unit = _unit(name, usual if start.kind.any() else None)
        start = start._replace(value=start.value + cells * float(unit))
    return start


def _unit(name: str, usual: str | None) -> int:
    unit = next((x for x in _SECONDS if name.lower().startswith(x[:3])), usual)
    if unit is None:
        raise LogsError(
            f"cannot tell what part of a time {name!r} is; give a date or year, month and day, "
            f"then hour, minute and second, or give the time format"
        )
    return _SECONDS[unit]


def waits(times: np.ndarray) -> np.ndarray:
    """The differences, with one step from a year's last quarter, month, week or day to the next's.

    That is for numbers such as 202452 and 202501.
    """
    found = np.diff(times)
    for base, lasts in ((10, [4]), (100, [12, 52, 53]), (1000, [365, 366])):
        if _FIRST_YEAR * base < times[0] < _LAST_YEAR * base:
            years, periods = np.divmod(times, base)
            ends = [x for x in lasts if x + 1 >= periods.max()]
            found[(np.diff(years) == 1) & (periods[1:] == 1) & np.isin(periods[:-1], ends)] = 1
    return found


def duration(step: Any) -> float | None:
    """A step in the times' own numbers, or in seconds if it is like "15min" or a timedelta."""
    if step is None or (isinstance(step, str) and not step):
        return None
    import pandas as pd

    try:
        number = not isinstance(step, np.timedelta64) and re.fullmatch(r"[\d.e+-]+", str(step))
        found = float(step) if number else pd.Timedelta(step).total_seconds()
    except ValueError:
        found = 0
    if not 0 < found < np.inf:
        raise SettingError(f"step must be a positive number or like '15min' or '1D', not {step!r}")
    return found

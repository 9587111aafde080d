"""Times as people write them, as numbers."""

import enum
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.driver.logs import calendars
from gtdella_jax.driver.logs.checks import CellError
from gtdella_jax.errors import LogsError, SettingError

DAY = 86_400
_SECONDS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_OFFSET = r"\d(?::\d|T\d).*?(?:Z|UTC|GMT|([+-])(\d\d?)(?::?(\d\d))?)$"
_FIRST_YEAR, _LAST_YEAR = 1900, 2100
_DAYS = {"d": 1, "day": 1, "w": 7, "week": 7, "mo": 30.4375, "month": 30.4375, "y": 365.25}
_DAYS["year"] = _DAYS["y"]


class Kind(enum.IntEnum):
    """Times of different kinds cannot be put in one order."""

    NUMBERS, LOCAL_DATES, DATES_WITH_AN_OFFSET = range(3)

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Times(NamedTuple):
    """Each row's time, in seconds if it is a date; its `Kind`; and its zone's lead over UTC."""

    value: np.ndarray
    kind: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, value: np.ndarray, kind: Any, offset: Any = 0) -> "Times":
        """The kind and the offset may be one for all."""
        return cls(value, np.full(len(value), kind, np.int8), np.full(len(value), offset, np.int32))


def from_values(values: Any, pattern: str | None = None, orders: set[str] | None = None) -> Times:
    """From numbers, dates, durations or texts. `orders` is as for `calendars.as_iso`."""
    if isinstance(values, Times):
        return values
    if str(getattr(values, "dtype", "")).startswith("period[W"):  # pandas prints both its ends
        values = getattr(values, "array", values).to_timestamp()
    if getattr(getattr(values, "dtype", None), "tz", None):  # from pandas
        dates = getattr(values, "array", values)
        utc, local = (
            from_values(x).value for x in (dates.tz_convert(None), dates.tz_localize(None))
        )
        return Times.of(utc, Kind.DATES_WITH_AN_OFFSET, np.nan_to_num(local - utc))
    array = np.asarray(values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise LogsError(f"time must have one value for each row, not the shape {array.shape}")
    if array.dtype.kind in "mM":
        since = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
        return Times.of(since / np.timedelta64(1, "s"), array.dtype.kind == "M")
    if array.dtype.kind in "iuf" and pattern is None:
        return _from_digits(array.astype(float))
    return _from_texts(array, pattern, set() if orders is None else orders)


def _from_digits(numbers: np.ndarray) -> Times:
    """Numbers stay numbers, unless all are dates such as 20260131 or 202601312300."""
    for count, pattern in _DIGITS.items():
        years = numbers / 10 ** (count - 4)
        if ((years >= _FIRST_YEAR) & (years < _LAST_YEAR)).all() and not (numbers % 1).any():
            try:
                return _from_texts(numbers.astype(np.int64), pattern, set())
            except CellError:
                break
    return Times.of(numbers, Kind.NUMBERS)


def _from_texts(cells: np.ndarray, pattern: str | None, orders: set[str]) -> Times:
    import pandas as pd  # here, so that plain numbers do not load it

    rows, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series([str(x).strip() for x in distinct])
    if pattern is None:
        numbers = pd.to_numeric(texts.str.replace(r"^(\d{4})-?Q", r"\1", regex=True), "coerce")
        if numbers.notna().all():
            return _from_digits(numbers.to_numpy(float)[rows])
        if texts.str.fullmatch(r"\d{4}-?W\d\d(-?\d)?").all():
            pattern, texts = "%GW%V%u", (texts.str.replace("-", "") + "1").str[:8]

    def parsed(texts: Any, pattern: str | None) -> np.ndarray:
        try:
            dates = pd.to_datetime(texts, format=pattern or "ISO8601", utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise LogsError(f"the time format {pattern!r} is not valid: {error}") from None
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    seconds = parsed(texts, pattern)
    if pattern is None and np.isnan(seconds).mean() > 0.5:
        seconds = parsed(texts := pd.Series(calendars.as_iso(texts.tolist(), orders)), None)
    if (bad := np.isnan(seconds)[rows]).any():
        row = int(bad.argmax())
        if pd.isna(cells[row]) or not str(cells[row]).strip():
            raise CellError(row, None, "time is missing")
        raise CellError(
            row,
            None,
            f"time is {str(cells[row])!r}, which is not like {pattern or '2026-01-31 23:00'}; "
            f"give the time format, such as '%d/%m/%Y %H:%M'",
        )
    may_have_zone = pattern is None or "%z" in pattern
    zones = [may_have_zone and re.search(_OFFSET, text) for text in texts]
    offsets = np.array([_offset(*zone.groups("0")) if zone else 0 for zone in zones])
    zoned = np.array(list(map(bool, zones))) | ("%z" in (pattern or ""))
    return Times.of(seconds[rows], Kind.LOCAL_DATES + zoned[rows], offsets[rows])


def _offset(sign: str, hours: str, minutes: str) -> int:
    return (-60 if sign == "-" else 60) * (60 * int(hours) + int(minutes))


def from_parts(start: Times, parts: Mapping[str, np.ndarray]) -> Times:
    """From the first of several columns, which is a date or a year, and ever smaller parts."""
    (name, first), *rest = parts.items()
    if any(cells.dtype.kind not in "iuf" for _, cells in rest):  # a time of day, and its zone
        clocks = zip(*(cells.astype(str) for _, cells in rest), strict=True)
        since = from_values([f"1 Jan 1970 {' '.join(clock)}" for clock in clocks])
        return since._replace(value=start.value + since.value)
    if ((start.value >= _FIRST_YEAR) & (start.value < _LAST_YEAR)).all():
        (name, second), *rest = rest
        if not rest:  # a quarter, a day of the year, or a month or week
            base = {"q": 10, "d": 1000}.get(name[0].lower(), 100)
            return Times.of(start.value * base + second, Kind.NUMBERS)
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


def moment(time: float, dated: bool, offset: int | None = None) -> datetime | float:
    """A number, or a date, which is in the zone of any `offset` from UTC."""
    if not dated:
        return int(time) if float(time).is_integer() else float(time)
    zone = None if offset is None else timezone(timedelta(seconds=offset))
    return (datetime(1970, 1, 1) + timedelta(seconds=time + (offset or 0))).replace(tzinfo=zone)


def written(times: Sequence[datetime | float | None]) -> list[str]:
    """Moments as texts, without the seconds or the time of day if none of them has any."""
    dates = [x for x in times if isinstance(x, datetime)]
    by_day = not any(x.tzinfo or x.time() != datetime.min.time() for x in dates)
    precision = "auto" if any(x.second or x.microsecond for x in dates) else "minutes"

    def text(x: datetime | float | None) -> str:
        if isinstance(x, datetime):
            return str(x.date()) if by_day else x.isoformat(" ", precision)
        return "" if x is None else str(x)

    return list(map(text, times))


def in_words(wait: float, dated: bool) -> str:
    """A length of time, in the largest unit that it fills."""
    if not dated:
        return f"{wait:g}"
    units = {"year": 365.25 * DAY, "week": 7 * DAY, **_SECONDS}
    if wait % units["week"] and wait < units["year"]:
        del units["week"]
    unit = next((name for name, size in units.items() if wait >= size), "second")
    count = f"{wait / units[unit]:.3g}"
    return f"{count} {unit}{'s' * (count != '1')}"


class Duration(NamedTuple):
    """A number in the times' own units, or seconds if it was given with a unit."""

    size: float
    has_unit: bool

    @property
    def setting(self) -> float | str:
        """Plain data that `duration` reads back."""
        if not self.has_unit:
            return self.size
        return f"{self.size!r}s" if self.size % DAY else f"{self.size / DAY:.0f}d"


def duration(name: str, given: Any) -> Duration | None:
    """From a number, a timedelta, or a text such as "15min", "30d" or "6 months"."""
    if given is None or (isinstance(given, str) and not given):
        return None
    given = given.replace(",", ".") if isinstance(given, str) else given
    found = re.fullmatch(r"([\d.]+(?:e[+-]?\d+)?) ?([a-z]*?)s?", str(given).strip().lower())
    plain = (
        bool(found) and not isinstance(given, np.timedelta64) and str(given)[-1] in ".0123456789"
    )
    try:
        if found and (plain or found[2] in _DAYS):
            size = float(found[1]) * (1 if plain else DAY * _DAYS[found[2]])
        else:
            import pandas as pd

            size = pd.Timedelta(given).total_seconds()
    except ValueError:
        size = 0
    if not 0 < size < np.inf:
        raise SettingError(
            f"{name} must be a positive number, or like '15min', '30d' or '6mo', not {given!r}"
        )
    return Duration(size, not plain)

"""Dates that are not ISO 8601: with the day or month first, in words, or counted from an epoch."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from gtdella_jax.driver.logs.checks import CellError
from gtdella_jax.driver.logs.names import key

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?"
# Whether a cell begins like a date, readable or not.
DATE = re.compile(
    rf"{_WEEKDAY}(?:(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
    rf"|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)(?:$|[\s,T_])|\d\d?\W+\w{{3,9}}\W+\d{{4}}\b"
    rf"|\d\d?\w*\W*{_MONTH}\W*\d\d|{_MONTH}\W+\d\d?\w*\W+\d\d|{_MONTH}\W\d{{4}}$"
    r"|(?:19|20)\d\d(?:-?W\d\d|-?Q[1-4]$|[-M](?:0\d|1[012])$|\d{4}T\d|[年_]\d\d?[月_])"
    rf"|(?:0?\d|1[012])/(?:19|20)\d\d$|{_MONTH}[-/ ]\d\d$|\d\d?[- ]{_MONTH}$)",
    re.IGNORECASE,
)
_PARTS = re.compile(
    rf"{_WEEKDAY}(.*?)(?:[\s,T]+(\d\d?)(:[\d:.]+)\s*(?:([ap])\.?m\.?)?(.*))?", re.I | re.S
)
_PLAIN = (
    "%Y %m %d",
    "%d %m! %Y",
    "%m! %d %Y",
    "%d %m! %y",
    "%m! %d %y",
    "%m! %Y",
    "%m %Y",
    "%Y %m",
)
_BY_ORDER = {"day": ("%d %m %Y", "%d %m %y"), "month": ("%m %d %Y", "%m %d %y")}
# A spreadsheet counts days from 30 December 1899, and Unix seconds or their fractions from 1970.
# Each entry is the range that is taken for dates, the count in 1970, and the seconds in one unit.
_SERIAL = [(2e4, 8e4, 25_569, 86_400.0)]
_UNIX = [(5e8 * x, 4e9 * x, 0, 1 / x) for x in (1, 1e3, 1e6, 1e9)]
NAMES = ("date", "datetime", "date_time", "ds")
_LIKE_DATES = re.compile(r".*date|date_.*|.+_(?:at|on)|day|week|month|period|dt|when|datum|fecha")


def from_epoch(name: str, numbers: np.ndarray) -> np.ndarray | None:
    """Seconds since 1970, if a column is named for dates and its numbers are in their range."""
    epochs = _UNIX * (key(name) in (*NAMES, "timestamp")) + _SERIAL * (key(name) in NAMES)
    if not epochs and _LIKE_DATES.fullmatch(key(name)):
        # Under such a heading there may be any amount, so the numbers must also keep a timetable.
        waits = np.diff(np.unique(numbers))
        step = np.median(waits) if len(waits) else np.inf
        epochs = _SERIAL * bool(step < 32 and np.isclose(waits, step, 0.04).mean() > 0.6)
    for low, high, zero, unit in epochs:
        if len(numbers) and low < numbers.min() and numbers.max() < high:
            # Fractions of a day are printed to about a second.
            return np.round((numbers - zero) * unit, 0 if unit > 1 else 6)
    return None


def as_iso(texts: Sequence[str], orders: set[str]) -> list[str]:
    """The texts in ISO 8601, under the one format that fits most. The others become blank.

    `orders` has "day" or "month" if earlier dates have shown which comes first, and gains it here.
    """
    parts = [found.groups("") for found in map(_PARTS.fullmatch, texts) if found]
    days = {day: _spaced(day) for day in dict.fromkeys(part[0] for part in parts)}

    def read(form: str) -> dict[str, datetime]:
        found = {day: _date(spaced, form) for day, spaced in days.items()}
        return {day: date for day, date in found.items() if date}

    readings = {order: max(map(read, forms), key=len) for order, forms in _BY_ORDER.items()}
    best = max([*map(read, _PLAIN), *readings.values()], key=len)
    fitting = {order for order, found in readings.items() if found and len(found) == len(best)}
    if len(fitting) == 1:
        orders |= fitting
    elif fitting and len(orders) == 1:
        best = readings[min(orders)]
    doubtful = len(fitting) > 1 and len(orders) != 1 and readings["day"] != readings["month"]
    # 26/01/31 could have its year first, and does if that brings the dates closer together.
    years = read("%y %m %d")
    if doubtful or (fitting and len(years) == len(best) and _span(years) < _span(best)):
        raise CellError(
            0,
            None,
            f"time is {texts[0]!r}, and the dates do not show whether the day, month or year comes "
            f"first; give the time format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'",
        )
    dates = {day: date.date().isoformat() for day, date in best.items()}
    return [dates[day] + _clock(*clock) if day in dates else "" for day, *clock in parts]


def _spaced(day: str) -> str:
    """Its numbers with spaces between them. A month's name is its number, marked with "!"."""
    words = re.findall(
        r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(?:st|nd|rd|th|m(?=\d)|[年月日])", " ", day.lower())
    )
    return " ".join(f"{_MONTHS.index(x[:3]) + 1}!" if x[:3] in _MONTHS else x for x in words)


def _date(spaced: str, form: str) -> datetime | None:
    try:
        return datetime.strptime(spaced, form)
    except ValueError:
        return None


def _span(dates: dict[str, datetime]) -> int:
    return (max(dates.values()) - min(dates.values())).days


def _clock(hour: str, rest: str, half: str, zone: str) -> str:
    hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour or 0)
    return f"T{hours:02}{rest or ':00'}{zone.replace('UTC', 'Z').replace('GMT', 'Z').strip()}"

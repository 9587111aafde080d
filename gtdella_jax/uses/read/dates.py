"""Finding the columns that tell the time in logs where they have not been named."""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax.driver.logs import calendars, times
from gtdella_jax.driver.logs.calendars import NAMES
from gtdella_jax.driver.logs.names import key
from gtdella_jax.errors import LogsError

if TYPE_CHECKING:
    from gtdella_jax.uses.read.sheet import Sheet

_SAMPLE = 100


def find(
    sheet: "Sheet", taken: Collection[str], groups: list[Any], read: Callable[[Any], times.Times]
) -> str | list[str]:
    """A column of dates, with the time of day if that is apart; or "" if there is none.

    `groups` are the rows' ids. A date that never changes among those only describes them.
    """
    import pandas as pd

    def by_group(values: Any) -> Any:
        return pd.Series(values).groupby(groups or np.zeros(len(sheet)), observed=True)

    def changes(name: str) -> bool:
        counts = by_group(sheet.distinct(name)[0]).agg(["nunique", "size"]).max()
        return bool(counts["nunique"] > 1 or counts["size"] == 1)

    def repeats(name: str) -> bool:
        return bool(by_group(sheet.distinct(name)[0]).value_counts().max() > 1)

    single = [name for name in sheet.names if name and sheet.names.count(name) == 1]
    free = [name for name in single if key(name) not in taken]
    named = [name for name in free if key(name) in NAMES]
    dated = named or [name for name in free if holds_dates(sheet.column(name), name)]
    clock = [x for x in single if re.match(r"\d\d?:\d\d", str(sheet.column(x).iloc[0]))]
    clock = clock[:1] or [
        x for x in ("hour", "minute", "second") if sheet.has(x) and sheet.has("hour")
    ]
    doubts = []
    for name in dated:
        try:
            time: str | list[str] = name
            if clock and (sheet.has("time") or (repeats(name) and not holds_hours(read(name)))):
                time = [name, *clock]
            elif not changes(name):
                continue
            if named:
                return time
            # A column under another name, such as a due date, may not be what orders the rows.
            waits = by_group(read(time).value).diff().dropna()
            if (waits > 0).all() or (waits < 0).all():
                return time
            raise LogsError(f"{sheet.source}: the dates repeat, or the rows are not in their order")
        except LogsError as error:
            doubts.append(
                f"{error}. Column {name!r} looks like the time; give it as time if it is, or give "
                f"time as '' to keep the rows' order"
            )
    if doubts:
        raise LogsError(doubts[0])
    return ""


def holds_hours(found: times.Times) -> bool:
    """Whether any of the dates has a time of day."""
    return bool(((found.value + found.offset) % times.DAY).any())


def holds_dates(column: Any, name: str = "") -> bool:
    """Whether most of a column's filled cells look like dates."""
    cells = column.iloc[:: len(column) // _SAMPLE + 1].dropna()
    if column.dtype.kind in "iuf" and len(numbers := cells.to_numpy(float)):
        counted = calendars.from_epoch(name, column[: 10**4].dropna().to_numpy(float)) is not None
        return counted or bool(times.from_values(numbers).kind.any())
    texts = [text for cell in cells if (text := str(cell).strip())]
    return 2 * sum(bool(calendars.DATE.match(text)) for text in texts) > len(texts)

"""Finding the column of dates in logs whose time has not been named."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax.errors import LogsError
from gtdella_jax.logs.names import key

if TYPE_CHECKING:
    from gtdella_jax.logs.read.sheet import Sheet

_NAMES = ("date", "datetime", "date_time", "ds")


def find(sheet: "Sheet", taken: Collection[str], groups: list[Any], pattern: str | None) -> str:
    """A column of dates that orders the rows of each of the `groups` of ids, or else ""."""
    import pandas as pd

    free = [name for name in sheet.names if name and key(name) not in taken and key(name) in _NAMES]
    for name in free or _dated(sheet, taken):
        try:
            readings, problem = [sheet.times(name, pattern).value], None
        except LogsError as error:
            # Such as 01/02/2026. Rows that rise one way or the other need no sorting.
            cells, problem = sheet.column(name).astype(str), error
            dates = (
                pd.to_datetime(cells, format="mixed", dayfirst=x, utc=True, errors="coerce")
                for x in (False, True)
            )
            readings = [(x - x.min()).dt.total_seconds().to_numpy() for x in dates]
        by = groups or [np.zeros(len(sheet))]
        waits = [pd.Series(x).groupby(by, observed=True).diff().dropna() for x in readings]
        if not problem and waits[0].all() and (free or np.sign(waits[0]).nunique() == 1):
            return name
        if free and not any((x >= 0).all() for x in waits):
            raise problem or LogsError(
                f"{sheet.source}: the rows are not in order of {name!r}, and its dates repeat; "
                f"name the columns that tell the time, or give time as '' to keep this order"
            )
    return ""


def _dated(sheet: "Sheet", taken: Collection[str]) -> list[str]:
    first = zip(sheet.names, sheet.cells.iloc[0], strict=False)
    return [
        name
        for name, cell in first
        if re.match(r"\d{4}-\d\d-\d\d", str(cell)) and key(name) not in taken
    ]

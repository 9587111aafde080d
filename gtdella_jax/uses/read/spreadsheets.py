"""What people do to a table in a spreadsheet: rows of totals, notes, and a column for each task."""

import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.roles import WIDE_VALUE
from gtdella_jax.errors import LogsError, TaskWarning
from gtdella_jax.uses.read import dates
from gtdella_jax.uses.read.delimited import Needs
from gtdella_jax.uses.read.sheet import Sheet

_SURE = r"(?:sub|sous|grand)[ -]?totals?|zwischensumme|小[计計]"
_SUMMARY = re.compile(
    rf"\b(?:{_SURE}|totals?|totale|totaal|sums?|summe|gesamt\w*|ergebnis|somme|suma|итого|всего"
    r"|合[计計]|总计|(?P<mean>averages?|avg|mean))\b"
)
_HINTS = ("tot", "sum", "gesamt", "ergebnis", "somme", "ого", "его", "计", "計", "av", "mean")


def without_totals(sheet: Sheet, needs: Needs) -> Sheet:
    """The sheet less its rows of totals and closing notes, which a warning names.

    A word such as "Total" may be a task or a category, so the rest of the table must bear it out.
    """
    ids, labels = set(map(key, needs.ids)), list(_labels(sheet, needs))
    skipped, labelled = dict[int, str](), np.zeros(len(sheet), bool)
    for _, _, own in labels:
        labelled |= own
    timed = functools.cache(lambda: _timed(sheet, needs.times))
    for place, text, own in labels:
        rows = np.flatnonzero(own)
        if (has_time := timed()) is not None:
            rows = rows[~has_time[rows]]
        elif not (
            (re.search(_SURE, text.lower()) and 8 * (len(rows) - 1) < len(sheet))
            or (
                key(sheet.names[place]) in ids
                and labelled[rows[0] :].all()
                and _is_alone(sheet, place, rows[0])
            )
            or _adds_up(sheet, text, rows, labelled)
        ):
            continue
        skipped |= dict.fromkeys(rows.tolist(), text)
    # Under the table, a row may say anything if it is a lone remark, or has no time and no task.
    for row in (x for x in range(len(sheet) - 1, 0, -1) if x not in skipped):
        cells: dict[Any, Any] = {
            i: x for i, x in sheet.cells.iloc[row].dropna().items() if str(x).strip()
        }
        place, text = next(iter(cells.items()), (0, ""))
        if not (
            isinstance(text, str) and re.search(r"[^\W\d]", text) and len(cells) < len(sheet.names)
        ):
            break
        remark = len(cells) == 1 < len(sheet.names) - 1 and " " in text.strip()
        if not (
            remark or (_is_alone(sheet, place, row) and (x := timed()) is not None and not x[row])
        ):
            break
        skipped[row] = text
    if not 0 < len(skipped) < len(sheet):
        return sheet
    first, more = min(skipped), len(skipped) - 1
    warnings.warn(
        f"{sheet.where(first)} was skipped as a total or a note, for it says {skipped[first]!r}"
        + (f"; so were {more:,} more" if more else ""),
        TaskWarning,
        stacklevel=2,
    )
    return replace(sheet, cells=sheet.cells[~np.isin(np.arange(len(sheet)), list(skipped))])


def _labels(sheet: Sheet, needs: Needs) -> Iterator[tuple[int, str, np.ndarray]]:
    """Each text with a word such as "total" in it, but for known tasks: its column and its rows."""
    for place in (i for i in range(len(sheet.names)) if sheet.cells[i].dtype.kind == "O"):
        rows, texts = sheet.distinct_at(place)
        if any(map("\n".join(texts).lower().__contains__, _HINTS)):
            found = [i for i, text in enumerate(texts) if _SUMMARY.search(text.lower())]
            # Free text may use such words in any number of rows, and is no row of totals.
            for i in found if len(found) * len(sheet) < 10**8 else ():
                if not any(texts[i] in task.split("/") for task in needs.known):
                    yield place, texts[i], rows == i


def _timed(sheet: Sheet, named: Sequence[str]) -> np.ndarray | None:
    """Whether each row has a time; None if the table has no times."""
    usual = {*map(key, named), "time", "timestamp", *dates.NAMES}
    for place, name in enumerate(sheet.names):
        if key(name) in usual or dates.holds_dates(sheet.cells[place], name):
            rows, texts = sheet.distinct_at(place)
            times = [re.search(r"\d", x) and not _SUMMARY.search(x.lower()) for x in texts]
            if (found := np.array(times, bool)[rows]).mean() > 0.5:
                return found
    return None


def _is_alone(sheet: Sheet, place: int, row: int) -> bool:
    """Whether a cell's text is in no other row, in a column whose texts usually are."""
    rows, _ = sheet.distinct_at(place)
    counts = np.bincount(rows)
    return bool(counts[rows[row]] == 1 < np.median(counts[rows]))


def _adds_up(sheet: Sheet, label: str, rows: np.ndarray, labelled: np.ndarray) -> bool:
    """Whether in some column these rows have the sum or mean of those since the last such row."""
    counts, ends = np.cumsum(~labelled), np.append(0, np.flatnonzero(labelled))
    of_mean = any(found["mean"] for found in _SUMMARY.finditer(label.lower()))
    since = counts[ends[np.searchsorted(ends[1:], rows)]] * (rows > ends[1])
    for _, column in sheet.cells.items():
        if column.dtype.kind == "O":
            column = pd.to_numeric(column.astype(str).str.replace(",", "."), "coerce")
        if column.dtype.kind not in "iuf" or (of_mean and column[~labelled].nunique() < 3):
            continue
        values = column.to_numpy(float, na_value=np.nan)
        totals = np.append(0, np.nancumsum(values[~labelled]))
        for first in (since, 0):  # a group's, or the whole table's
            size, expected = counts[rows] - first, totals[counts[rows]] - totals[first]
            expected = expected / np.maximum(size, 1) if of_mean else expected
            # A total is often shown to fewer digits than it has.
            close = np.abs(values[rows] - expected) < 0.002 * np.abs(expected)
            if (close & (size > 1)).mean() > 0.7:
                return True
    return False


def with_dates_named(sheet: Sheet) -> Sheet:
    """An index of dates that was saved with no heading is the column "date"."""
    unnamed = not sheet.names[0] and not sheet.has("date") and dates.holds_dates(sheet.cells[0])
    return replace(sheet, names=["date", *sheet.names[1:]]) if unnamed else sheet


def stacked(sheet: Sheet, shared: Sequence[str]) -> Sheet:
    """A table with a column for each task, as one with a row for each task and time.

    The columns of time, those of words and those that are `shared` belong to every task.
    """
    named = {key(x) for name in shared if name != WIDE_VALUE for x in sheet.matching(name)}
    names, usual = [name for name in sheet.names if name], ("time", "timestamp", *dates.NAMES)
    timed = [x for x in names if key(x) in usual or dates.holds_dates(sheet.column(x), x)]
    first = sheet.column(names[0])
    # A first column that only counts, such as the year, is no series.
    counts = (
        first.dtype.kind in "iu"
        and len(first) > 2
        and first.diff()[1:].abs().mode().tolist() == [1]
    )
    named |= {key(names[0])} if counts and first.is_unique and not timed else set()
    common = [x for x in names if key(x) in named or x in timed or sheet.is_text(x)]
    if not (tasks := [name for name in names if name not in common]):
        raise LogsError(f"{sheet.source} has no column left to be a task; it has {sheet.listing}")
    values = np.array([sheet.numbers(name) for name in tasks])
    # A series may begin late or end early. With times, its blanks there are no rows at all.
    filled = ~np.isnan(values) | (not timed)
    inside = np.maximum.accumulate(filled, 1) & np.maximum.accumulate(filled[:, ::-1], 1)[:, ::-1]
    task, rows = np.nonzero(inside if inside.any() else ~inside)
    columns = [pd.Categorical.from_codes(task, pd.Index(tasks)), values[task, rows]]
    columns += [sheet.column(name).array[rows] for name in common]
    cells = pd.DataFrame(dict(enumerate(columns)), sheet.cells.index[rows])
    marks = replace(sheet.marks, keys=[0], by_column=sheet.marks.by_column | {WIDE_VALUE: "."})
    return replace(sheet, names=["task", WIDE_VALUE, *common], cells=cells, marks=marks)

"""What people do to a table in a spreadsheet: rows of totals, notes, and a column for each task."""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gtdella_jax.errors import LogsError, TaskWarning
from gtdella_jax.logs.names import key
from gtdella_jax.logs.read import dates
from gtdella_jax.logs.read.sheet import Sheet
from gtdella_jax.logs.roles import ROLES, WIDE_VALUE

_TOTAL = (
    r"totals?|totale|totaal|sums?|summe|gesamt\w*|ergebnis|somme|suma|итого|всего|合[计計]|总计"
)
# A label that is never a name; one that may also be a task's or a category's; and a group's name
# with "Total" after it, as a spreadsheet writes it.
_LABEL = re.compile(
    rf"^[^\w\n]*(?:(?P<sure>(?:sub|sous|grand)[ -]?totals?|zwischensumme|小[计計])"
    rf"|(?P<total>{_TOTAL})|(?P<mean>averages?|avg|mean|median|count|min|max)"
    rf"|(?P<group>.+) (?:sub-?)?(?:total|sum|average))[^\w\n]*$",
    re.IGNORECASE | re.MULTILINE,
)
_HINTS = re.compile(rf"{_TOTAL}|小|average|avg|mean|median|count|min|max")


def without_totals(sheet: Sheet, ids: Sequence[str], known: Collection[str]) -> Sheet:
    """The sheet less its rows of totals and closing notes, which a warning names.

    `ids` are the columns of ids, in which a `known` task is never a label.
    """
    skipped: dict[int, str] = {}
    for place, name in enumerate(sheet.names):
        if sheet.cells[place].dtype.kind != "O":
            continue
        rows, texts = sheet.distinct_at(place)
        for i, text in enumerate(texts if _HINTS.search("\n".join(texts).lower()) else ()):
            if len(text) < 200 and (label := _LABEL.fullmatch(text)):
                is_id, own = key(name) in map(key, ids), rows == i
                if is_id and any(text in task.split("/") for task in known):
                    continue
                if _is_total(sheet, label, is_id, own, texts):
                    skipped |= dict.fromkeys(np.flatnonzero(own).tolist(), text)
    for row in range(len(sheet) - 1, 0, -1) if len(sheet.names) > 2 else ():
        cells = [x for x in sheet.cells.iloc[row].dropna() if str(x).strip()]
        if len(cells) == 1 and re.search(r"[^\W\d]\W* ", str(cells[0])):
            skipped[row] = cells[0]
        elif row not in skipped:
            break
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


def _is_total(
    sheet: Sheet, label: re.Match, is_id: bool, own: np.ndarray, texts: list[str]
) -> bool:
    """Whether the rest of the sheet bears out that the label's rows, `own`, are not data."""
    if label["sure"] or (label["group"] and label["group"] in texts):
        return True
    if is_id:
        return own.sum() == 1 and not label["group"] and label[0].lower() not in ("min", "max")
    others = [text for text in texts if text and not _LABEL.fullmatch(text)]
    if 2 * sum(bool(re.match(r"\W*\d", text)) for text in others) > len(others):
        return True  # a word among numbers or dates
    if label["mean"] or 3 * (own.sum() - 1) > len(own):
        return False
    # A category may be called "total", but its rows would not all lack a cell that the others have.
    blank = sheet.cells.isna().to_numpy() | (sheet.cells == "").to_numpy(bool, na_value=False)
    return not others or bool((blank[own].all(0) & (blank[~own].mean(0) < 0.1)).any())


def with_dates_named(sheet: Sheet) -> Sheet:
    """An index of dates that was saved with no heading is the column "date"."""
    unnamed = not sheet.names[0] and not sheet.has("date") and dates.holds_dates(sheet.cells[0])
    return replace(sheet, names=["date", *sheet.names[1:]]) if unnamed else sheet


def stacked(sheet: Sheet, shared: Sequence[str]) -> Sheet:
    """A table with a column for each task, as one with a row for each task and time.

    The columns of time, those of words and those that are `shared` belong to every task.
    """
    usual = {*dates.NAMES, *(name for role in ROLES.values() for name in role["found_as"])}
    named = usual | {key(x) for name in shared if name != WIDE_VALUE for x in sheet.matching(name)}
    names = [name for name in sheet.names if name]
    timed = [
        x for x in names if key(x) in ("time", "timestamp") or dates.holds_dates(sheet.column(x), x)
    ]
    common = [name for name in names if key(name) in named or name in timed or sheet.is_text(name)]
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

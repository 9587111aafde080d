"""Some rows of a log, as named columns of numbers, text or times."""

import fnmatch
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gtdella_jax.driver.logs import calendars
from gtdella_jax.driver.logs.checks import CellError
from gtdella_jax.driver.logs.names import key, task_id
from gtdella_jax.driver.logs.roles import listed
from gtdella_jax.driver.logs.times import Kind, Times, from_parts, from_values
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.read import numerals

_LABELS = " (a column of labels may have no cell that starts with a digit)"
_LISTED = 60
NUMBER = "number"


@dataclass
class Marks:
    """What is known of a file's decimal mark.

    Attributes:
        usual: The mark that its delimiter suggests.
        keys: The positions of its ids, whose points and commas mean nothing.
        by_column: The mark that each column has shown so far.
    """

    usual: str = "."
    keys: Sequence[int] = ()
    by_column: dict[str, str] = field(default_factory=dict)


@dataclass
class Sheet:
    """Columns by position, indexed by each row's place in its source.

    Attributes:
        source: Where the rows are from, for messages.
        stem: The task's id, if the source is one task.
        unit: What the index counts.
        is_recording: Whether the source is of a kind that usually holds one task and no ids.
        layout: The layout that the source itself shows, if any.
        discrete: The columns whose numbers the source states to be categories.
    """

    source: str
    stem: str
    names: list[str]
    cells: pd.DataFrame
    unit: str = "row"
    marks: Marks = field(default_factory=Marks)
    is_recording: bool = False
    layout: str | None = None
    discrete: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def has(self, name: str) -> bool:
        """Whether there is such a column."""
        return key(name) in self._places

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            places.setdefault(key(name), []).append(i)
        return places

    @functools.cached_property
    def _columns(self) -> list[pd.Series]:
        return [column for _, column in self.cells.items()]

    @property
    def listing(self) -> str:
        """The columns' names, for messages."""
        return f"{self.names[:_LISTED]}{' and more' * (len(self.names) > _LISTED)}"

    def keys(self, names: Any) -> list[str]:
        """The columns of a key, from a list or from one text with commas."""
        return [names] if isinstance(names, str) and self.has(names) else listed(names)

    def matching(self, pattern: str, excluding: Sequence[str] = ()) -> list[str]:
        """The column with this name, or else those that fit it as a pattern, in natural order."""
        if not self.has(pattern) and (ends := re.fullmatch(r"(\d+)-(\d+)", pattern)):
            numbers = (x for x in self.names if x.isdecimal() and int(ends[1]) <= int(x))
            if self.has(ends[1]) and self.has(ends[2]):
                return [name for name in numbers if int(name) <= int(ends[2])]
        if self.has(pattern) or not set(pattern) & set("*?["):
            return [pattern]
        taken = set(map(key, excluding))
        free = [name for name in self.names if name and key(name) not in taken]
        if found := [x for x in free if fnmatch.fnmatchcase(x.casefold(), pattern.casefold())]:
            return sorted(found, key=natural)
        raise LogsError(f"{self.source} has no column like {pattern!r}; it has {self.listing}")

    @property
    def where(self) -> Callable[[int], str]:
        """From a row to its place, for messages. It does not keep the cells in memory."""
        start, index = f"{self.source}, {self.unit}", self.cells.index
        return lambda row: f"{start} {index[row]}"

    def column(self, name: str) -> pd.Series:
        """A column as it was read."""
        return self._columns[self._place(name)]

    def _place(self, name: str) -> int:
        places = self._places.get(key(name), [])
        exact = [i for i in places if self.names[i] == name]
        places = exact if len(exact) == 1 else places
        if not places:
            raise LogsError(f"{self.source} has no column {name!r}; it has {self.listing}")
        if len(places) > 1:
            raise LogsError(f"{self.source} has {len(places)} columns named {name!r}")
        return places[0]

    def distinct(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's index among a column's texts, which have no spaces around them."""
        return self.distinct_at(self._place(name))

    def distinct_at(self, place: int) -> tuple[np.ndarray, list[str]]:
        """`distinct`, for the column at this position."""
        if place not in self._distinct:
            rows, values = pd.factorize(self._columns[place])
            texts = [task_id(value).replace("\xa0", " ").strip() for value in values.tolist()]
            blank = rows.min() < 0
            self._distinct[place] = rows % (len(texts) + blank), texts + [""] * int(blank)
        return self._distinct[place]

    @functools.cached_property
    def _distinct(self) -> dict[int, tuple[np.ndarray, list[str]]]:
        return {}

    def ids(self, names: Any) -> pd.Categorical:
        """Ids as typed. Those in several columns are joined with "/"."""
        (rows, texts), *rest = map(self.distinct, self.keys(names))
        texts = [x.replace("/", "\\/") for x in texts] if rest else texts
        for more_rows, more in rest:
            rows, pairs = pd.factorize(rows * len(more) + more_rows)
            parts = (
                (texts[x // len(more)], more[x % len(more)].replace("/", "\\/")) for x in pairs
            )
            texts = ["/".join(pair) if all(pair) else "" for pair in parts]
        merged, index = np.unique(np.array(texts, object), return_inverse=True)
        return pd.Categorical.from_codes(index[rows], pd.Index(merged))

    def is_text(self, name: str) -> bool:
        """Whether a column has words and no numbers."""
        if self.column(name).dtype.kind in "biufM":
            return False
        texts = {text.casefold() for text in self.distinct(name)[1]} - numerals.BLANKS
        numeric = [text for text in texts if re.match(r"[^\w\x1b]*\d", text)]
        return bool(texts - numerals.TRUTH.keys()) and not numeric

    def numbers(self, name: str) -> np.ndarray:
        """A column of numbers or truth values. A blank is NaN."""
        if (column := self.column(name)).dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
            if (fractional := values > np.floor(values)).any() and self._mark(name, {"."}) != ".":
                place = self.where(int(fractional.argmax()))
                raise LogsError(f"{place}: {name} has a point, but decimal commas before")
            return values
        # Parsing each distinct cell once is quicker, as logs repeat theirs.
        rows, typed = self.distinct(name)
        plain = numerals.plain(typed)
        mark = self._mark(name, numerals.shown_by(plain))
        values, bad = numerals.parsed(plain, mark or self.marks.usual)
        reason = "which is not a number"
        if bad.any() and numerals.shown_by(plain[bad]):
            reason = "but others have another decimal mark"
        elif bad.any():
            reason += _LABELS if plain.str.contains("[a-z]").mean() > 0.5 else ""
        elif not mark:
            bad = plain.str.contains(
                "," if self.marks.usual == "." else ".", regex=False
            ).to_numpy()
            reason = "whose mark could be for decimals or thousands; save it without separators"
        if bad.any():
            row = int(bad[rows].argmax())
            raise LogsError(f"{self.where(row)}: {name} is {typed[rows[row]]!r}, {reason}")
        return values[rows]

    def _mark(self, name: str, shown: set[str]) -> str | None:
        """The column's decimal mark, or else the one that the other columns agree on."""
        if shown:
            self.marks.by_column.setdefault(
                name, min(shown) if len(shown) == 1 else self.marks.usual
            )
        return self.marks.by_column.get(name) or self._common_mark

    @functools.cached_property
    def _common_mark(self) -> str | None:
        shown = set(self.marks.by_column.values())
        for i, column in enumerate(self._columns):
            if column.dtype.kind == "f" and (column % 1 > 0).any():
                shown.add(".")
            elif column.dtype.kind == "O" and i not in self.marks.keys:
                shown |= numerals.shown_by(numerals.plain(list(map(str, column.unique()))))
        return shown.pop() if len(shown) == 1 else None

    def times(self, names: Any, pattern: str | None, orders: set[str]) -> Times:
        """Numbers or dates, from one column or several. `orders` is as for `calendars.as_iso`.

        The pattern "number" keeps counts from an epoch from being taken for dates.
        """
        counts_are_dates, pattern = not pattern, None if pattern == NUMBER else pattern or None

        def cells(name: str) -> Any:
            if (column := self.column(name)).dtype.kind in "mM" or pattern:
                return column
            if column.dtype.kind in "iuf" or all(
                re.fullmatch(r"[+-]?\d*[.,]?\d*", x) for x in self.distinct(name)[1]
            ):
                return self.numbers(name)
            return column

        def read(name: str) -> Times:
            found = from_values(column := cells(name), pattern, orders)
            if counts_are_dates and column.dtype.kind in "iuf" and not found.kind.any():
                seconds = calendars.from_epoch(name, found.value)
                return found if seconds is None else Times.of(seconds, Kind.LOCAL_DATES)
            return found

        try:
            if len(names := self.keys(names)) == 1:
                return read(names[0])
            parts = {name: np.asarray(cells(name)) for name in names}
            if pattern:
                rows = zip(*(part.astype(str) for part in parts.values()), strict=True)
                return from_values(list(map(" ".join, rows)), pattern)
            return from_parts(read(names[0]), parts)
        except CellError as error:
            raise LogsError(error.at(self.where(error.row))) from None


def natural(name: str) -> list[object]:
    """A key that sorts "x2" before "x10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", key(name)))]

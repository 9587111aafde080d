"""Some rows of a log, as named columns of numbers, text or times."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gtdella_jax.errors import LogsError
from gtdella_jax.logs.names import key, task_id

_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "nan", "-"}
_LABELS = " (a column of labels may have no cell that starts with a digit)"
# A number that could as well be a whole one with a thousands separator.
_GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


@dataclass
class Marks:
    """The decimal marks that a file's rows have shown so far.

    Attributes:
        commas_are_decimal: Whether the file's delimiter says so.
        points_are_decimal: Whether no cell has a comma between digits.
    """

    commas_are_decimal: bool = False
    points_are_decimal: bool = True
    by_column: dict[str, str] = field(default_factory=dict)


@dataclass
class Sheet:
    """Columns by position, indexed by each row's place in its source.

    Attributes:
        source: Where the rows are from, for messages.
        stem: The task's id, if the source is one task.
        unit: What the index counts.
        is_recording: Whether the source is of a kind that usually holds one task and no ids.
    """

    source: str
    stem: str
    names: list[str]
    cells: pd.DataFrame
    unit: str = "row"
    marks: Marks = field(default_factory=Marks)
    is_recording: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    def has(self, name: str) -> bool:
        """Whether there is such a column."""
        return key(name) in map(key, self.names)

    def matching(self, pattern: str, excluding: Sequence[str] = ()) -> list[str]:
        """The column with this name, or else those that fit it as a pattern, in natural order."""
        if self.has(pattern) or not set(pattern) & set("*?["):
            return [pattern]
        free = [name for name in self.names if name and key(name) not in map(key, excluding)]
        if found := [x for x in free if fnmatch.fnmatchcase(x.casefold(), pattern.casefold())]:
            return sorted(found, key=natural)
        raise LogsError(f"{self.source} has no column like {pattern!r}; it has {self.names}")

    def where(self, row: int) -> str:
        """A row's place, for messages."""
        return f"{self.source}, {self.unit} {self.cells.index[row]}"

    def column(self, name: str) -> pd.Series:
        """A column as it was read."""
        places = [i for i, other in enumerate(self.names) if key(other) == key(name)]
        exact = [i for i in places if self.names[i] == name]
        places = exact if len(exact) == 1 else places
        if not places:
            raise LogsError(f"{self.source} has no column {name!r}; it has {self.names}")
        if len(places) > 1:
            raise LogsError(f"{self.source} has {len(places)} columns named {name!r}")
        return self.cells.iloc[:, places[0]]

    def distinct(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's index among a column's texts, which have no spaces around them."""
        rows, values = pd.factorize(self.column(name))
        texts = [task_id(value).replace("\xa0", " ").strip() for value in values]
        return (rows, texts) if rows.min() >= 0 else (rows % (len(texts) + 1), [*texts, ""])

    def ids(self, name: str) -> pd.Categorical:
        """A column of ids, as typed."""
        rows, texts = self.distinct(name)
        merged, index = np.unique(np.array(texts, object), return_inverse=True)
        return pd.Categorical.from_codes(index[rows], pd.Index(merged))

    def is_text(self, name: str) -> bool:
        """Whether a column has words and no numbers."""
        if self.column(name).dtype.kind in "biufM":
            return False
        texts = {text.casefold() for text in self.distinct(name)[1]} - _MISSING
        numeric = [text for text in texts if re.match(r"\W*\d", text)]
        return bool(texts - _TRUTH.keys()) and not numeric

    def numbers(self, name: str) -> np.ndarray:
        """A column of numbers or truth values. An empty cell is NaN."""
        if (column := self.column(name)).dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
            if (fractional := values > np.floor(values)).any():
                self._settle(name, ".", int(fractional.argmax()))
            return values
        # Parsing each distinct cell once is quicker, as logs repeat theirs.
        rows, typed = self.distinct(name)
        plain = (
            pd.Series(typed).str.lower().replace(_TRUTH | {"": "nan"}).str.replace("\u2212", "-")
        )

        def refuse(cell: int, reason: str) -> LogsError:
            return LogsError(
                f"{self.where(int((rows == cell).argmax()))}: {name} is {typed[cell]!r}, {reason}"
            )

        commas, points = (plain.str.contains(mark, regex=False) for mark in ",.")
        settled = self.marks.by_column.get(name)
        if commas.any():
            sure = self.marks.commas_are_decimal or settled == ","
            if (
                points.any()
                or settled == "."
                or (not sure and plain[commas].str.fullmatch(_GROUPED).all())
            ):
                raise refuse(
                    int(np.argmax(commas.to_numpy() * (1 + points.to_numpy()))),
                    "whose comma could mark decimals or thousands; "
                    "save it with one decimal mark and no thousands separator",
                )
            self.marks.by_column[name], plain = ",", plain.str.replace(",", ".")
        elif points.any():
            sure = self.marks.points_are_decimal or settled == "."
            if not sure and plain[points].str.fullmatch(_GROUPED).all():
                raise refuse(int(points.argmax()), "whose point could mark decimals or thousands")
            self._settle(name, ".", int((rows == points.argmax()).argmax()))

        values = np.empty(len(plain))
        for cell, number in enumerate(plain.tolist()):
            try:
                values[cell] = float(number)
            except ValueError:
                hint = _LABELS if plain.str.contains("[a-z]").mean() > 0.5 else ""
                raise refuse(cell, f"which is not a number{hint}") from None
        return values[rows]

    def _settle(self, name: str, mark: str, row: int) -> None:
        if self.marks.by_column.setdefault(name, mark) != mark:
            raise LogsError(f"{self.where(row)}: {name} has a point, but decimal commas before")

    def times(self, name: str, pattern: str | None) -> np.ndarray:
        """A column of numbers, or of dates as seconds."""
        column = self.column(name)
        if column.dtype.kind == "m":
            return column.dt.total_seconds().to_numpy()
        rows, typed = np.arange(len(column)), column
        if column.dtype.kind != "M":
            if pattern is None and column.dtype.kind in "iuf" and not _like_days(column):
                return self.numbers(name)
            rows, texts = self.distinct(name)
            typed = pd.Series(texts)
            numeric = typed.str.fullmatch(r"[+-]?\d*[.,]?\d*").all()
            if (
                pattern is None
                and numeric
                and not _like_days(pd.to_numeric(typed, errors="coerce"))
            ):
                return self.numbers(name)
        try:
            dates = pd.to_datetime(typed, format=pattern or "ISO8601", utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise LogsError(f"the time format {pattern!r} is not valid: {error}") from None
        if (bad := dates.isna().to_numpy()[rows]).any():
            row = int(bad.argmax())
            if pd.isna(cell := column.iloc[row]) or not str(cell).strip():
                raise LogsError(f"{self.where(row)}: {name} is missing")
            raise LogsError(
                f"{self.where(row)}: {name} is {str(cell)!r}, which is not like "
                f"{pattern or '2026-01-31 23:00'}; give the time format, such as '%d/%m/%Y %H:%M'"
            )
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[rows]


def _like_days(numbers: pd.Series) -> bool:
    """Whether these are all dates such as 20260131."""
    if not numbers.between(1900_01_01, 2100_12_31).all():
        return False
    return bool(((numbers // 100 % 100).between(1, 12) & (numbers % 100).isin(range(1, 32))).all())


def natural(name: str) -> list[object]:
    """A key that sorts "x2" before "x10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", key(name)))]

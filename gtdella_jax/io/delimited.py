"""A delimited text file as named columns: its header, delimiter and decimal mark."""

import bz2
import csv
import gzip
import itertools
import lzma
import re
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from gtdella_jax.errors import LogsError

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# A number that could as well be a whole one with a thousands separator.
_GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


def key(name: str) -> str:
    """A column's name without what varies between people: case, and spaces for underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class Sheet:
    """A file's cells as text. The header is the first line that names a `wanted` column."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        try:
            with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
                title, self.delimiter, self.names = _header(file, wanted)
                self.cells = _cells(file, self.delimiter, len(self.names), title + 1)
        except UnicodeError:
            raise LogsError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise LogsError(
                f"cannot read {path}: {getattr(error, 'strerror', 0) or error}"
            ) from None
        except (ValueError, csv.Error, pd.errors.ParserWarning) as error:
            raise LogsError(f"{path}: {str(error).strip()}") from None
        if self.cells.empty:
            raise LogsError(f"{path} has a header but no rows")

    def has(self, name: str) -> bool:
        """Whether there is such a column."""
        return key(name) in map(key, self.names)

    def where(self, row: int) -> str:
        """A data row's place, for messages."""
        return f"{self.path}, line {self.cells.index[row]}"

    def text(self, name: str) -> pd.Series:
        """A column as typed, less the spaces around each cell."""
        places = [i for i, other in enumerate(self.names) if key(other) == key(name)]
        exact = [i for i in places if self.names[i] == name]
        places = exact if len(exact) == 1 else places
        if not places:
            raise LogsError(f"{self.path} has no column {name!r}; it has {self.names}")
        if len(places) > 1:
            raise LogsError(f"{self.path} has {len(places)} columns named {name!r}")
        return self.cells[places[0]]

    def numbers(self, name: str) -> np.ndarray:
        """A column of numbers or truth values. An empty cell is NaN."""
        # Parsing each distinct cell once is quicker, as logs repeat theirs.
        rows, distinct = pd.factorize(self.text(name))
        typed = pd.Series(distinct)
        plain = typed.str.lower().replace(_TRUTH | {"": "nan"}).str.replace("\u2212", "-")

        def refuse(cell: int, reason: str) -> LogsError:
            place = self.where(int((rows == cell).argmax()))
            return LogsError(f"{place}: {name} is {typed[cell]!r}, {reason}")

        commas, points = (plain.str.contains(mark, regex=False) for mark in ",.")
        if commas.any():
            # Spreadsheets that write decimal commas also put semicolons between cells.
            unsure = self.delimiter != ";" and plain[commas].str.fullmatch(_GROUPED).all()
            if points.any() or unsure:
                raise refuse(
                    int(np.argmax(commas.to_numpy() * (1 + points.to_numpy()))),
                    "whose comma could mark decimals or thousands; "
                    "save it with one decimal mark and no thousands separator",
                )
            plain = plain.str.replace(",", ".")
        elif (
            points.any()
            and plain[points].str.fullmatch(_GROUPED).all()
            and self._has_decimal_commas()
        ):
            raise refuse(int(points.argmax()), "whose point could mark decimals or thousands")

        values = np.empty(len(plain))
        for cell, number in enumerate(plain.tolist()):
            try:
                values[cell] = float(number)
            except ValueError:
                raise refuse(cell, "which is not a number") from None
        return values[rows]

    def _has_decimal_commas(self) -> bool:
        columns = (self.cells[i] for i in self.cells)
        return self.delimiter != "," and any(
            c.str.fullmatch(r"[+-]?\d+,\d+").any() for c in columns
        )


def _header(file: IO[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """Read up to the header. Returns the lines before it, the delimiter and the names."""
    keys, widest = set(map(key, wanted)), list[str]()
    for number, line in enumerate(itertools.islice(file, _TITLE_LINES)):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            if sum(map(bool, names)) > 1 and keys & set(map(key, names)):
                return number, delimiter, names
            widest = max(widest, names, key=len)
    if not widest:
        raise ValueError("the file is empty")
    raise ValueError(
        f"found no header with a column {' or '.join(map(repr, wanted))}, only {widest}"
    )


def _cells(file: IO[str], delimiter: str, width: int, lines_read: int) -> pd.DataFrame:
    """The rest of the file without its blank rows, indexed by line number."""
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            # The spare column takes a trailing delimiter, or shows a row with too many cells.
            cells = pd.read_csv(
                file,
                sep=delimiter,
                names=range(width + 1),
                index_col=False,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except pd.errors.ParserError as error:
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise ValueError(
                f"line {int(match[1]) + lines_read} has more cells than the header"
            ) from None
        raise
    cells = cells.fillna("").apply(lambda column: column.str.replace("\xa0", " ").str.strip())
    cells.index += lines_read + 1
    if (overfull := cells.pop(width) != "").any():
        raise ValueError(f"line {overfull.idxmax()} has more cells than the header")
    return cells[(cells != "").any(axis=1)]

"""A delimited text file as sheets: finding its header and delimiter."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from gtdella_jax.errors import LogsError
from gtdella_jax.logs.names import key
from gtdella_jax.logs.read.sheet import Marks, Sheet

OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SHEET_CELLS = 2**21
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_PEEK_LINES = 1000


def read(path: Path, stem: str, wanted: Sequence[str], as_text: Sequence[str]) -> Iterator[Sheet]:
    """The rows, some at a time. The header is the first line that names a `wanted` column.

    The columns `as_text` stay as typed, and pandas may parse the others.
    """
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            line, delimiter, names = _header(file, wanted)
            peek = list(itertools.islice(file, _PEEK_LINES))
            has_commas = delimiter != "," and bool(re.search(r"\d,\d", "".join(peek)))
            # Spreadsheets that write decimal commas also put semicolons between cells.
            marks = Marks(delimiter == ";", not has_commas)
            keys = set(map(key, as_text))
            typed = [i for i, name in enumerate(names) if has_commas or key(name) in keys]
            empty = True
            for cells in _cells(itertools.chain(peek, file), line, delimiter, len(names), typed):
                empty = False
                yield Sheet(str(path), stem, names, cells, "line", marks)
    except UnicodeError:
        raise LogsError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise LogsError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    except (ValueError, csv.Error) as error:
        raise LogsError(f"{path}: {str(error).strip()}") from None
    if empty:
        raise LogsError(f"{path} has a header but no rows")


def _header(file: IO[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """Read up to the header. Returns the lines read, the delimiter and the names."""
    keys, widest = set(map(key, wanted)), list[str]()
    for number, line in enumerate(itertools.islice(file, _TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            found = keys & set(map(key, names))
            if found and (sum(map(bool, names)) > 1 or len(keys) == 1):
                return number, delimiter, names
            widest = max(widest, names, key=len)
    if not widest:
        raise ValueError("the file is empty")
    raise ValueError(
        f"found no header with a column {' or '.join(map(repr, wanted))}, only {widest}"
    )


def _cells(
    lines: Iterator[str], done: int, delimiter: str, width: int, typed: list[int]
) -> Iterator[pd.DataFrame]:
    """The rest of the file without its blank rows, indexed by line number."""
    while block := list(itertools.islice(lines, max(SHEET_CELLS // width, 1))):
        # A quoted cell may run over several lines.
        quotes = (text := "".join(block)).count('"')
        for more in itertools.islice(lines, _PEEK_LINES * (quotes % 2)):
            block.append(more)
            text, quotes = text + more, quotes + more.count('"')
            if not quotes % 2:
                break
        cells = _parsed(text, done, delimiter, width, typed)
        done += len(block)
        filled = _filled(cells[width])
        if filled.any():
            raise ValueError(
                f"line {cells.index[int(filled.argmax())]} has more cells than the header"
            )
        for i in sorted(range(width), key=lambda i: cells[i].dtype.kind not in "biuf"):
            if not filled.all():
                filled |= _filled(cells[i])
        if filled.any():
            yield cells[filled]


def _parsed(text: str, done: int, delimiter: str, width: int, typed: list[int]) -> pd.DataFrame:
    # The spare column takes a trailing delimiter, or shows a row with too many cells.
    header = delimiter.join(map(str, range(width + 1)))
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.StringIO(f"{header}\n{text}"),
                sep=delimiter,
                index_col=False,
                dtype=dict.fromkeys(map(str, [*typed, width]), "category"),
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except pd.errors.ParserWarning:
        raise ValueError(f"line {done + 1} has more cells than the header") from None
    except pd.errors.ParserError as error:
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise ValueError(
                f"line {int(match[1]) + done - 1} has more cells than the header"
            ) from None
        raise
    return cells.set_axis(range(width + 1), axis=1).set_axis(cells.index + done + 1)


def _filled(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.notna().to_numpy().copy()
    rows, values = pd.factorize(column)
    return np.array([*(bool(str(value).strip()) for value in values), False])[rows]

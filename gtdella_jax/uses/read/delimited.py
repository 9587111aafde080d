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
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.roles import BY_COLUMN, BY_FILE, PARTS, Roles, listed
from gtdella_jax.errors import LogsError, SettingError
from gtdella_jax.uses.read import numerals
from gtdella_jax.uses.read.matching import WIDE_ADVICE
from gtdella_jax.uses.read.sheet import Marks, Sheet

OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SHEET_CELLS = 2**21
_DELIMITERS, _SPACES = ",;\t|", " "
_TITLE_LINES = 50
_PEEK_LINES = 1000
_TOO_MANY = "more cells than the header"


class Needs(NamedTuple):
    """What a reader must know before it has seen the columns.

    Attributes:
        wanted: Names by which a header is recognised. Numbers are positions in a file with none.
        as_text: Columns of ids, which must stay as typed.
        ids: Those of them that name the task.
        times: The columns that have been named as the time.
        known: The ids of tasks that are known to exist.
        shared: In a table with a column for each task, the columns that belong to all of them.
    """

    wanted: Sequence[str]
    as_text: Sequence[str]
    reward: str = "reward"
    layout: str | None = None
    encoding: str | None = None
    ids: Sequence[str] = ("task",)
    known: Collection[str] = ()
    shared: Sequence[str] | None = None
    times: Sequence[str] = ()

    @classmethod
    def of(cls, roles: Roles, known: Collection[str]) -> "Needs":
        """For reading logs."""
        if roles.task == BY_COLUMN:
            named = (getattr(roles, part) for part in PARTS if part != "task")
            shared = [
                x for names in named if isinstance(names, str | list | tuple) for x in listed(names)
            ]
            return cls(
                [], [], encoding=roles.encoding, ids=[], shared=shared, times=listed(roles.time)
            )
        task, reward = listed(roles.task), str(roles.reward or "reward")
        ids = [*task, str(roles.task or "task"), *listed(roles.episode or "episode")]
        wanted = [name for name in task if name != BY_FILE]
        wanted += [] if task or reward.isdecimal() else ["task"]
        # A reward such as 1.0 is a constant, and then only the states may be left to look for.
        if not re.fullmatch(r"-?\d*\.\d*|-\d+", reward):
            wanted.append(reward)
        elif roles.task in (None, BY_FILE):
            wanted = [re.sub(r"-\d+$", "", name) for name in listed(roles.obs or "obs_0,obs")]
        return cls(
            wanted,
            ids,
            reward,
            roles.layout,
            roles.encoding,
            task or ["task"],
            known,
            None,
            listed(roles.time),
        )


class _Header(NamedTuple):
    lines: int
    delimiter: str
    names: list[str]


def read(path: Path, stem: str, needs: Needs) -> Iterator[Sheet]:
    """The file's rows, some at a time."""
    encoding = needs.encoding or "utf-8"
    try:
        opener = OPENERS.get(path.suffix.lower(), open)
        with opener(path, "rt", encoding=encoding, newline="") as file:
            yield from parse(file, str(path), stem, needs)
    except UnicodeError:
        raise LogsError(
            f"{path} is not {encoding.upper()} text; give its encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError as error:
        raise SettingError(str(error)) from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise LogsError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def parse(lines: Iterator[str], source: str, stem: str, needs: Needs) -> Iterator[Sheet]:
    """The rows of some text. Its header is the first line that names a wanted column."""
    peek, empty = [x.removeprefix("\ufeff") for x in itertools.islice(lines, _PEEK_LINES)], True
    try:
        done, delimiter, names = header = _header(peek[:_TITLE_LINES], needs.wanted)
        as_text = set(map(key, needs.as_text))
        ids = [i for i, name in enumerate(names) if key(name) in as_text]
        # Spreadsheets that write decimal commas also put semicolons between cells.
        marks = Marks("," if delimiter == ";" else ".", ids)
        typed = ids if _has_plain_points(peek[done:], header, ids) else range(len(names))
        for cells in _cells(itertools.chain(peek[done:], lines), header, typed):
            empty = False
            yield Sheet(source, stem, names, cells, "line", marks)
    except UnicodeError:
        raise
    except (ValueError, csv.Error) as error:
        raise LogsError(f"{source}: {str(error).strip()}") from None
    if empty:
        raise LogsError(f"{source} has a header but no rows")


def _split(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == _SPACES else line.rstrip("\r\n")
    return [x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _header(lines: list[str], wanted: Sequence[str]) -> _Header:
    if not (filled := [line for line in lines if line.strip()]):
        raise ValueError("the file is empty")
    if not wanted:
        return _widest(lines)
    if all(name.isdecimal() for name in wanted) and (found := _by_position(filled)):
        return found
    keys, widest = set(map(key, wanted)), list[str]()
    # A title has spaces too, so they are tried last.
    for delimiters in (_DELIMITERS, _SPACES):
        for (number, line), delimiter in itertools.product(enumerate(lines, 1), delimiters):
            names = _split(line, delimiter)
            if keys & set(map(key, names)) and (sum(map(bool, names)) > 1 or len(keys) == 1):
                return _Header(number, delimiter, names)
            widest = max(widest, names, key=len) if delimiter != _SPACES else widest
    raise ValueError(
        f"found no header with a column {' or '.join(map(repr, wanted))}, only "
        f"{str(widest)[:500]}; "
        + (
            f"name the task and reward columns, or {WIDE_ADVICE}"
            if any(re.match(r"[^\W\d]", name) for name in widest[1:])
            else "if there is none, give the columns by position, from 1"
        )
    )


def _widest(lines: list[str]) -> _Header:
    """The header of a table whose columns may have any names. A title fills fewer cells."""
    found = [_Header(i, x, _split(line, x)) for x in _DELIMITERS for i, line in enumerate(lines, 1)]
    # Decimal commas may split a row into more cells than its delimiter does, but not the header.
    usual = {x: np.median([len(y.names) for y in found if y.delimiter == x]) for x in _DELIMITERS}
    found = [
        x for x in found if len(x.names) >= usual[x.delimiter] > 1 and sum(map(bool, x.names[1:]))
    ]
    if not found:
        raise ValueError("found no header with a column for each task")
    return min(found, key=lambda header: (header.lines, -len(header.names)))


def _by_position(lines: list[str]) -> _Header | None:
    """Names for a file with no header. One that only numbers its columns from 0 is a header."""
    delimiter = next((x for x in ";\t|," if x in lines[-1]), _SPACES)
    first, last = (_split(line, delimiter) for line in (lines[0], lines[-1]))
    numbers = [sum(bool(re.match(r"\W*\d", cell)) for cell in row) for row in (first, last)]
    named = [cell for cell in first if cell]
    counts_from_0 = named == list(map(str, range(len(named))))
    if counts_from_0 or 2 * numbers[0] < numbers[1]:
        return None
    return _Header(0, delimiter, [str(i + 1) for i in range(len(first))])


def _has_plain_points(lines: list[str], header: _Header, ids: list[int]) -> bool:
    """Whether pandas may parse the numbers, which is much faster."""
    if header.delimiter == ",":
        return True
    rows = (enumerate(_split(line, header.delimiter)) for line in lines)
    cells = pd.Series([cell for row in rows for i, cell in row if i not in ids], dtype=object)
    if header.delimiter == ";":
        return numerals.shown_by(cells) == {"."}
    return not re.search(r"\d,\d", " ".join(cells))


def _cells(lines: Iterator[str], header: _Header, typed: Iterable[int]) -> Iterator[pd.DataFrame]:
    """The rest of the file without its blank rows, indexed by line number."""
    done, width = header.lines, len(header.names)
    dtypes = dict.fromkeys(map(str, [*typed, width]), object)
    while block := list(itertools.islice(lines, max(SHEET_CELLS // width, 1))):
        # A quoted cell may run over several lines.
        quotes = "".join(block).count('"')
        for more in itertools.islice(lines, _PEEK_LINES * (quotes % 2)):
            block.append(more)
            if not (quotes := quotes + more.count('"')) % 2:
                break
        cells = _parsed(block, done, header, dtypes)
        done += len(block)
        filled = _filled(cells[width])
        if filled.any():
            raise ValueError(f"line {cells.index[int(filled.argmax())]} has {_TOO_MANY}")
        for i in sorted(range(width), key=lambda i: cells[i].dtype.kind not in "biuf"):
            if not filled.all():
                filled |= _filled(cells[i])
        if filled.any():
            yield cells[filled]


def _parsed(block: list[str], done: int, header: _Header, dtypes: Any) -> pd.DataFrame:
    delimiter, width = header.delimiter, len(header.names)

    def starts() -> np.ndarray:
        """The line on which each row begins."""
        rows = csv.reader(block, delimiter=delimiter, skipinitialspace=True)
        return done + 1 + np.array([0, *(rows.line_num for _ in rows)])

    # The spare column takes a trailing delimiter, or shows a row with too many cells.
    text = delimiter.join(map(str, range(width + 1))) + "\n" + "".join(block)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.StringIO(text),
                sep=r"\s+" if delimiter == _SPACES else delimiter,
                index_col=False,
                dtype=dtypes,
                keep_default_na=False,
                na_values={str(i): ["", "NA", "NaN"] for i in range(width) if str(i) not in dtypes},
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except pd.errors.ParserWarning:
        raise ValueError(f"line {done + 1} has {_TOO_MANY}") from None
    except pd.errors.ParserError as error:
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise ValueError(f"line {starts()[int(match[1]) - 2]} has {_TOO_MANY}") from None
        raise
    index = cells.index + done + 1 if len(cells) == len(block) else starts()[: len(cells)]
    return cells.set_axis(range(width + 1), axis=1).set_axis(index)


def _filled(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.notna().to_numpy().copy()
    rows, values = pd.factorize(column)
    return np.array([*(bool(str(value).strip()) for value in values), False])[rows]

"""Results as CSV."""

import csv
import functools
import itertools
import re
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs.names import printable
from gtdella_jax.driver.runtime.atomic import replacing

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# The text of this many rows stays in the processor's cache.
_ROWS_AT_ONCE = 2**11


class Coded(NamedTuple):
    """A column of few distinct cells, as each row's place among them."""

    places: np.ndarray
    cells: Sequence[object]


# Some rows, column by column. In a column of floats, NaN is a blank.
Block = Sequence[Coded | np.ndarray]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> int:
    """Replace the file, or leave it as it was if a row cannot be made. Gives the number of rows."""
    line, count = _liner(), 0
    with replacing(path) as file:
        file.write(line(header))
        for row in rows:
            file.write(line(row))
            count += 1
    return count


def as_csv(header: Sequence[str], blocks: Iterable[Block]) -> Iterator[bytes]:
    """The same text, for many rows: each distinct cell is written once, and floats in bulk."""
    line = _liner()
    yield line(header)
    for block in blocks:
        parts: list[np.ndarray] = []
        for is_coded, group in itertools.groupby(block, lambda x: isinstance(x, Coded)):
            columns: list = list(group)
            if is_coded:
                parts += (_spread(i, [line([x, None])[:-2] for x in own]) for i, own in columns)
            else:
                parts.append(np.ascontiguousarray(np.column_stack(columns)))
        for first in range(0, len(parts[0]), _ROWS_AT_ONCE):
            texts = (_texts(x[first : first + _ROWS_AT_ONCE]) for x in parts)
            yield b"\n".join([*map(b",".join, zip(*texts, strict=True)), b""])


def _texts(part: np.ndarray) -> list[bytes]:
    """Each row's cells. orjson finds a float's shortest digits ten times as fast as Python."""
    import orjson

    if part.dtype == object:
        return part.tolist()
    text = orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY)
    return (text if np.isfinite(part).all() else text.replace(b"null", b""))[2:-2].split(b"],[")


def as_rows(block: Block) -> Iterator[tuple]:
    """Its rows, with None for a blank."""
    columns = (
        _spread(*x) if isinstance(x, Coded) else np.where(np.isnan(x), np.array(None), x)
        for x in block
    )
    return zip(*(x.tolist() for x in columns), strict=True)


def _spread(places: np.ndarray, cells: Sequence[object]) -> np.ndarray:
    return np.array(cells, object)[places]


def headings(path: Path) -> list[str]:
    """The names on a file's first line, as `write_csv` would have written them."""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.readline(2**20).rstrip("\n").split(",")


def _liner() -> Callable[[Sequence[object]], bytes]:
    """From a row to its line, in which text stays text when a spreadsheet opens it."""
    # A writer returns what its file's `write` does.
    writer = csv.writer(types.SimpleNamespace(write=str.encode), lineterminator="\n")
    inert = functools.lru_cache(2**16)(_inert)  # ids and times come again and again
    return lambda row: writer.writerow([inert(x) if isinstance(x, str) else x for x in row])


def _inert(cell: str) -> str:
    if _NUMBER.fullmatch(cell):
        return cell
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

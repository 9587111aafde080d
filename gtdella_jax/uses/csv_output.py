"""Results as CSV."""

import contextlib
import csv
import functools
import io
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from gtdella_jax.driver.logs.names import printable
from gtdella_jax.driver.runtime.atomic import replacing

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> int:
    """Replace the file, or leave it as it was if a row cannot be made. Gives the number of rows."""
    counter = itertools.count()
    with replacing(path) as file, _as_text(file) as text:
        write_rows(text, header, map(operator.itemgetter(0), zip(rows, counter, strict=False)))
    return next(counter)


def headings(path: Path) -> list[str]:
    """The names on a file's first line, as `write_csv` would have written them."""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.readline(2**20).rstrip("\n").split(",")


def write_rows(file: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which text stays text when a spreadsheet opens it."""
    writer = csv.writer(file, lineterminator="\n")
    inert = functools.lru_cache(2**16)(_inert)  # ids and times come again and again
    writer.writerow(map(inert, header))
    writer.writerows([inert(x) if isinstance(x, str) else x for x in row] for row in rows)


def _inert(cell: str) -> str:
    if _NUMBER.fullmatch(cell):
        return cell
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextlib.contextmanager
def _as_text(file: IO[bytes]) -> Iterator[IO[str]]:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        yield text
    finally:
        text.detach()

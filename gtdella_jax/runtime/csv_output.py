"""Results as CSV."""

import contextlib
import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from gtdella_jax.logs.names import printable
from gtdella_jax.runtime.atomic import replacing

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Replace the file, or leave it as it was if a row cannot be made."""
    with replacing(path) as file, _as_text(file) as text:
        write_rows(text, header, rows)


def starts_with(path: Path, header: Sequence[str]) -> bool:
    """Whether a file is empty, or begins with the header as `write_csv` would write it."""
    text = io.StringIO()
    write_rows(text, header, [])
    with path.open("rb") as file:
        return file.read(len(first := text.getvalue().encode())) in (b"", first)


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

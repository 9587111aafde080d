"""Recognising rows that were fed before, without keeping them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gtdella_jax.logs.rows import Chunk, Rows, Span

# Fewer rows than this can repeat by chance.
WINDOW = 16
_WRAP = 2**64


class Visit(NamedTuple):
    """A task's rows in one log, by their count and hashes.

    Attributes:
        exact: A hash of the rows in their order.
        total: The sum of the rows' hashes.
        first: The first row's hash.
        tail: The sum over the last `WINDOW` rows if they all differ, or else 0.
    """

    rows: int
    exact: int
    total: int
    first: int
    tail: int


class Scan:
    """A task's new rows, read against its `earlier` visits."""

    def __init__(self, earlier: Sequence[Visit]) -> None:
        self._earlier = earlier
        self._rows = self._exact = self._total = self._first = 0
        self._last = np.zeros(0, np.uint64)
        # Where an earlier visit would end if it began here: its start, and the total there.
        self._awaited: list[tuple[int, int, int]] = []
        self._whole: list[tuple[int, int]] = []
        self._tails: list[int] = []

    def read(self, hashes: np.ndarray) -> None:
        """Go on with the next rows' hashes."""
        run = np.concatenate([self._last, hashes])
        # Only a visit of varied rows can be recognised inside other rows.
        if varied := [visit for visit in self._earlier if visit.tail]:
            self._search(varied, hashes, run)
        places = np.arange(self._rows, self._rows + len(hashes), dtype=np.uint64)
        self._exact = (self._exact + int(_mixed(hashes + places).sum())) % _WRAP
        self._total = (self._total + int(hashes.sum())) % _WRAP
        self._first = self._first if self._rows else int(hashes[0])
        self._rows += len(hashes)
        self._last = run[-WINDOW:].copy()

    def _search(self, visits: Sequence[Visit], hashes: np.ndarray, run: np.ndarray) -> None:
        done, end = self._rows, self._rows + len(hashes)
        totals = np.cumsum(np.append(np.uint64(self._total), hashes))
        for visit in visits:
            for i in np.flatnonzero(hashes == np.uint64(visit.first)).tolist():
                expected = (int(totals[i]) + visit.total) % _WRAP
                self._awaited.append((done + i, done + i + visit.rows, expected))
        self._whole += [
            (start, stop)
            for start, stop, expected in self._awaited
            if stop <= end and int(totals[stop - done]) == expected
        ]
        self._awaited = [entry for entry in self._awaited if entry[1] > end]
        sums = np.cumsum(np.append(np.uint64(0), run))
        tails = np.array([visit.tail for visit in visits], np.uint64)
        found = np.flatnonzero(np.isin(sums[WINDOW:] - sums[:-WINDOW], tails))
        self._tails += (found + WINDOW + end - len(run)).tolist()

    @property
    def visit(self) -> Visit:
        """What to remember of these rows."""
        tail = int(self._last.sum()) if len(set(self._last.tolist())) == WINDOW else 0
        return Visit(self._rows, self._exact, self._total, self._first, tail)

    def fresh(self, name: str) -> Iterator[Span]:
        """The rows outside every earlier visit that is surely among them."""
        if self._rows >= WINDOW and self._earlier and self.visit in self._earlier:
            return
        done = 0
        for start, stop in [*sorted(self._whole), (self._rows, self._rows)]:
            if done < start:
                yield Span(name, done, start)
            done = max(done, stop)

    @property
    def suspect(self) -> bool:
        """Whether the fresh rows may still repeat some: they are few, or overlap a visit's ends."""
        if not self._earlier:
            return False
        if self.visit in self._earlier:
            return self._rows < WINDOW
        if not self._whole and any(v.tail and v.first == self._first for v in self._earlier):
            return True
        return any(not any(a < end <= b for a, b in self._whole) for end in self._tails)


def scan(chunks: Iterable[Chunk], earlier: Mapping[str, Sequence[Visit]]) -> dict[str, Scan]:
    """The rows of these tasks, set against their earlier visits."""
    scans = {name: Scan(visits) for name, visits in earlier.items()}
    for chunk in chunks if scans else ():
        found = hashes(chunk.rows)
        for name, rows in chunk.spans():
            if name in scans:
                scans[name].read(found[rows])
    return scans


def hashes(rows: Rows) -> np.ndarray:
    """A hash of each row's state and reward."""
    reward = np.ascontiguousarray(rows.reward).view(np.uint64)
    return _mixed(_folded(rows.obs) + _mixed(reward + np.uint64(1)))


def digest(rows: Rows, salts: np.ndarray) -> int:
    """The sum of the rows' hashes of all that `hashes` leaves out, each mixed with its salt."""
    rest = [rows.discount, rows.ratio, rows.follows, *([] if rows.time is None else [rows.time])]
    return int(
        _mixed(_mixed(salts + _folded(rows.next_obs)) + _folded(np.column_stack(rest))).sum()
    )


def _folded(matrix: np.ndarray) -> np.ndarray:
    odd = _mixed(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    # Round numbers differ only in their high bits, most of which a product pushes out.
    return np.ascontiguousarray(matrix).view(np.uint64).byteswap() @ odd


def _mixed(x: np.ndarray) -> np.ndarray:
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        x = (x ^ (x >> np.uint64(32))) * np.uint64(factor)
    return x ^ (x >> np.uint64(32))

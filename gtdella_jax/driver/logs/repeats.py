"""Recognising rows that were fed before, in logs that have no time to tell them by.

Each row has two hashes: of its state and reward, and of its successor and ratio. A run of rows is
known by the sums of those. A sum of 0 stands for one that is not known.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs.rows import Chunk, Rows, Span

# Fewer rows than this can repeat by chance.
WINDOW = 16
Sums = Sequence[int]


class Visit(NamedTuple):
    """A task's rows in one log: their count, and hashes of all, of the first and of the last.

    The `head` and the `tail` are unknown unless they are `WINDOW` rows that all differ.
    """

    rows: int
    whole: Sums
    head: Sums
    tail: Sums


class Scan:
    """A task's new rows, read against its `earlier` visits."""

    def __init__(self, earlier: Sequence[Visit] = ()) -> None:
        self._earlier, self._rows, self._whole = earlier, 0, np.zeros(2, np.uint64)
        self._head = self._tail = np.zeros((0, 2), np.uint64)
        # For each earlier head and tail: where its whole visit would lie, each time it is met.
        self._met: dict[tuple[int, int], list[tuple[int, int]]] = {}

    def read(self, hashes: np.ndarray) -> None:
        """Go on with the next rows' hashes."""
        run = np.concatenate([self._tail, hashes])
        if self._earlier:
            self._search(run[max(len(self._tail) - WINDOW + 1, 0) :], self._rows + len(hashes))
        places = np.arange(self._rows, self._rows + len(hashes), dtype=np.uint64)
        self._whole += _mixed(hashes + places[:, None]).sum(0)
        self._head = np.concatenate([self._head, hashes[: WINDOW - len(self._head)]])
        self._rows, self._tail = self._rows + len(hashes), run[-WINDOW:].copy()

    def _search(self, run: np.ndarray, end: int) -> None:
        totals = np.cumsum(np.concatenate([0 * run[:1], run]), 0)
        windows = totals[WINDOW:] - totals[:-WINDOW]
        for i, visit in enumerate(self._earlier):
            for side, sums in enumerate((visit.head, visit.tail)):
                for place in np.flatnonzero(_matches(windows, sums)).tolist():
                    start = end - len(run) + place - side * (visit.rows - WINDOW)
                    self._met.setdefault((i, side), []).append((start, start + visit.rows))

    @property
    def visit(self) -> Visit:
        """What to remember of these rows."""
        ends = (x.sum(0) * (len(set(x[:, 0].tolist())) == WINDOW) for x in (self._head, self._tail))
        return Visit(self._rows, self._whole.tolist(), *(x.tolist() for x in ends))

    @property
    def repeated(self) -> bool:
        """Whether these are exactly an earlier visit's rows."""
        return any(_matches(self._whole, visit.whole) for visit in self._earlier)

    def fresh(self, name: str) -> Iterator[Span]:
        """The rows outside every earlier visit that overlaps them."""
        if self.repeated and self._rows >= WINDOW:
            return
        # Rows that come round more than once are a cycle of the task's, and not an overlap.
        overlaps = sorted(places[0] for places in self._met.values() if len(places) == 1)
        done = 0
        for start, stop in [*overlaps, (self._rows, self._rows)]:
            if done < start:
                yield Span(name, done, start)
            done = max(done, stop)


def _matches(found: np.ndarray, sums: Sums) -> np.ndarray:
    first, second = np.array(sums, np.uint64)
    return (found[..., 0] == first) & ((found[..., 1] == second) | (second == 0))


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
    """[row, 2]."""
    reward = np.ascontiguousarray(rows.reward).view(np.uint64)
    rest = _mixed(_folded(np.column_stack([rows.discount, rows.ratio])))
    pair = _folded(rows.obs) + _mixed(reward + np.uint64(1)), _folded(rows.next_obs) + rest
    return _mixed(np.column_stack(pair))


def state_hashes(obs: np.ndarray) -> np.ndarray:
    """A hash of each state, which is never 0."""
    return _mixed(_folded(obs + 0.0)) | np.uint64(1)


def digest(rows: Rows, found: np.ndarray, places: np.ndarray) -> int:
    """A hash of every number in the rows, from their `hashes` and their places in the logs."""
    rest = np.column_stack([rows.follows * 1.0, *([] if rows.time is None else [rows.time])])
    return int(_mixed(_mixed(found[:, 0] + places) + found[:, 1] + _folded(rest)).sum())


def _folded(matrix: np.ndarray) -> np.ndarray:
    odd = _mixed(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    # Round numbers differ only in their high bits, most of which a product pushes out.
    return np.ascontiguousarray(matrix).view(np.uint64).byteswap() @ odd


def _mixed(x: np.ndarray) -> np.ndarray:
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        x = (x ^ (x >> np.uint64(32))) * np.uint64(factor)
    return x ^ (x >> np.uint64(32))

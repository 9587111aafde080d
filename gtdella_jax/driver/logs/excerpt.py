"""The latest rows of some of the tasks, in bounded memory, for the choices that need real rows."""

import heapq
import zlib
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from gtdella_jax.driver.logs.rows import Chunk, Rows
from gtdella_jax.driver.logs.steps import concatenate, pick

# Training draws about two million rows in all, so it would make little use of more than this.
_ROWS, _NUMBERS, TASKS = 2**18, 2**23, 2**9


def capacity(columns: int) -> int:
    """The most rows to keep, of states with this many columns."""
    return min(_ROWS, _NUMBERS // columns)


def rank(task: str) -> tuple[int, str]:
    """The tasks that rank first are a fair sample, which needs no count in advance."""
    return zlib.crc32(task.encode(errors="replace")), task


class Excerpt:
    """Takes chunks, and keeps the same rows however they were cut."""

    def __init__(self) -> None:
        self._kept: dict[str, Rows] = {}
        self._ranks: dict[str, tuple] = {}

    def passing(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The chunks, noted on their way through."""
        for chunk in chunks:
            ranks = self._ranks | {name: rank(name) for name in chunk.tasks}
            self._ranks = {name: ranks[name] for _, name in heapq.nsmallest(TASKS, ranks.values())}
            most = capacity(chunk.rows.obs.shape[1]) // len(self._ranks)
            kept = {name: rows for name, rows in self._kept.items() if name in self._ranks}
            for name, span in (item for item in chunk.spans() if item[0] in self._ranks):
                new = pick(chunk.rows, np.s_[max(span.start, span.stop - most) : span.stop])
                kept[name] = concatenate([kept[name], new] if name in kept else [new])
            self._kept = {
                name: jax.tree.map(lambda x, n=most: x[-n:].copy(), rows)
                if len(rows.obs) > most
                else rows
                for name, rows in kept.items()
            }
            yield chunk

    @property
    def tasks(self) -> dict[str, Rows]:
        """Each kept task's rows, in an order that has nothing to do with the logs'."""
        return {name: self._kept[name] for name in self._ranks}

"""The logs type."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Transitions in state space.

    `discount` is 0 where `terminated`. `follows` marks a row that continues the trajectory of
    its task's previous row.
    """

    obs: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    discount: np.ndarray
    ratio: np.ndarray
    follows: np.ndarray


class Chunk(NamedTuple):
    """Rows grouped by task: the first `counts[0]` are from `tasks[0]`, and so on."""

    tasks: Sequence[str]
    gammas: np.ndarray
    counts: np.ndarray
    rows: Rows
    action: np.ndarray | None

    def spans(self) -> Iterator[tuple[str, slice]]:
        """Each task, and where its rows are."""
        stops = np.cumsum(self.counts).tolist()
        return zip(self.tasks, map(slice, [0, *stops], stops), strict=True)

    @property
    def endings(self) -> list[int]:
        """Each task's number of terminal rows."""
        starts = np.cumsum(self.counts) - self.counts
        return np.add.reduceat(self.rows.terminated, starts, dtype=int).tolist()


@dataclass(frozen=True, eq=False)
class Logs:
    """A source of chunks that can be read more than once. Build one with `from_arrays`.

    Tasks come in order of first appearance, and each task's rows in their logged order.

    Attributes:
        chunks: Any iterable that starts afresh each time. A task may span several chunks.
        rows: The number of transitions.
        obs_dim: The number of observation columns.
        obs_names: Their names, if they have any.
        dropped: How many rows were not transitions, by reason.
        labels: For each observation column that held text, the text that its numbers stand for.
        reading: The arguments with which `read_logs` reads more logs of this kind.
    """

    chunks: Iterable[Chunk] = field(repr=False)
    rows: int
    obs_dim: int
    obs_names: tuple[str, ...] | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def column(self, j: int) -> str:
        """An observation column, for messages."""
        return repr(self.obs_names[j]) if self.obs_names else str(j)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.chunks)

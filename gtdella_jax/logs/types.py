"""The logs type."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
        obs_dim: The number of observation columns.
        obs_names: Their names, if they have any.
        dropped: How many rows were not transitions, by reason.
    """

    chunks: Iterable[Chunk] = field(repr=False)
    obs_dim: int
    obs_names: tuple[str, ...] | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.chunks)

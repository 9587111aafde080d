"""Transitions, and the chunks that they come in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Transitions in state space.

    `discount` is 0 where `terminated`. `follows` marks a row that continues the trajectory of
    its task's previous row. `time` is that of `obs`, if the logs have any.
    """

    obs: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    discount: np.ndarray
    ratio: np.ndarray
    follows: np.ndarray
    time: np.ndarray | None

    @property
    def goes_on(self) -> np.ndarray:
        """Whether the next row continues each row's trajectory."""
        return np.append(self.follows[1:], False)


class Chunk(NamedTuple):
    """Rows grouped by task: the first `counts[0]` are from `tasks[0]`, and so on.

    `behaviour` is each action's probability under the logging policy, if that was logged.
    """

    tasks: Sequence[str]
    gammas: np.ndarray
    counts: np.ndarray
    rows: Rows
    action: np.ndarray | None
    behaviour: np.ndarray | None = None

    def spans(self) -> Iterator[tuple[str, slice]]:
        """Each task, and where its rows are."""
        stops = np.cumsum(self.counts).tolist()
        return zip(self.tasks, map(slice, [0, *stops], stops), strict=True)


class Span(NamedTuple):
    """A task's rows from `start` up to `stop`, to be given as the task `name`."""

    name: str
    start: int
    stop: int

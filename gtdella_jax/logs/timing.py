"""Putting rows in order of time, and finding the gaps."""

import numpy as np

from gtdella_jax.logs.checks import CellError

# A wait this many times a task's usual one is a gap.
_GAP = 1.5


def arrange(
    names: list[str], task: np.ndarray, episode: np.ndarray | None, time: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """The order that sorts each episode by time, or None if none needs it; and the gaps."""
    started = np.zeros(len(task), int)
    if episode is not None:
        _, first, index = np.unique(episode, return_index=True, return_inverse=True)
        started = first[index]
    order = np.lexsort((time, started, task))
    linked = (np.diff(task[order]) == 0) & (np.diff(started[order]) == 0)
    before, after = order[:-1][linked], order[1:][linked]
    waits = time[after] - time[before]
    if (waits == 0).any():
        row = int(after[waits == 0].min())
        raise CellError(
            row,
            names[task[row]],
            "its time repeats an earlier row's; remove duplicates, give local times an offset "
            "from UTC, or name the episode column if time restarts",
        )
    gap = np.zeros(len(task), bool)
    if len(waits):
        ends = np.flatnonzero(np.diff(task[before])) + 1
        for rows, own in zip(np.split(before, ends), np.split(waits, ends), strict=True):
            gap[rows] = own > _GAP * np.quantile(own, 0.5, method="lower")
    return (None if (after > before).all() else order), gap

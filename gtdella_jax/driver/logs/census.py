"""What is noted of logs while they are checked, so that a fit need not read them to find out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs import repeats
from gtdella_jax.driver.logs.rows import Chunk
from gtdella_jax.errors import LogsError

MAX_LEVELS = 1024
_SAMPLE_ROWS = 2**13
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Extent(NamedTuple):
    """One task's rows.

    Attributes:
        endings: How many are terminal.
        final: A hash of the last one's state if it is terminal, and otherwise 0.
        visit: Their count and hashes.
    """

    gamma: float
    endings: int
    final: int
    visit: repeats.Visit


class Census(NamedTuple):
    """The logs in brief.

    Attributes:
        tasks: In order of arrival.
        digest: A hash of every number in the rows.
        low, high: Each observation column's range.
        levels: Each one's values, or None if it has too many.
        sample: States spread evenly over the logs.
        rewards: The lowest and the highest.
        lasts: The state and the successor of each task's last row.
    """

    tasks: dict[str, Extent]
    rows: int
    digest: int
    low: np.ndarray
    high: np.ndarray
    levels: list[np.ndarray | None]
    sample: np.ndarray
    rewards: tuple[float, float]
    lasts: dict[str, np.ndarray]


def take_census(chunks: Iterable[Chunk]) -> Census:
    """Go through the chunks once. There may be none."""
    scans, tasks = dict[str, repeats.Scan](), dict[str, tuple[float, int, int]]()
    rows, digest, states = 0, 0, _States()
    rewards, lasts = (np.inf, -np.inf), dict[str, np.ndarray]()
    for chunk in chunks:
        hashes, (obs, reward, after, *_) = repeats.hashes(chunk.rows), chunk.rows
        rewards = min(rewards[0], reward.min()), max(rewards[1], reward.max())
        ends = np.cumsum(chunk.counts) - 1
        lasts.update(zip(chunk.tasks, np.stack([obs[ends], after[ends]], 1), strict=True))
        for (name, span), gamma in zip(chunk.spans(), chunk.gammas.tolist(), strict=True):
            earlier, endings, _ = tasks.get(name, (gamma, 0, 0))
            require_gamma(name, earlier, gamma)
            ended = chunk.rows.terminated[span]
            final = int(repeats.state_hashes(chunk.rows.obs[span][-1:])[0]) if ended[-1] else 0
            tasks[name] = earlier, endings + int(np.count_nonzero(ended)), final
            scans.setdefault(name, repeats.Scan()).read(hashes[span])
        places = np.arange(rows, rows + len(hashes), dtype=np.uint64)
        digest += repeats.digest(chunk.rows, hashes, places)
        states.add(chunk, places)
        rows += len(hashes)
    extents = {name: Extent(*task, scans[name].visit) for name, task in tasks.items()}
    columns = states.low, states.high, states.levels, states.sample
    return Census(extents, rows, digest % 2**64, *columns, rewards, lasts)


def require_gamma(task: str, known: float, given: float) -> None:
    """Refuse a change in a task's discount. One that went through float32 is still the same."""
    if abs(known - given) > 1e-7:
        raise LogsError(
            f"task {task!r} has gamma {known}, but these logs give {given}; "
            f"a task's discount cannot change, so use another id"
        )


class _States:
    """The observation columns so far."""

    def __init__(self) -> None:
        self.low = self.high = self.sample = np.zeros((0, 0))
        self.levels: list[np.ndarray | None] = []

    def add(self, chunk: Chunk, places: np.ndarray) -> None:
        obs = chunk.rows.obs
        if not places[0]:
            self.low, self.high, self.sample, self._ranks = obs[0], obs[0], obs[:0], places[:0]
            self.levels = [np.empty(0)] * obs.shape[1]
        # Most columns show in their first rows that they have too many values to list.
        for states in (obs[: 2 * MAX_LEVELS], obs, chunk.rows.next_obs):
            self.low, self.high = (
                np.fmin(self.low, states.min(0)),
                np.fmax(self.high, states.max(0)),
            )
            for j, known in enumerate(self.levels):
                if known is not None:
                    found = np.union1d(known, states[:, j])
                    self.levels[j] = found if len(found) <= MAX_LEVELS else None
        # Multiples of the golden ratio spread evenly, and beat against no period of the logs.
        ranks = np.concatenate([self._ranks, places * _GOLDEN])
        kept = np.argpartition(ranks, min(_SAMPLE_ROWS, len(ranks)) - 1)[:_SAMPLE_ROWS]
        old, new = np.split(kept := np.sort(kept), [np.searchsorted(kept, len(self._ranks))])
        self.sample = np.concatenate([self.sample[old], obs[new - len(self._ranks)]])
        self._ranks = ranks[kept]

"""Logged transitions from many tasks, checked once and then read as often as needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gtdella_jax import _columns
from gtdella_jax.errors import LogsError

CHUNK_ROWS = 2**18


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


def from_arrays(
    *,
    task: Any,
    obs: ArrayLike,
    reward: ArrayLike,
    next_obs: ArrayLike | None = None,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    episode: ArrayLike | None = None,
    action: ArrayLike | None = None,
    ratio: ArrayLike | None = None,
    gamma: ArrayLike | Mapping[Any, float],
    obs_names: Sequence[str] | None = None,
) -> Logs:
    """Check flat rows from any number of tasks, and copy them into `Logs`.

    Args:
        task: Each row's task, or one id for all. Ids are text: 7 and "7" are one task.
        obs: Observations, [n, obs_dim] or [n].
        reward: The reward that followed each observation.
        next_obs: The next observations. By default, the next row of the same task and episode;
            a row that has none and is not terminal is dropped and counted.
        terminated: Where the episode ended for good, so that nothing more is earned.
        truncated: Where the recording stopped, as at a time limit.
        episode: Episode ids; a change of id ends a trajectory.
        action: The actions taken. Value estimation does not use them.
        ratio: Importance ratios, target over behaviour probability.
        gamma: The discount: one number, a mapping by task, or a value for each row.
        obs_names: Names for the observation columns.

    >>> from_arrays(task="a", obs=[0.0, 1.0, 2.0], reward=[1, 1, 1], gamma=0.9).dropped
    {'no successor': 1}
    """
    states = _columns.matrix("obs", obs)
    n, obs_dim = states.shape
    if n == 0 or obs_dim == 0:
        raise LogsError(f"obs is empty: it has {n} rows and {obs_dim} columns")
    if obs_names is not None and len(obs_names) != obs_dim:
        raise LogsError(f"obs has {obs_dim} columns, but obs_names has {len(obs_names)} names")
    table = _columns.Table(*_columns.ids("task", task, n))
    table.require_finite("obs", states, obs_names)
    rewards = table.numbers("reward", reward)
    ratios = np.ones(n) if ratio is None else table.numbers("ratio", ratio)
    table.require("ratio", ratios, ratios >= 0, "it cannot be negative")
    ended, cut = table.flags("terminated", terminated), table.flags("truncated", truncated)
    gammas = table.gammas(gamma)

    order = np.argsort(table.task, kind="stable")
    # Whether the next row, in task order, may belong to the same trajectory.
    goes_on = ~(ended | cut)[order] & _same_as_next(table.task[order])
    if episode is not None:
        goes_on &= _same_as_next(_columns.ids("episode", episode, n)[1][order])

    if next_obs is None:
        kept = goes_on | ended[order]
        successors = states[np.where(goes_on, np.roll(order, -1), order)[kept]]
        follows = np.roll(goes_on, 1)[kept]
        order = order[kept]
        states = states[order]
    else:
        successors = _columns.matrix("next_obs", next_obs)
        if successors.shape != states.shape:
            raise LogsError(f"next_obs has shape {successors.shape}, but obs has {states.shape}")
        # What follows a termination is never used, so it may be missing.
        table.require_finite("next_obs", successors, obs_names, ignore=ended)
        states, successors = states[order], successors[order]
        successors[ended[order]] = states[ended[order]]
        if episode is None:
            goes_on[:-1] &= (successors[:-1] == states[1:]).all(1)
        follows = np.roll(goes_on, 1)
    if len(order) == 0:
        raise LogsError("no row has a successor; give next_obs, or consecutive rows of each task")

    tasks, ended = table.task[order], ended[order]
    discount = np.where(ended, 0, gammas[tasks])
    rows = Rows(states, rewards[order], successors, ended, discount, ratios[order], follows)
    actions = None if action is None else table.per_row("action", np.asarray(action))[order]
    return Logs(
        tuple(_chunks(table.names, gammas, tasks, rows, actions)),
        obs_dim,
        None if obs_names is None else tuple(map(str, obs_names)),
        {"no successor": n - len(order)} if len(order) < n else {},
    )


def _same_as_next(values: np.ndarray) -> np.ndarray:
    return np.append(values[:-1] == values[1:], False)


def _chunks(
    names: list[str], gammas: np.ndarray, tasks: np.ndarray, rows: Rows, action: np.ndarray | None
) -> Iterator[Chunk]:
    for start in range(0, len(tasks), CHUNK_ROWS):
        span = slice(start, start + CHUNK_ROWS)
        present, counts = np.unique(tasks[span], return_counts=True)
        yield Chunk(
            [names[i] for i in present],
            gammas[present],
            counts,
            Rows(*(column[span] for column in rows)),
            None if action is None else action[span],
        )

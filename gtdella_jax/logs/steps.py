"""Checked rows as they were logged, before they are paired into transitions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from gtdella_jax.errors import LogsError
from gtdella_jax.logs import checks
from gtdella_jax.logs.roles import PARTS


class Steps(NamedTuple):
    """Columns of equal length.

    Attributes:
        task: A number for each id, in order of arrival.
        episode: A hash of each episode's id, if there are any.
        time: Seconds or steps, if there are any.
        gap: Whether the episode's next row comes too late to be this one's successor.
    """

    task: np.ndarray
    obs: np.ndarray
    reward: np.ndarray
    gamma: np.ndarray
    ratio: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    gap: np.ndarray
    next_obs: np.ndarray | None
    episode: np.ndarray | None
    time: np.ndarray | None
    action: np.ndarray | None


def pick(columns: Any, rows: Any) -> Any:
    """These rows of every column."""
    return jax.tree.map(lambda column: column[rows], columns)


def concatenate(parts: Sequence[Any]) -> Any:
    """Tables of the same columns, end to end."""
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def require_alike(first: Steps, other: Steps) -> None:
    """Refuse a table that cannot follow the first."""
    for name, ours, theirs in zip(Steps._fields, first, other, strict=True):
        if (ours is None) != (theirs is None):
            raise LogsError(f"some of the logs have {name} and others do not")
        if ours is not None and theirs is not None and ours.shape[1:] != theirs.shape[1:]:
            raise LogsError(f"{name} changes shape, from {ours.shape[1:]} to {theirs.shape[1:]}")


def check(
    columns: Mapping[str, Any], numbers: dict[str, int], obs_names: Sequence[str] | None = None
) -> Steps:
    """Check `from_arrays`' keywords. New tasks are added to `numbers`."""
    required = {"task", "obs", "reward", "gamma"}
    for name in (required - columns.keys()) | (columns.keys() - set(PARTS)):
        raise LogsError(f"{name} is missing" if name in required else f"unknown column {name!r}")
    obs = checks.matrix("obs", columns["obs"])
    n, obs_dim = obs.shape
    if n == 0 or obs_dim == 0:
        raise LogsError(f"obs is empty: it has {n} rows and {obs_dim} columns")
    if obs_names is not None and len(obs_names) != obs_dim:
        raise LogsError(f"obs has {obs_dim} columns, but obs_names has {len(obs_names)} names")
    checker = checks.Checker(*checks.ids("task", columns["task"], n))
    checker.require_finite("obs", obs, obs_names)
    terminated = checker.flags("terminated", columns.get("terminated"))

    if (next_obs := columns.get("next_obs")) is not None:
        next_obs = checks.matrix("next_obs", next_obs)
        if next_obs.shape != obs.shape:
            raise LogsError(f"next_obs has shape {next_obs.shape}, but obs has {obs.shape}")
        # What follows a termination is never used, so it may be missing.
        checker.require_finite("next_obs", next_obs, obs_names, ignore=terminated)
    if (episode := columns.get("episode")) is not None:
        names, index = checks.ids("episode", episode, n)
        episode = np.array([hash(name) for name in names])[index]
    if (time := columns.get("time")) is not None:
        time = np.asarray(time)
        if time.dtype.kind == "M":
            time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        time = checker.numbers("time", time)
    action = columns.get("action")
    return Steps(
        task=np.array([numbers.setdefault(name, len(numbers)) for name in checker.names])[
            checker.task
        ],
        obs=obs,
        reward=checker.numbers("reward", columns["reward"]),
        gamma=checker.gammas(columns["gamma"])[checker.task],
        ratio=_ratios(checker, *map(columns.get, ("ratio", "behaviour", "target"))),
        terminated=terminated,
        truncated=checker.flags("truncated", columns.get("truncated")),
        gap=np.zeros(n, bool),
        next_obs=next_obs,
        episode=episode,
        time=time,
        action=None if action is None else checker.per_row("action", np.asarray(action)),
    )


def _ratios(checker: checks.Checker, ratio: Any, behaviour: Any, target: Any) -> np.ndarray:
    if behaviour is None and target is None:
        ratio = np.ones(len(checker.task)) if ratio is None else checker.numbers("ratio", ratio)
        checker.require("ratio", ratio, ratio >= 0, "it cannot be negative")
        return ratio
    if behaviour is None or target is None or ratio is not None:
        raise LogsError("give both the behaviour and the target probabilities, or else ratio alone")
    behaviour, target = checker.numbers("behaviour", behaviour), checker.numbers("target", target)
    checker.require("behaviour", behaviour, behaviour > 0, "a logged action's must be positive")
    checker.require("target", target, target >= 0, "it cannot be negative")
    return target / behaviour

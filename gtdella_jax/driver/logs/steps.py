"""Checked rows as they were logged, before they are paired into transitions."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from gtdella_jax.driver.logs import checks, times
from gtdella_jax.driver.logs.missing import Missing
from gtdella_jax.driver.logs.roles import PARTS
from gtdella_jax.errors import LogsError


class Steps(NamedTuple):
    """Columns of equal length. A missing number is NaN.

    Attributes:
        task: A number for each id, in order of arrival.
        episode: A hash of each episode's id, if there are any.
        gamma, discount: The task's discount, and this row's, which may follow its wait.
        time, kind, offset: As in `times.Times`, if there are any.
        gap: Whether the episode's next row comes too late to be this one's successor.
        had: Whether its transition was in earlier logs.
    """

    task: np.ndarray
    obs: np.ndarray
    reward: np.ndarray
    gamma: np.ndarray
    discount: np.ndarray
    ratio: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    gap: np.ndarray
    had: np.ndarray
    next_obs: np.ndarray | None
    episode: np.ndarray | None
    time: np.ndarray | None
    kind: np.ndarray | None
    offset: np.ndarray | None
    action: np.ndarray | None
    behaviour: np.ndarray | None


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
    columns: Mapping[str, Any],
    numbers: dict[str, int],
    missing: Missing,
    obs_names: Sequence[str] | None = None,
    published: bool = False,
) -> Steps:
    """Check `from_arrays`' keywords. New tasks are added to `numbers`, and blanks to `missing`.

    In a `published` table, unlike in a program's arrays, a reward of -999 may be a code.
    """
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
    labels = list(obs_names or (f"obs column {j}" for j in range(obs_dim)))
    checker.require_finite("obs", obs, obs_names)
    missing.rows += n

    obs = missing.noted(labels, obs)

    def optional(part: str, default: float) -> np.ndarray:
        if columns.get(part) is None:
            return np.full(n, float(default))
        found = checker.numbers(part, columns[part])[:, None]
        return missing.noted([part], found, guess=False, named=part == "reward")[:, 0]

    terminated, truncated = (checker.flags(x, optional(x, 0)) for x in ("terminated", "truncated"))
    ratio, behaviour = _ratios(checker, columns, optional)
    reward = optional("reward", np.nan)
    if published and (coded := missing.suspects(reward[:, None])) is not None:
        # At an ending it is a penalty, and beside a missing state its row is dropped either way.
        doubtful = coded[:, 0] & (terminated != 1) & ~np.isnan(obs).any(1)
        code = f"{reward[doubtful.argmax()]:g}"
        checker.require(
            "reward",
            reward,
            ~doubtful,
            f"it could be a penalty or a code for no reading. Give missing as '' if it is real, "
            f"or as '{code}' if it is a code",
        )
    if (next_obs := columns.get("next_obs")) is not None:
        next_obs = checks.matrix("next_obs", next_obs)
        if next_obs.shape != obs.shape:
            raise LogsError(f"next_obs has shape {next_obs.shape}, but obs has {obs.shape}")
        # What follows a termination is never used, so it may be anything.
        next_obs = np.where(terminated[:, None] == 1, np.nan_to_num(obs), next_obs)
        checker.require_finite("next_obs", next_obs, obs_names)
        next_obs = missing.noted([f"next {label}" for label in labels], next_obs)
    if (episode := columns.get("episode")) is not None:
        names, index = checks.ids("episode", episode, n)
        episode = np.array([_hashed(name) for name in names])[index]
    time = kind = offset = None
    if columns.get("time") is not None:
        time, kind, offset = times.from_values(columns["time"])
        checker.require("time", time, np.isfinite(checker.per_row("time", time)), "it is needed")
    unknown = np.isnan(terminated + truncated + ratio)
    if (action := columns.get("action")) is not None:
        action = checker.per_row("action", np.asarray(action))
        if action.dtype.kind == "f":
            whole = action.reshape(n, -1).sum(1)[:, None]
            unknown |= np.isnan(missing.noted(["action"], whole, guess=False, named=False)[:, 0])
    return Steps(
        task=np.array([numbers.setdefault(x, len(numbers)) for x in checker.names])[checker.task],
        obs=obs,
        reward=np.where(unknown, np.nan, reward),
        gamma=(gamma := checker.gammas(columns["gamma"])[checker.task]),
        discount=gamma,
        ratio=ratio,
        terminated=terminated == 1,
        truncated=truncated == 1,
        gap=np.zeros(n, bool),
        had=np.zeros(n, bool),
        next_obs=next_obs,
        episode=episode,
        time=time,
        kind=kind,
        offset=offset,
        action=action,
        behaviour=behaviour,
    )


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest())


def _ratios(
    checker: checks.Checker, columns: Mapping[str, Any], optional: Callable
) -> tuple[np.ndarray, np.ndarray | None]:
    """The ratios, and the logged actions' probabilities if there are any."""
    parts = ("ratio", "behaviour", "target")
    given = tuple(x for x in parts if columns.get(x) is not None)
    alone = given == ("behaviour",) and columns.get("action") is not None
    if not alone and given not in ((), parts[:1], parts[1:]):
        raise LogsError(
            "give both the behaviour and the target probabilities, or else ratio alone; "
            "behaviour alone needs the action"
        )
    ratio, behaviour, target = (optional(part, 1) for part in parts)
    checker.require("ratio", ratio, ~(ratio < 0), "it cannot be negative")
    checker.require("behaviour", behaviour, ~(behaviour <= 0), "a logged action's must be positive")
    checker.require("target", target, ~(target < 0), "it cannot be negative")
    if alone:
        return ratio, behaviour
    return ratio * target / behaviour, behaviour if "behaviour" in given else None

"""Other libraries' arrays, renamed and reshaped to our columns."""

import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gtdella_jax.errors import LogsError

Arrays = dict[str, np.ndarray]

LAYOUTS = ("gymnasium-vector", "gymnasium-same-step", "scope-rl")
_D4RL = {
    "observations": "obs",
    "next_observations": "next_obs",
    "rewards": "reward",
    "actions": "action",
    "terminations": "terminated",
    "truncations": "truncated",
}
_SCOPE_RL = {"state": "obs"}
_FINALS = "final_obs", "final_observation"


def leaves(value: Any) -> Iterator[Any]:
    """The parts of a dict or a tuple, in the one order of every reader: a dict's by name."""
    if isinstance(value, Mapping):
        # Minari's HDF5 holds a tuple as the group _index_0, _index_1, …
        names = sorted(value, key=lambda x: f"{x[7:]:>9}" if str(x)[:7] == "_index_" else x)
        value = tuple(value[name] for name in names)
    if isinstance(value, tuple):
        yield from (leaf for part in value for leaf in leaves(part))
    else:
        yield value


def flat(value: Any, axes: int = 1) -> np.ndarray:
    """The `leaves` side by side, after the first axes, which they share."""
    return np.concatenate([np.reshape(x, (*np.shape(x)[:axes], -1)) for x in leaves(value)], -1)


def discrete(space: Any) -> list[int]:
    """The columns of a Gymnasium space's `flat` states that are categories."""

    def marks(space: Any) -> list[bool]:
        if hasattr(space, "spaces"):
            return [mark for part in leaves(space.spaces) for mark in marks(part)]
        kind, shape = type(space).__name__, getattr(space, "shape", None) or ()
        return [kind in ("Discrete", "MultiDiscrete")] * math.prod(shape)

    return np.flatnonzero(marks(space)).tolist()


def shown(arrays: Mapping[str, Any], layout: str | None) -> str | None:
    """The layout, corrected where the arrays leave no doubt of same-step autoreset.

    Only that mode gives final observations. And only there is the state after every ending the
    one that the episodes start from, with another state after it.
    """
    if layout != "gymnasium-vector":
        return layout
    named = {_D4RL.get(name, name): x for name, x in arrays.items() if x is not None}
    restarts = False
    if {"obs", "terminated", "truncated"} <= named.keys():
        ended = np.logical_or(named["terminated"], named["truncated"])
        obs = flat(named["obs"], ended.ndim)
        first = (obs == obs[0]).all(-1)
        restarts = first[1:][ended[:-1]].all() and not first[2:][ended[:-2]].all()
    return "gymnasium-same-step" if restarts or named.keys() & _FINALS else layout


def normalise(arrays: Mapping[str, Any], layout: str | None, reward: str) -> Arrays:
    """Arrays with a row for each step, under our names."""
    if "observations_0" in arrays or "observations_0_0" in arrays:
        return _d3rlpy(arrays)
    if numbered := [name for name in arrays if re.fullmatch(r"episode_\d+", name)]:
        return from_episodes(arrays[name] for name in sorted(numbered, key=lambda x: int(x[8:])))
    renames = _SCOPE_RL if layout == "scope-rl" else _D4RL if "observations" in arrays else {}
    renames = {old: new for old, new in renames.items() if old != reward}
    finals = next((arrays[x] for x in _FINALS if x in arrays), None)
    axes = max(np.ndim(arrays.get("rewards", arrays.get(reward))), 1)
    vector = bool(layout and layout.startswith("gymnasium")) or {"dones", "timeouts"} <= set(arrays)
    columns = {
        renames.get(name, name): (
            flat(value, axes if vector else 1) if isinstance(value, Mapping) else np.asarray(value)
        )
        for name, value in arrays.items()
        if value is not None and value is not finals
        if not isinstance(value, Mapping) or renames.get(name, name) in ("obs", "next_obs")
    }
    if "dones" in columns and "timeouts" in columns:  # Stable-Baselines3
        columns = _filled_part(columns)
        timeouts = columns.pop("timeouts")
        # A buffer that saves memory has no next observations, and cannot note time limits. Then
        # `dones` stays as it is, and the user has to say what it means.
        if timeouts.any() or arrays.get("handle_timeout_termination", "next_obs" in columns):
            columns["truncated"] = timeouts
            columns["terminated"] = (columns.pop("dones") != 0) & (timeouts == 0)
        elif not columns["dones"].any():
            columns["truncated"] = columns["terminated"] = timeouts
    elif "terminals" in columns and "observations" in arrays:  # D4RL
        columns["terminated"] = columns.pop("terminals")
        if "timeouts" in columns:
            columns["truncated"] = columns.pop("timeouts")
        elif "episode_terminals" in columns:  # d3rlpy 1
            columns["truncated"] = columns.pop("episode_terminals")
    elif layout == "gymnasium-same-step" and {"truncated", "terminated"} <= columns.keys():
        columns |= _same_step(columns, finals)
    shape = np.shape(columns.get(reward, ()))
    if len(shape) == 2 and vector:
        return _by_environment(columns, *shape)
    if len(shape) == 2 and shape[1] > 1:
        raise LogsError(
            f"{reward} has shape {shape}; if that is steps by environments, give the layout "
            f"'gymnasium-vector' for next-step autoreset, or 'gymnasium-same-step'"
        )
    return columns


def _filled_part(columns: Arrays) -> Arrays:
    """A ring buffer's steps, from the oldest."""
    if "pos" not in columns:
        return columns
    size, position = len(columns["dones"]), int(columns["pos"])
    # A buffer with no next observations has overwritten the oldest step's own.
    oldest = position + ("next_obs" not in columns) if columns.get("full") else size
    steps = np.r_[oldest:size, :position]
    return {name: x[steps] if x.shape[:1] == (size,) else x for name, x in columns.items()}


def _same_step(columns: Arrays, finals: Any) -> Arrays:
    """Under same-step autoreset, what a step returns at a time limit is the next episode's."""
    cut = (columns["truncated"] != 0) & (columns["terminated"] == 0)
    ended = (cut | (columns["terminated"] != 0))[:-1]
    obs, after = columns["obs"], columns.get("next_obs")
    if after is None or (finals is None and (after[:-1][ended] != obs[1:][ended]).any()):
        return {}
    after = after.astype(float)
    for place in zip(*np.nonzero(cut), strict=True):
        final = np.nan if finals is None else functools.reduce(operator.getitem, place, finals)
        after[place] = flat(final, 0) if isinstance(final, Mapping) else final
    return {"next_obs": after}


def from_episodes(episodes: Iterable[Mapping[str, Any]]) -> Arrays:
    """Minari's episodes, each with one more observation than rewards."""
    parts = []
    for episode in episodes:
        obs, reward = flat(episode["observations"]), np.ravel(episode["rewards"])
        if len(obs) != len(reward) + 1:
            raise LogsError(f"an episode has {len(obs)} observations for {len(reward)} rewards")
        flags = {_D4RL[name]: np.ravel(episode[name]) for name in ("terminations", "truncations")}
        steps = {"obs": obs[:-1], "next_obs": obs[1:], "reward": reward, **flags}
        parts.append(steps | {"action": flat(episode["actions"])})
    return _end_to_end(parts)


def _d3rlpy(arrays: Mapping[str, Any]) -> Arrays:
    parts = []
    for i in range(sum(bool(re.fullmatch(r"rewards_\d+", name)) for name in arrays)):
        pieces = (name for name in arrays if re.fullmatch(rf"observations_{i}(_\d+)?", name))
        names = (
            [f"observations_{i}"]
            if f"observations_{i}" in arrays
            else sorted(pieces, key=lambda x: (len(x), x))
        )
        reward = np.ravel(arrays[f"rewards_{i}"])
        ended = (np.arange(len(reward)) == len(reward) - 1) & bool(arrays[f"terminated_{i}"])
        steps = {
            "obs": flat(tuple(arrays[name] for name in names)),
            "reward": reward,
            "terminated": ended,
        }
        parts.append(
            steps | ({"action": flat(arrays[f"actions_{i}"])} if f"actions_{i}" in arrays else {})
        )
    return _end_to_end(parts)


def _end_to_end(episodes: list[Arrays]) -> Arrays:
    if not episodes:
        raise LogsError("there are no episodes")
    numbers = np.repeat(np.arange(len(episodes)), [len(part["reward"]) for part in episodes])
    columns = {name: np.concatenate([part[name] for part in episodes]) for name in episodes[0]}
    return columns | {"episode": numbers}


def _by_environment(columns: Arrays, steps: int, environments: int) -> Arrays:
    """Arrays of [step, environment, …] as one environment's rows after another's."""
    rows = {}
    for name, value in columns.items():
        if value.shape[:2] == (steps, environments):
            rows[name] = value.swapaxes(0, 1).reshape(steps * environments, *value.shape[2:])
        elif value.shape in ((), (environments,)):
            rows[name] = np.repeat(np.broadcast_to(value, environments), steps)
    # An environment's rows must stay apart from the others' even if its episodes are numbered.
    return rows | {"episode": np.repeat(np.arange(environments), steps)}

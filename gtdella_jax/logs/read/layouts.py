"""Other libraries' arrays, renamed and reshaped to our columns."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from gtdella_jax.errors import LogsError

Arrays = dict[str, np.ndarray]

LAYOUTS = ("gymnasium-vector", "scope-rl")
_D4RL = {
    "observations": "obs",
    "next_observations": "next_obs",
    "rewards": "reward",
    "actions": "action",
    "terminations": "terminated",
    "truncations": "truncated",
}
_SCOPE_RL = {"state": "obs"}


def flat(value: Any) -> np.ndarray:
    """[row, number], from an array or a dict or tuple of arrays whose first axis is the row."""
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in jax.tree.leaves(value)])


def normalise(arrays: Mapping[str, Any], layout: str | None, reward: str) -> Arrays:
    """Arrays with a row for each step, under our names."""
    if "observations_0" in arrays or "observations_0_0" in arrays:
        return _d3rlpy(arrays)
    if numbered := [name for name in arrays if re.fullmatch(r"episode_\d+", name)]:
        return from_episodes(arrays[name] for name in sorted(numbered, key=lambda x: int(x[8:])))
    renames = _SCOPE_RL if layout == "scope-rl" else _D4RL if "observations" in arrays else {}
    renames = {old: new for old, new in renames.items() if old != reward}
    columns = {
        renames.get(name, name): value
        for name, value in arrays.items()
        if isinstance(value, np.ndarray)
    }
    vector = layout == "gymnasium-vector"
    if "dones" in columns and "timeouts" in columns:  # Stable-Baselines3
        columns["truncated"], vector = columns.pop("timeouts"), True
        columns["terminated"] = (columns.pop("dones") != 0) & (columns["truncated"] == 0)
    elif "terminals" in columns and "observations" in arrays:  # D4RL
        columns["terminated"] = columns.pop("terminals")
        if "timeouts" in columns:
            columns["truncated"] = columns.pop("timeouts")
    shape = np.shape(columns.get(reward, ()))
    if len(shape) == 2 and vector:
        return _by_environment(columns, *shape)
    if len(shape) == 2 and shape[1] > 1:
        raise LogsError(
            f"{reward} has shape {shape}; if that is steps by environments with next-step "
            f"autoreset, give the layout 'gymnasium-vector'"
        )
    return columns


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
            "obs": flat([arrays[name] for name in names]),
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

"""The states that values are asked for: each task's latest, or a log's with their history."""

import warnings
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from gtdella_jax.core.history import CYCLES, SPANS
from gtdella_jax.driver.logs import checks, times
from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.roles import listed
from gtdella_jax.driver.model.history import Readings
from gtdella_jax.driver.model.model import Model
from gtdella_jax.errors import LogsError, Notice, TaskError

# The parts of a log, besides its states, that a history is built from.
BESIDE = ("reward", "time", "episode", "terminated", "truncated")


def latest(model: Model, name: str) -> np.ndarray:
    """The state of the task's latest row, with any history."""
    if name in model.clocks:
        last = model.clocks[name].last
        return np.array([*last["obs"], *last.get("past", ())], float)
    if name in model.ends:
        return model.ends[name].state
    raise TaskError(
        f"the model does not have the latest row of task {name!r}, so give its states. A model's "
        f"file keeps that row only if the logs have times"
    )


def when(model: Model, name: str) -> datetime | float | None:
    """The time of the task's latest row, if its logs had times."""
    if name not in model.clocks:
        return None
    last = model.clocks[name].last
    zoned = last["kind"] == times.Kind.DATES_WITH_AN_OFFSET
    return times.moment(last["time"], bool(last["kind"]), last["offset"] if zoned else None)


def beside(model: Model, table: Any, **given: Any) -> dict[str, Any]:
    """The `BESIDE` that are given, and the others that a table has under the first logs' names."""
    columns = {key(str(name)): name for name in getattr(table, "columns", ())}
    for part in (x for x in BESIDE if given.get(x) is None):
        names = listed(model.columns.reading.get(part, part))
        if len(names) == 1 and key(names[0]) in columns:
            given[part] = table[columns[key(names[0])]]
    if given.get("time") is not None:
        pattern = model.columns.reading.get("time_format")
        given["time"] = times.from_values(given["time"], None if pattern == "number" else pattern)
    return {part: x for part, x in given.items() if x is not None}


def with_history(
    model: Model,
    groups: Iterable[tuple[str, np.ndarray]],
    states: np.ndarray,
    parts: Mapping[str, Any],
) -> np.ndarray:
    """A log's states with the history that its earlier rows give. Each group is a task's rows.

    Rows that come after all those that the model has of their task go on from its history.
    """
    if not (history := model.history):
        return states
    _require_parts(model, parts, len(states))
    reward, terminated, truncated = (
        checks.floats(x, parts[x]).ravel() if x in parts else np.zeros(len(states))
        for x in ("reward", "terminated", "truncated")
    )
    time = parts["time"].value if "time" in parts else np.full(len(states), np.nan)
    ids = np.asarray(parts.get("episode", np.zeros(len(states))))
    _, first, episode = np.unique(ids, return_index=True, return_inverse=True)

    found, counts = np.full((len(states), model.obs_dim), np.nan), dict[str, int]()
    for name, rows in groups:
        rows = rows[np.lexsort((time[rows], first[episode[rows]]))]
        waits, ended = np.diff(time[rows], prepend=np.nan), np.roll(terminated[rows] == 1, 1)
        broken = (np.diff(episode[rows], prepend=-1) != 0) | np.roll(truncated[rows] == 1, 1)
        whole = ~np.isnan(states[rows]).any(1)
        follows = ~(broken | ended | (waits > history.longest)) & np.roll(whole, 1)
        episodes = np.cumsum(ended | (waits <= 0) | (broken & np.isnan(waits) & history.episodic))
        if not len(own := rows[whole]):
            continue
        end = model.ends.get(name) if name in model.clocks else None
        if not (end and time[own[0]] > end.since and not end.ended):
            end, counts[name] = None, len(own)
        fresh = np.diff(episodes[whole], prepend=episodes[whole][0]) != 0
        earned = np.where(follows, np.roll(reward[rows], 1), np.nan)[whole]
        found[own] = history.followed(end, Readings(states[own], earned, time[own], fresh)).states
    _warn_of_short(model, counts)
    return found


def _require_parts(model: Model, parts: Mapping[str, Any], rows: int) -> None:
    assert model.history
    history, reading = model.history, model.columns.reading
    needed = {"reward": history.earned is not None, "time": history.step and history.periods}
    for part in (x for x in needed if needed[x] and x not in parts):
        named = ", ".join(map(repr, listed(reading.get(part, part))))
        raise LogsError(
            f"this model builds each task's history from a log of consecutive rows, and needs "
            f"their {part} too ({named}). For each task's latest row, give no states"
        )
    for part, values in parts.items():
        if len(values := values.value if part == "time" else values) != rows:
            raise LogsError(f"{part} has {len(values):,} rows, but obs has {rows:,}")
    if needed["time"] and not np.isfinite(parts["time"].value).all():
        raise LogsError(f"row {np.isfinite(parts['time'].value).argmin()} has no time")
    if needed["time"] and (parts["time"].kind.astype(bool) != history.dated).any():
        ours, theirs = ("dates", "numbers") if history.dated else ("numbers", "dates")
        raise LogsError(f"these times are {theirs}, but the model's are {ours}")


def _warn_of_short(model: Model, counts: Mapping[str, int]) -> None:
    """Name the tasks of which the model has seen a longer past than this log shows."""
    assert model.history
    cycles = (min(CYCLES) * x / (model.history.step or 1) for x in model.history.periods)
    needed = round(max([SPANS[-1], *cycles]))
    had, index = model.tasks.columns.transitions, model.tasks.index
    known = (x for x in counts if x in index and not model.history.starts)
    if short := [x for x in known if counts[x] < min(needed, had[index[x]])]:
        warnings.warn(
            f"the history is built from these rows alone, and looks back {needed:,} rows, but task "
            f"{short[0]!r} has {counts[short[0]]:,}. Give earlier rows too, or update the model "
            f"and ask for its latest values with no states",
            Notice,
            stacklevel=2,
        )

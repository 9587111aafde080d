"""Choosing a model's history, and adding it to the states of logs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.learn import periods
from gtdella_jax.driver.logs import Chunk, Logs, Rows
from gtdella_jax.driver.logs.pace import GAP
from gtdella_jax.driver.logs.returns import onward
from gtdella_jax.driver.logs.spool import Spool
from gtdella_jax.driver.logs.steps import concatenate, pick
from gtdella_jax.driver.logs.times import DAY
from gtdella_jax.driver.logs.timing import Clock
from gtdella_jax.driver.model.history import End, History, Readings
from gtdella_jax.driver.runtime import hosts
from gtdella_jax.errors import LogsError, SettingError

# Each column brings three or four more, so this bounds the width of the state.
_MOST_COLUMNS = 24
# A day or a week of up to this many rows is a period, until the logs are long enough to say.
_PRESUMED = 2048


class Extended(NamedTuple):
    """Logs with the states that a model's features take, and where their tasks then stand."""

    logs: Logs
    ends: Mapping[str, End]


def wanted(logs: Logs, history: bool | None, policy: object = None) -> bool:
    """From `fit`'s keywords."""
    if history not in (None, True, False):
        raise SettingError(f"history must be True or False, not {history!r}")
    if history and policy is not None:
        raise SettingError(
            "a policy is valued on the logged states alone; leave history out, or put the past "
            "that the policy needs into the obs"
        )
    return logs.stateless if history is None else history


def chosen(logs: Logs) -> History:
    """What of their past suits these logs."""
    tasks = list(logs.excerpt.values())
    rows = concatenate([own._replace(time=None) for own in tasks])
    varying = [j for j in np.flatnonzero(np.ptp(rows.obs, 0)).tolist() if j not in logs.categories]
    own = [j for j in varying if (rows.obs[:, j] == rows.reward).all()][:1]
    earned = np.ptp(rows.reward) > 0 and not own
    columns = own + _telling(rows, [j for j in varying if j not in own])
    (step, longest), ends = _pace(tasks), any(x.endings for x in logs.census.tasks.values())
    history = History(
        columns=columns,
        earned=float(rows.reward.mean()) if earned or not columns else None,
        starts=ends,
        episodic=logs.manner.episodic,
        gamma=float(np.median([x.gamma for x in logs.census.tasks.values()])),
        step=step,
        longest=longest,
        periods=[],
        origin=float(np.asarray(tasks[0].time)[0]) if step else 0.0,
        dated=logs.manner.dated,
    )
    history = replace(history, periods=_periods(history, tasks) if own or earned else [])
    return History(**hosts.gather(vars(history))[0])


def _telling(rows: Rows, columns: list[int]) -> list[int]:
    """Those that are most correlated with the returns, if there are too many."""
    if len(columns) <= _MOST_COLUMNS:
        return columns
    returns, states = onward(rows, rows.reward), rows.obs[:, columns]
    sizes = np.abs((returns - returns.mean()) @ states) / nonzero(states.std(0))
    return sorted(np.array(columns)[np.argsort(-sizes)[:_MOST_COLUMNS]].tolist())


def _pace(tasks: list[Rows]) -> tuple[float | None, float]:
    """The wait that the tasks' rows keep to, if there is one; and the longest that is no gap."""
    waits = [np.diff(x.time)[x.follows[1:]] for x in tasks if x.time is not None]
    if not (waits := [own for own in waits if len(own)]):
        return None, np.inf
    step = float(np.median(every := np.concatenate(waits)))
    medians = np.array([np.median(own) for own in waits if len(own) > 2]) / step
    regular = np.mean(np.abs(every / step - 1) < 0.125) >= 0.5
    if regular and ((medians > 1 / GAP) & (medians < GAP)).all():
        return step, max(float(every.max()), GAP * step)
    return None, np.inf


def _periods(history: History, tasks: list[Rows]) -> list[float]:
    if not (step := history.step):
        if history.episodic or history.starts or tasks[0].time is not None:
            return []
        return periods.found(
            ((np.arange(len(x.reward)), x.reward) for x in tasks), periods.CUSTOMARY
        )
    series = [(np.round((np.asarray(x.time) - history.origin) / step), x.reward) for x in tasks]
    series = [(steps.astype(int), own) for steps, own in series if (np.diff(steps) >= 0).all()]
    if not history.dated:
        return [x * step for x in periods.found(series, periods.CUSTOMARY)]
    day, week, year = DAY / step * np.array([1, 7, 365.25])
    length = np.median([np.ptp(steps) + 1 for steps, _ in series] or [0])
    presumed = [x for x in (day, week) if max(length / 2, 2) < x <= _PRESUMED]
    return [float(x * step) for x in [*periods.found(series, (day, week, year)), *presumed][:2]]


def extended(
    logs: Logs, clocks: Mapping[str, Clock], history: History | None, earlier: Mapping[str, End]
) -> Extended:
    """The logs with each task's history, which goes on from where its `earlier` rows ended."""
    if history is None:
        lasts = {x: last for x, last in logs.census.lasts.items() if x not in clocks}
        return Extended(logs, {x: End(last[1 - logs.manner.paired]) for x, last in lasts.items()})
    chunks, ends = Spool[Chunk](), dict[str, End]()
    # Rows that fill a hole in a task's past have a history of their own, and do not move its end.
    backfills = dict[str, End]()
    for chunk in logs:
        if history.step and history.periods and chunk.rows.time is None:
            raise LogsError("the model's history follows the times, but these logs have none")
        parts = []
        for name, span in chunk.spans():
            rows, end, clock = pick(chunk.rows, span), earlier.get(name), clocks.get(name)
            late = np.asarray(rows.time) <= end.since if end and clock else np.zeros(0, bool)
            cut = len(late) - late[::-1].argmax() if late.any() else 0
            for own, kept, start in (np.s_[:cut], backfills, None), (np.s_[cut:], ends, end):
                if len((some := pick(rows, own)).reward):
                    before = kept.get(name, start)
                    *states, kept[name] = _run(history, some, before, clock, logs.manner.paired)
                    parts.append(states)
        obs, after = concatenate(parts)
        chunks.append(chunk._replace(rows=chunk.rows._replace(obs=obs, next_obs=after)))
    names = logs.obs_names and (*logs.obs_names, *history.names(logs.obs_names))
    sizes = {"obs_dim": logs.obs_dim + history.width, "derived": history.derived}
    return Extended(logs.remade(chunks.__iter__, obs_names=names, **sizes), ends)


def _run(
    history: History, rows: Rows, end: End | None, clock: Clock | None, paired: bool
) -> tuple[np.ndarray, np.ndarray, End]:
    """One task's states and successors. A successor that is not the next row is a moment too."""
    time = np.full(len(rows.reward), np.nan) if rows.time is None else rows.time
    same = (rows.next_obs == np.roll(rows.obs, -1, 0)).all(1)
    extra = ~(rows.goes_on & same) & ~rows.terminated
    places = np.arange(len(time)) + np.cumsum(extra) - extra
    after, size = places + ~rows.terminated, len(time) + extra.sum()

    obs, (earned, times) = np.empty((size, rows.obs.shape[1])), np.full((2, size), np.nan)
    obs[after], times[after] = rows.next_obs, time + (history.step or 0)
    obs[places], times[places] = rows.obs, time
    earned[after[~rows.terminated]] = rows.reward[~rows.terminated]
    if clock and clock.last["time"] > time[-1] and _is_next(history, obs[-1], time[-1], clock):
        times[-1] = clock.last["time"]

    known = history.awaits(end, obs[0], time[0])
    broken = history.episodic & np.isnan(time) & ~np.append(known, rows.follows[1:])
    ended = np.append(end is None or end.ended, rows.terminated[:-1])
    fresh = np.zeros(size, bool)
    fresh[places] = broken | ended | (np.diff(time, prepend=end.since if end else np.nan) <= 0)
    states, trace, count = history.followed(end, Readings(obs, earned, times, fresh))

    latest = states[places[-1] if paired else after[-1]].copy()
    awaited = obs[-1] + (np.nan if rows.terminated[-1] else 0)
    return (
        states[places],
        states[after],
        End(latest, trace, awaited, times[-1], count, time[-1]),
    )


def _is_next(history: History, obs: np.ndarray, since: float, clock: Clock) -> bool:
    return (obs == clock.last["obs"]).all() and clock.last["time"] - since <= history.longest


def with_pasts(clocks: Mapping[str, Clock], history: History, ends: Mapping[str, End]) -> dict:
    """The clocks, each with the `past` that the history adds to its last row."""

    def state(last: Mapping, end: End | None) -> np.ndarray:
        obs, time = np.array([last["obs"]]), last["time"]
        if end and time <= end.since:
            return end.state
        ended = end is not None and end.ended
        row = Readings(obs, *np.array([[np.nan], [time], [ended]]))
        return history.followed(end, row).states[0]

    return {
        name: clock._replace(
            last={**last, "past": state(last, ends.get(name))[-history.width :].tolist()}
        )
        for name, clock in clocks.items()
        if "past" not in (last := clock.last)
    }

"""Logs from arrays, whole or in chunks."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from gtdella_jax.driver.logs.census import Census, take_census
from gtdella_jax.driver.logs.excerpt import Excerpt
from gtdella_jax.driver.logs.logs import Logs, require_logs
from gtdella_jax.driver.logs.missing import Missing
from gtdella_jax.driver.logs.oddities import Peaks, warn_of_near_misses
from gtdella_jax.driver.logs.pairing import Pairing
from gtdella_jax.driver.logs.rhythm import Rhythm
from gtdella_jax.driver.logs.rows import Chunk
from gtdella_jax.driver.logs.spool import Spool
from gtdella_jax.driver.logs.steps import Steps, check
from gtdella_jax.driver.logs.timing import Arranged, Clock, Timeline
from gtdella_jax.errors import LogsError, SettingError, TaskWarning

# Without these, the reward may stand for the state.
_NEED_STATES = ("action", "next_obs")


class Tally(NamedTuple):
    """What is noted of tables as they are checked: the tasks' numbers by id, and more."""

    numbers: dict[str, int]
    missing: Missing
    peaks: Peaks


def from_arrays(
    *,
    task: Any,
    obs: ArrayLike | None = None,
    reward: ArrayLike,
    gamma: ArrayLike | Mapping[Any, float] | None = None,
    half_life: Any = None,
    obs_names: Sequence[str] | None = None,
    step: Any = None,
    missing: Any = None,
    **optional: ArrayLike | None,
) -> Logs:
    """Check flat rows from any number of tasks, and copy them into `Logs`.

    Args:
        task: Each row's task, or one id for all. Ids are text: 7 and "7" are one task.
        obs: Observations, [n, obs_dim] or [n]. Without them the reward stands for the state, and
            `fit` adds its history.
        reward: The reward that followed each observation.
        gamma: The discount: one number, a mapping by task, or a value for each row.
        half_life: In place of `gamma`, the time after which a reward counts half, such as "30d" for
            dates. Each discount then follows its real wait. With no `time`, it is a number of rows.
        obs_names: Names for the observation columns.
        step: The wait between a task's rows, such as 5 or "15min"; or "any" if no wait is a gap. By
            default it is their median, and regular closures such as weekends are steps too.
        missing: Numbers that mean missing, besides NaN. By default, a code such as -9999 does in a
            state, if it is far from the column's other values. A transition that lacks a value is
            dropped.

    Optional columns:
        next_obs: The next observations. By default, the next row of the same task and episode;
            a row that has none and is not terminal is dropped and counted.
        terminated: Where the episode ended for good, so that nothing more is earned.
        truncated: Where the recording stopped, as at a time limit.
        episode: Episode ids. Episodes may be interleaved.
        action: The actions taken, [n] or [n, columns], for learning or valuing a policy.
        ratio: Importance ratios, target over behaviour probability.
        behaviour, target: Or the two policies' probabilities or densities of the logged action.
            With `action`, `behaviour` may come alone, for `control.rank_policies`.
        time: Numbers or dates, by which each episode is sorted. A wait of over 1.5 steps ends a
            trajectory. An update adds only the times that are new to the model.

    >>> from_arrays(task="a", obs=[0.0, 1.0, 2.0], reward=[1, 1, 1], gamma=0.9).dropped
    {'no successor': 1}
    """
    rhythm, timed = Rhythm.of(step, half_life, gamma is not None), optional.get("time") is not None
    if rhythm.step and not timed:
        raise SettingError("step is the wait between the rows' times, so give time too")
    if obs is None and any(optional.get(x) is not None for x in _NEED_STATES):
        raise LogsError(f"obs is missing, which logs with {' or '.join(_NEED_STATES)} need")
    stateless, obs = obs is None, reward if obs is None else obs
    columns = {"task": task, "obs": obs, "reward": reward, "gamma": rhythm.gamma(gamma, timed)}
    tally = Tally({}, Missing(missing), Peaks())
    steps = check(columns | optional, tally.numbers, tally.missing, obs_names)
    tally.peaks.note(steps, "row {}".format)
    tally.missing.report(len(tally.numbers), strict=True)
    timing, pairing = None, Pairing(tally.numbers)
    if timed:
        steps = jax.tree.map(np.array, steps)  # the logs keep these, and they may be the caller's
        timing = Arranged(Timeline([steps], list(tally.numbers), rhythm), {})
    chunks = tuple(chunk for table in timing or [steps] for chunk in pairing.feed(table))
    reading = {"half_life": rhythm.half_life.setting} if rhythm.half_life else {}
    logs = Logs(chunks, take_census(chunks), steps.obs.shape[1], reading=reading, timing=timing)
    return finished(replace(logs, stateless=stateless), pairing, tally, obs_names)


def from_chunks(
    source: Callable[[], Iterable[Mapping[str, Any]]],
    *,
    gamma: float | Mapping[Any, float] | None = None,
    half_life: float | None = None,
    obs_names: Sequence[str] | None = None,
    missing: Any = None,
) -> Logs:
    """Logs too large for memory. A task's rows continue from one chunk to the next.

    Args:
        source: Gives the same chunks at every call, for the logs are read once here and twice
            by `fit`. Each is a mapping of `from_arrays`' keywords, other than `time`.
        gamma: The discount, unless the chunks have it.
        half_life: In its place, the number of rows after which a reward counts half.
        obs_names: Names for the observation columns.
        missing: As for `from_arrays`.

    >>> def source():
    ...     for start in (0, 2):
    ...         yield {"task": "a", "obs": [start, start + 1], "reward": [1, 1]}
    >>> [chunk.rows.next_obs.ravel().tolist() for chunk in from_chunks(source, gamma=0.9)]
    [[1.0], [2.0, 3.0]]
    """
    if not callable(source):
        raise LogsError("source must be a function that gives the chunks afresh at every call")
    if half_life is not None:
        gamma = Rhythm.of(None, half_life, gamma is not None).gamma(gamma, False)
    stream, tally = _Stream(source, gamma, obs_names, missing), Tally({}, Missing(missing), Peaks())
    pairing, excerpt = Pairing(tally.numbers), Excerpt()
    census = take_census(excerpt.passing(stream.read(pairing, tally)))
    tally.missing.report(len(tally.numbers), strict=True)
    logs = Logs(replace(stream, rows=pairing.rows), census, len(census.levels), noted=excerpt.tasks)
    return finished(replace(logs, stateless=bool(stream.stateless)), pairing, tally, obs_names)


def continued(logs: Logs, earlier: Mapping[str, Clock], allow_repeats: bool) -> Logs:
    """The logs as they go on from the tasks' earlier ones, less the transitions that those had."""
    if not logs.timing or not (
        earlier := {x: earlier[x] for x in logs.timing.timeline.names if x in earlier}
    ):
        return logs
    timing = Arranged(logs.timing.timeline, earlier, allow_repeats)
    pairing = Pairing({name: i for i, name in enumerate(timing.timeline.names)})
    chunks, census = spooled(timing, pairing)
    return replace(logs, chunks=chunks, census=census, timing=timing)


def spooled(tables: Iterable[Steps | None], pairing: Pairing) -> tuple[Spool[Chunk], Census]:
    """The tables' transitions, in a temporary file if they are many. None ends every episode."""
    chunks = Spool[Chunk]()
    for steps in tables:
        if steps is None:
            pairing.finish()
        for chunk in () if steps is None else pairing.feed(steps):
            chunks.append(chunk)
    return chunks, take_census(chunks)


def finished(logs: Logs, pairing: Pairing, tally: Tally, obs_names: Sequence[str] | None) -> Logs:
    """The logs, with what was counted as they were made."""
    pairing.finish()
    logs = replace(
        logs,
        obs_names=None if obs_names is None else tuple(map(str, obs_names)),
        dropped=dict(pairing.dropped),
        manner=pairing.manner,
        missing=dict(tally.missing.counts),
        peaks=tally.peaks.by_task(list(tally.numbers)),
    )
    # With times, lone rows can still continue a model's tasks.
    require_logs(logs, transitions=not logs.clocks)
    rows = {name: task.visit.rows for name, task in logs.census.tasks.items()}
    warn_of_near_misses(dict.fromkeys(tally.numbers, 0) | rows, "ids", "are taken as two tasks")
    if (gaps := logs.dropped.get("gap in time", 0)) > max(logs.rows / 5, 10):
        warnings.warn(
            f"{gaps:,} rows were dropped at gaps in time; if no rows are missing there, give step "
            f"as 'any', or as the longest usual wait",
            TaskWarning,
            stacklevel=3,
        )
    return logs


@dataclass(frozen=True)
class _Stream:
    source: Callable[[], Iterable[Mapping[str, Any]]]
    gamma: Any
    obs_names: Sequence[str] | None
    codes: Any
    rows: int = 0
    stateless: set[int] = field(default_factory=set)

    def read(self, pairing: Pairing, tally: Tally, again: bool = False) -> Iterator[Chunk]:
        for i, columns in enumerate(self.source()):
            try:
                if columns.get("time") is not None:
                    raise LogsError("time needs all the rows at once; mark gaps as truncated")
                given = {"gamma": self.gamma, **columns}
                if "reward" in given and not given.keys() & {"obs", *_NEED_STATES}:
                    given["obs"] = given["reward"]
                    self.stateless.add(i)
                steps = check(given, *tally[:2], self.obs_names)
                if not again:
                    tally.peaks.note(steps, f"chunk {i}, row {{}}".format)
                yield from pairing.feed(steps)
            except LogsError as error:
                raise LogsError(f"chunk {i}: {error}") from None

    def __iter__(self) -> Iterator[Chunk]:
        tally, rows = Tally({}, Missing(self.codes), Peaks()), 0
        for chunk in self.read(Pairing(tally.numbers), tally, again=True):
            rows += len(chunk.rows.reward)
            yield chunk
        if rows != self.rows:
            raise LogsError(f"source gave {self.rows:,} transitions at first, and now {rows:,}")

"""Putting rows in order of time, finding the gaps, and going on from a task's earlier logs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.driver.logs import pace as paces
from gtdella_jax.driver.logs import times
from gtdella_jax.driver.logs.checks import CellError
from gtdella_jax.driver.logs.pace import GAP, Pace
from gtdella_jax.driver.logs.rhythm import Rhythm
from gtdella_jax.driver.logs.steps import Steps, concatenate, pick
from gtdella_jax.errors import LogsError

_LAST = ("obs", "reward", "ratio", "terminated", "truncated", "episode", "time", "kind", "offset")


class Clock(NamedTuple):
    """Where a task's rows so far lie in time. It is plain data, for the model file's header.

    Attributes:
        spans: Each [episode, start, stop) in which the transitions have been counted.
        last: The latest row, from which the next logs go on.
    """

    pace: Pace
    spans: Sequence[Sequence[Any]]
    last: Mapping[str, Any]


class _Keys(NamedTuple):
    """The columns that decide the order. `complete` rows need no later row to be a transition."""

    task: np.ndarray
    episode: np.ndarray
    time: np.ndarray
    kind: np.ndarray
    offset: np.ndarray
    gamma: np.ndarray
    complete: np.ndarray

    @classmethod
    def of(cls, steps: Steps) -> "_Keys":
        episode = np.zeros_like(steps.task) if steps.episode is None else steps.episode
        complete = steps.terminated | (steps.next_obs is not None)
        when: Any = steps.time, steps.kind, steps.offset
        return cls(steps.task, episode, *when, steps.gamma, complete)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Timeline:
    """Tables of steps that have times, which can be read more than once.

    Attributes:
        names: The tasks' ids by number.
        rhythm: What the user has said of the waits between rows.
        last_ends: Whether each episode's last row is terminal.
    """

    tables: Iterable[Steps]
    names: Sequence[str]
    rhythm: Rhythm
    last_ends: bool = False


class _Task(NamedTuple):
    """One task's rows in order, with the waits between them.

    Attributes:
        rows: Their places in the tables.
        linked: Whether each wait is within an episode.
        had: Whether each row lies in one of the earlier `spans`.
        before, pace: Its pace without these rows, and with them.
    """

    name: str
    keys: _Keys
    rows: np.ndarray
    waits: np.ndarray
    linked: np.ndarray
    had: np.ndarray
    spans: Sequence[Sequence[Any]]
    before: Pace
    pace: Pace


class Arranged:
    """A timeline in order, after the tasks' `earlier` logs.

    Attributes:
        clocks: Each task's, with these rows. None has one if the times restart with each episode.
        regular: Whether most tasks have a step.
        sorted: Whether the rows were out of order.
        had: How many transitions of each task were in the earlier logs; they are marked `had`.
    """

    def __init__(
        self, timeline: Timeline, earlier: Mapping[str, Clock], allow_repeats: bool = False
    ) -> None:
        self.timeline, self._earlier, self._allow_repeats = timeline, earlier, allow_repeats
        keys = concatenate([_Keys.of(steps) for steps in timeline.tables])
        self._given = len(keys.task)
        _require_one_kind(keys, timeline.names, earlier)
        self._lasts = self._last_rows(keys)
        keys = concatenate([*map(_Keys.of, self._lasts), keys])
        self._order, linked = self._in_order(keys)
        self.sorted = bool((np.diff(self._order)[linked] < 0).any())
        self._marks = {name: np.zeros(len(keys.task), bool) for name in ("gap", "had", "ends")}
        self._marks["ends"][self._order] = timeline.last_ends & np.append(~linked, True)
        self.had: dict[str, int] = {}
        self._discounts: dict[str, np.ndarray] = {}

        keys = pick(keys._replace(complete=keys.complete | self._marks["ends"]), self._order)
        edges = np.flatnonzero(np.diff(keys.task, prepend=-1, append=-1)).tolist()
        tasks = [self._task(keys, slice(*ends)) for ends in itertools.pairwise(edges)]
        rhythm, dated = timeline.rhythm, bool(keys.kind[0])
        rhythm.require_units(dated)
        usual = paces.usual_share((task.pace for task in tasks), bool(rhythm.half_life))
        tasks = [task._replace(pace=rhythm.judged(task.pace, usual)) for task in tasks]
        self.regular = 2 * sum(task.pace.regular for task in tasks) > len(tasks)
        if rhythm.half_life:
            self._discount(tasks, rhythm.half_life.size)
        else:
            _require_one_step(tasks, dated, bool(rhythm.step))
        found = {task.name: (task.pace, *self._gaps(task)) for task in tasks}
        self.clocks: dict[str, Clock] = {}
        if earlier or _runs_on(keys, linked, next(iter(timeline.tables)).episode is not None):
            lasts = self._rows(np.array([row for _, _, row in found.values()]))
            for (name, (pace, spans, _)), last in zip(found.items(), lasts, strict=True):
                old = earlier[name].last if name in earlier else last
                self.clocks[name] = Clock(pace, spans, max(last, old, key=lambda x: x["time"]))

    def __iter__(self) -> Iterator[Steps]:
        """The tables, sorted in memory if they must be."""
        tables = self._marked()
        return iter([pick(concatenate(list(tables)), self._order)]) if self.sorted else tables

    def _marked(self) -> Iterator[Steps]:
        done = 0
        for steps in itertools.chain(self._lasts, self.timeline.tables):
            gap, had, ends = (x[done : done + len(steps.task)] for x in self._marks.values())
            timed = pick(self._discounts, np.s_[done : done + len(steps.task)])
            done += len(steps.task)
            yield steps._replace(gap=gap, had=had, terminated=steps.terminated | ends, **timed)

    def _last_rows(self, keys: _Keys) -> list[Steps]:
        """A table of the earlier logs' last rows, where these logs go on past them."""
        rows = [self._earlier[x].last if x in self._earlier else None for x in self.timeline.names]
        if not any(rows):
            return []
        time, episode = (np.array([x[k] if x else 0 for x in rows]) for k in ("time", "episode"))
        same, since = keys.episode == episode[keys.task], keys.time - time[keys.task]
        tasks = np.setdiff1d(keys.task[same & (since > 0)], keys.task[same & (since == 0)])
        if not len(tasks := tasks[np.array(rows, bool)[tasks]]):
            return []
        gammas, like = np.zeros(len(rows)), next(iter(self.timeline.tables))
        for steps in self.timeline.tables:
            gammas[steps.task] = steps.gamma
        like = pick(like, np.zeros(len(tasks), int))
        found = {
            name: np.array([rows[task].get(name, 0) for task in tasks], getattr(like, name).dtype)
            for name in _LAST
            if getattr(like, name) is not None
        }
        # An action matters only to a model of a policy, whose last rows all have one like these.
        actions = [rows[task].get("action") for task in tasks]
        if _has_numbers(like) and all(x and len(x) == like.action[0].size for x in actions):
            found["action"] = np.reshape(actions, like.action.shape)
        next_obs = None if like.next_obs is None else np.nan * like.next_obs
        found |= dict.fromkeys(("gamma", "discount"), gammas[tasks])
        return [like._replace(task=tasks, next_obs=next_obs, **found)]

    def _in_order(self, keys: _Keys) -> tuple[np.ndarray, np.ndarray]:
        """The order by task, episode and time; and whether each row's next is of its episode."""
        _, first, index = np.unique(keys.episode, return_index=True, return_inverse=True)
        order = np.lexsort((keys.time, first[index], keys.task))
        linked = (np.diff(keys.task[order]) == 0) & (np.diff(keys.episode[order]) == 0)
        if (repeats := linked & (np.diff(keys.time[order]) == 0)).any():
            row = int(order[1:][repeats].min())
            raise CellError(
                row,
                self.timeline.names[keys.task[row]],
                "its time repeats an earlier row's; remove duplicates, give local times an offset "
                "from UTC, name every column that tells the time, name the episode column if time "
                "restarts, or give time as '' to keep the rows' order",
            )
        return order, linked

    def _task(self, keys: _Keys, own: slice) -> _Task:
        name, keys = self.timeline.names[keys.task[own.start]], _Keys(*(x[own] for x in keys))
        before, spans, _ = self._earlier.get(name) or (Pace(), [], None)
        had = _inside(spans, keys.episode, keys.time)
        linked, waits = np.diff(keys.episode) == 0, times.waits(keys.time)
        dates = (keys.time + keys.offset * (not before.in_utc))[keys.kind > 0]
        pace = before.after(waits[linked & ~had[:-1]], dates)
        return _Task(name, keys, self._order[own], waits, linked, had, spans, before, pace)

    def _discount(self, tasks: list[_Task], half_life: float) -> None:
        """Each row's discount from its wait. A task's `gamma` is its mean, for rows with none."""
        gamma, discount = np.zeros((2, len(self._order)))
        anyones = [wait for task in tasks for wait in task.pace.waits]
        if not anyones and any(task.keys.complete.any() for task in tasks):
            raise LogsError("a half-life needs the waits between rows, but no task has two rows")
        usual = np.mean(0.5 ** (np.array(anyones or [0]) / half_life))
        for task in tasks:
            own = (
                np.mean(0.5 ** (np.array(task.pace.waits) / half_life))
                if task.pace.waits
                else usual
            )
            gamma[task.rows] = discount[task.rows] = own
            discount[task.rows[:-1][task.linked]] = 0.5 ** (task.waits[task.linked] / half_life)
        self._discounts = {"gamma": gamma, "discount": discount}

    def _gaps(self, task: _Task) -> tuple[list, int]:
        """Mark one task's rows. Returns its spans, and its latest row."""
        name, keys, rows, waits, linked, had, spans, before, pace = task
        time, episode, rhythm = keys.time, keys.episode, self.timeline.rhythm
        gap = linked & (waits > GAP * (rhythm.step or (pace.step if pace.regular else np.inf)))
        if keys.kind[0] and gap.any() and not rhythm.step:
            known = np.ptp([time.min(), time.max(), *(span[1] for span in spans)])
            local = time + keys.offset * (not pace.in_utc)
            gap[gap] = ~pace.closed(local[:-1][gap], local[1:][gap], known)
        if rhythm.half_life and gap.any() and not rhythm.step:
            gap &= ~paces.repeated(waits, before.latest)  # those are a new step, and not holes

        given = rows >= len(self._order) - self._given
        self._marks["gap"][rows[:-1]] = gap
        self._marks["had"][rows] = had & ~(given & self._allow_repeats)
        ends = np.append(np.flatnonzero(gap | ~linked), len(time) - 1)
        counted = keys.complete | np.append(linked & ~gap, False)
        if count := int((self._marks["had"][rows] & given & counted).sum()):
            self.had[name] = count
        stops = np.where(counted[ends], np.nextafter(time[ends], np.inf), time[ends])
        new = episode[ends].tolist(), time[np.append(0, ends[:-1] + 1)].tolist(), stops.tolist()
        return _merged([*spans, *zip(*new, strict=True)]), rows[time.argmax()]

    def _rows(self, wanted: np.ndarray) -> list[dict[str, Any]]:
        """These rows as plain data."""
        found, done = dict[int, dict[str, Any]](), 0
        for steps in self._marked():
            here = wanted[(wanted >= done) & (wanted < done + len(steps.task))]
            some = pick(steps, here - done)
            some = some._replace(episode=_Keys.of(some).episode)
            values = zip(*(getattr(some, name).tolist() for name in _LAST), strict=True)
            rows = (dict(zip(_LAST, row, strict=True)) for row in values)
            found.update(zip(here.tolist(), rows, strict=True))
            for row, action in (
                zip(here.tolist(), some.action, strict=True) if _has_numbers(some) else ()
            ):
                found[row]["action"] = np.ravel(action).tolist()
            done += len(steps.task)
        return [found[row] for row in wanted.tolist()]


def _has_numbers(steps: Steps) -> bool:
    """Whether there are actions, and they are numbers."""
    return steps.action is not None and steps.action.dtype.kind in "biuf"


def _require_one_step(tasks: list[_Task], dated: bool, stated: bool) -> None:
    """Refuse a step that changes within a task, or that differs among the tasks of one gamma."""
    finest: dict[float, _Task] = {}
    for task in sorted((x for x in tasks if x.pace.regular), key=lambda x: x.pace.step):
        who, waits, before = f"task {task.name!r} has rows", task.waits[task.linked], task.before
        if not stated and (finer := paces.finer_step(waits, task.pace.step)):
            paces.refuse_steps((who, task.pace.step), ("also some", finer), dated)
        if before.waited:
            new = Pace().after(waits, waits[:0]).judged(1, False)
            if new.is_coarser(before) or before.is_coarser(new):
                paces.refuse_steps((who, new.step), ("its earlier ones came", before.step), dated)
        if task.pace.waited >= 3:
            first = finest.setdefault(task.keys.gamma[0], task)
            if task.pace.is_coarser(first.pace):
                other = f"task {first.name!r}", first.pace.step
                paces.refuse_steps((who, task.pace.step), other, dated)


def _require_one_kind(keys: _Keys, names: Sequence[str], earlier: Mapping[str, Clock]) -> None:
    usual = next((clock.last["kind"] for clock in earlier.values()), keys.kind[0])
    if (other := keys.kind != usual).any():
        row = int(other.argmax())
        raise CellError(
            row,
            names[keys.task[row]],
            f"its time is among {times.Kind(keys.kind[row])}, but earlier ones are "
            f"{times.Kind(usual)}; write all the times one way, all with a time zone or none",
        )


def _runs_on(keys: _Keys, linked: np.ndarray, has_episodes: bool) -> bool:
    """Whether times tell rows apart. Numbers may restart, unless episodes show that they do not."""
    turns = (np.diff(keys.task) == 0) & ~linked
    shown = turns.any() and (np.diff(keys.time)[turns] > 0).all()
    return bool(keys.kind[0] or not has_episodes or shown)


def _inside(spans: Sequence[Sequence[Any]], episode: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Whether each row, in order of episode and time, lies in a span."""
    found = np.zeros(len(time), bool)
    if spans:
        edges = [0, *(np.flatnonzero(np.diff(episode)) + 1).tolist(), len(time)]
        places = {int(episode[a]): slice(a, b) for a, b in itertools.pairwise(edges)}
        for name, *ends in (span for span in spans if span[0] in places):
            found[places[name]][slice(*np.searchsorted(time[places[name]], ends))] = True
    return found


def _merged(spans: Iterable[Sequence[Any]]) -> list[list[Any]]:
    found: list[list[Any]] = []
    for episode, start, stop in sorted(map(tuple, spans)):
        if found and found[-1][0] == episode and start <= found[-1][2]:
            found[-1][2] = max(found[-1][2], stop)
        else:
            found.append([episode, start, stop])
    return found

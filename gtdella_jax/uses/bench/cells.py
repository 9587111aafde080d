"""Running a method on cells, each of which is one seed with one setting."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gtdella_jax.core.numerics import map_present, take
from gtdella_jax.driver.runtime.batching import frozen, power_of_two, stacked
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.bench.domains.trial import Trial
from gtdella_jax.uses.bench.protocol import Method, Task, accepts, is_jitted, takes
from gtdella_jax.uses.bench.study import Study

# The place of a trial among those at hand, and the setting's values.
Cell = tuple[int, dict[str, Any]]


@dataclass
class Runner:
    """Some trials of one domain. `width` cells are vmapped together on each device.

    Runs that are only for tuning are not `detailed`, and lack what no choice depends on.
    """

    trials: list[Trial]
    latest: bool
    study: Study
    counts: list[int]
    compute: Compute
    width: int
    detailed: bool

    def __post_init__(self) -> None:
        parts = ("new", "old", "revisited") if self.trials[0].old else ("new",)
        self._tasks = {x: [frozen(getattr(one, x)) for one in self.trials] for x in parts}
        self._stacks = {name: self.compute.put(stacked(x)) for name, x in self._tasks.items()}

    def run(self, method: Method, cells: Sequence[Cell]) -> list[dict[str, Any]]:
        """For each cell, its scores at the checkpoints, and what later tasks do to earlier ones."""
        libraries = self.learned(method, cells, "old", [None] * len(cells))
        curves = self.values(method, cells, "new", libraries, np.array(self.counts)[:, None])
        trials, found = [self.trials[place] for place, _ in cells], []
        for trial, curve in zip(trials, curves, strict=True):
            each = trial.truth.each(curve, trial.new)
            by_task = {"tasks": each[few(len(each)), :, 0].tolist()} if self.detailed else {}
            found.append(self.scored(trial, each) | by_task)
        if not self.detailed:
            return found
        if method.learn is None:
            return [own | {"backward": 0.0} for own in found]
        everything = np.array([[self.study.train_rows]])
        before = self.values(method, cells, "revisited", libraries, everything)
        after = self.values(
            method, cells, "revisited", self.learned(method, cells, "new", libraries), everything
        )
        for own, trial, *values in zip(found, trials, before, after, strict=True):
            assert trial.old_truth
            first, second = trial.old_truth.scores(np.concatenate(values), trial.revisited)[:, 0]
            own["backward"] = float(1 - second / first) if first else 0.0
        return found

    @staticmethod
    def scored(trial: Trial, each: np.ndarray) -> dict[str, Any]:
        """What every run keeps, from `Truth.each`."""
        return {"scores": trial.truth.overall(each).tolist()} | trial.truth.yardsticks(trial.new)

    def learned(
        self, method: Method, cells: Sequence[Cell], part: str, libraries: list, span: Any = None
    ) -> list:
        """The libraries after a part's tasks, or after a `span`: a task and two of its rows.

        Cells that differ only in settings that `learn` does not take share their library.
        """
        if (learn := method.learn) is None:
            return libraries
        cells = [(place, self._own(learn, setting)) for place, setting in cells]
        firsts = [cells.index(cell) for cell in cells]
        distinct = sorted(set(firsts))
        jobs = [(*cells[i], libraries[i]) for i in distinct]
        if is_jitted(learn):
            found = self._mapped(_learn, (learn,), (self._stacks[part], span), jobs)
        else:
            found = [
                learn(library, _on_host(self._tasks[part][place], span), **own)
                for place, own, library in jobs
            ]
        return [found[distinct.index(i)] for i in firsts]

    def values(
        self, method: Method, cells: Sequence[Cell], part: str, libraries: list, counts: np.ndarray
    ) -> list:
        """For each cell, [checkpoint, task, state], from the rows [checkpoint, task] that it has.

        A task with a count of −1 is skipped.
        """
        jobs = [
            (place, self._own(method.values, x), library)
            for (place, x), library in zip(cells, libraries, strict=True)
        ]
        counts = np.broadcast_to(counts, (len(counts), len(self._tasks[part][0].obs)))
        if is_jitted(method.values):
            spare = (0, len(self.counts) - len(counts)), (0, 0)
            shared = self._stacks[part], np.pad(counts, spare, constant_values=-1)
            curve = None if self.latest else method.curve
            found = self._mapped(
                _curve, (method.values, curve, method.block, self.latest), shared, jobs
            )
            return [own[: len(counts)] for own in found]
        return [
            np.array(
                [self._looped(method, self._tasks[part][place], library, own, n) for n in counts]
            )
            for place, own, library in jobs
        ]

    def _looped(
        self, method: Method, tasks: Task, library: Any, settings: dict, counts: np.ndarray
    ) -> np.ndarray:
        tasks = jax.device_get(given(tasks, counts, self.latest))
        found = np.zeros(tasks.asked.shape[:2])
        for i in np.flatnonzero(counts >= 0):
            task = take(tasks, i)
            found[i] = _checked(np.asarray(method.values(library, task, **settings), float), task)
        return found

    def _own(self, function: Callable, setting: dict[str, Any]) -> dict[str, Any]:
        slots = int(self.trials[0].new.slot[-1]) + 1
        shared = {"trace_decay": _Fixed(self.study.trace_decay), "slots": slots}
        shared = {name: x for name, x in shared.items() if name in takes(function)}
        return shared | {name: x for name, x in setting.items() if accepts(function, name)}

    def _mapped(self, function: Callable, static: tuple, shared: Any, jobs: list[tuple]) -> list:
        """Plain floats are traced. Any other setting, such as a schedule, has its own program."""
        groups: dict[tuple, list[int]] = {}
        for i, (_, settings, _) in enumerate(jobs):
            groups.setdefault(
                tuple(x for x in settings.items() if type(x[1]) is not float), []
            ).append(i)
        found, devices = dict[int, Any](), self.compute.devices
        for fixed, places in groups.items():
            mapped = self.compute.over_tasks(function, *static, fixed)
            size = devices * min(self.width, power_of_two(-(-len(places) // devices)))
            for first in range(0, len(places), size):
                run = places[first : first + size]
                batch = [
                    (place, {name: x for name, x in settings.items() if type(x) is float}, library)
                    for place, settings, library in (jobs[i] for i in np.resize(run, size))
                ]
                results = jax.device_get(mapped(shared, stacked(batch), np.arange(size) < len(run)))
                found |= {i: take(results, j) for j, i in enumerate(run)}
        return [found[i] for i in range(len(jobs))]


class _Fixed(float):
    """A number that is the same in every cell, and so is not traced."""


def few(count: int, most: int = 9) -> np.ndarray:
    """The places of a few of this many checkpoints, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def _learn(learn: Any, fixed: tuple, shared: tuple, cell: tuple) -> Any:
    (tasks, span), (place, settings, library) = shared, cell
    return learn.__wrapped__(library, _arrival(take(tasks, place), span), **dict(fixed), **settings)


@jax.jit
def _arrival(tasks: Task, span: tuple | None) -> Task:
    return take(take(tasks, span[0]).between(*span[1:]), None) if span else tasks


def _on_host(tasks: Task, span: tuple | None) -> Task:
    return jax.device_get(_arrival(tasks, span)) if span else tasks


def _curve(
    values: Any,
    curve: Any,
    block: int | None,
    latest: bool,
    fixed: tuple,
    shared: tuple,
    cell: tuple,
) -> Any:
    (tasks, counts), (place, settings, library) = shared, cell
    tasks, settings = take(tasks, place), dict(fixed) | settings
    if curve:
        found = map_present(
            lambda x: curve(library, *x, **settings), (tasks, counts.T), counts[0] >= 0, block
        )
        return found.swapaxes(0, 1)

    def one(task: tuple[Task, Any]) -> Any:
        own = task[0].given(task[1], latest)
        return _checked(values.__wrapped__(library, own, **settings), own)

    def at(counts: Any) -> Any:
        return map_present(one, (tasks, counts), counts >= 0, block)

    return map_present(at, counts, counts.max(1) >= 0)


@functools.partial(jax.jit, static_argnums=2)
def given(tasks: Task, counts: np.ndarray, latest: bool) -> Task:
    """`Task.given`, for stacked tasks."""
    return jax.vmap(lambda task, count: task.given(count, latest))(tasks, counts)


def _checked(values: Any, task: Task) -> Any:
    if np.shape(values) != (len(task.asked),):
        raise SettingError(
            f"a method must give one value for each of a task's {len(task.asked)} asked states, "
            f"but this one gave the shape {np.shape(values)}"
        )
    return values

"""Running a method on cells, each of which is one seed with one setting."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gtdella_jax.core.numerics import map_present, take
from gtdella_jax.driver.runtime.batching import frozen, power_of_two, stacked
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.bench.domains.trial import Trial
from gtdella_jax.uses.bench.protocol import Method, Task, is_jitted
from gtdella_jax.uses.bench.study import Study, takes

# The place of a trial among those at hand, and the setting's values.
Cell = tuple[int, dict[str, Any]]


@dataclass
class Runner:
    """Some trials of one domain. `width` cells are vmapped together on each device."""

    trials: list[Trial]
    latest: bool
    study: Study
    counts: list[int]
    compute: Compute
    width: int

    def __post_init__(self) -> None:
        self._tasks = {
            x: [frozen(getattr(one, x)) for one in self.trials] for x in ("old", "new", "revisited")
        }
        self._stacks = {
            name: jax.tree.map(jnp.asarray, stacked(x)) for name, x in self._tasks.items()
        }

    def run(self, method: Method, cells: Sequence[Cell]) -> list[dict[str, Any]]:
        """For each cell, its scores at the checkpoints, and what later tasks do to earlier ones."""
        libraries = self._learned(method, cells, "old", [None] * len(cells))
        curves = self._values(method, cells, "new", libraries, self.counts)
        trials = [self.trials[place] for place, _ in cells]
        found = [
            {"scores": trial.truth.scores(curve, trial.new).tolist()}
            | trial.truth.yardsticks(trial.new)
            for trial, curve in zip(trials, curves, strict=True)
        ]
        if trials[0].old_truth is None:
            return found
        if method.learn is None:
            return [own | {"backward": 0.0} for own in found]
        everything = [self.study.train_rows]
        before = self._values(method, cells, "revisited", libraries, everything)
        after = self._values(
            method, cells, "revisited", self._learned(method, cells, "new", libraries), everything
        )
        for own, trial, *values in zip(found, trials, before, after, strict=True):
            assert trial.old_truth
            first, second = trial.old_truth.scores(np.concatenate(values), trial.revisited)[:, 0]
            own["backward"] = float(1 - second / first) if first else 0.0
        return found

    def _learned(self, method: Method, cells: Sequence[Cell], part: str, libraries: list) -> list:
        """Cells that differ only in settings that `learn` does not take share their library."""
        if (learn := method.learn) is None:
            return libraries
        cells = [(place, self._own(learn, setting)) for place, setting in cells]
        firsts = [cells.index(cell) for cell in cells]
        distinct = sorted(set(firsts))
        jobs = [(*cells[i], libraries[i]) for i in distinct]
        if is_jitted(learn):
            found = self._mapped(_learn, (learn,), self._stacks[part], jobs)
        else:
            found = [
                learn(library, self._tasks[part][place], **own) for place, own, library in jobs
            ]
        return [found[distinct.index(i)] for i in firsts]

    def _values(
        self, method: Method, cells: Sequence[Cell], part: str, libraries: list, counts: list[int]
    ) -> list:
        """For each cell, [count, task, state]."""
        jobs = [
            (place, self._own(method.values, x), library)
            for (place, x), library in zip(cells, libraries, strict=True)
        ]
        if is_jitted(method.values):
            padded = np.pad(counts, (0, len(self.counts) - len(counts)), constant_values=-1)
            static = method.values, method.block, self.latest
            found = self._mapped(_curve, static, (self._stacks[part], padded), jobs)
            return [curve[: len(counts)] for curve in found]
        return [
            np.array(
                [self._looped(method, self._tasks[part][place], library, own, n) for n in counts]
            )
            for place, own, library in jobs
        ]

    def _looped(
        self, method: Method, tasks: Task, library: Any, settings: dict, count: int
    ) -> list:
        tasks = jax.device_get(_given(tasks, count, self.latest))
        each = (take(tasks, i) for i in range(len(tasks.obs)))
        return [_checked(np.asarray(method.values(library, x, **settings), float), x) for x in each]

    def _own(self, function: Callable, setting: dict[str, Any]) -> dict[str, Any]:
        named = takes(function)
        takes_all = any(x.kind is x.VAR_KEYWORD for x in named.values())
        shared = {"trace_decay": _Fixed(self.study.trace_decay)} if "trace_decay" in named else {}
        return shared | {name: x for name, x in setting.items() if takes_all or name in named}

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


def _learn(learn: Any, fixed: tuple, tasks: Task, cell: tuple) -> Any:
    place, settings, library = cell
    return learn.__wrapped__(library, take(tasks, place), **dict(fixed), **settings)


def _curve(
    values: Any, block: int | None, latest: bool, fixed: tuple, shared: tuple, cell: tuple
) -> Any:
    (tasks, counts), (place, settings, library) = shared, cell
    tasks = take(tasks, place)

    def at(count: Any) -> Any:
        def one(task: Task) -> Any:
            given = task.given(count, latest)
            return _checked(values.__wrapped__(library, given, **dict(fixed), **settings), task)

        return map_present(one, tasks, jnp.ones(len(tasks.obs), bool), block)

    return map_present(at, counts, counts >= 0)


@functools.partial(jax.jit, static_argnums=2)
def _given(tasks: Task, count: int, latest: bool) -> Task:
    return jax.vmap(lambda task: task.given(count, latest))(tasks)


def _checked(values: Any, task: Task) -> Any:
    if np.shape(values) != (len(task.asked),):
        raise SettingError(
            f"a method must give one value for each of a task's {len(task.asked)} asked states, "
            f"but this one gave the shape {np.shape(values)}"
        )
    return values

"""The lifelong protocol: tasks arrive one at a time, and all are scored after each arrival."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gtdella_jax.core.numerics import nonzero, take
from gtdella_jax.driver import learn
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.assess import suggest
from gtdella_jax.uses.bench.cells import Cell, Runner, given
from gtdella_jax.uses.bench.domains.logged import Logged
from gtdella_jax.uses.bench.domains.trial import Domain, Sizes, Trial
from gtdella_jax.uses.bench.methods.ours import as_logs, in_features
from gtdella_jax.uses.bench.protocol import Method, Task


@dataclass(frozen=True, eq=False)
class Sequenced(Domain):
    """A domain's tasks in their order of arrival. All but the drifting are the same tasks."""

    source: Domain
    sequence: str
    glimpse: int

    def __post_init__(self) -> None:
        if self.sequence == "drifting" and isinstance(self.source, Logged):
            raise SettingError("the tasks in logs cannot be made to drift; use another sequence")
        vars(self)["threadsafe"] = self.source.threadsafe

    def about(self) -> dict[str, Any]:
        return self.source.about()

    def width(self) -> int:
        return self.source.width()

    def draw(self, sizes: Sizes, seed: int, tuning: bool, revisit: bool) -> Trial:
        sizes = sizes._replace(train_tasks=0, drifting=self.sequence == "drifting")
        _, tasks, truth, _ = jax.device_get(self.source.draw(sizes, seed, tuning, False))
        order = tasks.slot
        if self.sequence == "ordered":
            order = np.argsort(np.vecdot(truth.known, truth.values), kind="stable")
        if self.sequence == "suggested":
            order = _suggested(in_features(tasks), self.glimpse)
        return Trial.of(None, take(tasks, order), take(truth, order), None)


def _suggested(tasks: Task, glimpse: int) -> np.ndarray:
    """After the first task, each is the one that `suggest` picks from glimpses of the rest."""
    glimpses = jax.device_get(given(tasks, np.full(len(tasks.slot), glimpse), False))
    order = [0]
    while len(left := np.setdiff1d(tasks.slot, order)):
        model = learn.fit(as_logs(take(tasks, np.array(order))), "identity")
        [best] = suggest(learn.adapt(model, as_logs(take(glimpses, left))), left.tolist(), 1)
        order.append(int(best.task))
    return np.array(order)


@dataclass
class Sequencer(Runner):
    """Runs the lifelong protocol. Each task brings its rows in this many `visits`."""

    visits: int = 1

    def run(self, method: Method, cells: Sequence[Cell]) -> list[dict[str, Any]]:
        """For each cell, its scores before any task and after each arrival, and its transfer."""
        tasks, libraries = len(self.trials[0].new.obs), [None] * len(cells)
        counts = np.full(tasks, self.study.glimpse)
        trials = [self.trials[place] for place, _ in cells]
        curves = [[np.matvec(x.new.asked_phi, x.new.start)[None] for x in trials]]
        for (first, last), task in itertools.product(self._spans, range(tasks)):
            libraries = self.learned(method, cells, "new", libraries, (task, first, last))
            counts[task] = last
            curves.append(self.values(method, cells, "new", libraries, counts[None]))
        matrices = [
            trial.truth.each(np.concatenate(own), trial.new)
            for trial, *own in zip(trials, *curves, strict=True)
        ]
        found = [self.scored(*x) for x in zip(trials, matrices, strict=True)]
        if not self.detailed:
            return found
        return [
            own | _transfer(matrix[..., 0], trial.truth.each(alone[None], trial.new)[0, :, 0])
            for own, trial, matrix, alone in zip(
                found, trials, matrices, self._alone(method, cells, tasks), strict=True
            )
        ]

    @property
    def _spans(self) -> list[tuple[int, int]]:
        """From which row to which each visit goes."""
        return list(
            itertools.pairwise(self.study.rows * i // self.visits for i in range(self.visits + 1))
        )

    def _alone(self, method: Method, cells: Sequence[Cell], tasks: int) -> np.ndarray:
        """[cell, task, state]: the values from a library that has had only that task's visits."""
        found = []
        for task, counts in enumerate(np.where(np.eye(tasks), self.study.rows, -1)):
            libraries = [None] * len(cells)
            for span in self._spans:
                libraries = self.learned(method, cells, "new", libraries, (task, *span))
            values = self.values(method, cells, "new", libraries, counts[None])
            found.append([x[0, task] for x in values])
        return np.swapaxes(found, 0, 1)


def _transfer(errors: np.ndarray, alone: np.ndarray) -> dict[str, Any]:
    """From the errors [arrival, task], and those of each task learned alone."""
    learned = errors[-len(alone) :].diagonal()

    def gain(after: np.ndarray, before: np.ndarray) -> float:
        return float(np.nansum(before - after) / nonzero(np.nansum(before)))

    return {
        "tasks": errors.tolist(),
        "alone": alone.tolist(),
        "forward": gain(learned, alone),
        "backward": gain(errors[-1, :-1], learned[:-1]),
    }

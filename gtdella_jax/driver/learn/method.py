"""What a method is, and what it is given to learn from."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.numerics import take
from gtdella_jax.core.status import Status, usable
from gtdella_jax.driver.learn.passes import Pass, Run, fold
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Estimate, Store, Task
from gtdella_jax.driver.runtime.batching import assign
from gtdella_jax.driver.runtime.hosts import Team
from gtdella_jax.driver.runtime.monitor import Monitor

S = TypeVar("S")

# The fields of a task that the pure functions below are given.
SUMS = ("gamma", "moments", "state")


@dataclass(frozen=True)
class Lesson:
    """One call's new rows.

    Attributes:
        before: The store without them.
        names: This host's tasks that have any.
        logs: The rows; None if the library is only to be learned again from its members.
        teaches: Whether the library learns from them.
        dealt: Whether a team is sharing out logs that each of its hosts has whole.
    """

    before: Store
    names: Sequence[str] = ()
    logs: Logs | None = None
    teaches: bool = True
    team: Team = field(default_factory=Team)
    monitor: Monitor = field(default_factory=Monitor)
    dealt: bool = False

    def sound(self, model: Model) -> tuple[list[str], np.ndarray]:
        """The tasks whose new rows have not failed so far, and their rows in the store."""
        rows = model.tasks.rows(self.names)
        kept = usable(model.tasks.columns.status[rows])
        return [name for name, ok in zip(self.names, kept, strict=True) if ok], rows[kept]

    def read(self, model: Model, states: S, how: Pass) -> S:
        """The sound tasks' stacked states after a pass over their new rows."""
        assert self.logs is not None
        return fold(model, self.logs, self.sound(model)[0], states, how, self.monitor)

    def summed(self, model: Model, retained: Sequence[float] = ()) -> Model:
        """The first pass: the tasks with the new rows added to their `retained` sums."""
        rows, method = model.tasks.rows(self.names), model.method
        sums = model.tasks.take(rows, *method.additive)
        for weight in set(retained) - {1}:
            alike = np.flatnonzero(np.equal(retained, weight))
            assign(sums, alike, td.decay(take(sums, alike), float(weight)))
        model = model.put(rows, status=Status.OK)
        sums = self.read(model, sums, Pass("Summing rows", method.add_rows))
        return model.put(rows, **{field: getattr(sums, field) for field in method.additive})

    def judged(self, model: Model, status: np.ndarray) -> Model:
        """The model with a new `Status` for each sound task. One that fails loses its new rows."""
        names, rows = self.sound(model)
        status = np.maximum(status, model.tasks.columns.status[rows])
        if failed := [names[i] for i in np.flatnonzero(~usable(status))]:
            model = replace(model, tasks=model.tasks.copy(failed, self.before))
        return model.put(rows, status=status)


class Method(abc.ABC):
    """A way to share across tasks, with its settings.

    `add_rows`, `prior`, `parts`, `estimate` and `informed` are pure functions over arrays, and
    `learn` runs the library step over the store.
    """

    name: ClassVar[str]
    # The fields of a task that are sums over its rows, and so fade with them.
    additive: ClassVar[tuple[str, ...]] = ("moments",)

    @property
    def label(self) -> str:
        """What `fit` calls it. `name` is what the model file calls it."""
        return self.name

    @property
    def needs_all_tasks(self) -> bool:
        """Whether they must be on one host."""
        return False

    @staticmethod
    def add_rows(task: Task, run: Run) -> Task:
        """The task's `additive` fields with these rows counted."""
        sums = td.moments(run.rows)
        sums = sums if run.gram is None else sums._replace(sum_c=run.gram)
        return task._replace(moments=run.added(task.moments, sums))

    @abc.abstractmethod
    def prior(self, model: Model) -> Any:
        """What the task step needs of the model's library."""

    @staticmethod
    @abc.abstractmethod
    def parts(prior: Any) -> tuple[Array, Array, Array]:
        """m, L, and which of L's columns are in use."""

    @staticmethod
    @abc.abstractmethod
    def estimate(prior: Any, task: Task) -> Estimate:
        """The task step."""

    @staticmethod
    @abc.abstractmethod
    def informed(prior: Any, clue: Any) -> Any:
        """The prior of a task with this one of `Descriptors.clues`."""

    @abc.abstractmethod
    def learn(self, model: Model, lesson: Lesson) -> Model:
        """The model after a lesson whose rows have been through `add_rows`."""

    def step_noise(self, model: Model, rows: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Under a method with intervals, these tasks' mean squared TD errors over the `spread`."""
        raise NotImplementedError

    def patience(self, model: Model) -> float:
        """How many times the usual evidence it takes to show that a task has changed."""
        return 1.0

    def share(self, names: Sequence[str], team: Team) -> Sequence[str]:
        """The tasks that this member of a team of several keeps."""
        each = math.ceil(len(names) / team.size)
        return names[team.index * each : (team.index + 1) * each]

    @abc.abstractmethod
    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        """About how many numbers this many tasks keep, and how many more the work takes."""

"""One call's new rows, and adding them to their tasks' sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from gtdella_jax.core import td
from gtdella_jax.core.learners.method import Run, Summed
from gtdella_jax.core.numerics import take
from gtdella_jax.core.status import usable
from gtdella_jax.driver.learn.passes import fold
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Store
from gtdella_jax.driver.runtime.batching import assign

S = TypeVar("S")


@dataclass(frozen=True)
class Lesson:
    """What a library step is given.

    Attributes:
        before: The store without the new rows.
        names: This host's tasks that have any.
        logs: The rows; None if the library is only to be learned again from its members.
        teaches: Whether the library learns from them.
        dealt: Whether hosts are sharing out logs that each of them has whole.
    """

    before: Store
    names: Sequence[str] = ()
    logs: Logs | None = None
    teaches: bool = True
    dealt: bool = False

    def sound(self, model: Model) -> np.ndarray:
        """The rows in the store of the tasks whose new rows have not failed so far."""
        rows = model.tasks.rows(self.names)
        return rows[usable(model.tasks.columns.status[rows])]

    def read(self, model: Model, stage: str, step: Callable[[S, Run], S], states: S) -> S:
        """The sound tasks' stacked states after a pass over their new rows."""
        assert self.logs is not None
        return fold(model, self.logs, model.tasks.names(self.sound(model)), stage, step, states)

    def summed(self, model: Model, retained: Sequence[float] = ()) -> Model:
        """The first pass: the tasks with the new rows added to their `retained` sums."""
        rows, method = model.tasks.rows(self.names), model.method
        tasks, status = model.tasks.summed(rows), np.zeros(len(rows), np.int32)
        sums = {field: getattr(tasks, field) for field in method.additive}
        for weight in set(retained) - {1}:
            alike = np.flatnonzero(np.equal(retained, weight))
            assign(sums, alike, td.decay(take(sums, alike), float(weight)))
        model = model.put(rows, status=status)
        step = _screened(method.add_rows, method.screen)
        tasks, status = self.read(model, "Summing rows", step, (tasks, status))
        model = model.put(rows, **{field: getattr(tasks, field) for field in method.additive})
        return self.judged(model, status)

    def judged(self, model: Model, status: np.ndarray) -> Model:
        """The model with a new `Status` for each sound task. One that fails loses its new rows."""
        rows = self.sound(model)
        status = np.maximum(status, model.tasks.columns.status[rows])
        if failed := model.tasks.names(rows[~usable(status)]):
            model = replace(model, tasks=model.tasks.copy(failed, self.before))
        return model.put(rows, status=status)


@cache
def _screened(add_rows: Callable, screen: Callable) -> Callable:
    def step(carry: tuple[Summed, Any], run: Run) -> tuple[Summed, Any]:
        task = add_rows(carry[0], run)
        return task, screen(task)

    return step

"""Values for the states in a file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gtdella_jax.errors import LogsError, TaskError
from gtdella_jax.logs import checks, roles
from gtdella_jax.logs.read import matching
from gtdella_jax.model.model import Model
from gtdella_jax.model.query import intervals, predict


def columns(model: Model) -> list[str]:
    """The names of the task and observation columns in a file of states."""
    task = model.columns.reading.get("task", roles.BY_FILE)
    names = model.columns.names or [f"obs_{j}" for j in range(model.obs_dim)]
    return ["task" if task == roles.BY_FILE else task, *names]


def predict_file(
    model: Model, source: Any, task: str | None, level: float, allow_new: bool
) -> Iterator[tuple]:
    """A row for each of the source's: the task, the state, the value, and its two intervals.

    The tasks are in the source's task column, unless `task` gives one id for all. The paper's
    method has no intervals, and leaves them None.
    """
    from gtdella_jax.logs.read import sources  # here, so that only reading loads pandas

    heading, *names = columns(model)
    by_file = model.columns.reading.get("by_file")
    for one in sources.expand(source)[0]:
        for sheet in sources.sheets(one, sources.Needs(names, [heading], names[0])):
            texts: dict[int, dict] = {j: {} for j, x in enumerate(model.columns.labels) if x}
            states = matching.states(sheet, names, texts)
            if task is None and not (sheet.has(heading) or by_file):
                raise LogsError(f"{sheet.source} has no column {heading!r}; give one task for all")
            ids = task or (sheet.ids(heading) if sheet.has(heading) else sheet.stem)
            try:
                checked = checks.Checker(*checks.ids(heading, ids, len(sheet)))
                checked.require_finite("obs", states, names)
            except checks.CellError as error:
                raise LogsError(error.at(sheet.where(error.row))) from None
            model.columns.warn_of_new(texts)

            values = np.full((len(sheet), 5), None)
            order = np.argsort(checked.task, kind="stable")
            groups = np.split(order, np.cumsum(np.bincount(checked.task))[:-1])
            for name, rows in zip(checked.names, groups, strict=True):
                try:
                    found = _values(model, name, states[rows], level, allow_new)
                except TaskError as error:
                    raise TaskError(f"{sheet.where(rows[0])}: {error}") from None
                values[rows, : len(found)] = np.transpose(found)
            shown = [
                [texts[j][x] for x in c] if j in texts else c
                for j, c in enumerate(states.T.tolist())
            ]
            tasks = (checked.names[i] for i in checked.task.tolist())
            yield from zip(tasks, *shown, *values.T.tolist(), strict=True)


def _values(model: Model, task: str, states: np.ndarray, level: float, allow_new: bool) -> tuple:
    if model.has_prior:
        of_value, of_return = intervals(model, task, states, level, allow_new)
        return *of_value, of_return.low, of_return.high
    return (predict(model, task, states, allow_new=allow_new),)

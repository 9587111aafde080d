"""Values for the states in a file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gtdella_jax import _columns, lifelong
from gtdella_jax.errors import LogsError, TaskError
from gtdella_jax.io import roles
from gtdella_jax.lifelong import Model


def columns(model: Model) -> list[str]:
    """The names of the task and observation columns in a file of states."""
    task = model.columns.reading.get("task", roles.BY_FILE)
    names = model.columns.names or [f"obs_{j}" for j in range(model.obs_dim)]
    return ["task" if task == roles.BY_FILE else task, *names]


def predict_file(
    model: Model, source: Any, task: str | None, level: float, allow_new: bool
) -> Iterator[tuple]:
    """A row for each of the source's: the task, the state, the value and its interval.

    The tasks are in the source's task column, unless `task` gives one id for all. The paper's
    method has no intervals, and leaves them None.
    """
    from gtdella_jax.io import sources  # here, so that only reading loads pandas

    heading, *names = columns(model)
    by_file = model.columns.reading.get("by_file")
    for one in sources.expand(source)[0]:
        for table in sources.tables(one, sources.Needs(names, [heading], names[0])):
            texts: dict[int, dict] = {j: {} for j, x in enumerate(model.columns.labels) if x}
            states = roles.states(table, names, texts)
            if task is None and not (table.has(heading) or by_file):
                raise LogsError(f"{table.source} has no column {heading!r}; give one task for all")
            ids = task or (table.ids(heading) if table.has(heading) else table.stem)
            try:
                checked = _columns.Table(*_columns.ids(heading, ids, len(table)))
                checked.require_finite("obs", states, names)
            except _columns.CellError as error:
                raise LogsError(error.at(table.where(error.row))) from None
            model.columns.warn_of_new(texts)

            values = np.full((len(table), 3), None)
            order = np.argsort(checked.task, kind="stable")
            groups = np.split(order, np.cumsum(np.bincount(checked.task))[:-1])
            for name, rows in zip(checked.names, groups, strict=True):
                try:
                    found = _values(model, name, states[rows], level, allow_new)
                except TaskError as error:
                    raise TaskError(f"{table.where(rows[0])}: {error}") from None
                values[rows, : len(found)] = np.transpose(found)
            shown = [
                [texts[j][x] for x in c] if j in texts else c
                for j, c in enumerate(states.T.tolist())
            ]
            tasks = (checked.names[i] for i in checked.task.tolist())
            yield from zip(tasks, *shown, *values.T.tolist(), strict=True)


def _values(model: Model, task: str, states: np.ndarray, level: float, allow_new: bool) -> tuple:
    if isinstance(model.method, lifelong.Shrinkage):
        return lifelong.interval(model, task, states, level, allow_new=allow_new)
    return (lifelong.predict(model, task, states, allow_new=allow_new),)

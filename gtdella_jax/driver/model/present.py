"""What each task is worth now."""

import contextlib
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.driver.logs.names import task_ids
from gtdella_jax.driver.model import states
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.query import LEVEL, Owners, answers, estimate_of, rows_of
from gtdella_jax.errors import TaskError


class Latest(NamedTuple):
    """The value of a task's latest row. A figure that the model cannot give is NaN.

    Attributes:
        time: That row's, as a date or a number; None if the logs had no times.
        low, high: The interval for the true value.
        return_low, return_high: That for the discounted sum of the rewards that will follow.
    """

    task: str
    time: datetime | float | None
    value: float
    low: float
    high: float
    return_low: float
    return_high: float


@on_model
def latest(model: Model, tasks: Any = None, level: float = LEVEL) -> list[Latest]:
    """The value of the latest row of each of the given tasks, or of all, with that row's time."""
    names = list(model.tasks) if tasks is None else task_ids(tasks)
    rows_of(model, names)
    known, figures = {}, np.full((len(names), 5), np.nan)
    for i, name in enumerate(names):
        with contextlib.suppress(TaskError):
            estimate_of(model, name)
            known[i] = states.latest(model, name)
    if known:
        owners = Owners([names[i] for i in known], np.arange(len(known)))
        figures[list(known)] = answers(model, owners, np.array([*known.values()]), level, False).T
    return [
        Latest(name, states.when(model, name), *own)
        for name, own in zip(names, figures.tolist(), strict=True)
    ]

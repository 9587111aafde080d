"""A model's tasks at a glance."""

from typing import NamedTuple

import numpy as np

from gtdella_jax._numerics import in_float64, nonzero
from gtdella_jax.lifelong.model import Model, require_model
from gtdella_jax.status import Status


class Shares(NamedTuple):
    """The mean squares of the values from m, Ls and r at a task's states, scaled to sum to one."""

    mean: float
    shared: float
    residual: float


class TaskSummary(NamedTuple):
    """One task. Its figures are NaN if all its rows failed.

    Attributes:
        mean_value: The value, averaged over the task's logged states.
        loss: J on the task's own rows, as a share of J(0).
        shares: Where its values come from.
        stranger: The probability that it is not of the library's family; NaN under the paper's
            method, which has no such notion.
    """

    task: str
    rows: int
    gamma: float
    mean_value: float
    loss: float
    shares: Shares
    stranger: float
    status: Status

    @property
    def poorly_explained(self) -> bool:
        """Whether the library very probably does not fit this task."""
        return self.stranger > 0.9


@in_float64
def summary(model: Model) -> list[TaskSummary]:
    """A line for each task, in order of arrival."""
    require_model(model)
    found = model.method.estimate(model.library, list(model.tasks.values()))
    lines = []
    for i, (name, task) in enumerate(model.tasks.items()):
        a, b, c, phi, rows = map(np.asarray, task.moments)
        theta = found.theta[i] if rows else np.full(model.d, np.nan)
        parts = np.array([found.mean, found.basis @ found.codes[i], found.residuals[i]])
        powers = np.abs(np.vecdot(parts @ c, parts)) if rows else np.full(3, np.nan)
        lines.append(
            TaskSummary(
                task=name,
                rows=round(float(rows)),
                gamma=task.gamma,
                mean_value=float(phi @ theta / nonzero(rows)),
                loss=float(np.sum((b - a @ theta) ** 2) / nonzero(b @ b)),
                shares=Shares(*(powers / nonzero(powers.sum())).tolist()),
                stranger=float(found.stranger[i]) if rows else np.nan,
                status=max(task.status, Status(int(found.status[i]))),
            )
        )
    return lines

"""A model's tasks at a glance."""

from typing import Any, NamedTuple

import numpy as np

from gtdella_jax import _columns
from gtdella_jax._numerics import nonzero
from gtdella_jax.lifelong.model import Model, on_model
from gtdella_jax.lifelong.query import around, unknown_task
from gtdella_jax.status import Status


class Shares(NamedTuple):
    """The mean squares of the values from m, Ls and r at a task's states, scaled to sum to one."""

    mean: float
    shared: float
    residual: float


class TaskSummary(NamedTuple):
    """One task. Its figures are NaN if all its rows failed.

    Attributes:
        effective_rows: What the rows are worth under their importance ratios, (Σρ)² / Σρ².
        mean_value: The value, averaged over the task's logged states.
        low, high: Its 90% interval; NaN under the paper's method.
        loss: J on the task's own rows, as a share of J(0).
        shares: Where its values come from.
        stranger: The probability that it is not of the library's family; NaN under the paper's
            method, which has no such notion.
    """

    task: str
    rows: int
    effective_rows: float
    gamma: float
    mean_value: float
    low: float
    high: float
    loss: float
    shares: Shares
    stranger: float
    status: Status

    @property
    def poorly_explained(self) -> bool:
        """Whether the library very probably does not fit this task."""
        return self.stranger > 0.9

    @property
    def remark(self) -> str:
        """A word or two, for tables."""
        return "poorly explained" if self.poorly_explained else self.status.label


@on_model
def summary(model: Model, tasks: Any = None) -> list[TaskSummary]:
    """A line for each of the given tasks, or for all in order of arrival."""
    names = list(model.tasks) if tasks is None else _columns.task_ids(tasks)
    for name in set(names) - model.tasks.keys():
        raise unknown_task(model, name)
    if not names:
        return []
    found = model.method.estimate(model, [model.tasks[name] for name in names], variance=True)
    lines = []
    for i, name in enumerate(names):
        task = model.tasks[name]
        a, b, c, phi, _, rows = map(np.asarray, task.moments)
        theta = found.theta[i] if rows else np.full(model.d, np.nan)
        parts = np.array([found.mean, found.basis @ found.codes[i], found.residuals[i]])
        powers = np.abs(np.vecdot(parts @ c, parts)) if rows else np.full(3, np.nan)
        variance = np.nan if found.variance is None else found.variance[i]
        value, low, high = map(float, around(phi @ theta / nonzero(rows), variance, 0.9))
        lines.append(
            TaskSummary(
                task=name,
                rows=round(float(rows)),
                effective_rows=np.asarray(task.moments.effective_rows).item(),
                gamma=task.gamma,
                mean_value=value,
                low=low,
                high=high,
                loss=float(np.sum((b - a @ theta) ** 2) / nonzero(b @ b)),
                shares=Shares(*(powers / nonzero(powers.sum())).tolist()),
                stranger=float(found.stranger[i]) if rows else np.nan,
                status=max(task.status, Status(int(found.status[i]))),
            )
        )
    return lines

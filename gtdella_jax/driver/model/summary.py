"""A model's tasks at a glance."""

from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.core.status import Status
from gtdella_jax.driver.logs.names import task_ids
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.query import around, former, split

CONCERNS = {
    "changed": "its latest rows contradict its earlier values, so the earlier rows have faded",
    "poorly explained": "it is unlike the other tasks, so its values rest on its own rows",
    **{status.label: status.message for status in Status if status},
}


class Shares(NamedTuple):
    """The mean squares of the values from m, Ls and r at a task's states, scaled to sum to one."""

    mean: float
    shared: float
    residual: float


class TaskSummary(NamedTuple):
    """One task. Its figures are NaN if all its rows failed.

    Attributes:
        effective_rows: What the rows are worth under their ratios and fading, (Σw)² / Σw².
        mean_value: The value, averaged over the task's logged states as by `average_value`.
        low, high: Its 90% interval; NaN under the paper's method.
        loss: J on the task's own rows, as a share of J(0).
        shares: Where its values come from.
        stranger: The probability that it is not of the library's family; NaN under the paper's
            method, which has no such notion.
        changed: Whether its latest update's rows contradicted its values before them.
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
    changed: bool = False

    @property
    def poorly_explained(self) -> bool:
        """Whether the library very probably does not fit this task."""
        return self.stranger > 0.9

    @property
    def concern(self) -> str:
        """What a user should look into, in a word or two; "" if nothing."""
        if self.status.failed:
            return self.status.label
        return "changed" if self.changed else "poorly explained" * self.poorly_explained

    @property
    def remark(self) -> str:
        """A word or two, for tables."""
        return self.concern or self.status.label


@on_model
def summary(model: Model, tasks: Any = None) -> list[TaskSummary]:
    """A line for each of the given tasks, or for all in order of arrival."""
    names = list(model.tasks) if tasks is None else task_ids(tasks)
    if not names:
        return []
    found, _ = split(model, names)
    return [
        _line(model, name, np.array([found.mean, found.basis @ code, residual]))
        for name, code, residual in zip(names, found.codes, found.residuals, strict=True)
    ]


def _line(model: Model, name: str, parts: np.ndarray) -> TaskSummary:
    task = model.tasks[name]
    sums, estimate = task.moments, task.estimate
    known = 1.0 if sums.rows else np.nan
    theta, phi = known * parts.sum(0), sums.sum_phi / nonzero(sums.rows)
    powers = known * np.abs(np.vecdot(parts @ sums.sum_c, parts))
    variance = np.nan if estimate.covariance is None else phi @ estimate.covariance @ phi
    variance += model.target.mean_variance if model.target else 0
    value, low, high = map(
        float, around(model, phi @ theta + former(model, sums, theta), variance, 0.9)
    )
    return TaskSummary(
        task=name,
        rows=round(task.transitions),
        effective_rows=float(sums.effective_rows),
        gamma=task.gamma,
        mean_value=value,
        low=low,
        high=high,
        loss=float(
            np.sum((sums.sum_b - sums.sum_a @ theta) ** 2) / nonzero(sums.sum_b @ sums.sum_b)
        ),
        shares=Shares(*(powers / nonzero(powers.sum())).tolist()),
        stranger=known * float(estimate.stranger),
        status=max(task.status, Status(int(estimate.status))),
        changed=task.changed,
    )

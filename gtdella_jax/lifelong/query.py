"""Reading values and parameters out of a model."""

import difflib
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from gtdella_jax import _columns
from gtdella_jax._numerics import in_float64
from gtdella_jax.errors import LogsError, TaskError
from gtdella_jax.features import FeatureMap
from gtdella_jax.lifelong.batching import power_of_two
from gtdella_jax.lifelong.model import Model, Task, require_model
from gtdella_jax.status import Status

_ROWS_PER_CALL = 2**13


class Parameters(NamedTuple):
    """Tasks' weights and their parts: `theta == codes @ basis.T`, with a row for each task."""

    tasks: list[str]
    basis: np.ndarray
    codes: np.ndarray
    theta: np.ndarray


class TaskSummary(NamedTuple):
    """One task at a glance. Figures are NaN for a task whose rows all failed.

    Attributes:
        mean_value: The value, averaged over the task's logged states.
        loss: J on the task's own rows, as a share of J(0).
    """

    task: str
    rows: int
    gamma: float
    mean_value: float
    loss: float
    status: Status


@in_float64
def predict(model: Model, task: Any, obs: ArrayLike) -> np.ndarray:
    """One task's values [n] at the observations [n, obs_dim]."""
    [theta] = parameters(model, [task]).theta
    states = _states(model, _columns.task_id(task), obs)
    values = np.empty(len(states))
    for start in range(0, len(states), _ROWS_PER_CALL):
        run = states[start : start + _ROWS_PER_CALL]
        padded = np.pad(run, ((0, power_of_two(len(run)) - len(run)), (0, 0)))
        values[start : start + len(run)] = (
            np.asarray(_phi(model.features, padded))[: len(run)] @ theta
        )
    return values


@in_float64
def parameters(model: Model, tasks: Iterable[Any] | None = None) -> Parameters:
    """The weights of the given tasks, or of all that have any, under the current library."""
    require_model(model)
    if tasks is None:
        tasks = [name for name, task in model.tasks.items() if task.moments.rows]
    single = isinstance(tasks, str) or not isinstance(tasks, Iterable)
    names = [_columns.task_id(task) for task in ([tasks] if single else tasks)]
    if not names:
        raise TaskError("there are no tasks to give parameters for")
    basis, codes, theta, status = model.method.estimate(
        model.library, [_known(model, name) for name in names]
    )
    if (worst := Status(int(status.max()))).failed:
        raise TaskError(f"task {names[status.argmax()]!r} has no estimate: {worst.message}")
    return Parameters(names, basis, codes, theta)


@in_float64
def summary(model: Model) -> list[TaskSummary]:
    """A line for each task, in order of arrival."""
    require_model(model)
    found = model.method.estimate(model.library, list(model.tasks.values()))
    lines = []
    for (name, task), theta, status in zip(
        model.tasks.items(), found.theta, found.status, strict=True
    ):
        a, b, _, phi, rows = map(np.asarray, task.moments)
        mean_value = float(phi @ theta / rows) if rows else np.nan
        loss = float(np.sum((b - a @ theta) ** 2) / (b @ b or 1)) if rows else np.nan
        worst = max(task.status, Status(int(status)))
        lines.append(TaskSummary(name, int(rows), task.gamma, mean_value, loss, worst))
    return lines


def _known(model: Model, name: str) -> Task:
    if name not in model.tasks:
        close = difflib.get_close_matches(name, model.tasks, 1)
        hint = f"did you mean {close[0]!r}?" if close else "add its rows with update or adapt"
        raise TaskError(f"the model has no task {name!r}; {hint}")
    task = model.tasks[name]
    if not task.moments.rows:
        raise TaskError(f"task {name!r} has no estimate: {task.status.message}")
    return task


def _states(model: Model, name: str, obs: ArrayLike) -> np.ndarray:
    if model.obs_names and set(model.obs_names) <= set(getattr(obs, "columns", ())):
        obs = obs[list(model.obs_names)]  # type: ignore[call-overload, index]
    states = _columns.matrix("obs", obs)
    if states.shape[1] != model.obs_dim:
        raise LogsError(f"obs must have shape [n, {model.obs_dim}], not {np.shape(obs)}")
    _columns.Table([name], np.zeros(len(states), int)).require_finite(
        "obs", states, model.obs_names
    )
    return states


@functools.partial(jax.jit, static_argnums=0)
def _phi(features: FeatureMap, obs: Array) -> Array:
    return features(obs)

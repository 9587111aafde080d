"""Reading values, intervals and parameters out of a model."""

import difflib
import functools
import numbers
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from gtdella_jax import _columns
from gtdella_jax.errors import LogsError, SettingError, TaskError
from gtdella_jax.features import FeatureMap
from gtdella_jax.lifelong.batching import power_of_two
from gtdella_jax.lifelong.model import Estimates, Model, Task, on_model
from gtdella_jax.status import Status

_ROWS_PER_CALL = 2**13


class Parameters(NamedTuple):
    """Tasks' weights and their parts, a row a task: `theta = mean + codes @ basis.T + residuals`.

    The paper's method has no mean and no residuals, so there they are zero.
    """

    tasks: list[str]
    mean: np.ndarray
    basis: np.ndarray
    codes: np.ndarray
    residuals: np.ndarray
    theta: np.ndarray


class Interval(NamedTuple):
    """Estimates, with the ends of their intervals."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@on_model
def predict(model: Model, task: Any, obs: ArrayLike, *, allow_new: bool = False) -> np.ndarray:
    """One task's values [n] at the observations [n, obs_dim].

    An unknown id is an error, unless `allow_new` asks for the library's mean in its place.
    """
    name, record = find(model, task, allow_new)
    [theta] = estimates(model, {name: record}).theta
    return np.concatenate([phi @ theta for phi in features_at(model, name, obs)])


@on_model
def interval(
    model: Model, task: Any, obs: ArrayLike, level: float = 0.9, *, allow_new: bool = False
) -> Interval:
    """`predict`'s values, each with an interval for the value at the task's TD fixed point.

    The intervals cover sampling error, and not the error of approximating with these features.
    """
    name, record = find(model, task, allow_new)
    return _intervals(model, name, record, features_at(model, name, obs), level)


@on_model
def average_value(
    model: Model, task: Any, obs: ArrayLike | None = None, level: float = 0.9
) -> Interval:
    """The task's mean value over `obs`, or else over its logged states, with an interval."""
    name, record = find(model, task)
    if obs is None:
        total, count = np.asarray(record.moments.sum_phi), float(record.moments.rows)
    else:
        runs = [(phi.sum(0), len(phi)) for phi in features_at(model, name, obs)]
        total, count = np.sum([run[0] for run in runs], 0), sum(run[1] for run in runs)
        if not count:
            raise LogsError("obs is empty, so there is nothing to average")
    found = _intervals(model, name, record, [total[None] / count], level)
    return Interval(*(part[0] for part in found))


@on_model
def parameters(model: Model, tasks: Iterable[Any] | None = None) -> Parameters:
    """The weights of the given tasks, or of all that have any, under the current library."""
    if tasks is None:
        tasks = [name for name, task in model.tasks.items() if task.moments.rows]
    records = dict(find(model, task) for task in _columns.task_ids(tasks))
    if not records:
        raise TaskError("there are no tasks to give parameters for")
    found = estimates(model, records)
    return Parameters(
        list(records), found.mean, found.basis, found.codes, found.residuals, found.theta
    )


def find(model: Model, task: Any, allow_new: bool = False) -> tuple[str, Task]:
    """A task's id as text, and its record."""
    name = _columns.task_id(task)
    record = model.tasks.get(name)
    if record is not None and record.moments.rows:
        return name, record
    if allow_new:
        return name, model.method.newcomer(model)
    if record is not None:
        raise TaskError(f"task {name!r} has no estimate: {record.status.message}")
    raise unknown_task(model, name)


def unknown_task(model: Model, name: str) -> TaskError:
    """The error for an id that the model lacks."""
    close = difflib.get_close_matches(name, model.tasks, 1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    return TaskError(f"the model has no task {name!r}{hint}")


def estimates(model: Model, records: dict[str, Task]) -> Estimates:
    """The tasks' estimates, none of which has failed."""
    found = model.method.estimate(model, list(records.values()))
    if (worst := Status(int(found.status.max()))).failed:
        name = list(records)[found.status.argmax()]
        raise TaskError(f"task {name!r} has no estimate: {worst.message}")
    return jax.tree.map(lambda part: part.astype(float, copy=False), found)


def _intervals(
    model: Model, name: str, record: Task, runs: Iterable[np.ndarray], level: float
) -> Interval:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise SettingError(f"level must be between 0 and 1, such as 0.9, not {level!r}")
    theta, covariance = model.method.posterior(model, record)
    if not np.isfinite(theta).all():
        raise TaskError(f"task {name!r} has no estimate: {Status.NOT_FINITE.message}")
    parts = [(phi @ theta, np.vecdot(phi @ covariance, phi)) for phi in runs]
    values, variances = map(np.concatenate, zip(*parts, strict=True))
    return around(values, variances, level)


def around(values: Any, variances: Any, level: float) -> Interval:
    """Normal intervals."""
    reach = statistics.NormalDist().inv_cdf(0.5 + level / 2) * np.sqrt(np.maximum(variances, 0))
    return Interval(values, values - reach, values + reach)


def features_at(model: Model, name: str, obs: ArrayLike) -> Iterator[np.ndarray]:
    """φ of checked observations, a run of rows at a time."""
    states = model.columns.states(obs, name)
    for start in range(0, len(states) or 1, _ROWS_PER_CALL):
        run = states[start : start + _ROWS_PER_CALL]
        padded = np.pad(run, ((0, power_of_two(len(run)) - len(run)), (0, 0)))
        yield np.asarray(_phi(model.features, padded), float)[: len(run)]


@functools.partial(jax.jit, static_argnums=0)
def _phi(features: FeatureMap, obs: Array) -> Array:
    return features(obs)

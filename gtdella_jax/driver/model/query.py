"""Reading values, intervals and parameters out of a model."""

import difflib
import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from gtdella_jax.core.features import FeatureMap, Network
from gtdella_jax.core.features.base import apply
from gtdella_jax.core.learners.method import Estimate
from gtdella_jax.core.numerics import nonzero
from gtdella_jax.core.status import Status, usable
from gtdella_jax.core.td import Moments
from gtdella_jax.driver.logs.names import task_id, task_ids
from gtdella_jax.driver.logs.oddities import warn_of_near_misses
from gtdella_jax.driver.model import lives
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.states import beside, latest, with_history
from gtdella_jax.driver.runtime.batching import PADDING, ROWS_A_CALL, in_runs, power_of_two, runs
from gtdella_jax.driver.runtime.compiling import compiled_over_rows, unshared
from gtdella_jax.errors import LogsError, Notice, SettingError, TaskError

# The share of the time that an interval holds, unless another is asked for.
LEVEL = 0.9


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


class Owners(NamedTuple):
    """Tasks, and each row's place among them."""

    names: Sequence[str]
    places: np.ndarray

    def as_new(self, names: Collection[str]) -> "Owners":
        """With these tasks under an id that no model has."""
        return self._replace(names=["" if x in names else x for x in self.names]) if names else self

    def groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each task, and its rows."""
        order = np.argsort(self.places, kind="stable")
        counts = np.bincount(self.places, minlength=len(self.names))
        return zip(self.names, np.split(order, np.cumsum(counts)[:-1]), strict=False)


@on_model
def predict(
    model: Model,
    task: Any,
    obs: ArrayLike | None = None,
    *,
    reward: ArrayLike | None = None,
    time: Any = None,
    allow_new: bool = False,
) -> np.ndarray:
    """The values [n] at the observations [n, obs_dim], for one task or for a task in each row.

    With no `obs` it is the value of the task's latest row, or one for each of several tasks. An
    unknown id is an error, unless `allow_new` asks for the library's mean in its place. A state
    with a missing value gets NaN.

    A model with a history takes `obs` as a log, and builds each task's history from its rows. It
    may need their `reward` and `time`, which it also finds among a DataFrame's columns.
    """
    tasks, states = _asked(model, task, obs, allow_new, reward=reward, time=time)
    return values_at(model, tasks, states, allow_new)[_shape(task, obs)]


@on_model
def interval(
    model: Model,
    task: Any,
    obs: ArrayLike | None = None,
    level: float = LEVEL,
    *,
    of: str = "value",
    reward: ArrayLike | None = None,
    time: Any = None,
    allow_new: bool = False,
) -> Interval:
    """`predict`'s values, each with an interval.

    With `of="value"` it is for the true value, and allows for the features' own error. With
    `of="return"` it is for the discounted sum of the rewards that will follow, which is wider.

    Args:
        level: The share of the time that an interval is to hold.
        allow_new: Give an unknown task the library's mean.
    """
    if of not in ("value", "return"):
        raise SettingError(f"of must be 'value' or 'return', not {of!r}")
    tasks, states = _asked(model, task, obs, allow_new, reward=reward, time=time)
    found = intervals(model, tasks, states, level, allow_new)[of == "return"]
    return Interval._make(x[_shape(task, obs)] for x in found)


def _is_several(task: Any) -> bool:
    return isinstance(task, list | tuple | range) or bool(np.ndim(task))


def _shape(task: Any, obs: ArrayLike | None) -> int | slice:
    """One task's latest row has one value, and not an array of them."""
    return 0 if obs is None and not _is_several(task) else slice(None)


def _asked(
    model: Model, task: Any, obs: ArrayLike | None, allow_new: bool, **given: Any
) -> tuple[Owners, np.ndarray]:
    """The tasks, and their checked states with any history."""
    if obs is None:
        names = task_ids(task)
        for name in names:
            estimate_of(model, name, allow_new)  # which names an unknown id
        if not names:
            raise TaskError("there are no tasks to give values for")
        return Owners(names, np.arange(len(names))), np.array([latest(model, x) for x in names])
    tasks: str | Owners
    if _is_several(task):
        import pandas as pd  # here, for it is slow to load

        column = task if hasattr(task, "dtype") else np.array(task, object)
        if column.shape != (len(obs),):  # type: ignore[arg-type]
            raise LogsError(
                f"task must be one id, or one for each row of obs; it has shape {column.shape}"
            )
        index, distinct = pd.factorize(column if hasattr(column, "isna") else np.asarray(column))
        if (index < 0).any():
            raise LogsError(f"row {index.argmin()} has no task")
        tasks = Owners(task_ids(distinct.tolist()), index)
    else:
        tasks = task_id(task)
    states = model.inputs.states(obs, tasks)
    owners = _owners(tasks, len(states))
    reused = lives.namesakes(model, ((name, states[rows]) for name, rows in owners.groups()))
    warn_of_ids(model, owners.names, reused, allow_new)
    if model.history:
        states = with_history(model, owners.groups(), states, beside(model, obs, **given))
    warn_of_strange(np.count_nonzero(model.strangeness(states)), 5)
    return owners.as_new(reused if allow_new else ()), states


def warn_of_ids(model: Model, names: Sequence[str], reused: Sequence[str], allow_new: bool) -> None:
    """Name the ids that may not be what they seem: ended machines', and near misses."""
    if reused:
        taken = "a new machine's" if allow_new else "that machine's; for a new one, give allow_new"
        problem = f"{ended_in_words(reused)}, so the values are {taken}"
        warnings.warn(problem, Notice, stacklevel=2)
    if allow_new:
        warn_of_near_misses(dict.fromkeys(names, 0), "ids", "the second is new", model.tasks)


def ended_in_words(names: Sequence[str]) -> str:
    """For messages about `lives.namesakes`."""
    more = f", as did {len(names) - 1:,} more" * (len(names) > 1)
    return f"task {names[0]!r} ended for good{more}, and these states do not include its last"


def _owners(tasks: str | Owners, rows: int) -> Owners:
    return Owners([tasks], np.zeros(rows, int)) if isinstance(tasks, str) else tasks


@on_model
def intervals(
    model: Model, tasks: str | Owners, states: np.ndarray, level: float, allow_new: bool
) -> tuple[Interval, Interval]:
    """The intervals for the value and for the return."""
    owners, strange = _owners(tasks, len(states)), model.strangeness(states)
    estimates = [estimate_of(model, name, allow_new) for name in owners.names]
    require_prior(model, "gives no intervals")
    values, of_value, of_return = np.zeros((3, len(states)))

    def fill(run: np.ndarray) -> None:
        asked = completed(model, owners.names, owners.places[run], states[run])
        drawn, spreads = in_runs(_with_spread, model.features, asked.reshape(-1, model.obs_dim))
        drawn = drawn.reshape(*asked.shape[:2], model.d)
        features = _blanked(_over_draws(drawn), states[run])
        if model.target:
            present, index = np.unique(owners.places[run], return_inverse=True)
            thetas = np.array([estimates[i].theta for i in present])[index]
            of_value[run] = model.target.doubts(model.features, thetas, asked, drawn)
            spreads = np.ones(len(run))  # a committee's are of one step, and not of the return
        edges = np.flatnonzero(np.diff(owners.places[run])) + 1
        for rows, phi, spread in zip(
            *(np.split(x, edges) for x in (run, features, spreads)), strict=True
        ):
            found, far = estimates[task := owners.places[rows[0]]], strange[rows]
            variance = np.vecdot(phi @ found.covariance, phi) + found.misfit * spread
            variance += of_value[rows]
            noise = found.noise * spread
            if far.any():
                # Out there a value may change as much again as it does among the task's own states.
                variance += far**2 * (
                    variance + noise + _value_variance(model, owners.names[task], found.theta)
                )
            values[rows] = phi @ found.theta
            of_value[rows] = variance
            of_return[rows] = variance + noise

    _each(model, fill, list(runs(np.argsort(owners.places, kind="stable"), ROWS_A_CALL)))
    return around(model, values, of_value, level), around(model, values, of_return, level)


def answers(
    model: Model, tasks: Owners, states: np.ndarray, level: float, allow_new: bool
) -> np.ndarray:
    """[5, row]: the values and the ends of both `intervals`, which the paper's method lacks."""
    if not model.has_prior:
        values = values_at(model, tasks, states, allow_new)
        return np.array([values, *[np.nan * values] * 4])
    of_value, of_return = intervals(model, tasks, states, level, allow_new)
    return np.array([*of_value, of_return.low, of_return.high])


def completed(model: Model, names: Sequence[str], places: np.ndarray, states: np.ndarray) -> Any:
    """[draw, row, column]: the states as the features take them, with any policy's actions."""
    if not model.target:
        return states[None]
    return model.target.completed(model.columns.labels, names, places, states)


@on_model
def untried(model: Model, task: Any, obs: ArrayLike) -> np.ndarray:
    """How far the values at these states rest on actions that the logs barely tried.

    It is the discounted number of steps, from each state on, at which the policy that the model was
    fitted with takes such an action. So 0 is the best, and 1 / (1 − γ) the worst.
    """
    return untried_at(model, *_asked(model, task, obs, False))


@on_model
def untried_at(model: Model, owners: Owners, states: np.ndarray) -> np.ndarray:
    """`untried`, for checked states."""
    if not model.target:
        raise SettingError("this model was not fitted with a policy")
    found = np.zeros(len(states))
    for run in runs(np.arange(len(states)), ROWS_A_CALL):
        asked = completed(model, owners.names, owners.places[run], states[run])
        found[run] = model.target.untried(asked)
    return _blanked(found, states)


def _value_variance(model: Model, name: str, theta: np.ndarray) -> float:
    if name not in model.tasks or not (sums := model.tasks[name].moments).rows:
        return 0.0
    return max(theta @ sums.sum_c @ theta / sums.rows - (theta @ sums.sum_phi / sums.rows) ** 2, 0)


def warn_of_strange(count: Any, depth: int = 4) -> None:
    """Say how many rows have states far from those of the first logs."""
    if count:
        warnings.warn(
            f"rows with states unlike any that the model's features were chosen for: {count:,}. "
            f"Their values are less sure, until an update or a new fit learns from such rows",
            Notice,
            stacklevel=depth,
        )


@on_model
def average_value(
    model: Model, task: Any, obs: ArrayLike | None = None, level: float = LEVEL
) -> Interval:
    """The task's mean value over `obs`, or else over its logged states, with an interval.

    A logged state counts with the value that it had then. Where old rows fade on fixed features,
    their states fade with them.
    """
    found = estimate_of(model, name := task_id(task))
    if obs is None:
        rows_of(model, [name])  # a task with no rows has no states to average over
        moments = model.tasks[name].moments
        total, count, shift = (
            moments.sum_phi,
            float(moments.rows),
            former(model, moments, found.theta),
        )
        doubt = model.target.mean_variance if model.target else 0
    else:
        states = model.inputs.states(obs, name)
        states = with_history(model, [(name, np.arange(len(states)))], states, beside(model, obs))
        known = (phi[~np.isnan(phi[:, 0])] for phi in features_at(model, name, states))
        parts = [(phi.sum(0), len(phi)) for phi in known]
        total, count = np.sum([run[0] for run in parts], 0), sum(run[1] for run in parts)
        shift = 0.0
        if not count:
            raise LogsError("obs has no whole row, so there is nothing to average")
        doubt = _mean_doubt(model, name, states, found.theta) if model.target else 0
    require_prior(model, "gives no intervals")
    phi = total / count
    return around(model, phi @ found.theta + shift, phi @ found.covariance @ phi + doubt, level)


def former(model: Model, sums: Moments, theta: np.ndarray) -> float:
    """How far a task's values lay above today's, on average over its logged states.

    Under drift θ follows the latest rows. The level that suits them all leaves no mean TD error,
    which the network's constant feature shows.
    """
    if not (isinstance(model.features, Network) and model.has_prior and model.drifts):
        return 0.0
    error = sums.sum_b[1] - sums.sum_a[1] @ theta
    return float(model.features.gains[1] * error / nonzero(sums.sum_a[1, 1]))


def _mean_doubt(model: Model, name: str, states: np.ndarray, theta: np.ndarray) -> float:
    assert model.target
    states = states[~np.isnan(states).any(1)][:: len(states) // ROWS_A_CALL + 1]
    asked = completed(model, [name], np.zeros(len(states), int), states)
    return model.target.mean_doubt(model.features, theta, asked)


@on_model
def parameters(model: Model, tasks: Iterable[Any] | None = None) -> Parameters:
    """The weights of the given tasks, or of all that have any, beside the library's."""
    columns = model.tasks.columns
    if tasks is None:
        tasks = [name for name, row in model.tasks.index.items() if columns.transitions[row]]
    if not (names := list(dict.fromkeys(task_ids(tasks)))):
        raise TaskError("there are no tasks to give parameters for")
    rows = rows_of(model, names)
    found, status = split(model, names)
    for i in np.flatnonzero(~(usable(status) & (columns.transitions[rows] > 0))):
        estimate_of(model, names[i])  # which raises, and says why
    return found


def split(model: Model, names: list[str]) -> tuple[Parameters, np.ndarray]:
    """The tasks' stored weights in their parts, and the `Status` of each."""
    rows, common, columns = rows_of(model, names), model.common, model.tasks.columns
    found = columns.estimate.take(rows, lambda x: x._replace(covariance=None))
    mean, basis = common.mean.astype(float), common.basis[:, common.used].astype(float)
    theta, codes = found.theta.astype(float), found.code[:, common.used].astype(float)
    # A task that waits for its turn to be estimated again has a code in an earlier basis.
    for i in np.flatnonzero(columns.lag[rows]):
        if model.has_prior:
            seen = basis.T @ columns.moments.row(rows[i]).sum_c
            codes[i] = np.linalg.lstsq(seen @ basis, seen @ (theta[i] - mean))[0]
        else:
            theta[i] = basis @ codes[i]
    residuals = theta - mean - codes @ basis.T if model.has_prior else np.zeros_like(theta)
    return Parameters(names, mean, basis, codes, residuals, theta), found.status


def rows_of(model: Model, names: Iterable[str]) -> np.ndarray:
    """These tasks' rows in the store. An unknown id is an error."""
    try:
        return model.tasks.rows(names)
    except KeyError as error:
        if error.args[0] in model.clocks or error.args[0] in model.descriptors.table:
            raise TaskError(f"task {error.args[0]!r} has no two consecutive rows yet") from None
        close = difflib.get_close_matches(error.args[0], list(model.tasks), 1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise TaskError(f"the model has no task {error.args[0]!r}{hint}") from None


def estimate_of(model: Model, name: str, allow_new: bool = False) -> Estimate:
    """The task's stored estimate, or else one from its descriptors or from nothing."""
    columns, descriptors = model.tasks.columns, model.descriptors
    has_rows = name in model.tasks and columns.transitions[model.tasks.index[name]]
    if not has_rows and name in descriptors.table:
        if not descriptors.completeness([name]).any():
            require_prior(model, "has no mean task, and these descriptors tell nothing")
        return descriptors.guess(name, model.common)
    if allow_new and not has_rows:
        require_prior(model, "has no mean task")
        return model.common.newcomer
    [row] = rows_of(model, [name])
    found = columns.estimate.row(row)
    if (
        status := Status(int(found.status if columns.transitions[row] else columns.status[row]))
    ).failed:
        raise TaskError(f"task {name!r} has no estimate: {status.message}")
    if columns.lag[row] and not model.has_prior:
        return found._replace(theta=model.common.basis @ found.code)
    return found


def require_prior(model: Model, lack: str) -> None:
    """Refuse the paper's method, saying what it lacks."""
    if not model.has_prior:
        raise SettingError(f"method {model.method.name!r} {lack}; fit with the default method")


def around(model: Model, values: Any, variances: Any, level: float) -> Interval:
    """Normal intervals, or Student's where held-out returns have shown heavier tails."""
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise SettingError(f"level must be between 0 and 1, such as 0.9, not {level!r}")
    network = model.features
    tails = network.tails if isinstance(network, Network) and model.has_prior else np.inf
    reach = special.stdtrit(tails, 0.5 + float(level) / 2) * np.sqrt(np.maximum(variances, 0))
    # An estimate beyond the limits is moved to them, and keeps its reach on the other side.
    values = model.possible(values)
    return Interval(values, model.possible(values - reach), model.possible(values + reach))


def features_at(model: Model, name: str, states: np.ndarray) -> Iterator[np.ndarray]:
    """φ of checked states, a run of rows at a time."""
    for run in _runs(states):
        asked = completed(model, [name], np.zeros(len(run), int), run)
        found = in_runs(apply, model.features, asked.reshape(-1, model.obs_dim))
        yield _blanked(_over_draws(found.reshape(*asked.shape[:2], model.d)), run)


@on_model
def values_at(model: Model, tasks: str | Owners, states: np.ndarray, allow_new: bool) -> np.ndarray:
    """`predict`, for checked states."""
    names, index = _owners(tasks, len(states))
    thetas = _thetas(model, names, allow_new)
    thetas = np.pad(thetas, ((0, power_of_two(len(thetas)) - len(thetas)), (0, 0)))
    shared = (
        jax.device_put(unshared((model.features, thetas)))
        if len(states) > ROWS_A_CALL
        else (model.features, thetas)
    )

    def call(start: int) -> np.ndarray:
        run = np.s_[start : start + ROWS_A_CALL]
        asked = completed(model, names, index[run], states[run])
        drawn = [in_runs(_values, shared, x, index[run]) for x in asked]
        return model.possible(_blanked(_over_draws(drawn), states[run]))

    return np.concatenate(_each(model, call, range(0, len(states) or 1, ROWS_A_CALL)))


def _each(model: Model, function: Callable, jobs: Sequence) -> list:
    """Side by side, unless they call a user's policy, which may not bear several threads."""
    each: Any = map if model.target else model.compute.run
    return list(each(function, jobs))


def _thetas(model: Model, names: Sequence[str], allow_new: bool) -> np.ndarray:
    """`estimate_of`'s θ for each task, which for most is simply the stored one."""
    if len(names) == 1:
        return estimate_of(model, names[0], allow_new).theta[None]
    columns = model.tasks.columns
    rows = np.array([model.tasks.index.get(x, PADDING) for x in names], int)
    thetas, status = columns.estimate.take(rows, lambda x: (x.theta, x.status))
    own = model.tasks.take(rows, "transitions", "lag")
    for i in np.flatnonzero(
        ~usable(status) | (own.transitions == 0) | ((own.lag > 0) & (not model.has_prior))
    ):
        thetas[i] = estimate_of(model, names[int(i)], allow_new).theta
    return thetas


@compiled_over_rows
def _values(shared: tuple[FeatureMap, Array], obs: Array, index: Array) -> Array:
    return (shared[0](obs) * shared[1][index]).sum(1)


def _over_draws(drawn: Any) -> np.ndarray:
    """The mean along the first axis. Most models have one draw, which is not copied."""
    return drawn[0] if len(drawn) == 1 else np.mean(drawn, 0)


def _runs(states: np.ndarray) -> list[np.ndarray]:
    return list(runs(states, ROWS_A_CALL)) or [states]


def _blanked(found: np.ndarray, states: np.ndarray) -> np.ndarray:
    """NaN for each state with a missing value, which some maps would take for a known one."""
    blank = np.isnan(states)
    return np.where(blank.any(1), np.nan, found.T).T if blank.any() else found


@compiled_over_rows
def _with_spread(features: FeatureMap, obs: Array) -> tuple[Array, Array]:
    return features.with_spread(obs)

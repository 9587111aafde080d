"""`fit`, `update`, `adapt`, `forget` and `join`."""

import dataclasses
import hashlib
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from gtdella_jax import _columns, td
from gtdella_jax.errors import InputError, LogsError, SettingError, TaskError, TaskWarning
from gtdella_jax.features import FeatureMap, choose
from gtdella_jax.lifelong.compute import Compute
from gtdella_jax.lifelong.hosts import Team, only
from gtdella_jax.lifelong.memory import require_room
from gtdella_jax.lifelong.model import Method, Model, Task, on_model
from gtdella_jax.lifelong.paper import Batch, Paper
from gtdella_jax.lifelong.passes import fold
from gtdella_jax.lifelong.query import unknown_task
from gtdella_jax.lifelong.shrinkage import Shrinkage
from gtdella_jax.logs import Logs
from gtdella_jax.status import Status

METHODS: dict[str, type[Method]] = {"shrinkage": Shrinkage, "paper": Paper, "batch": Batch}


def fit(
    logs: Logs,
    features: FeatureMap | str | None = None,
    *,
    method: str = "shrinkage",
    device: str | None = None,
    devices: int = 1,
    dtype: str = "float64",
    across_hosts: bool = False,
    **settings: Any,
) -> Model:
    """Learn a library, and a value function for each task in the logs.

    Args:
        logs: From `from_arrays` or `read_logs`.
        features: "identity", "linear", "rbf", "rbf:6", "rbf:3x2" or a map from
            `gtdella_jax.features`. By default an RBF grid for up to four columns, else linear.
        method: "shrinkage", the default estimator, has no settings. "paper" is equations 4 and
            5 in order of arrival, and "batch" is alternation on equation 3.
        device: "cpu" or "gpu"; by default, JAX's choice. The model stays there.
        devices: How many of this process's devices the tasks are sharded over.
        dtype: "float32" halves the memory, at some cost in accuracy.
        across_hosts: Share the work among the processes of `jax.distributed`. Each passes the
            same logs, and gets the whole library with its share of the tasks; see `join`.
        **settings: For "paper" and "batch":
            `k`, the number of basis columns (5);
            `mu` and `lam`, the weights of ‖s‖₁ and ‖L‖²_F (in proportion to the data's scale);
            `solver`, which finds each α: "exact", "gtd0", "descent", an Optax optimiser, or
            `GTD0(...)` or `Descent(...)`;
            `gradient_term`, False to expand J without its gradient, as the paper does.

    >>> import gtdella_jax as gj
    >>> logs = gj.from_arrays(task="a", obs=[1.0], reward=[1.0], next_obs=[1.0], gamma=0.9)
    >>> gj.predict(gj.fit(logs, features="identity"), "a", [[1.0]]).round(2)
    array([10.])
    """
    _require_logs(logs)
    chosen = make_method(method, settings)
    compute = Compute(device, devices, dtype)
    with compute.scope():
        model = Model(
            choose(features, logs), logs.obs_dim, logs.obs_names, chosen, None, {}, compute
        )
        require_room(model, 1)
        return _visit(model.changed(model.empty[0], {}), logs, learn=True, across=across_hosts)


@on_model
def update(model: Model, logs: Logs, *, retain: float = 1.0) -> Model:
    """Add rows of new or revisited tasks, and let the library learn from those tasks.

    For tasks that drift, `retain` weights each revisited task's earlier rows: 0.5 halves them,
    and 0 drops them.
    """
    return _visit(model, logs, learn=True, retain=retain)


@on_model
def adapt(model: Model, logs: Logs, *, retain: float = 1.0) -> Model:
    """Add rows of new or revisited tasks, and leave the library and other tasks as they are.

    The rows join the library at their task's next `update`. `retain` is as for `update`.
    """
    return _visit(model, logs, learn=False, retain=retain)


@on_model
def forget(model: Model, tasks: Any) -> Model:
    """Remove one task or several from the model, and relearn the library without them."""
    names = set(_columns.task_ids(tasks))
    for name in names - model.tasks.keys():
        raise unknown_task(model, name)
    kept = {name: task for name, task in model.tasks.items() if name not in names}
    if not any(task.member for task in kept.values()):
        raise TaskError("that would leave the library with no task; fit a new model instead")
    rest = dataclasses.replace(model, tasks=kept)
    if not any(model.tasks[name].member for name in names):
        return rest
    return rest.changed(*model.method.relearn(rest))


def join(models: Iterable[Model]) -> Model:
    """One model from several that have the same library and different tasks.

    Those are the parts of a fit across hosts, and what `adapt` makes of one model in different
    places.
    """
    parts = list(models)
    if not parts or not all(isinstance(part, Model) for part in parts):
        raise InputError("expected a list of models from fit or load_model")
    first, tasks = parts[0], dict[str, Task]()
    for part in parts:
        same_kind = (part.features, part.method) == (first.features, first.method)
        if not (same_kind and _equal(part.library, first.library)):
            raise InputError("these models have different libraries, so they cannot be joined")
        for name, task in part.tasks.items():
            if not _equal(tasks.setdefault(name, task).moments, task.moments):
                raise TaskError(f"these models have different rows for task {name!r}")
    return dataclasses.replace(first, tasks=tasks)


def _equal(first: Any, second: Any) -> bool:
    return first is second or jax.tree.all(jax.tree.map(np.array_equal, first, second))


def make_method(name: str, settings: dict[str, Any]) -> Method:
    """The named method with these settings."""
    if not isinstance(name, str) or name not in METHODS:
        raise SettingError(f"unknown method {name!r}; use {', '.join(METHODS)}")
    known = [field.name for field in dataclasses.fields(METHODS[name])]  # type: ignore[arg-type]
    for setting in settings.keys() - known:
        hint = (
            f"it has {', '.join(known)}" if known else "k, mu and the rest belong to method 'paper'"
        )
        raise SettingError(f"method {name!r} has no setting {setting!r}; {hint}")
    return METHODS[name](**settings)


def _visit(
    model: Model, logs: Logs, learn: bool, retain: float = 1.0, across: bool = False
) -> Model:
    _require_logs(logs)
    _require_same_columns(model, logs)
    if not (isinstance(retain, numbers.Real) and 0 <= float(retain) <= 1):
        raise SettingError(f"retain must be between 0 and 1, not {retain!r}")
    before, endings = _census(model, logs)
    team = Team(jax.process_index(), jax.process_count(), list(before)) if across else None
    if team:
        job = team.roster, endings, model.features, model.method.name, model.compute.dtype
        team.require_same(hashlib.sha256(repr(job).encode()).digest())
        before = {name: before[name] for name in model.method.share(team)}
        logs = only(logs, before)
    require_room(model, len(model.tasks) + len(before))

    def start(name: str) -> tuple[td.Moments, Any]:
        task = before[name]
        if retain == 1:
            return task.moments, task.state
        moments = jax.tree.map(lambda total: retain * total, task.moments)
        return moments, model.method.discounted(task.state, retain)

    visited = {
        name: before[name]._replace(
            endings=endings[name], status=Status.OK, moments=moments, state=state
        )
        for name, (moments, state) in fold(model, logs, model.method.add_rows, start).items()
    }
    if team:
        library, changed = model.method.absorb_as(team, model, logs, visited)
    else:
        library, changed = model.method.absorb(model, logs, visited, learn)

    failed = {name: changed[name].status for name in visited if changed[name].status.failed}
    if failed:
        name, status = next(iter(failed.items()))
        others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
        problem = f"the new rows of task {name!r}{others} were left out: {status.message}"
        if len(failed) == len(visited) and not model.tasks:
            raise LogsError(f"no task could be fitted; {problem}")
        warnings.warn(problem, TaskWarning, stacklevel=4 if model.tasks else 3)
        changed |= {name: before[name]._replace(status=status) for name, status in failed.items()}
    return model.changed(library, changed)


def _census(model: Model, logs: Logs) -> tuple[dict[str, Task], dict[str, int]]:
    """The logs' tasks as the model has them or blank, and their endings with the logs counted."""
    blank = model.blank_task()
    tasks: dict[str, Task] = {}
    endings: dict[str, int] = {}
    for chunk in logs:
        for name, gamma, ended in zip(
            chunk.tasks, chunk.gammas.tolist(), chunk.endings, strict=True
        ):
            task = tasks.setdefault(name, model.tasks.get(name) or blank._replace(gamma=gamma))
            # A γ that went through float32 is still the same γ.
            if abs(task.gamma - gamma) > 1e-7:
                raise LogsError(
                    f"task {name!r} has gamma {task.gamma}, but these logs give {gamma}; "
                    f"a task's discount cannot change, so use another id"
                )
            endings[name] = endings.get(name, task.endings) + ended
    undiscounted = next((name for name, task in tasks.items() if task.gamma == 1), None)
    if undiscounted and not (any(endings.values()) or any(t.endings for t in model.tasks.values())):
        raise LogsError(
            f"task {undiscounted!r} has gamma 1, but no episode ever terminates, so values are "
            f"undefined; mark the terminal rows or lower gamma"
        )
    return tasks, endings


def _require_logs(logs: Logs) -> None:
    if not isinstance(logs, Logs):
        raise LogsError(f"expected logs from from_arrays or read_logs, not {type(logs).__name__}")


def _require_same_columns(model: Model, logs: Logs) -> None:
    if logs.obs_dim != model.obs_dim:
        raise LogsError(
            f"the logs have {logs.obs_dim} observation columns, but the model has {model.obs_dim}"
        )
    if logs.obs_names and model.obs_names:
        ours, theirs = ([name.casefold() for name in x.obs_names or ()] for x in (model, logs))
        if ours != theirs:
            raise LogsError(
                f"the logs observe {list(logs.obs_names)}, but the model {list(model.obs_names)}"
            )

"""Taking in logs: what `fit`, `update` and `adapt` share."""

import dataclasses
import hashlib
import numbers
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax

from gtdella_jax import _columns, td
from gtdella_jax.errors import LogsError, SettingError, TaskWarning
from gtdella_jax.lifelong.hosts import Team
from gtdella_jax.lifelong.memory import require_room
from gtdella_jax.lifelong.model import Model, Task
from gtdella_jax.lifelong.monitor import Monitor
from gtdella_jax.lifelong.passes import fold
from gtdella_jax.logs import Logs, parts, repeats
from gtdella_jax.status import Status

# A task remembers this many of its latest visits.
_VISITS = 256


@dataclass(frozen=True)
class Request:
    """How to take the logs in; the calls document each."""

    learn: bool
    retain: float = 1.0
    allow_repeats: bool = False
    across_hosts: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.retain, numbers.Real) and 0 <= float(self.retain) <= 1):
            raise SettingError(f"retain must be between 0 and 1, not {self.retain!r}")


def visit(model: Model, logs: Logs, request: Request, monitor: Monitor | None) -> Model:
    """The model with the logs taken in."""
    require_logs(logs)
    _require_same_columns(model, logs)
    before = _census(model, logs)
    team = _team(model, before, logs) if request.across_hosts else None
    share = model.method.share(team) if team else list(before)
    require_room(model, len(model.tasks) + len(share))
    logs, visits = _unseen(logs, before, share, request)
    if not (visits or team):
        return model

    monitor = monitor or Monitor()
    monitor.begin((model, logs, request))
    watched = dataclasses.replace(
        model, compute=dataclasses.replace(model.compute, monitor=monitor)
    )
    visited = _summed(
        watched, logs, {name: before[name] for name in visits}, visits, request.retain
    )
    if team:
        library, changed = model.method.absorb_as(team, watched, logs, visited)
    else:
        library, changed = model.method.absorb(watched, logs, visited, request.learn)

    failed = {name: changed[name].status for name in visited if changed[name].status.failed}
    if failed:
        reason = next(iter(failed.values())).message
        problem = f"the new rows of {_named(failed)} were left out: {reason}"
        if len(failed) == len(visited) and not model.tasks:
            raise LogsError(f"no task could be fitted; {problem}")
        _warn(problem)
        changed |= {name: before[name]._replace(status=status) for name, status in failed.items()}
    return model.changed(library, changed)


def require_logs(logs: Logs) -> None:
    """Refuse anything else, such as a path."""
    if not isinstance(logs, Logs):
        raise LogsError(f"expected logs from from_arrays or read_logs, not {type(logs).__name__}")


def _summed(
    model: Model, logs: Logs, before: dict[str, Task], visits: dict[str, tuple], retain: float
) -> dict[str, Task]:
    """The first pass: the tasks with the new rows in their sums."""

    def start(name: str) -> tuple[td.Moments, Any]:
        task = before[name]
        if retain == 1:
            return task.moments, task.state
        moments = jax.tree.map(lambda total: float(retain) * total, task.moments)
        return moments, model.method.discounted(task.state, float(retain))

    sums = fold(model, logs, model.method.add_rows, start, "Summing rows")
    return {
        name: task._replace(
            status=Status.OK, visits=visits[name], moments=sums[name][0], state=sums[name][1]
        )
        for name, task in before.items()
    }


def _unseen(
    logs: Logs, tasks: dict[str, Task], share: Collection[str], request: Request
) -> tuple[Logs, dict[str, tuple]]:
    """The share's rows less those that the model has, and the `visits` of the tasks with any."""
    history = {name: task.visits if request.retain else () for name, task in tasks.items()}
    scans = repeats.scan(logs, dict.fromkeys(tasks, ()) if request.allow_repeats else history)
    spans = {name: list(scans[name].fresh(name)) for name in share}
    seen = {name: scans[name].visit for name in share}
    kept = {name: sum(span.stop - span.start for span in spans[name]) for name in share}
    if skipped := {
        name: seen[name].rows - kept[name] for name in share if kept[name] < seen[name].rows
    }:
        _warn(
            f"{sum(skipped.values()):,} rows of {_named(skipped)} are in the model already, and "
            f"were skipped; to count them again, allow repeats"
        )
    if suspects := [name for name in share if scans[name].suspect]:
        _warn(
            f"some rows of {_named(suspects)} look like rows that the model already has, and are "
            f"counted again; logs should not overlap"
        )
    if sum(kept.values()) < logs.rows:
        logs = parts.select(logs, spans)
    return logs, {name: (*history[name][1 - _VISITS :], seen[name]) for name in share if kept[name]}


def _team(model: Model, tasks: dict[str, Task], logs: Logs) -> Team:
    team = Team(jax.process_index(), jax.process_count(), list(tasks))
    job = team.roster, logs.rows, model.features, model.method.name, model.compute.dtype
    team.require_same(hashlib.sha256(repr(job).encode()).digest())
    return team


def _census(model: Model, logs: Logs) -> dict[str, Task]:
    """The logs' tasks as the model has them or blank, with `terminates` brought up to date."""
    blank = model.blank_task()
    tasks: dict[str, Task] = {}
    for chunk in logs:
        for name, gamma, ended in zip(
            chunk.tasks, chunk.gammas.tolist(), chunk.endings, strict=True
        ):
            task = tasks.get(name) or model.tasks.get(name) or blank._replace(gamma=gamma)
            # A γ that went through float32 is still the same γ.
            if abs(task.gamma - gamma) > 1e-7:
                raise LogsError(
                    f"task {name!r} has gamma {task.gamma}, but these logs give {gamma}; "
                    f"a task's discount cannot change, so use another id"
                )
            tasks[name] = task._replace(terminates=True) if ended else task
    undiscounted = next((name for name, task in tasks.items() if task.gamma == 1), None)
    if undiscounted and not any(t.terminates for t in (*tasks.values(), *model.tasks.values())):
        raise LogsError(
            f"task {undiscounted!r} has gamma 1, but no episode ever terminates, so values are "
            f"undefined; mark the terminal rows or lower gamma"
        )
    return tasks


def _require_same_columns(model: Model, logs: Logs) -> None:
    columns = model.columns
    if logs.obs_dim != model.obs_dim:
        raise LogsError(
            f"the logs have {logs.obs_dim} observation columns, but the model has {model.obs_dim}"
        )
    names = [list(map(_columns.key, x or ())) for x in (logs.obs_names, columns.names)]
    if all(names) and names[0] != names[1]:
        raise LogsError(
            f"the logs observe {list(logs.obs_names or ())}, but the model {columns.names}"
        )
    for j, labels in enumerate(columns.labels):
        if (j in logs.labels) != bool(labels):
            ours, theirs = ("text", "numbers") if labels else ("numbers", "text")
            raise LogsError(f"obs column {logs.column(j)} holds {theirs}, but {ours} in the model")
    columns.warn_of_new(logs.labels)


def _named(tasks: Collection[str]) -> str:
    others = f" and {len(tasks) - 1:,} more" if len(tasks) > 1 else ""
    return f"task {next(iter(tasks))!r}{others}"


def _warn(problem: str) -> None:
    warnings.warn(problem, TaskWarning, stacklevel=2)

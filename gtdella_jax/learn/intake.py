"""Taking in logs: what `fit`, `update` and `adapt` share."""

import numbers
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from gtdella_jax import td
from gtdella_jax.errors import LogsError, Notice, SettingError, TaskWarning
from gtdella_jax.learn import estimates, teamwork
from gtdella_jax.learn.changes import contradicted
from gtdella_jax.learn.describing import kept_up
from gtdella_jax.learn.method import Lesson
from gtdella_jax.learn.passes import Pass
from gtdella_jax.logs import Logs, parts, repeats, require_logs
from gtdella_jax.logs.build import continued
from gtdella_jax.logs.census import require_gamma
from gtdella_jax.logs.names import key
from gtdella_jax.logs.rows import Span
from gtdella_jax.model.model import Model
from gtdella_jax.model.query import warn_of_strange
from gtdella_jax.runtime.hosts import Team
from gtdella_jax.runtime.memory import require_bytes
from gtdella_jax.runtime.monitor import Monitor
from gtdella_jax.status import Status, usable

# A task remembers this many of its latest visits.
_VISITS = 256
_NAMED = 20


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


def take_in(model: Model, logs: Logs, request: Request, monitor: Monitor | None) -> Model:
    """The model with the logs taken in."""
    require_logs(logs, transitions=False)
    require_same_columns(model, logs)
    team, own, dealt = Team(), None, False
    if request.across_hosts:
        team = Team.of_all_hosts()
        model, own, dealt = _divided(model, logs, team)
    logs = continued(logs, model.clocks if request.retain else {}, request.allow_repeats)
    require_gammas(model, logs)
    extents = logs.census.tasks
    names = [name for name in extents if own is None or name in own]
    job = list(extents.items()), logs.census.digest, model.features, model.method, model.trace_decay
    _require_room(model, len(model.tasks) + len(names))
    unseen, names = without_repeats(model, logs, names, request)
    if not (names or request.across_hosts):
        return _timed(model, logs, ())

    monitor = monitor or Monitor()
    monitor.begin((job, request, model.compute, model.library, model.tasks))
    changed = contradicted(model, unseen, names) if request.retain else []
    new = [name for name in names if name not in model.tasks]
    before = model.tasks.including(new)
    before = before.put(before.rows(new), gamma=[extents[name].gamma for name in new])
    lesson = Lesson(before, names, unseen, request.learn, team, monitor, dealt)
    taught = model.method.learn(
        _summed(replace(model, tasks=before), lesson, logs, request), lesson
    )

    status = taught.tasks.columns.status[before.rows(names)]
    if failed := [names[i] for i in np.flatnonzero(~usable(status))]:
        problem = f"the new rows of {_named(failed)} were left out: {Status(status.max()).message}"
        if len(failed) == len(names) and not model.tasks:
            raise LogsError(f"no task could be fitted; {problem}")
        _warn(problem)
    others = set() if own is None else logs.clocks.keys() - own
    taught = _timed(taught, logs, {*failed, *others})
    sound, rows = lesson.sound(taught)
    taught = taught.put(rows, changed=np.isin(sound, changed))
    if changed := sorted(set(changed) - set(failed)):
        shown = ", ".join(map(repr, changed[:_NAMED])) + ", …" * (len(changed) > _NAMED)
        warnings.warn(
            f"the new rows of these tasks contradict their earlier values: {shown}. If they have "
            f"changed for good, update them with retain 0",
            Notice,
            stacklevel=2,
        )
    if not request.learn:
        return estimates.estimated(taught, rows)
    return kept_up(estimates.caught_up(taught, rows))


def _divided(model: Model, logs: Logs, team: Team) -> tuple[Model, set[str], bool]:
    """This host's part of the model, its tasks, and whether they were dealt from common logs."""
    if model.method.needs_all_tasks or model.descriptors.table:
        raise SettingError("method 'batch', revisit and descriptors need all the tasks on one host")
    settings = model.features, model.method, model.trace_decay, model.compute.dtype, model.library
    team.require_same(settings, "settings or libraries")
    own = teamwork.owned(model, logs, team)
    if teamwork.have_same_logs(logs, team) and not any(team.gather(len(model.tasks))):
        # These shares give exactly the values of a fit on one host.
        waiting = {x for x in own if x not in logs.census.tasks}
        return model, {*model.method.share(list(logs.census.tasks), team), *waiting}, True
    return teamwork.keeping(model, own), own, False


def _timed(model: Model, logs: Logs, left_out: Collection[str]) -> Model:
    """With the logs' clocks, apart from those of the tasks left out."""
    new = {name: clock for name, clock in logs.clocks.items() if name not in left_out}
    if all(model.clocks.get(name) == clock for name, clock in new.items()):
        return model
    return replace(model, clocks={**model.clocks, **new})


def _summed(model: Model, lesson: Lesson, given: Logs, request: Request) -> Model:
    """The first pass: the tasks with the new rows in their sums."""
    rows, method = model.tasks.rows(lesson.names), model.method
    extents = [given.census.tasks[name] for name in lesson.names]
    old = model.tasks.take(rows, "transitions", "visits", "terminates")
    assert lesson.logs is not None
    added = [lesson.logs.census.tasks[name].visit.rows for name in lesson.names]
    earlier = [visits[1 - _VISITS :] if request.retain else () for visits in old.visits]
    model = model.put(
        rows,
        status=Status.OK,
        transitions=request.retain * old.transitions + added,
        visits=np.fromiter(
            (
                visits if name in given.clocks else (*visits, new.visit)
                for name, visits, new in zip(lesson.names, earlier, extents, strict=True)
            ),
            object,
        ),
        terminates=old.terminates | np.array([new.terminates for new in extents], bool),
    )
    sums = model.tasks.take(rows, *method.additive)
    if request.retain < 1:
        sums = td.decay(sums, float(request.retain))
    sums = lesson.read(model, sums, Pass("Summing rows", method.add_rows))
    return model.put(rows, **{field: getattr(sums, field) for field in method.additive})


def without_repeats(
    model: Model, logs: Logs, names: list[str], request: Request
) -> tuple[Logs, list[str]]:
    """The logs less the rows that the model has, and those of the tasks that have any left."""
    if request.allow_repeats or not request.retain:
        return logs, names
    visits = model.tasks.columns.visits
    earlier = {name: visits[model.tasks.index[name]] for name in names if name in model.tasks}
    scans = repeats.scan(logs, {name: own for name, own in earlier.items() if own})
    lengths = {name: logs.census.tasks[name].visit.rows for name in names}
    spans = {name: [Span(name, 0, length)] for name, length in lengths.items()}
    spans |= {name: list(scan.fresh(name)) for name, scan in scans.items()}
    if suspects := [name for name, scan in scans.items() if scan.repeated and spans[name]]:
        _warn(
            f"the rows of {_named(suspects)} equal earlier ones, but are so few that it may be "
            f"chance, and are counted again; a time column would settle it"
        )
    repeated = {x: lengths[x] - sum(span.stop - span.start for span in spans[x]) for x in scans}
    if skipped := Counter(repeated) + Counter(logs.timing.had if logs.timing else {}):
        _warn(
            f"{skipped.total():,} rows of {_named(skipped)} are in the model already, and were "
            f"skipped; to count them again, as when their time has restarted, allow repeats"
        )
    if not any(repeated.values()):
        return logs, names
    return parts.select(logs, spans), [name for name in names if spans[name]]


def require_gammas(model: Model, logs: Logs) -> None:
    """Refuse a discount that has changed, or that leaves the values undefined."""
    extents, columns = logs.census.tasks, model.tasks.columns
    for name in (name for name in extents if name in model.tasks):
        require_gamma(name, columns.gamma.item(model.tasks.index[name]), extents[name].gamma)
    undiscounted = next((name for name, task in extents.items() if task.gamma == 1), None)
    if undiscounted and not (
        any(x.terminates for x in extents.values()) or columns.terminates.any()
    ):
        raise LogsError(
            f"task {undiscounted!r} has gamma 1, but no episode ever terminates, so values are "
            f"undefined; mark the terminal rows or lower gamma"
        )


def _require_room(model: Model, tasks: int) -> None:
    kept, working = model.method.footprint(model, tasks)
    require_bytes(
        model.compute,
        kept,
        working,
        f"{tasks:,} tasks of {model.d:,} features need",
        "use fewer features (memory grows with their square), fewer tasks, float32, or a "
        "smaller k if the method has one",
    )


def require_same_columns(model: Model, logs: Logs) -> None:
    """Refuse logs whose observation columns are not the model's, and warn of new values."""
    columns = model.columns
    if logs.obs_dim != model.obs_dim:
        raise LogsError(
            f"the logs have {logs.obs_dim} observation columns, but the model has {model.obs_dim}"
        )
    names = [list(map(key, x or ())) for x in (logs.obs_names, columns.names)]
    if all(names) and names[0] != names[1]:
        raise LogsError(
            f"the logs observe {list(logs.obs_names or ())}, but the model {columns.names}"
        )
    for j, labels in enumerate(columns.labels):
        if (j in logs.labels) != bool(labels):
            ours, theirs = ("text", "numbers") if labels else ("numbers", "text")
            raise LogsError(f"obs column {logs.column(j)} holds {theirs}, but {ours} in the model")
    columns.warn_of_new(logs.labels)
    # The sample and the extremes save a pass over logs that have no such state.
    found = logs.census
    if (
        model.tasks
        and logs.rows
        and model.strangeness(np.vstack([found.sample, found.low, found.high])).any()
    ):
        warn_of_strange(sum(np.count_nonzero(model.strangeness(x.rows.obs)) for x in logs))


def _named(tasks: Collection[str]) -> str:
    others = f" and {len(tasks) - 1:,} more" if len(tasks) > 1 else ""
    return f"task {next(iter(tasks))!r}{others}"


def _warn(problem: str) -> None:
    warnings.warn(problem, TaskWarning, stacklevel=2)

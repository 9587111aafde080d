"""Taking in logs: what `fit`, `update` and `adapt` share."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gtdella_jax.core.learners.shrinkage import MAX_FEATURES, Shrinkage
from gtdella_jax.core.status import Status, usable
from gtdella_jax.driver.learn import (
    estimates,
    growth,
    histories,
    libraries,
    targets,
    teamwork,
    vetting,
)
from gtdella_jax.driver.learn.changes import Watched, watched
from gtdella_jax.driver.learn.corrections import UNCORRECTED, Corrections, corrections
from gtdella_jax.driver.learn.describing import kept_up
from gtdella_jax.driver.learn.histories import Extended
from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.learn.notices import named, warn, warn_of_changes, warn_of_dropped
from gtdella_jax.driver.learn.repeats import without_repeats
from gtdella_jax.driver.logs import Logs, require_logs
from gtdella_jax.driver.logs.build import continued
from gtdella_jax.driver.logs.timing import Clock
from gtdella_jax.driver.model.history import End
from gtdella_jax.driver.model.memory import Memory
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime import hosts, progress
from gtdella_jax.driver.runtime.memory import require_bytes
from gtdella_jax.errors import LogsError, Notice, SettingError

# A task remembers this many of its latest visits.
_VISITS = 256
# A row unlike any that the features were trained on brings their training this much nearer.
_STRANGE = 20


@dataclass(frozen=True)
class Request:
    """How to take the logs in; the calls document each."""

    learn: bool
    retain: float = 1.0
    allow_repeats: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.retain, numbers.Real) and 0 <= float(self.retain) <= 1):
            raise SettingError(f"retain must be between 0 and 1, not {self.retain!r}")


def take_in(model: Model, logs: Logs, request: Request, states: Extended | None = None) -> Model:
    """The model with the logs taken in. A first fit has their `states` already."""
    require_logs(logs, transitions=False)
    vetting.require_same_columns(model, logs)
    model, own, dealt = _divided(model, logs) if hosts.count() > 1 else (model, None, False)
    given = logs
    logs = continued(logs, model.clocks if request.retain else {}, request.allow_repeats)
    vetting.require_gammas(model, logs)
    vetting.require_one_step(model, logs)
    if request.retain and not request.allow_repeats:
        vetting.require_new_ids(model, given, logs.timing.had if logs.timing else ())
    extents = logs.census.tasks
    names = [name for name in extents if own is None or name in own]
    _require_room(model, len(model.tasks) + len(names))
    revised = request.retain and not request.allow_repeats
    as_logged = not (model.target or model.history)
    found = corrections(model, given) if revised and as_logged else UNCORRECTED
    unseen, names = without_repeats(model, logs, names, found) if revised else (logs, names)
    unseen, ends = states or _extended(model, unseen, logs.clocks, request)
    if (limits := _limits(model, given, logs)) != model.limits:
        model = replace(model, limits=limits)
    if model.target:
        target = targets.noticing_chance(model.target, unseen)
        model, unseen = replace(model, target=target), targets.joined(unseen, target)
        progress.depends_on(unseen.census.digest)
    settings = model.features, model.method, model.trace_decay, model.growth, model.compute
    progress.depends_on(list(extents.items()), logs.census.digest, request, settings)
    progress.depends_on(model.library, model.tasks, model.memory and model.memory.gained)
    if model.growth and hosts.anywhere(found.replaced):
        model = _corrected(model, found, request)
    if not hosts.anywhere(len(names)):
        return _timed(model, logs, ends, ())

    watch = watched(model, unseen, names if request.retain else [])
    retained = {name: request.retain * watch.retained.get(name, 1) for name in names}
    grown, memory = _grown(model, watch, retained, request)
    if model.tasks:
        vetting.warn_of_unseen(grown, logs if as_logged else unseen)
    targets.warn_of_untried(grown, unseen)
    new = [name for name in names if name not in model.tasks]
    before = grown.tasks.including(new)
    # Under a half-life, a task's gamma is the mean of its discounts, which new waits refine.
    timed = names if logs.reading.get("half_life") else new
    before = before.put(before.rows(timed), gamma=[extents[name].gamma for name in timed])
    lesson = Lesson(before, names, watch.logs, request.learn, dealt)
    taught = _noted(replace(grown, tasks=before), lesson, logs, request, retained)
    if watch.names:
        taught = taught.put(before.rows(watch.names), watch=watch.watches)
    taught = libraries.learn(lesson.summed(taught, list(retained.values())), lesson)

    status = taught.tasks.columns.status[before.rows(names)]
    if failed := [names[i] for i in np.flatnonzero(~usable(status))]:
        problem = f"the new rows of {named(failed)} were left out: {Status(status.max()).message}"
        if len(failed) == len(names) and not model.tasks:
            raise LogsError(f"no task could be fitted; {problem}")
        warn(problem)
    others = set() if own is None else {*logs.clocks, *ends} - own
    taught = _timed(taught, logs, ends, {*failed, *others})
    sound = taught.tasks.names(rows := lesson.sound(taught))
    taught = replace(taught, memory=memory and memory.restored(failed, model.memory))
    taught = taught.put(rows, changed=[name in watch.retained for name in sound])
    warn_of_changes(model, [name for name in sound if name in watch.retained])
    if request.retain < 1:
        warn_of_dropped(model, sound, request.retain)
    if not request.learn:
        return estimates.estimated(taught, rows)
    return kept_up(estimates.caught_up(taught, rows))


def _corrected(model: Model, found: Corrections, request: Request) -> Model:
    """With corrected rows in its sums. Features that were trained on a gross error train again."""
    model = growth.rebased(model, model.emptied, found.memory, None)
    if not (request.learn and model.memory and hosts.anywhere(found.gross)):
        return model
    model, memory = growth.regrown(model, replace(model.memory, training=None), {})
    return replace(model, memory=memory)


def _grown(
    model: Model,
    watch: Watched,
    retained: dict[str, float],
    request: Request,
) -> tuple[Model, Memory | None]:
    """The model with its features learned again if due, and the memory with the new rows."""
    if not model.growth:
        return model, None
    logs, index, member = watch.logs, model.tasks.index, model.tasks.columns.member
    members = {x for x in (model.memory.tasks if model.memory else ()) if member[index[x]]}
    members |= {x for x in retained if request.learn or (x in index and member[index[x]])}
    # What came before a change would only mislead the training.
    memory = (model.memory or Memory()).including(
        logs, retained | dict.fromkeys(watch.retained, 0), members
    )
    if not hosts.anywhere(len(index)):  # a first fit, whose features are from these rows
        return model, replace(memory, gained=0.0)
    memory = replace(memory, gained=memory.gained + _STRANGE * vetting.strange_rows(model, logs))
    if not (request.learn and growth.needs_training(model, memory)):
        return model, memory
    gammas = {name: task.gamma for name, task in logs.census.tasks.items()}
    return growth.regrown(model, memory, gammas)


def _divided(model: Model, logs: Logs) -> tuple[Model, set[str], bool]:
    """This host's part of the model, its tasks, and whether they were dealt from common logs."""
    if model.method.needs_all_tasks or model.descriptors.table or model.target:
        raise SettingError(
            "method 'batch', revisit, descriptors and a policy need all the tasks on one host"
        )
    settings = model.features, model.method, model.trace_decay, model.compute.dtype, model.library
    hosts.require_same(settings, "settings or libraries")
    own = teamwork.owned(model, logs)
    if teamwork.have_same_logs(logs) and not hosts.anywhere(len(model.tasks)):
        waiting = {x for x in own if x not in logs.census.tasks}
        return model, {*teamwork.share(model, list(logs.census.tasks)), *waiting}, True
    return teamwork.keeping(model, own), own, False


def _extended(model: Model, logs: Logs, clocks: Mapping[str, Clock], request: Request) -> Extended:
    earlier = model.ends if request.retain else {}
    lost = [x for x in logs.census.tasks if x in model.tasks and x not in earlier]
    if model.history and request.retain and lost:
        warn(
            f"the history of {named(lost)} starts afresh, for the model's memory file was not "
            f"read; keep that file beside the model",
            Notice,
        )
    return histories.extended(logs, clocks, model.history, earlier)


def _limits(model: Model, *logs: Logs) -> tuple[float, float]:
    """Values can have a sign only once a reward has had it."""
    lows, highs = zip(*(x.census.rewards for x in logs), strict=True)
    return (
        -np.inf if hosts.anywhere(min(lows) < 0) else model.limits[0],
        np.inf if hosts.anywhere(max(highs) > 0) else model.limits[1],
    )


def _timed(model: Model, logs: Logs, ends: Mapping[str, End], left_out: Collection[str]) -> Model:
    """With the logs' clocks and these ends, apart from those of the tasks left out."""
    if ends := {name: end for name, end in ends.items() if name not in left_out}:
        model = replace(model, ends={**model.ends, **ends})
    new = {name: clock for name, clock in logs.clocks.items() if name not in left_out}
    if model.history:
        # With no memory, a last row that comes again would lose the past that it has.
        lasts = {x: model.clocks[x].last for x in new if x in model.clocks and x not in model.ends}
        new |= {
            x: new[x]._replace(last=y) for x, y in lasts.items() if y["time"] == new[x].last["time"]
        }
        new |= histories.with_pasts(new, model.history, model.ends)
    if all(model.clocks.get(name) == clock for name, clock in new.items()):
        return model
    return replace(model, clocks={**model.clocks, **new})


def _noted(
    model: Model, lesson: Lesson, given: Logs, request: Request, retained: dict[str, float]
) -> Model:
    """The tasks with what is noted of their new rows, apart from their sums."""
    rows = model.tasks.rows(lesson.names)
    extents = [given.census.tasks[name] for name in lesson.names]
    old = model.tasks.take(rows, "transitions", "visits", "terminates", "peak", "words")
    assert lesson.logs is not None
    added = [lesson.logs.census.tasks[name].visit.rows for name in lesson.names]
    transitions = old.transitions * list(retained.values()) + added
    earlier = [visits[1 - _VISITS :] if request.retain else () for visits in old.visits]
    return model.put(
        rows,
        transitions=transitions,
        visits=np.fromiter(
            (
                visits if name in given.clocks else (*visits, new.visit)
                for name, visits, new in zip(lesson.names, earlier, extents, strict=True)
            ),
            object,
        ),
        terminates=old.terminates | np.array([new.endings for new in extents], bool),
        ending=vetting.lone_endings(given, lesson.names) * ~(old.terminates & bool(request.retain)),
        peak=vetting.usual_peaks(given, lesson.names, bool(request.retain) * old.peak, transitions),
        words=_words(lesson.logs, lesson.names, old.words),
    )


def _words(logs: Logs, names: Sequence[str], earlier: np.ndarray) -> np.ndarray:
    """The codes of each task's categories, with those in these logs."""
    found = {x: set(own) for x, own in zip(names, earlier, strict=True) if own is not None}
    for chunk in logs if logs.labels else ():
        codes = np.hstack([x[:, list(logs.labels)] for x in (chunk.rows.obs, chunk.rows.next_obs)])
        for name, span in (item for item in chunk.spans() if item[0] in found):
            found[name].update(np.unique(codes[span]).tolist())
    return np.fromiter((tuple(sorted(found[x])) if x in found else None for x in names), object)


def _require_room(model: Model, tasks: int) -> None:
    if isinstance(model.method, Shrinkage) and model.d > MAX_FEATURES:
        raise SettingError(
            f"{model.d:,} features is past the default method's limit of {MAX_FEATURES:,}; "
            f"use fewer, or method='paper'"
        )
    compute = model.compute
    kept, working = model.method.footprint(tasks, compute.capacity(model.d), compute.threads)
    require_bytes(
        compute,
        kept * model.d**2,
        working * model.d**2,
        f"{tasks:,} tasks of {model.d:,} features need",
        "use fewer features (memory grows with their square), fewer tasks, float32, or a "
        "smaller k if the method has one",
    )

"""Setting new logs against a model, to refuse what does not fit and to name what looks odd."""

import warnings
from collections.abc import Collection, Sequence

import numpy as np

from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.census import require_gamma
from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.oddities import standing_out, warn_of_near_misses
from gtdella_jax.driver.logs.pace import refuse_steps
from gtdella_jax.driver.logs.roles import LAST_ROW
from gtdella_jax.driver.model import lives
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.query import warn_of_strange
from gtdella_jax.errors import LogsError, Notice

_NAMED = 5


def require_same_columns(model: Model, logs: Logs) -> None:
    """Refuse logs whose observation columns are not the model's, and name near-miss ids."""
    columns = model.inputs
    if logs.obs_dim != len(columns.ranges):
        raise LogsError(
            f"the logs have {logs.obs_dim} observation columns, but the model has "
            f"{len(columns.ranges)}"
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
    if model.tasks:
        ids = dict.fromkeys([*logs.census.tasks, *logs.clocks], 0)
        warn_of_near_misses(ids, "ids", "are taken as two tasks", model.tasks)


def strange_rows(model: Model, logs: Logs) -> int:
    """How many rows have states unlike those that the features were chosen for."""
    # The sample and the extremes save a pass over logs that have no such state.
    found = logs.census
    new = any(texts.keys() - model.columns.labels[j].keys() for j, texts in logs.labels.items())
    if logs.rows and (
        new or model.strangeness(np.vstack([found.sample, found.low, found.high])).any()
    ):
        return sum(int(np.count_nonzero(model.strangeness(x.rows.obs))) for x in logs)
    return 0


def warn_of_unseen(model: Model, logs: Logs) -> None:
    """Name the words and count the states that the features do not cover."""
    model.columns.warn_of_new(logs.labels)
    warn_of_strange(strange_rows(model, logs))


def require_gammas(model: Model, logs: Logs) -> None:
    """Refuse a discount that has changed, or that leaves the values undefined."""
    extents, columns = logs.census.tasks, model.tasks.columns
    ours, theirs = (x.get("half_life") for x in (model.columns.reading, logs.reading))
    if ours != theirs and (logs.timing or model.clocks):
        raise LogsError(
            f"the model's half-life is {ours or 'not set'}, but that of these logs is "
            f"{theirs or 'not set'}; a model's discount cannot change"
        )
    for name in (name for name in extents if name in model.tasks and not (ours and ours == theirs)):
        require_gamma(name, columns.gamma.item(model.tasks.index[name]), extents[name].gamma)
    if not columns.terminates.any():
        require_endings(logs)


def require_endings(logs: Logs) -> None:
    """Refuse logs with no discount in which nothing ever ends."""
    extents = logs.census.tasks
    undiscounted = next((name for name, task in extents.items() if task.gamma == 1), None)
    if undiscounted and not any(x.endings for x in extents.values()):
        raise LogsError(
            f"task {undiscounted!r} has gamma 1, but no episode ever terminates, so values are "
            f"undefined; mark the terminal rows or lower gamma"
        )


def require_one_step(model: Model, logs: Logs) -> None:
    """Refuse a task whose step is that of none of the model's tasks with its gamma."""
    gammas, index = model.tasks.columns.gamma, model.tasks.index
    for name, task in () if logs.reading.get("half_life") else logs.census.tasks.items():
        if name not in logs.clocks or (pace := logs.clocks[name].pace).waited < 3:
            continue
        unlike = None
        for other, (theirs, *_) in model.clocks.items():
            if theirs.waited >= 3 and other in index and gammas[index[other]] == task.gamma:
                if not (pace.is_coarser(theirs) or theirs.is_coarser(pace)):
                    break
                unlike = f"the model's task {other!r}", theirs.step
        else:
            if unlike:
                dated = bool(logs.clocks[name].last["kind"])
                refuse_steps((f"task {name!r} has rows", pace.step), unlike, dated)


def require_new_ids(model: Model, logs: Logs, overlapping: Collection[str]) -> None:
    """Refuse another machine's rows under the id of one that has ended for good."""
    ended, stated = lives.endings(model), model.columns.reading.get("terminated") == LAST_ROW
    for name, task in logs.census.tasks.items():
        if ended.get(name, task.final) != task.final and (stated or name in overlapping):
            raise LogsError(
                f"task {name!r} has ended for good, and these rows do not end as it did; give a "
                f"new machine an id of its own, or allow repeats if it is the same one again"
            )


def lone_endings(logs: Logs, names: Sequence[str]) -> np.ndarray:
    """For each task that is one life with its end in these logs, a hash of its last state."""
    stated = logs.reading.get("terminated") == LAST_ROW and not logs.reading.get("episode")
    tasks = (logs.census.tasks[name] for name in names)
    found = [x.final * (x.endings == 1 and (stated or x.gamma == 1)) for x in tasks]
    return np.array(found, np.uint64)


def usual_peaks(logs: Logs, names: Sequence[str], earlier: np.ndarray, rows: np.ndarray) -> list:
    """The size of each task's largest usual reward. A warning names those that dwarf it."""
    found = [
        standing_out(logs.peaks.get(name, []), *known)
        for name, *known in zip(names, earlier.tolist(), rows.tolist(), strict=True)
    ]
    odd = [
        f"{peak.reward:,.10g} in task {name!r} ({peak.place}), whose others are at most {size:.3g}"
        for name, (peaks, size) in zip(names, found, strict=True)
        for peak in peaks
    ]
    if odd:
        more = f"; and {len(odd) - _NAMED:,} more" * (len(odd) > _NAMED)
        warnings.warn(
            f"a reward dwarfs the rest, and may decide its task's values by itself, so check that "
            f"it is real: {'; '.join(odd[:_NAMED])}{more}",
            Notice,
            stacklevel=2,
        )
    return [float(f"{size:.2g}") for _, size in found]  # rounded, for a model holds no logged row

"""One pass over ragged logs, through a jitted function mapped across tasks."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax import Array

from gtdella_jax import td
from gtdella_jax.features import FeatureMap
from gtdella_jax.lifelong.batching import power_of_two, stack, unstack
from gtdella_jax.lifelong.model import Model
from gtdella_jax.logs import Chunk, Logs, Rows

S = TypeVar("S")

_SHORTEST = 32
_LONGEST = 2**13
_ROWS_PER_SLOT = 2**9


class _Job(NamedTuple):
    """Runs of a chunk's rows, one for each of some tasks, to be padded to [size, length]."""

    tasks: list[str]
    starts: np.ndarray
    counts: np.ndarray
    size: int
    length: int


def fold(
    model: Model,
    logs: Logs,
    step: Callable[[S, td.Transitions], S],
    start: Callable[[str], S],
    stage: str,
    block: int | None = None,
) -> dict[str, S]:
    """Carry each task's state, from `start(id)`, through `step` on its rows in order.

    Long tasks are cut into runs, and runs are grouped by length, rounded up to a power of two.
    So a long task costs the others no padding, and there are at most nine shapes to compile.
    `stage` names the pass to the monitor, and `block` is as for `map_present`.
    """
    advance = model.compute.over_tasks(
        _advance, model.features, model.trace_decay, step, block=block
    )
    no_trace = np.zeros(model.d, model.compute.dtype) if model.trace_decay else None
    states: dict[str, tuple[S, Any]] = {}

    def call(chunk: Chunk, job: _Job) -> list[tuple[S, Any]]:
        spare, steps = (0, job.size - len(job.tasks)), np.arange(job.length)
        mask = steps < np.pad(job.counts, spare)[:, None]
        index = mask * (np.pad(job.starts, spare)[:, None] + steps)
        rows = Rows(*(column.take(index, axis=0) for column in chunk.rows))
        before = stack([states[task] for task in job.tasks], job.size)
        return unstack(advance(None, (before, rows, mask), mask[:, 0]), len(job.tasks))

    monitor, rows = model.compute.monitor, 0
    resumed = monitor.start(stage, logs.rows)
    for chunk in logs:
        states |= {task: (start(task), no_trace) for task in chunk.tasks if task not in states}
        rows += len(chunk.rows.reward)
        if rows <= resumed:
            if rows == resumed:
                states.update(zip(states, monitor.restore(list(states.values())), strict=True))
            continue
        for done in range(0, chunk.counts.max(), _LONGEST):
            jobs = list(_jobs(model, chunk, done))
            for job, after in zip(
                jobs, model.compute.run(functools.partial(call, chunk), jobs), strict=True
            ):
                states.update(zip(job.tasks, after, strict=True))
        monitor.reached(rows, list(states.values()))
    return {task: state for task, (state, _) in states.items()}


def _jobs(model: Model, chunk: Chunk, done: int) -> Iterator[_Job]:
    """The next run of each task that has more than `done` rows in the chunk."""
    starts = np.cumsum(chunk.counts) - chunk.counts + done
    counts = np.clip(chunk.counts - done, 0, _LONGEST)
    lengths = np.array([count and max(power_of_two(count), _SHORTEST) for count in counts])
    most, devices = model.compute.capacity(model.d), model.compute.devices
    for length in np.unique(lengths[lengths > 0]).tolist():
        alike = np.flatnonzero(lengths == length)
        size = devices * max(min(most, most * _ROWS_PER_SLOT // length) // devices, 1)
        for first in range(0, len(alike), size):
            some = alike[first : first + size]
            yield _Job([chunk.tasks[i] for i in some], starts[some], counts[some], size, length)


def _advance(
    features: FeatureMap, decay: float, step: Callable, _: None, task: tuple[Any, Rows, Array]
) -> Any:
    (state, trace), rows, mask = task
    phi, next_phi = features(rows.obs), features(rows.next_obs)  # type: ignore[arg-type]
    data = td.transitions(
        phi, rows.reward, next_phi, rows.discount, ratio=rows.ratio, follows=rows.follows, mask=mask
    )
    if decay:
        data, trace = td.with_traces(data, decay, trace)
    return step(state, data), trace

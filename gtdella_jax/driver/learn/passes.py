"""One pass over ragged logs, through a jitted function mapped across tasks."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.learners.method import Run
from gtdella_jax.core.numerics import take
from gtdella_jax.driver.logs import Chunk, Logs, Rows
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime import progress
from gtdella_jax.driver.runtime.batching import assign, padded, power_of_two

S = TypeVar("S")

_SHORTEST = 32
_LONGEST = 2**13
_ROWS_PER_SLOT = 2**9


class _Job(NamedTuple):
    """Runs of a chunk's rows, one for each of some tasks, to be padded to [size, length]."""

    tasks: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    size: int
    length: int


def fold(
    model: Model,
    logs: Logs,
    names: Sequence[str],
    stage: str,
    step: Callable[[S, Run], S],
    states: S,
) -> S:
    """Carry these tasks' stacked states, in place, through their rows in order.

    Long tasks are cut into runs, and runs are grouped by length, rounded up to a power of two.
    So a long task costs the others no padding, and there are at most nine shapes to compile.
    """
    static = model.trace_decay, bool(model.target), step
    advance = model.compute.over_tasks(_advance, *static, over_rows=True)
    traces = np.zeros((len(names), model.d), model.compute.dtype) if model.trace_decay else None
    place = {name: i for i, name in enumerate(names)}

    shared = model.features, np.asarray(model.fading, model.compute.dtype) if model.fading else None

    def call(carried: tuple, chunk: Chunk, job: _Job) -> None:
        spare, steps = (0, job.size - len(job.tasks)), np.arange(job.length)
        mask = steps < np.pad(job.counts, spare)[:, None]
        index = mask * (np.pad(job.starts, spare)[:, None] + steps)
        rows = jax.tree.map(lambda x: x.take(index, axis=0), chunk.rows._replace(time=None))
        before = take(carried, padded(job.tasks, job.size))
        assign(carried, job.tasks, advance(shared, (before, rows, mask), mask[:, 0]))

    def work(carried: tuple, resumed: int) -> Iterator[tuple[int, tuple]]:
        rows = 0
        for chunk in logs:
            if (rows := rows + len(chunk.rows.reward)) > resumed:
                tasks = np.array([place.get(name, -1) for name in chunk.tasks])
                for done in range(0, chunk.counts.max(), _LONGEST):
                    jobs = list(_jobs(model, chunk, tasks, done))
                    list(model.compute.run(functools.partial(call, carried, chunk), jobs))
                yield rows, carried

    return progress.stage(stage, logs.rows, (states, traces), work)[0]


def _jobs(model: Model, chunk: Chunk, tasks: np.ndarray, done: int) -> Iterator[_Job]:
    """The next run of each wanted task that has more than `done` rows in the chunk."""
    starts = np.cumsum(chunk.counts) - chunk.counts + done
    counts = np.clip(chunk.counts - done, 0, _LONGEST) * (tasks >= 0)
    lengths = np.array([count and max(power_of_two(count), _SHORTEST) for count in counts])
    most, devices = model.compute.capacity(model.d), model.compute.devices
    for length in np.unique(lengths[lengths > 0]).tolist():
        alike = np.flatnonzero(lengths == length)
        size = devices * max(min(most, most * _ROWS_PER_SLOT // length) // devices, 1)
        size = model.compute.batch(size, len(alike))
        for first in range(0, len(alike), size):
            some = alike[first : first + size]
            yield _Job(tasks[some], starts[some], counts[some], size, length)


def _advance(
    decay: float,
    onward: bool,
    step: Callable,
    shared: tuple[FeatureMap, Array | None],
    task: tuple[Any, Rows, Array],
) -> Any:
    (features, fading), ((state, trace), rows, mask) = shared, task
    obs = jnp.asarray(rows.obs)
    (phi, spread), next_phi = features.with_spread(obs), features(rows.next_obs)
    data = td.transitions(
        phi, rows.reward, next_phi, rows.discount, ratio=rows.ratio, follows=rows.follows, mask=mask
    )
    if decay:
        data, trace = td.with_traces(data, decay, trace)
    kept = jnp.ones((), phi.dtype)
    if fading is not None:
        kept = jnp.exp(-fading * data.counts.sum())
        data = data._replace(weight=jnp.exp(-fading * td.ages(data)))
    gram = features.gram(obs, data.counts)
    return step(state, Run(data, kept, features, spread, gram, onward)), trace

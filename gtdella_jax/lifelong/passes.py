"""One pass over ragged logs, through a jitted function vmapped across tasks."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from gtdella_jax import td
from gtdella_jax.features import FeatureMap
from gtdella_jax.lifelong.batching import capacity, power_of_two, stack, unstack
from gtdella_jax.logs import Chunk, Logs, Rows

S = TypeVar("S")

_SHORTEST = 32
_ROWS_PER_CALL = 2**13


def fold(
    logs: Logs,
    features: FeatureMap,
    step: Callable[[S, td.Transitions], S],
    start: Callable[[str], S],
) -> dict[str, S]:
    """Carry each task's state, from `start(id)`, through `step` on its rows in order.

    Tasks are grouped by length, rounded up to a power of two. So a long task costs the others
    no padding, and the number of compilations is logarithmic.
    """
    d = features.size(logs.obs_dim)
    states: dict[str, S] = {}
    for chunk in logs:
        states |= {task: start(task) for task in chunk.tasks if task not in states}
        for tasks, rows, mask in _padded(chunk, capacity(d)):
            before = stack([states[task] for task in tasks], len(mask))
            after = _advance(features, step, before, rows, mask)
            states.update(zip(tasks, unstack(after, len(tasks)), strict=True))
    return states


def _padded(chunk: Chunk, most: int) -> Iterator[tuple[list[str], Rows, np.ndarray]]:
    starts = np.cumsum(chunk.counts) - chunk.counts
    lengths = np.array([max(power_of_two(count), _SHORTEST) for count in chunk.counts])
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        size = int(np.clip(_ROWS_PER_CALL // length, 1, most))
        for first in range(0, len(alike), size):
            members = alike[first : first + size]
            spare = (0, size - len(members))
            mask = np.arange(length) < np.pad(chunk.counts[members], spare)[:, None]
            index = mask * (np.pad(starts[members], spare)[:, None] + np.arange(length))
            rows = Rows(*(column.take(index, axis=0) for column in chunk.rows))
            yield [chunk.tasks[i] for i in members], rows, mask


@functools.partial(jax.jit, static_argnums=(0, 1))
def _advance(features: FeatureMap, step: Callable, states: Any, rows: Rows, mask: Array) -> Any:
    phi, next_phi = features(rows.obs), features(rows.next_obs)  # type: ignore[arg-type]
    data = td.transitions(
        phi, rows.reward, next_phi, rows.discount, ratio=rows.ratio, follows=rows.follows, mask=mask
    )
    return jax.vmap(step)(states, data)

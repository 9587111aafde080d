"""Which tasks have changed, and what is then kept of their rows. `td.changes` has the test."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gtdella_jax.core.learners.method import Run
from gtdella_jax.core.numerics import take
from gtdella_jax.core.td import changes
from gtdella_jax.core.td.data import feature_difference
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.passes import fold
from gtdella_jax.driver.logs import Chunk, Logs, parts
from gtdella_jax.driver.logs.steps import pick
from gtdella_jax.driver.model.model import Model


class Watched(NamedTuple):
    """The tasks that were watched and their `changes.Watch` now; and those that have changed.

    Attributes:
        retained: For each of those, the weight that its earlier sums keep.
        logs: The rows to add, which for those are only the rows since the change.
    """

    names: Sequence[str]
    watches: Any
    retained: dict[str, float]
    logs: Logs


def watched(model: Model, logs: Logs, names: Sequence[str]) -> Watched:
    """Set the new rows of known tasks against their values so far."""
    columns, index = model.tasks.columns, model.tasks.index
    names = [x for x in names if model.has_prior and x in index and columns.transitions[index[x]]]
    rows = model.tasks.rows(names)
    if not names:
        return Watched([], None, {}, logs)
    theta, counts = columns.estimate.take(rows, lambda x: x.theta), columns.transitions[rows]
    noise = estimates.each(model, model.method.step_noise, estimates.prior(model), rows, theta)
    patience = changes.DRIFTING if model.drifts else 1.0
    start = columns.watch.take(rows), theta, noise, counts.astype(theta.dtype)
    watches, *_ = fold(model, logs, names, "Looking for changes", _step, start)

    retained, since = {}, {}
    for i in np.flatnonzero(watches.sums[:, 0].max(1) > patience * changes.THRESHOLD).tolist():
        if (change := jax.device_get(_verdict(take(watches, i), patience))).found:
            retained[names[i]] = min(change.worth / counts[i], 1)
            since[names[i]] = int(change.since)
            for column in watches:
                column[i] = 0
    return Watched(names, watches, retained, _since(model, logs, since) if since else logs)


def _step(carry: tuple, run: Run) -> tuple:
    (watch, theta, noise, count), rows = carry, run.rows
    errors = rows.ratio * (rows.reward - feature_difference(rows) @ theta) / jnp.sqrt(run.spread)
    return changes.step(watch, errors, rows.phi @ theta, rows.mask, noise, count), *carry[1:]


_verdict = jax.jit(changes.verdict)


def _since(model: Model, logs: Logs, since: dict[str, int]) -> Logs:
    """With only so many latest rows of these tasks, some of which may come from the memory."""
    extents, kept = logs.census.tasks, model.memory.tasks if model.memory else {}
    lengths = {name: task.visit.rows for name, task in extents.items()}
    spans = {x: (max(n - since.get(x, n), 0), n) for x, n in lengths.items()}
    later = parts.between(logs, spans)
    earlier = {
        x: pick(kept[x].rows, np.s_[lengths[x] - n :])
        for x, n in since.items()
        if x in kept and n > lengths[x]
    }

    def read() -> Iterator[Chunk]:
        yield from parts.chunks(earlier, {name: extents[name].gamma for name in earlier})
        yield from later

    return later.remade(read) if earlier else later

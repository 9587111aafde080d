"""A network's library is a sum over its tasks, and an update replaces their parts."""

import functools
from dataclasses import replace

import jax
import numpy as np

from gtdella_jax.core.learners.network import contribution
from gtdella_jax.core.network import Tally
from gtdella_jax.core.numerics import add
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime import hosts
from gtdella_jax.driver.runtime.batching import runs


def learn(model: Model, lesson: Lesson) -> Model:
    """See `libraries.learn`."""
    rows, tally = lesson.sound(model), model.library
    if not lesson.teaches or (lesson.logs and not hosts.anywhere(len(rows))):
        return model
    if lesson.logs is None:
        rows = np.flatnonzero(model.tasks.columns.member & model.tasks.columns.state.written)
        model, tally = model.put(rows, contribution=None), model.emptied.library
    before = _total(model, rows)
    if len(rows):
        found = estimates.each(model, contribution, model.features, rows)
        model = model.put(rows, member=True, contribution=found)
    change = jax.tree.map(np.subtract, _total(model, rows), before)
    return estimates.moved(replace(model, library=add(tally, hosts.total(change))))


def _total(model: Model, rows: np.ndarray) -> Tally:
    parts = (model.tasks.columns.contribution.take(run) for run in runs(rows, 4096))
    sums = (jax.tree.map(lambda x: x.sum(0), part) for part in parts)
    return functools.reduce(add, sums, model.emptied.library)

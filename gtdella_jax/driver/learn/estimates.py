"""Running the task step, so that the store holds each task's weights and reads need no solver."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gtdella_jax.core.numerics import take
from gtdella_jax.driver.learn.method import SUMS
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Common, Task
from gtdella_jax.driver.runtime.batching import PADDING, frozen, joined
from gtdella_jax.driver.runtime.compiling import compiled

# After the library moves, a call estimates again this many tasks for each that it was given, which
# keeps pace with the default method's rounds, and at least enough to leave no small library behind.
_FOR_EACH, _AT_LEAST = 6, 256


def each(model: Model, function: Callable, shared: Any, rows: np.ndarray) -> Iterator[Any]:
    """`function(shared, task)` on the tasks at these rows, as stacked results for each batch."""

    def fetch(run: np.ndarray) -> Task:
        return model.tasks.take(run, *SUMS)

    return model.compute.each(function, shared, fetch, rows, model.d)


def estimated(model: Model, rows: np.ndarray) -> Model:
    """The model with these tasks' estimates made under its library."""
    if not len(rows):
        return model
    prior, descriptors = model.method.prior(model), model.descriptors
    if not descriptors.scales:
        return model.put(
            rows, estimate=joined(each(model, model.method.estimate, prior, rows)), lag=0
        )
    names = np.array([*model.tasks, None])  # the last is the padding's

    def fetch(run: np.ndarray) -> tuple:
        clues = jax.tree.map(
            lambda x: x.astype(model.compute.dtype), descriptors.clues(names[run].tolist())
        )
        return model.tasks.take(run, *SUMS), clues

    found = joined(
        model.compute.each(
            _informed(model.method.estimate, model.method.informed), prior, fetch, rows, model.d
        )
    )
    if model.has_prior:
        found = descriptors.narrowed(names[rows].tolist(), found, model.common.newcomer)
    return model.put(rows, estimate=found, lag=0)


@functools.cache
def _informed(estimate: Callable, informed: Callable) -> Callable:
    return lambda prior, given: estimate(informed(prior, given[1]), given[0])


def moved(model: Model) -> Model:
    """A model whose library has just changed, with what queries need of that library."""
    method, every = model.method, np.arange(len(model.tasks))
    prior = method.prior(model)
    [newcomer] = each(model, method.estimate, prior, np.array([PADDING]))
    mean, basis, used = _jitted(method.parts)(prior)
    common = Common(mean, basis, used, take(newcomer, 0))
    model = replace(model, library=frozen(model.library), common=frozen(common))
    return model.put(every, lag=model.tasks.columns.lag + 1)


def caught_up(model: Model, given: np.ndarray) -> Model:
    """The model with new estimates for the given tasks, and for those that have waited longest."""
    lag = model.tasks.columns.lag
    waiting = np.setdiff1d(np.flatnonzero(lag), given, assume_unique=True)
    longest = np.argsort(-lag[waiting], kind="stable")[: max(_AT_LEAST, _FOR_EACH * len(given))]
    return estimated(model, np.union1d(given, waiting[longest]))


def afresh(model: Model) -> Model:
    """A model whose library has just changed, with every task's estimate made under it."""
    return estimated(moved(model), np.arange(len(model.tasks)))


_jitted = functools.cache(compiled)

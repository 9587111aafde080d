"""Running the task step, so that the store holds each task's weights and reads need no solver."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gtdella_jax.core.learners.method import Method
from gtdella_jax.core.numerics import take
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Common
from gtdella_jax.driver.runtime.batching import PADDING, frozen
from gtdella_jax.driver.runtime.compiling import compiled

# After the library moves, a call estimates again this many tasks for each that it was given, which
# keeps pace with the rounds of `shrinkage`, and at least enough to leave no small library behind.
_FOR_EACH, _AT_LEAST = 6, 256


def each(model: Model, function: Callable, shared: Any, rows: np.ndarray, *own: Any) -> Any:
    """`function(shared, task, *own)` for the tasks at these rows, with `own` stacked."""

    def fetch(places: np.ndarray) -> tuple:
        tasks = model.tasks.summed(np.where(places == PADDING, PADDING, rows[places]))
        return tasks, *take(own, places)

    return model.compute.each(_spread(function), shared, fetch, len(rows), model.d)


def prior(model: Model) -> Any:
    """What the task step needs of the model's library."""
    return jax.device_get(_programs(model.method)[0](model.features, model.library))


def estimated(model: Model, rows: np.ndarray) -> Model:
    """The model with these tasks' estimates made under its library."""
    if not len(rows):
        return model
    method, descriptors = model.method, model.descriptors
    if not descriptors.scales:
        return model.put(rows, estimate=each(model, method.estimate, prior(model), rows), lag=0)
    names = model.tasks.names(rows)
    clues = jax.tree.map(lambda x: x.astype(model.compute.dtype), descriptors.clues(names))
    found = each(model, _informed(method.estimate, method.informed), prior(model), rows, clues)
    if model.has_prior:
        found = descriptors.narrowed(names, found, model.common.newcomer)
    return model.put(rows, estimate=found, lag=0)


@functools.cache
def _spread(function: Callable) -> Callable:
    return lambda shared, given: function(shared, *given)


@functools.cache
def _informed(estimate: Callable, informed: Callable) -> Callable:
    return lambda prior, task, clue: estimate(informed(prior, clue), task)


def moved(model: Model) -> Model:
    """A model whose library has just changed, with what queries need of that library."""
    method, every = model.method, np.arange(len(model.tasks))
    shared = prior(model)
    newcomer = each(model, method.estimate, shared, np.array([PADDING]))
    mean, basis, used = _programs(method)[1](shared)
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


@functools.lru_cache(64)
def _programs(method: Method) -> tuple[Callable, Callable]:
    return compiled(method.prior), compiled(method.parts)

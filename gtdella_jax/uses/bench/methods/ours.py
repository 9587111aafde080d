"""This package's methods: the default as users get it, and the paper's."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import ella
from gtdella_jax.core.ella.online import Library
from gtdella_jax.core.numerics import take
from gtdella_jax.driver import learn
from gtdella_jax.driver.logs import Logs, from_arrays
from gtdella_jax.driver.model import Model, predict
from gtdella_jax.errors import TaskError
from gtdella_jax.uses.bench.methods import streaming
from gtdella_jax.uses.bench.methods.linear import each, moments
from gtdella_jax.uses.bench.protocol import Between, Method, Task


def as_logs(tasks: Task) -> Logs:
    """Stacked tasks, with their slots as ids."""
    rows, mask = tasks.rows, tasks.rows.mask
    owners = np.nonzero(mask)[0]
    return from_arrays(
        task=tasks.slot[owners],
        obs=tasks.obs[mask],
        reward=rows.reward[mask],
        next_obs=tasks.next_obs[mask],
        terminated=((rows.discount == 0) & (tasks.gamma[:, None] > 0))[mask],
        truncated=~np.roll(rows.follows, -1, 1)[mask],
        ratio=rows.ratio[mask],
        gamma=tasks.gamma[owners],
        missing="",
    )


def _fit(model: Model | None, tasks: Task) -> Model:
    # A simulator's rows may well be the same as earlier ones.
    return (
        learn.update(model, as_logs(tasks), allow_repeats=True)
        if model
        else learn.fit(as_logs(tasks))
    )


def _adapt(model: Model, task: Task) -> np.ndarray:
    name, has_rows = str(task.slot), bool(task.rows.mask.any())
    try:
        if has_rows and name not in model.tasks:
            model = learn.adapt(model, as_logs(take(task, None)))
        return predict(model, name, task.asked, allow_new=not has_rows)
    except TaskError:
        return np.full(len(task.asked), np.nan)


def in_features(task: Task) -> Task:
    """With its features in place of its states."""
    return task._replace(obs=task.rows.phi, next_obs=task.rows.next_phi, asked=task.asked_phi)


def _fit_features(model: Model | None, tasks: Task, trace_decay: float) -> Model:
    tasks = in_features(tasks)
    return (
        _fit(model, tasks)
        if model
        else learn.fit(as_logs(tasks), "identity", trace_decay=trace_decay)
    )


def _library_mean(mean: np.ndarray | None, tasks: Task, trace_decay: float) -> np.ndarray:
    """The mean stays as the training tasks left it."""
    return _fit_features(None, tasks, trace_decay).common.newcomer.theta if mean is None else mean


def quadratic(task: Task, trace_decay: Any) -> ella.Quadratic:
    """The task's J."""
    return learn.quadratic(moments(task.rows, trace_decay), jnp.zeros_like(task.start))


def arrived(
    library: Library | None, tasks: ella.Quadratic, k: int, mu: Any, lam: Any, slots: Any = None
) -> Library:
    """The library after one online pass."""
    library = ella.online.init(tasks.target.shape[1], k) if library is None else library
    return ella.online.stream(library, tasks, None, slots, mu, lam)[0]


def coded(library: Library, own: ella.Quadratic, mu: Any) -> Array:
    """θ from equation 4."""
    mu, _ = ella.penalties(library.sums, mu)
    return library.basis @ ella.solve_code(library.basis, own, mu).code


@jax.jit
def _stream(
    library: Library | None, tasks: Task, k: int, lam_share: Any, trace_decay: Any
) -> Library:
    losses = each(lambda task: quadratic(task, trace_decay), tasks)
    return arrived(library, losses, k, None, lam_share * losses.metric.diagonal(0, 1, 2).mean())


@jax.jit
def _code(library: Library, task: Task, trace_decay: Any) -> Array:
    return task.asked_phi @ coded(library, quadratic(task, trace_decay), None)


METHODS = {
    "paper": Method(_code, _stream, {"lam_share": Between(1e-7, 1), "k": [5]}),
    "shrinkage": Method(lambda model, task: _adapt(model, in_features(task)), _fit_features),
    "default": Method(_adapt, _fit),
    **{
        f"{name}+library": dataclasses.replace(method, learn=_library_mean)
        for name, method in streaming.METHODS.items()
    },
}

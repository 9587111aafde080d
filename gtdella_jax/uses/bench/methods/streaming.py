"""Learners that take one row at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.numerics import take
from gtdella_jax.core.td.learners import LEARNERS, Learner
from gtdella_jax.uses.bench.protocol import Between, Method, Task, with_settings

STEP_SIZES = Between(2**-11, 4)


def online(make: Callable[..., Any], **grid: Sequence[Any]) -> Method:
    """The method that runs `make(step_size, **other settings)` along each new task's rows.

    `make` returns an object with `init(theta)` and `step(state, row)`, whose state has a `theta`,
    as in `td.learners`. If it has a `run(state, rows)` of its own, that is called in place of
    `step`, on rows whose `mask` marks those that it may use. Step sizes are divided by the
    features' mean squared length.
    """

    def relative(task: Task, step_size: Any, **others: Any) -> Any:
        if "aux_step_size" in others:
            others["aux_step_size"] = _divided(others["aux_step_size"], task.power)
        return make(_divided(step_size, task.power), **others)

    return _one_pass(relative, make, {"step_size": STEP_SIZES} | grid)


def _one_pass(learner: Callable[..., Any], make: Callable[..., Any], grid: Any) -> Method:
    def curve(start: Any, task: Task, counts: Array, **settings: Any) -> Array:
        task = task._replace(start=task.start if start is None else start)
        return _along(learner(task, **settings), task, counts)

    def values(start: Any, task: Task, step_size: Any, **others: Any) -> Array:
        return curve(start, task, task.rows.mask.sum()[None], step_size=step_size, **others)[0]

    return Method(jax.jit(with_settings(values, 3, make, 1)), None, grid, 16, curve)


def streamed(learner: Any, task: Task) -> Array:
    """The values after one pass."""
    return _along(learner, task, task.rows.mask.sum()[None])[0]


def _along(learner: Any, task: Task, counts: Array) -> Array:
    """The values after each of these rising counts of rows."""
    start = learner.init(task.start)
    if getattr(type(learner), "run", Learner.run) is not Learner.run:
        thetas = jax.lax.map(lambda n: learner.run(start, task.given(n, False).rows).theta, counts)
        return thetas @ task.asked_phi.T

    def step(i: Array, state: Any) -> Any:
        return learner.step(state, take(task.rows, i))[0]

    def advance(state: Any, span: tuple[Array, Array]) -> tuple[Any, Array]:
        state = jax.lax.fori_loop(*span, step, state)
        return state, state.theta

    counts = jax.lax.cummax(counts.clip(0, task.rows.mask.sum()))
    return jax.lax.scan(advance, start, (jnp.append(0, counts[:-1]), counts))[1] @ task.asked_phi.T


def _divided(step_size: Any, by: Array) -> Any:
    if isinstance(step_size, optax.GradientTransformation):
        return step_size
    return (lambda step: step_size(step) / by) if callable(step_size) else step_size / by


def _gtd0(task: Task, step_size: Any, aux_step_size: Any) -> Learner:
    # Its θ moves with the square of the features' scale, and its h is a running mean.
    return td.learners.gtd0(_divided(step_size, task.power**2), aux_step_size)


_GTD0_GRID = {"step_size": Between(2**-8, 2**7), "aux_step_size": [1 / 64]}
METHODS = {name: online(make) for name, make in LEARNERS.items()} | {
    "gtd0": _one_pass(_gtd0, td.learners.gtd0, _GTD0_GRID)
}

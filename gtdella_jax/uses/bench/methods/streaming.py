"""Learners that take one row at a time."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.numerics import take
from gtdella_jax.core.td.learners import LEARNERS
from gtdella_jax.uses.bench.protocol import Between, Method, Task

_STEP_SIZES = Between(2**-11, 4)


def online(make: Callable[..., Any], **grid: Sequence[Any]) -> Method:
    """The method that runs `make(step_size, **other settings)` along each new task's rows.

    `make` returns an object with `init(theta)` and `step(state, row)`, whose state has a `theta`,
    as in `td.learners`. Step sizes are divided by the features' mean squared length.
    """

    def values(start: Any, task: Task, step_size: Any, **others: Any) -> Array:
        if "aux_step_size" in others:
            others["aux_step_size"] = _divided(others["aux_step_size"], task.power)
        learner = make(_divided(step_size, task.power), **others)
        return streamed(learner, task._replace(start=task.start if start is None else start))

    # Its settings are those that `make` names after the step size.
    ours, theirs = (list(inspect.signature(x).parameters.values()) for x in (values, make))
    values.__signature__ = inspect.Signature(ours[:3] + theirs[1:])  # type: ignore[attr-defined]
    return Method(jax.jit(values), grid={"step_size": _STEP_SIZES} | grid, block=16)


def streamed(learner: Any, task: Task) -> Array:
    """The values after one pass."""

    def advance(i: Array, state: Any) -> Any:
        return learner.step(state, take(task.rows, i))[0]

    found = jax.lax.fori_loop(0, task.rows.mask.sum(), advance, learner.init(task.start))
    return task.asked_phi @ found.theta


def _divided(step_size: Any, by: Array) -> Any:
    return (lambda step: step_size(step) / by) if callable(step_size) else step_size / by


@jax.jit
def _gtd0(start: Any, task: Task, step_size: Any, aux_step_size: Any) -> Array:
    # Its θ moves with the square of the features' scale, and its h is a running mean.
    learner = td.learners.gtd0(_divided(step_size, task.power**2), aux_step_size)
    return streamed(learner, task._replace(start=task.start if start is None else start))


METHODS = {name: online(make) for name, make in LEARNERS.items()} | {
    "gtd0": Method(_gtd0, None, {"step_size": Between(2**-8, 2**7), "aux_step_size": [1 / 64]}, 16)
}

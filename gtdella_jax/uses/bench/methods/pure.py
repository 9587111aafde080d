"""Any learner of many tasks as a method, through its `init`, `step` and `value`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core.numerics import take
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.bench.methods.streaming import STEP_SIZES
from gtdella_jax.uses.bench.protocol import Method, Task, takes, with_settings


def lifelong(make: Callable[..., Any], **grid: Sequence[Any]) -> Method:
    """The method that runs the learner `make(obs_size, tasks, **settings)`, as `gj.lifelong` is.

    The learner has `init(key)`, `step(state, task, steps)` and `value(state, task, obs)`. For a
    task that has not joined the library, the rows so far go to a copy of the state, through its
    `adapt` if it has one. A setting with no grid keeps its default, and a `step_size` with neither
    is tuned.
    """

    def made(task: Task, slots: int, settings: dict[str, Any]) -> Any:
        learner = make(task.obs.shape[-1], slots, **settings)
        for name in (x for x in ("init", "step", "value") if not hasattr(learner, x)):
            raise SettingError(f"a learner needs init, step and value, and this one has no {name}")
        return learner

    def learn(library: Any, tasks: Task, slots: int, **settings: Any) -> Any:
        learner = made(tasks, slots, settings)
        state, seen = library or (
            learner.init(jax.random.key(tasks.seed[0])),
            jnp.zeros(slots, bool),
        )
        return _after(learner.step, state, tasks), seen.at[tasks.slot].set(True)

    def values(library: Any, task: Task, slots: int, **settings: Any) -> Array:
        (state, seen), learner, one = library, made(task, slots, settings), take(task, None)
        add = getattr(learner, "adapt", learner.step)
        is_new = ~seen[task.slot] & task.rows.mask.any()
        state = jax.lax.cond(is_new, lambda: _after(add, state, one), lambda: state)
        return learner.value(state, task.slot, task.asked)

    usual: dict[str, Any] = {}
    for name, x in takes(make).items():
        if type(x.default) is int:  # so that other values for it stay whole numbers
            usual[name] = [x.default]
        elif name == "step_size" and x.default is x.empty:
            usual[name] = STEP_SIZES
    values, learn = (jax.jit(with_settings(x, 3, make, 2)) for x in (values, learn))
    return Method(values, learn, usual | grid)


def _after(step: Callable[..., Any], state: Any, tasks: Task) -> Any:
    try:
        found = step(state, tasks.slot, tasks.steps)
    except jax.errors.JAXTypeError as error:
        error.add_note("A learner runs under jax.jit. For plain NumPy, write a bench.Method.")
        raise
    same: Any = jax.tree.structure(state)
    if not (type(found) is tuple and len(found) == 2 and same == jax.tree.structure(found[0])):
        raise SettingError("a learner's step must return the state and anything else, such as None")
    return found[0]


def makes_lifelong(make: Callable[..., Any]) -> bool:
    """Whether it makes a learner of many tasks, and not one of `td.learners`' kind."""
    return list(inspect.signature(make).parameters)[1:2] == ["tasks"]

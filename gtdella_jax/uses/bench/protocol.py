"""What a method is, and what it is given."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gtdella_jax.core import td


class Task(NamedTuple):
    """One task, or several on a leading axis.

    Attributes:
        rows: Its transitions in the domain's features. Those that it has so far come first, and
            `rows.mask` marks them. The rest are zeros.
        obs, next_obs: The same rows' states.
        asked, asked_phi: The states whose values are wanted, and their features.
        gamma: The discount.
        start: The weights that learners customarily start from, which are usually zeros.
        seed: A whole number, for a method that needs random ones.
        slot: Its number among a seed's tasks, from 0, by which a library can know it again.
    """

    rows: td.Transitions
    obs: Any
    next_obs: Any
    asked: Any
    asked_phi: Any
    gamma: Any
    start: Any
    seed: Any
    slot: Any = None

    @property
    def steps(self) -> td.Steps:
        """The rows in their states' own columns, as a learner's `step` takes them."""
        rows = self.rows
        return td.Steps(self.obs, rows.reward, self.next_obs, rows.discount, rows.ratio, rows.mask)

    @property
    def power(self) -> Any:
        """The features' mean squared length, to which step sizes and ridges can be relative."""
        return (self.asked_phi**2).sum(-1).mean()

    def given(self, count: Any, latest: bool) -> "Task":
        """One task with only this many of its first rows, or of its latest."""
        length = self.rows.mask.sum()
        first = jnp.maximum(length - count, 0) if latest else 0
        return self.between(first, first + count)

    def between(self, first: Any, last: Any) -> "Task":
        """One task with only its rows from `first` up to `last`."""
        places, count = jnp.arange(len(self.obs)), jnp.minimum(last, self.rows.mask.sum()) - first

        def kept(column: Any) -> Any:
            column = column if isinstance(first, int) and not first else jnp.roll(column, -first, 0)
            mask = (places < count).reshape(-1, *[1] * (column.ndim - 1))
            return jnp.where(mask, column, jnp.zeros_like(column))

        rows, obs, next_obs = jax.tree.map(kept, (self.rows, self.obs, self.next_obs))
        rows = rows._replace(follows=rows.follows & (places > 0))
        return self._replace(rows=rows, obs=obs, next_obs=next_obs)


class Between(NamedTuple):
    """An axis of a grid, which gets its share of the tuning budget, evenly spaced in logs."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Method:
    """A way to find values. Each function gets those of the settings that it names.

    A function under `jax.jit` is vmapped over seeds and settings on a GPU, and spread over devices.
    Any other is called in a loop, with NumPy arrays.

    Attributes:
        values: `(library, task, **settings)` gives the values of one new task's `asked` states.
        learn: `(library, tasks, **settings)` gives a library from stacked tasks. Its first argument
            is None for the training tasks, and the earlier library when more tasks arrive.
        grid: For each setting, the values to try, or a `Between`.
        block: How many tasks `values` is vmapped over on a CPU. A long loop of small steps gains.
        curve: `(library, task, counts, **settings)` gives `values` after each count of the task's
            first rows, for a method under `jax.jit` that can do so in one pass.
    """

    values: Callable[..., Any]
    learn: Callable[..., Any] | None = None
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    block: int | None = None
    curve: Callable[..., Any] | None = None

    def has(self, setting: str) -> bool:
        """Whether it names this setting."""
        return setting in {*self.grid, *takes(self.values), *takes(self.learn)}


def is_jitted(function: Callable | None) -> bool:
    """Whether one of a method's functions is to be traced."""
    return isinstance(function, jax.stages.Wrapped)


def takes(function: Any) -> dict[str, inspect.Parameter]:
    """The parameters after the library and the tasks."""
    return dict(list(inspect.signature(function).parameters.items())[2:]) if function else {}


def accepts(function: Any, setting: str) -> bool:
    """Whether one of a method's functions is to be given this setting."""
    named = takes(function)
    return setting in named or any(x.kind is x.VAR_KEYWORD for x in named.values())


def with_settings(function: Callable, own: int, make: Callable, skipped: int) -> Callable:
    """The function, taking after its `own` parameters those that `make` has after `skipped`."""
    ours, theirs = (list(inspect.signature(x).parameters.values()) for x in (function, make))
    function.__signature__ = inspect.Signature(ours[:own] + theirs[skipped:])  # type: ignore[attr-defined]
    return function

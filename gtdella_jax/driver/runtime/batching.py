"""Between arrays of any length on the host and the few fixed shapes that jitted code takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gtdella_jax.core.numerics import is_key
from gtdella_jax.driver.runtime.compiling import unshared

T = TypeVar("T")

# In a list of rows, this one is padding.
PADDING = -1
ROWS_A_CALL, _FEWEST_ROWS = 2**13, 2**6


def power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << (int(n) - 1).bit_length()


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """A list of rows, filled up to this size."""
    return np.concatenate([rows, np.full(size - len(rows), PADDING)])


def runs(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """A list of rows in runs of at most this size."""
    return (rows[first : first + size] for first in range(0, len(rows), size))


def stacked(parts: Iterable[Any]) -> Any:
    """Pytrees of equal shapes, on a leading axis."""
    return jax.tree.map(lambda *leaves: _library(leaves[0]).stack(leaves), *parts)


def joined(parts: Iterable[T]) -> T:
    """Stacked results, end to end."""
    return jax.tree.map(lambda *leaves: _library(leaves[0]).concatenate(leaves), *parts)


def _library(leaf: Any) -> Any:
    return jnp if is_key(leaf) else np


def in_runs(function: Callable[..., T], shared: Any, obs: np.ndarray, *others: np.ndarray) -> T:
    """A jitted `function(shared, obs, *others)` on any number of rows, through a few shapes."""
    shared = unshared(shared)

    def call(start: int) -> T:
        run, *rest = (x[start : start + ROWS_A_CALL] for x in (obs, *others))
        spare = max(power_of_two(len(run)), _FEWEST_ROWS) - len(run)
        found = function(
            shared,
            *(
                np.concatenate([x, np.zeros((spare, *x.shape[1:]), x.dtype)]) if spare else x
                for x in (run, *rest)
            ),
        )
        return jax.tree.map(lambda x: np.asarray(x, float)[: len(run)], found)

    return joined(map(call, range(0, len(obs) or 1, ROWS_A_CALL)))


def assign(stacked: T, rows: np.ndarray, values: T) -> None:
    """Write the first of the stacked values, which may be padded, in place at these rows."""
    for target, source in zip(jax.tree.leaves(stacked), jax.tree.leaves(values), strict=True):
        target[rows] = np.asarray(source)[: len(rows)]


def frozen(tree: T) -> T:
    """A pytree on the host, whose arrays can no longer be written."""

    def freeze(leaf: np.ndarray) -> np.ndarray:
        array = np.asarray(leaf)
        array.flags.writeable = False
        return array

    return jax.tree.map(freeze, tree)

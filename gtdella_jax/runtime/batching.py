"""Between arrays of any length on the host and the few fixed shapes that jitted code takes."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import jax
import numpy as np

T = TypeVar("T")

# In a list of rows, this one is padding.
PADDING = -1


def power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << (int(n) - 1).bit_length()


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """A list of rows, filled up to this size."""
    return np.concatenate([rows, np.full(size - len(rows), PADDING)])


def runs(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """A list of rows in runs of at most this size."""
    return (rows[first : first + size] for first in range(0, len(rows), size))


def joined(parts: Iterable[T]) -> T:
    """Stacked results, end to end."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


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

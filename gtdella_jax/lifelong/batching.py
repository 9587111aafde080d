"""Between per-task records on the host and the few fixed shapes that jitted code takes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << (int(n) - 1).bit_length()


def stack(records: Sequence[T], size: int | None = None) -> T:
    """Stack pytrees on a new leading axis, padded with zeros to `size`."""

    def stacked(*leaves: np.ndarray) -> np.ndarray:
        first = np.asarray(leaves[0])
        block = np.zeros((size or len(leaves), *first.shape), first.dtype)
        for i, leaf in enumerate(leaves):
            block[i] = leaf
        return block

    return jax.tree.map(stacked, *records)


def unstack(block: T, count: int) -> list[T]:
    """The first `count` rows as read-only pytrees. Each owns its memory, so none pins the rest."""
    leaves, structure = jax.tree.flatten(block)
    leaves = [np.asarray(leaf) for leaf in leaves]
    return [
        jax.tree.unflatten(structure, [frozen(leaf[i]) for leaf in leaves]) for i in range(count)
    ]


def frozen(array: Any) -> Any:
    """A read-only copy on the host."""
    copy = np.array(array)
    copy.flags.writeable = False
    return copy


def zeros(make: Callable[[], T]) -> T:
    """Read-only zeros that take no memory, in the shapes that `make` would give."""
    shapes = jax.eval_shape(make)
    return jax.tree.map(lambda like: np.broadcast_to(np.zeros((), like.dtype), like.shape), shapes)

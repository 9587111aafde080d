"""Between per-task records on the host and the few fixed shapes that jitted code takes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

_BATCH_NUMBERS = 2**21


def capacity(d: int) -> int:
    """The most tasks in one call: their d × d matrices take about 16 MB each way."""
    return int(np.clip(_BATCH_NUMBERS // d**2, 1, 256))


def power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << (int(n) - 1).bit_length()


def batches(items: Sequence[T], d: int) -> Iterator[tuple[Sequence[T], int]]:
    """Cut items into runs, each with the size to pad it to. There are at most three sizes."""
    most = capacity(d)
    size = next(size for size in (1, min(32, most), most) if len(items) <= size or size == most)
    for start in range(0, len(items), size):
        yield items[start : start + size], size


def stack(records: Sequence[T], size: int | None = None) -> T:
    """Stack pytrees on a new leading axis, padded with zeros to `size`."""

    def stacked(*leaves: np.ndarray) -> np.ndarray:
        first = np.asarray(leaves[0])
        block = np.zeros((size or len(leaves), *first.shape), first.dtype)
        np.stack(leaves, out=block[: len(leaves)])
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


def zeros(shapes: T) -> T:
    """Read-only zeros that take no memory, in the shapes that `jax.eval_shape` gave."""
    return jax.tree.map(lambda like: np.broadcast_to(np.zeros((), like.dtype), like.shape), shapes)


def map_tasks(function: Callable[[Any], T], records: Sequence[Any], d: int) -> T:
    """Apply a function of stacked records to all of them, and stack the results on the host."""
    return joined([function(stack(run, size)) for run, size in batches(records, d)], len(records))


def joined(parts: Sequence[T], count: int) -> T:
    """Batches' results end to end on the host, without the last one's padding."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)

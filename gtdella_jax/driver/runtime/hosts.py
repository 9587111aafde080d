"""One call over several processes, each of which keeps its own tasks.

Inside `together`, these functions span the processes of `jax.distributed`, and all must call them.
Elsewhere this process works alone, and they cost nothing.
"""

import contextlib
import contextvars
import json
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from gtdella_jax.driver.runtime.batching import power_of_two
from gtdella_jax.driver.runtime.digest import digest
from gtdella_jax.errors import LogsError

T = TypeVar("T")
_TOGETHER = contextvars.ContextVar("together", default=False)


@contextlib.contextmanager
def together(wanted: bool = True) -> Iterator[None]:
    """Work with the other hosts, or alone, for the length of the block."""
    token = _TOGETHER.set(wanted and jax.process_count() > 1)
    try:
        yield
    finally:
        _TOGETHER.reset(token)


def count() -> int:
    """How many hosts share the work."""
    return jax.process_count() if _TOGETHER.get() else 1


def index() -> int:
    """This one's place among them."""
    return jax.process_index() if _TOGETHER.get() else 0


def first(tree: T) -> T:
    """The first host's pytree. All must have the same shapes."""
    require_same([np.shape(leaf) for leaf in jax.tree.leaves(tree)])
    return jax.tree.map(lambda leaf: leaf[0], _gathered(tree)) if count() > 1 else tree


def total(tree: T) -> T:
    """The sum of every host's pytree."""
    return jax.tree.map(lambda x: x.sum(0, x.dtype), _gathered(tree)) if count() > 1 else tree


def gather(data: Any) -> list[Any]:
    """Every host's plain data, of any size."""
    if count() == 1:
        return [data]
    text = np.frombuffer(json.dumps(data).encode(), np.uint8)
    # A few lengths are then all that the transfer is compiled for.
    size = power_of_two(max(_gathered(np.array(len(text))).max(), 256))
    texts = _gathered(np.pad(text, (0, size - len(text)), constant_values=ord(" ")))
    return [json.loads(x.tobytes()) for x in texts]


def anywhere(condition: Any) -> bool:
    """Whether it holds on any host."""
    return any(gather(bool(condition)))


def agree(job: Any) -> bool:
    """Whether all the hosts have the same job."""
    return count() == 1 or len(set(gather(digest(job).hex()))) == 1


def require_same(job: Any, what: str = "settings") -> None:
    """Refuse, on every host, unless they do."""
    if not agree(job):
        raise LogsError(f"the hosts' {what} differ; give every host the same ones")


def _gathered(tree: T) -> T:
    from jax.experimental import multihost_utils

    with jax.enable_x64(True):
        return multihost_utils.process_allgather(jax.tree.map(np.asarray, tree))

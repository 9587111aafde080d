"""One call over several processes, each of which keeps its own tasks."""

import json
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from gtdella_jax.driver.runtime.batching import power_of_two
from gtdella_jax.driver.runtime.digest import digest
from gtdella_jax.errors import LogsError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This process's `index` among `size`. By default it works alone."""

    index: int = 0
    size: int = 1

    @classmethod
    def of_all_hosts(cls) -> "Team":
        """The processes of `jax.distributed`."""
        return cls(jax.process_index(), jax.process_count())

    def first(self, tree: T) -> T:
        """The first process's pytree. All must call it, with the same shapes."""
        if self.size == 1:
            return tree
        self.require_same([np.shape(leaf) for leaf in jax.tree.leaves(tree)])
        return jax.tree.map(lambda leaf: leaf[0], _gathered(tree))

    def total(self, tree: T) -> T:
        """The sum of every process's pytree. All must call it."""
        if self.size == 1:
            return tree
        return jax.tree.map(lambda leaf: leaf.sum(0, leaf.dtype), _gathered(tree))

    def mean(self, tree: T) -> T:
        """The mean of every process's pytree, which may hold plain numbers. It is one message."""
        if self.size == 1:
            return tree
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
        flat = _gathered(np.concatenate([x.ravel() for x in leaves], dtype=float)).mean(0)
        parts = np.split(flat, np.cumsum([x.size for x in leaves]))
        return jax.tree.unflatten(
            structure,
            [
                x.reshape(like.shape).astype(like.dtype)
                for x, like in zip(parts, leaves, strict=False)
            ],
        )

    def gather(self, data: Any) -> list[Any]:
        """Every process's plain data, of any size."""
        if self.size == 1:
            return [data]
        text = np.frombuffer(json.dumps(data).encode(), np.uint8)
        # A few lengths are then all that the transfer is compiled for.
        size = power_of_two(max(_gathered(np.array(len(text))).max(), 256))
        return [
            json.loads(x.tobytes())
            for x in _gathered(np.pad(text, (0, size - len(text)), constant_values=ord(" ")))
        ]

    def agrees(self, job: Any) -> bool:
        """Whether all the processes have the same job."""
        return len(set(self.gather(digest(job).hex()))) == 1

    def require_same(self, job: Any, what: str = "settings") -> None:
        """Refuse, on every process, unless they do."""
        if not self.agrees(job):
            raise LogsError(f"the hosts' {what} differ; give every host the same ones")


def _gathered(tree: T) -> T:
    from jax.experimental import multihost_utils

    with jax.enable_x64(True):
        return multihost_utils.process_allgather(jax.tree.map(np.asarray, tree))

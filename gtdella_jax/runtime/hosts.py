"""One fit over several processes. Each reads the same logs, and keeps its share of the tasks."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from gtdella_jax.errors import LogsError
from gtdella_jax.runtime.digest import digest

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
        self.require_same([np.shape(leaf) for leaf in jax.tree.leaves(tree)])
        return jax.tree.map(lambda leaf: leaf[0], _gathered(tree))

    def total(self, tree: T) -> T:
        """The sum of every process's pytree. All must call it."""
        if self.size == 1:
            return tree
        return jax.tree.map(lambda leaf: leaf.sum(0, leaf.dtype), _gathered(tree))

    def require_same(self, job: Any) -> None:
        """Refuse, on every process, unless all have the same job."""
        digests = _gathered(np.frombuffer(digest(job), np.uint8))
        if (digests != digests[0]).any():
            raise LogsError("the hosts' logs or settings differ; give every host the same ones")


def _gathered(tree: T) -> T:
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(jax.tree.map(np.asarray, tree))

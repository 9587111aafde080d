"""One fit over several processes. Each reads the same logs, and keeps its share of the tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np

from gtdella_jax.errors import LogsError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This process's `index` among `size`, and the ids of all their tasks in order of arrival."""

    index: int
    size: int
    roster: Sequence[str]

    def total(self, tree: T) -> T:
        """The sum of every process's pytree. All must call it."""
        return jax.tree.map(lambda leaf: leaf.sum(0, leaf.dtype), _gathered(tree))

    def require_same(self, digest: bytes) -> None:
        """Refuse, on every process, unless all have the same digest of their input."""
        digests = _gathered(np.frombuffer(digest, np.uint8))
        if (digests != digests[0]).any():
            raise LogsError("the hosts' logs or settings differ; give every host the same ones")


def _gathered(tree: T) -> T:
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(jax.tree.map(np.asarray, tree))

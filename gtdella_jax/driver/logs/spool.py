"""Parsed rows, kept in memory while they are few and in a temporary file after that."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import jax
import numpy as np

T = TypeVar("T")

MEMORY_BYTES = 2**27


class Spool(Generic[T]):
    """A list of pytrees that can only grow, and be read from its start."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._entries: list[tuple[int, Any]] = []

    def append(self, tree: T) -> None:
        """Add one. Its arrays go to the file."""

        def store(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray):
                return leaf
            np.save(self._file, leaf, allow_pickle=False)
            return ...

        with self._lock:
            self._entries.append((self._file.seek(0, 2), jax.tree.map(store, tree)))

    def __iter__(self) -> Iterator[T]:
        for offset, outline in self._entries:
            with self._lock:
                self._file.seek(offset)
                tree = jax.tree.map(lambda x: np.load(self._file) if x is ... else x, outline)
            yield tree

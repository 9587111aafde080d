"""Saving a long call's work as it goes, so that it can resume after a kill."""

import contextlib
import os
import re
import time
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import jax
import numpy as np

from gtdella_jax._version import __version__
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.driver.runtime.digest import digest
from gtdella_jax.driver.runtime.progress import Monitor

T = TypeVar("T")

# A checkpoint, or the draft of one that a kill has left; and the sign of a folder made for them.
_OURS = re.compile(
    r"gtdella-[0-9a-f]{24}-\d+\.checkpoint|\.gtdella-.*\.checkpoint\.[0-9a-f]{8}\.tmp"
)
_MARKER = ".made-by-gtdella"


class Checkpoints(Monitor):
    """A `monitor` that saves to a folder at most `every` so many seconds.

    The same call on the same model and logs then resumes, with the same result. Any other call
    ignores what was saved. Leaving the `with` block without an error removes the checkpoints, and
    the folder if it was made for them. No other file is touched.
    """

    def __init__(self, folder: str | os.PathLike[str], every: float = 30.0) -> None:
        self._folder, self._every = Path(folder), every

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None and self._folder.is_dir():
            for path in self._folder.iterdir():
                if _OURS.fullmatch(path.name):
                    path.unlink(missing_ok=True)
            if [path.name for path in self._folder.iterdir()] == [_MARKER]:
                (self._folder / _MARKER).unlink()
                self._folder.rmdir()

    def begin(self, job: Any) -> None:
        self._job, self._key, self._stage = job, "", 0
        self._due = time.monotonic() + self._every

    def start(self, stage: str, total: int) -> int:
        self._stage += 1
        if not (self._folder.is_dir() and self._path.exists()):
            return 0
        with self._path.open("rb") as file:
            return int(np.load(file))

    def restore(self, like: T) -> T:
        with self._path.open("rb") as file:
            np.load(file)
            return jax.tree.map(lambda _: np.load(file), like)

    def reached(self, done: int, state: Any) -> None:
        if (began := time.monotonic()) < self._due:
            return
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(mode=0o700)
            (self._folder / _MARKER).touch()
        with replacing(self._path) as file:
            for leaf in (done, *jax.tree.leaves(state)):
                np.save(file, leaf, allow_pickle=False)
        # However large the state, saving it takes a small share of the time.
        ended = time.monotonic()
        self._due = ended + (self._every and max(self._every, 10 * (ended - began)))

    @property
    def _path(self) -> Path:
        # Most calls end before their first checkpoint, and never need the key.
        self._key = self._key or digest((__version__, self._job)).hex()[:24]
        return self._folder / f"gtdella-{self._key}-{self._stage}.checkpoint"

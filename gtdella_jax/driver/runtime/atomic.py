"""Writing a file so that a crash or a full disk leaves the previous one whole."""

import contextlib
import glob
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

# The files that this process is writing, for one that must exit at once to remove.
DRAFTS: set[Path] = set()


@contextlib.contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A new file that takes `path`'s place and permissions if the block ends without an error.

    It also removes the drafts that killed writers of this path have left. A `private` file is
    for its owner alone.
    """
    path = path.resolve()
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with contextlib.suppress(OSError), _held(left, wait=False):
            left.unlink()
    with _draft(path) as draft:
        with draft.open("wb") as file:
            if private:
                draft.chmod(0o600)
            elif path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def lock(path: Path) -> Any:
    """The lock under which a file is changed. A thread that holds it may take it again."""
    import filelock  # here, for it loads asyncio

    real = path.resolve()
    return filelock.FileLock(real.with_name(f".{real.name}.lock"), is_singleton=True)


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """An empty file beside the path, which other writers leave alone while the block runs."""
    while True:
        DRAFTS.add(draft := path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp"))
        try:
            with _held(draft, wait=True):
                if draft.exists():  # or another writer removed it before it was held
                    yield draft
                    return
        finally:
            draft.unlink(missing_ok=True)
            DRAFTS.discard(draft)


@contextlib.contextmanager
def _held(path: Path, wait: bool) -> Iterator[None]:
    """A lock that ends with its process. Windows needs none, for it removes no open file."""
    if sys.platform == "win32":
        path.touch()
        yield
        return
    import fcntl

    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            if not wait:  # a writer goes on without, on a file system that has no locks
                raise
        yield

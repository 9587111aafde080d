"""A model's memory as a second file beside it, which only its owner can read.

The model's header has a hash of the memory, and the memory's has the same. A save writes the new
memory under another name, then the model, and then renames the memory. So whenever it is killed,
one of the two names holds the memory of the model that is there.
"""

import contextlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gtdella_jax.core.network.training import Training
from gtdella_jax.driver.logs import Rows
from gtdella_jax.driver.logs.steps import pick
from gtdella_jax.driver.model.memory import Kept, Memory
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.driver.runtime.digest import digest
from gtdella_jax.errors import ModelFileError

_FORMAT = "gtdella-memory"


def places(model: Path) -> tuple[Path, Path]:
    """The memory's file, and its name while the model is being written."""
    model = model.resolve()
    return model.with_name(f"{model.name}.memory"), model.with_name(f".{model.name}.memory.next")


@contextlib.contextmanager
def saving(memory: Memory | None, model: Path, present: str | None) -> Iterator[str | None]:
    """Gives the hash, for the block to write the model. `present` is that of the model on disk."""
    final, following = places(model)
    if final.exists() and _identity(final) is None and final.stat().st_size:
        with final.open("rb") as file:
            if _FORMAT.encode() not in file.read(400):
                raise ModelFileError(
                    f"{final} exists and is not a memory, so it will not be replaced"
                )
    if present and _identity(following) == present:
        following.replace(final)
    identity = _write(memory, following) if memory and memory.tasks else None
    yield identity
    if identity:
        following.replace(final)
    else:  # the rows of the model that was here must not outlive it
        final.unlink(missing_ok=True)
        following.unlink(missing_ok=True)


def read(model: Path, identity: str) -> Memory | None:
    """The memory with this hash, if it is beside the model."""
    final, following = places(model)
    # A save that is under way may rename it between any two looks.
    for path in (final, following, final):
        with (
            contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
            path.open("rb") as file,
            np.lib.npyio.NpzFile(file) as archive,
        ):
            if (header := json.loads(archive["header"].tobytes()))["identity"] == identity:
                return built(header, dict(archive))
    return None


def _write(memory: Memory, path: Path) -> str:
    kept, training = list(memory.tasks.values()), memory.training
    timed = [own.rows.time is not None for own in kept]
    every = (
        x.rows if has else x.rows._replace(time=0 * x.rows.reward)
        for x, has in zip(kept, timed, strict=True)
    )
    arrays: dict[str, Any] = {
        name: np.concatenate(parts) for name, *parts in zip(Rows._fields, *every, strict=True)
    }
    arrays |= (
        {f"weights.{name}": np.asarray(x) for name, x in training.weights.items()}
        if training
        else {}
    )
    header = {
        "format": _FORMAT,
        "tasks": [
            [name, len(x.rows.reward), x.whole, has]
            for (name, x), has in zip(memory.tasks.items(), timed, strict=True)
        ],
        "words": [[j, list(texts.items())] for j, texts in memory.words.items()],
        "gained": memory.gained,
        "training": training and [np.asarray(x).tolist() for x in training[1:]],
    }
    header["identity"] = identity = digest((header, arrays)).hex()
    with replacing(path, private=True) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return identity


def built(header: dict, arrays: Mapping[str, np.ndarray]) -> Memory:
    """The memory that a file's header and arrays describe."""
    rows, tasks, done, training = Rows(*(arrays[name] for name in Rows._fields)), {}, 0, None
    for name, count, whole, timed in header["tasks"]:
        own = pick(rows, np.s_[done : done + count])
        tasks[name], done = Kept(own if timed else own._replace(time=None), whole), done + count
    if header["training"]:
        weights = {name[8:]: x for name, x in arrays.items() if name.startswith("weights.")}
        paths, *age = header["training"]
        training = Training(weights, np.array(paths), *np.array(age, np.float32))  # type: ignore[arg-type]
    return Memory(
        tasks, {j: dict(texts) for j, texts in header["words"]}, header["gained"], training
    )


def _identity(path: Path) -> str | None:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return json.loads(archive["header"].tobytes())["identity"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None

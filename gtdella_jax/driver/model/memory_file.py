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

import jax
import numpy as np

from gtdella_jax.core.network.training import Training
from gtdella_jax.driver.logs import Rows
from gtdella_jax.driver.logs.steps import pick
from gtdella_jax.driver.model.history import End, History
from gtdella_jax.driver.model.memory import Kept, Memory
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.driver.runtime.digest import digest
from gtdella_jax.errors import ModelFileError

_FORMAT = "gtdella-memory"


def places(model: Path) -> tuple[Path, Path]:
    """The memory's file, and its name while the model is being written."""
    model = model.resolve()
    return model.with_name(f"{model.name}.memory"), model.with_name(f".{model.name}.memory.next")


@contextlib.contextmanager
def saving(model: Model, path: Path, present: str | None) -> Iterator[str | None]:
    """Gives the hash, for the block to write the model. `present` is that of the model on disk."""
    final, following = places(path)
    if final.exists() and _identity(final) is None and final.stat().st_size:
        with final.open("rb") as file:
            if _FORMAT.encode() not in file.read(400):
                raise ModelFileError(
                    f"{final} exists and is not a memory, so it will not be replaced"
                )
    if present and _identity(following) == present:
        following.replace(final)
    memory = model.memory if model.memory and model.memory.tasks else None
    identity = _write(memory, model.ends, following) if model.keeps_rows else None
    yield identity
    if identity:
        following.replace(final)
    else:  # the rows of the model that was here must not outlive it
        final.unlink(missing_ok=True)
        following.unlink(missing_ok=True)


def read(
    model: Path, identity: str, history: History | None
) -> tuple[Memory | None, dict[str, End]] | None:
    """The memory and the tasks' ends with this hash, if they are beside the model."""
    final, following = places(model)
    # A save that is under way may rename it between any two looks.
    for path in (final, following, final):
        with (
            contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
            path.open("rb") as file,
            np.lib.npyio.NpzFile(file) as archive,
        ):
            if (header := json.loads(archive["header"].tobytes()))["identity"] == identity:
                arrays = dict(archive)
                memory = built(header, arrays) if "tasks" in header else None
                return memory, _ends(header["ends"], arrays, history)
    return None


def _write(memory: Memory | None, ends: Mapping[str, End], path: Path) -> str:
    header, arrays = _described(memory) if memory else ({}, {})
    header = {"format": _FORMAT, "ends": list(ends)} | header
    columns = zip(*map(jax.tree.leaves, ends.values()), strict=True)
    arrays |= {f"ends.{i}": np.array(column) for i, column in enumerate(columns)}
    header["identity"] = identity = digest((header, arrays)).hex()
    with replacing(path, private=True) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return identity


def _ends(names: list[str], arrays: Mapping[str, np.ndarray], history: History | None) -> dict:
    like: Any = [0, history.blank, 0, 0, 0, 0] if history else [0]
    outline: Any = jax.tree.structure(End(*like))
    columns = [arrays[f"ends.{i}"] for i in range(outline.num_leaves)] if names else []
    return {name: outline.unflatten(own) for name, *own in zip(names, *columns, strict=True)}


def _described(memory: Memory) -> tuple[dict[str, Any], dict[str, Any]]:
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
        "tasks": [
            [name, len(x.rows.reward), x.whole, has]
            for (name, x), has in zip(memory.tasks.items(), timed, strict=True)
        ],
        "words": [[j, list(texts.items())] for j, texts in memory.words.items()],
        "gained": memory.gained,
        "training": training and [np.asarray(x).tolist() for x in training[1:]],
    }
    return header, arrays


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

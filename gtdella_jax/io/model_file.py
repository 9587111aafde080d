"""The model file: an npz of plain arrays and a JSON header. Nothing in it is pickled."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from gtdella_jax._version import __version__
from gtdella_jax.errors import InputError, ModelFileError
from gtdella_jax.io.atomic import replacing
from gtdella_jax.io.settings import build, describe
from gtdella_jax.lifelong import Model, Task
from gtdella_jax.lifelong.columns import Columns
from gtdella_jax.lifelong.compute import Compute
from gtdella_jax.lifelong.model import on_model
from gtdella_jax.logs.repeats import Visit
from gtdella_jax.status import Status

FORMAT = "gtdella-model"
VERSION = 1


@on_model
def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model to exactly this path. If that fails, an existing file stays whole."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "dtype": model.compute.dtype,
        "trace_decay": model.trace_decay,
        "columns": dataclasses.asdict(model.columns),
        "features": describe("features", model.features),
        "method": describe("method", model.method),
        "tasks": [
            {
                "id": name,
                "gamma": task.gamma,
                "terminates": task.terminates,
                "visits": task.visits,
                "status": task.status.name,
                "member": task.member,
                "contributes": task.contribution is not None,
            }
            for name, task in model.tasks.items()
        ],
    }
    try:
        with replacing(Path(path).expanduser()) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in _entries(model, json.dumps(header)):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array, allow_pickle=False)
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}") from None


def _entries(model: Model, header: str) -> Iterator[tuple[str, np.ndarray]]:
    """One array at a time, so that saving does not double the memory."""
    yield "header", np.frombuffer(header.encode(), np.uint8)
    for keys, leaf in jax.tree.leaves_with_path(model.library):
        yield _name("library", keys), leaf
    for part in ("moments", "state", "contribution"):
        trees = [tree for task in model.tasks.values() if (tree := getattr(task, part))]
        leaves = [jax.tree.leaves(tree) for tree in trees]
        for i, (keys, _) in enumerate(jax.tree.leaves_with_path(trees[0]) if trees else ()):
            yield _name(part, keys), np.stack([own[i] for own in leaves])


def load_model(
    path: str | os.PathLike[str],
    *,
    features: Callable | None = None,
    optimizer: optax.GradientTransformation | None = None,
    device: str | None = None,
    devices: int = 1,
) -> Model:
    """Read a model, ready to predict and to go on learning.

    Args:
        path: A file from `save_model`.
        features: For a model fitted with your own feature function, that function. It is checked
            against outputs stored in the file.
        optimizer: For a model fitted with your own Optax optimiser, that optimiser. `update` and
            `adapt` need it; `predict` does not.
        device, devices: Where the model is to run, as for `fit`.
    """
    compute = Compute(device, devices)
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise KeyError("format")
            if header["version"] > VERSION:
                raise ModelFileError(
                    f"{path} has format version {header['version']}, but this release reads up "
                    f"to {VERSION}; upgrade gtdella-jax"
                )
            compute = dataclasses.replace(compute, dtype=header["dtype"])
            with compute.scope():
                feature_map, method = (
                    build(part, header[part], optimizer, features)
                    for part in ("features", "method")
                )
                columns = Columns(**header["columns"])
                model = Model(
                    feature_map, columns, method, None, {}, compute, header["trace_decay"]
                )
                return _filled(model, header["tasks"], archive)
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        NotImplementedError,
    ) as error:
        raise ModelFileError(f"{path} is not a gtdella model, or is damaged ({error})") from None


def change_model(
    path: str | os.PathLike[str], change: Callable[[Model], Model], **loading: Any
) -> Model:
    """Load a model, save `change(model)` in its place, and return that.

    Other processes' changes to the file wait for this one, so none is lost. `loading` is for
    `load_model`.
    """
    import filelock  # here, for it loads asyncio

    real = Path(path).expanduser().resolve()
    if not real.is_file():
        raise ModelFileError(f"cannot read {path}: there is no such file")
    with filelock.FileLock(real.with_name(f".{real.name}.lock")):
        model = load_model(path, **loading)
        if (changed := change(model)) is not model:
            save_model(changed, path)
    return changed


def is_model_file(path: Path) -> bool:
    """Whether this is a model file of any version, by its header."""
    try:
        with zipfile.ZipFile(path) as archive:
            return FORMAT.encode() in archive.read("header.npy")
    except (OSError, zipfile.BadZipFile, KeyError):
        return False


def _filled(model: Model, listed: Sequence[Any], archive: Mapping[str, np.ndarray]) -> Model:
    def read(part: str, template: Any, *leading: int) -> Any:
        def checked(keys: tuple, like: np.ndarray) -> np.ndarray:
            array = archive[_name(part, keys)]
            if (array.shape, array.dtype) != ((*leading, *like.shape), like.dtype):
                raise ValueError(f"{_name(part, keys)} has the wrong shape or type")
            array.flags.writeable = False
            return array

        return jax.tree.map_with_path(checked, template)

    def each(part: str, template: Any, count: int) -> Iterator[Any]:
        leaves, structure = jax.tree.flatten(read(part, template, count))
        for i in range(count):
            yield jax.tree.unflatten(structure, [leaf[i, ...] for leaf in leaves])

    library, state, contribution = model.empty
    moments = each("moments", model.blank_task().moments, len(listed))
    states = each("state", state, len(listed))
    contributions = each("contribution", contribution, sum(x["contributes"] for x in listed))
    tasks = {
        entry["id"]: Task(
            gamma=entry["gamma"],
            terminates=entry["terminates"],
            visits=tuple(Visit(*visit) for visit in entry["visits"]),
            status=Status[entry["status"]],
            member=entry["member"],
            moments=next(moments),
            state=next(states),
            contribution=next(contributions) if entry["contributes"] else None,
        )
        for entry in listed
    }
    return model.changed(read("library", library), tasks)


def _name(part: str, keys: tuple) -> str:
    return f"{part}.{jax.tree_util.keystr(keys, simple=True, separator='.')}"

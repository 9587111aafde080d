"""The model file: an npz of plain arrays and a JSON header. Nothing in it is pickled."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from gtdella_jax import td
from gtdella_jax._version import __version__
from gtdella_jax.errors import InputError, ModelFileError, SettingError
from gtdella_jax.features import MAPS
from gtdella_jax.io.atomic import replacing
from gtdella_jax.lifelong import METHODS, SOLVERS, Model, Task
from gtdella_jax.lifelong.batching import stack, unstack
from gtdella_jax.lifelong.compute import Compute
from gtdella_jax.lifelong.model import on_model
from gtdella_jax.status import Status

FORMAT = "gtdella-model"
VERSION = 1
_KINDS: dict[str, Mapping[str, type]] = {"features": MAPS, "method": METHODS, "solver": SOLVERS}


@on_model
def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model to exactly this path. If that fails, an existing file stays whole."""
    tasks = model.tasks.values()
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "dtype": model.compute.dtype,
        "obs_dim": model.obs_dim,
        "obs_names": model.obs_names,
        "features": _describe("features", model.features),
        "method": _describe("method", model.method),
        "tasks": [
            [name, task.gamma, task.endings, task.status.name, task.member, bool(task.contribution)]
            for name, task in model.tasks.items()
        ],
    }
    contributions = [task.contribution for task in tasks if task.contribution]
    arrays = {
        "library": model.library,
        "moments": stack([task.moments for task in tasks]) if tasks else None,
        "state": stack([task.state for task in tasks]) if tasks else None,
        "contribution": stack(contributions) if contributions else None,
    }
    named = {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(arrays)}
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    try:
        with replacing(Path(path).expanduser()) as file:
            np.savez(file, header=text, allow_pickle=False, **named)
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}") from None


def load_model(
    path: str | os.PathLike[str],
    *,
    optimizer: optax.GradientTransformation | None = None,
    device: str | None = None,
    devices: int = 1,
) -> Model:
    """Read a model, ready to predict and to go on learning.

    Args:
        path: A file from `save_model`.
        optimizer: For a model fitted with your own Optax optimiser, that optimiser. Code is
            never stored, so `update` and `adapt` need it again; `predict` does not.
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
                return _assemble(header, archive, optimizer or _ABSENT, compute)
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    except ModelFileError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is not a gtdella model, or is damaged ({error})") from None


def is_model_file(path: Path) -> bool:
    """Whether this is a model file of any version, by its header."""
    try:
        with zipfile.ZipFile(path) as archive:
            return FORMAT.encode() in archive.read("header.npy")
    except (OSError, zipfile.BadZipFile, KeyError):
        return False


def _assemble(
    header: Any, archive: Mapping[str, np.ndarray], optimizer: Any, compute: Compute
) -> Model:
    features = _build("features", header["features"], optimizer)
    method = _build("method", header["method"], optimizer)
    d, listed = features.size(header["obs_dim"]), header["tasks"]
    library, state, contribution = method.empty(d, compute.dtype)

    def read(part: str, template: Any, *leading: int) -> Any:
        def checked(keys: tuple, like: np.ndarray) -> np.ndarray:
            array = archive[_name(keys)]
            if (array.shape, array.dtype) != ((*leading, *like.shape), like.dtype):
                raise ValueError(f"{_name(keys)} has the wrong shape or type")
            return array

        return jax.tree.map_with_path(checked, {part: template})[part]

    def each(part: str, template: Any, count: int) -> Iterator[Any]:
        return iter(unstack(read(part, template, count), count) if count else ())

    moments, states = (
        each("moments", td.empty_moments(d), len(listed)),
        each("state", state, len(listed)),
    )
    contributions = each("contribution", contribution, sum(entry[-1] for entry in listed))
    tasks = {}
    for name, gamma, endings, status, member, contributes in listed:
        arrays = next(moments), next(states), next(contributions) if contributes else None
        tasks[name] = Task(gamma, endings, Status[status], member, *arrays)
    names = header["obs_names"] and tuple(header["obs_names"])
    return Model(
        features, header["obs_dim"], names, method, read("library", library), tasks, compute
    )


def _name(keys: tuple) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")


def _describe(field: str, value: Any) -> Any:
    """A setting as JSON."""
    if field == "optimizer":
        return None if value is None else "custom"
    if field not in _KINDS:
        return value
    names = {kind: name for name, kind in _KINDS[field].items()}
    if type(value) not in names:
        raise InputError(f"a model with your own {field} ({type(value).__name__}) cannot be saved")
    settings = {
        f.name: _describe(f.name, getattr(value, f.name)) for f in dataclasses.fields(value)
    }
    return {"kind": names[type(value)], **settings}


def _build(field: str, value: Any, optimizer: Any) -> Any:
    """The inverse of `_describe`."""
    if field == "optimizer":
        return None if value is None else optimizer
    if field not in _KINDS:
        return value
    settings = {name: _build(name, value[name], optimizer) for name in value if name != "kind"}
    return _KINDS[field][value["kind"]](**settings)


def _ask_for_optimizer(*args: Any, **kwargs: Any) -> Any:
    raise SettingError("this model uses your own optimiser; pass it to load_model as optimizer=")


_ABSENT = optax.GradientTransformation(_ask_for_optimizer, _ask_for_optimizer)

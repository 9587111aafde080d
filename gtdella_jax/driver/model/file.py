"""The model file: an npz of plain arrays and a JSON header. Nothing in it is pickled."""

import collections
import contextlib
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

from gtdella_jax._version import __version__
from gtdella_jax.core.network.support import Support
from gtdella_jax.driver.logs.pace import Pace
from gtdella_jax.driver.logs.repeats import Visit
from gtdella_jax.driver.logs.timing import Clock
from gtdella_jax.driver.model import memory_file, schema, settings
from gtdella_jax.driver.model.columns import Columns
from gtdella_jax.driver.model.descriptors import Descriptors, Scale
from gtdella_jax.driver.model.history import History
from gtdella_jax.driver.model.memory import Growth
from gtdella_jax.driver.model.migrations import migrate
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.target import Target
from gtdella_jax.driver.runtime.atomic import lock, replacing
from gtdella_jax.driver.runtime.batching import frozen
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import InputError, ModelFileError

# What NumPy and zipfile raise on a file that is cut, foreign or encrypted.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError


@on_model
def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model to exactly this path. If that fails, an existing file stays whole.

    Its memory, if it has one, goes to the same name with ".memory" after it.
    """
    target = Path(path).expanduser()
    paired = model.keeps_rows or any(x.exists() for x in memory_file.places(target))
    try:
        with contextlib.ExitStack() as stack:
            identity = None
            if paired:
                stack.enter_context(lock(target))
                present = (_header(target) or {}).get("memory")
                identity = stack.enter_context(memory_file.saving(model, target, present))
            with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
                for name, array in _arrays(model, identity):
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, array, allow_pickle=False)
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}") from None


def _arrays(model: Model, memory: str | None) -> Iterator[tuple[str, np.ndarray]]:
    """One group at a time, so that saving does not double the memory."""
    parameters, columns = dict[str, np.ndarray](), model.tasks.columns
    header = {
        "format": schema.FORMAT,
        "version": schema.VERSION,
        "written_by": __version__,
        "dtype": model.compute.dtype,
        "trace_decay": model.trace_decay,
        "fading": model.fading,
        "columns": {key: getattr(model.columns, name) for key, name in schema.COLUMNS.items()}
        | {"labels": [list(texts.items()) for texts in model.columns.labels]},
        "features": settings.describe(model.features, "features", parameters),
        "method": settings.describe(model.method, "method", parameters),
        "tasks": list(model.tasks),
        "visits": columns.visits.tolist(),
        "words": columns.words.tolist(),
        "clocks": dict(model.clocks),
        "descriptors": {key: getattr(model.descriptors, x) for key, x in schema.DESCRIPTORS.items()}
        | {"arrays": list(model.descriptors.arrays)},
        "target": model.target and _described(model.target, parameters),
        "history": model.history
        and {key: getattr(model.history, name) for key, name in schema.HISTORY.items()},
        "limits": model.limits,
        "masked": model.allowed is not None,
        "estimated": True,
        "growth": model.growth,
        "memory": memory,
    }
    yield "header", np.frombuffer(json.dumps(header).encode(), np.uint8)
    yield from parameters.items()
    yield from ((f"descriptors.{name}", x) for name, x in model.descriptors.arrays.items())
    yield from ((schema.name(x), getattr(columns, field)) for field, x in schema.TASKS.items())
    for group, entries in schema.entries(model.method).items():
        if group in schema.STACKS:
            yield f"{group}.written", (written := getattr(columns, group).written)
            values = getattr(columns, group).take(np.flatnonzero(written))
        else:
            values = getattr(model, group)
        names = map(schema.name, jax.tree.leaves(entries))
        yield from zip(names, jax.tree.leaves(values), strict=True)


def _described(target: Target, parameters: dict[str, np.ndarray]) -> dict[str, Any]:
    return {key: getattr(target, name) for key, name in schema.TARGET.items()} | {
        "function": target.policy is not None,
        "support": settings.describe(target.support, "support", parameters),
    }


def _with_functions(
    model: Model, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], given: Mapping
) -> Model:
    """With its target and its mask, whose functions no file holds."""
    if header["masked"]:
        model = dataclasses.replace(model, allowed=given["allowed"])
    if not (found := header["target"]):
        return model
    target = Target(
        policy=given["policy"] if found["function"] else None,
        support=Support(*settings.build(found["support"], arrays, given)),
        **{name: found[key] for key, name in schema.TARGET.items()},
    )
    return dataclasses.replace(model, target=target)


def read(
    path: str | os.PathLike[str], compute: Compute, given: Mapping[str, Any], remembering: bool
) -> Model:
    """The model in a file of any released version. One from an older may lack its estimates.

    `given` is as for `settings.build`.
    """
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] != schema.FORMAT:
                raise KeyError("format")
            if header["version"] > schema.VERSION:
                raise ModelFileError(
                    f"{path} has format version {header['version']}, but this release reads up "
                    f"to {schema.VERSION}; upgrade gtdella-jax"
                )
            arrays = collections.ChainMap[str, np.ndarray]({}, archive)  # type: ignore[arg-type]
            migrate(header, arrays)
            if header["version"] != schema.VERSION:
                raise ValueError(f"no release wrote format version {header['version']}")
            compute = dataclasses.replace(compute, dtype=header["dtype"])
            with compute.scope():
                features, method = (
                    settings.build(header[x], arrays, given) for x in ("features", "method")
                )
            columns = Columns(**{x: header["columns"][key] for key, x in schema.COLUMNS.items()})
            columns = dataclasses.replace(columns, labels=list(map(dict, columns.labels)))
            empty = Model.empty(features, columns, method, compute, header["trace_decay"])
            model = _with_functions(_filled(empty, header, arrays), header, arrays, given)
            if remembering and "rows" in header:  # the memory of a version that had no such file
                return dataclasses.replace(model, memory=memory_file.built(header["rows"], arrays))
        if not (remembering and header["memory"]):
            return model
        found = memory_file.read(Path(path).expanduser(), header["memory"], model.history)
        if (
            found is None
            and (_header(Path(path).expanduser()) or header)["memory"] != header["memory"]
        ):
            return read(path, compute, given, remembering)  # it was saved again meanwhile
        return dataclasses.replace(model, memory=found[0], ends=found[1]) if found else model
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    except InputError:
        raise
    except (*_DAMAGE, MemoryError) as error:
        raise ModelFileError(f"{path} is not a gtdella model, or is damaged ({error})") from None


def _filled(model: Model, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Model:
    def checked(entries: Any, blank: Any, *leading: int) -> Any:
        def one(entry: str, like: np.ndarray) -> np.ndarray:
            array = arrays[schema.name(entry)]
            if (array.shape, array.dtype) != ((*leading, *like.shape), like.dtype):
                raise ValueError(f"{schema.name(entry)} has the wrong shape or type")
            return frozen(array)

        return jax.tree.map(one, entries, blank)

    groups, tasks = schema.entries(model.method), model.tasks.including(header["tasks"])
    blanks = {field: schema.zeros(entry, {}, "") for field, entry in schema.TASKS.items()}
    visits = np.fromiter((tuple(Visit(*x) for x in own) for own in header["visits"]), object)
    words = np.fromiter((x if x is None else tuple(x) for x in header["words"]), object)
    small = checked(schema.TASKS, blanks, len(tasks))
    tasks = tasks.put(np.arange(len(tasks)), visits=visits, words=words, **small)
    for group in schema.STACKS:
        if len(rows := np.flatnonzero(checked(f"{group}.written", np.False_, len(tasks)))):
            blank = getattr(tasks.columns, group).blank
            tasks = tasks.put(rows, **{group: checked(groups[group], blank, len(rows))})
    common = checked(groups["common"], model.common) if header["estimated"] else model.common
    library = checked(groups["library"], model.library)
    clocks = {name: Clock(Pace(*pace), *rest) for name, (pace, *rest) in header["clocks"].items()}
    fading, described, past = float(header["fading"]), header["descriptors"], header["history"]
    descriptors = dataclasses.replace(
        Descriptors(**{name: described[key] for key, name in schema.DESCRIPTORS.items()}),
        scales=[Scale(*scale) for scale in described["scales"]],
        arrays={name: arrays[f"descriptors.{name}"] for name in described["arrays"]},
    )
    return dataclasses.replace(
        model,
        growth=Growth(*header["growth"]) if header["growth"] else None,
        library=library,
        common=common,
        tasks=tasks,
        fading=fading,
        clocks=clocks,
        descriptors=descriptors,
        history=past and History(**{name: past[key] for key, name in schema.HISTORY.items()}),
        limits=tuple(header["limits"]),
    )


def is_model_file(path: Path) -> bool:
    """Whether this is a model file of any version, by its header."""
    return _header(path) is not None


def _header(path: Path) -> dict[str, Any] | None:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
        return header if header["format"] == schema.FORMAT else None
    except (OSError, *_DAMAGE):
        return None

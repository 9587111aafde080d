"""Files, folders, data frames and Minari datasets as sheets."""

import contextlib
import importlib
import io
import itertools
import json
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from gtdella_jax.driver.logs.roles import PARTS
from gtdella_jax.errors import LogsError, TaskWarning
from gtdella_jax.uses.read import delimited, layouts, spreadsheets
from gtdella_jax.uses.read.delimited import Needs
from gtdella_jax.uses.read.sheet import Sheet, natural

_TEXT = (".csv", ".tsv")
_PARQUET = (".parquet", ".pq")
_HDF5 = (".h5", ".hdf5")
_BINARY = (*_PARQUET, *_HDF5, ".npz", ".xlsx")
_REFUSED = (".pkl", ".pickle", ".pt", ".npy", ".xls", ".ods", ".zip", ".json", ".jsonl")


def expand(source: Any) -> tuple[list[Any], bool]:
    """The single sources in a list or a folder, and whether it was one."""
    if isinstance(source, list | tuple):
        found = [each for part in source for each in expand(part)[0]]
        paths = [each.resolve() for each in found if isinstance(each, Path)]
        if len(set(paths)) < len(paths):
            raise LogsError(f"{max(paths, key=paths.count)} is given twice")
        if not found:
            raise LogsError("there are no logs to read")
        return found, True
    if not isinstance(source, str | os.PathLike):
        return [source], False
    path = Path(source).expanduser()
    if not path.is_dir() or _minari_data(path):
        return [path], False
    entries = sorted(
        (x for x in path.iterdir() if x.name[0] not in ".~"), key=lambda x: natural(x.name)
    )
    known = (*_TEXT, *_BINARY)
    logs = [x for x in entries if _minari_data(x) or (x.is_file() and _kind(x) in known)]
    if not logs:
        raise LogsError(f"{path} holds no CSV, TSV, xlsx, Parquet, npz, HDF5 or Minari logs")
    if others := [x.name for x in entries if x not in logs]:
        warnings.warn(f"{path}: not read as logs: {', '.join(others)}", TaskWarning, stacklevel=3)
    return list(logs), True


def sheets(source: Any, needs: Needs, number: int = 0) -> Iterator[Sheet]:
    """One source's rows, some at a time. Arrays with no task take the `number` as their id."""
    for sheet in _sheets(source, needs, number):
        if not sheet.is_recording:
            sheet = spreadsheets.without_totals(sheet, needs)
            sheet = spreadsheets.with_dates_named(sheet)
        yield sheet if needs.shared is None else spreadsheets.stacked(sheet, needs.shared)


def _sheets(source: Any, needs: Needs, number: int) -> Iterator[Sheet]:
    if isinstance(source, pd.DataFrame):
        if isinstance(source.index, pd.DatetimeIndex) and not source.index.name:
            source = source.rename_axis(None if "date" in source.columns else "date")
        elif source.index.dtype == object and source.index.names == [None]:  # it may say "Total"
            source = source.rename_axis("index")
        named = [name for name in source.index.names if name and name not in source.columns]
        yield _from_frame(source.reset_index(named) if named else source, "the table", "")
    elif hasattr(source, "iterate_episodes"):
        with _reading(source.id):
            arrays = _episodes(source)
        yield _from_arrays(arrays, source.id, source.id, needs)
    elif isinstance(source, Mapping) or hasattr(source, "dones"):  # or a replay buffer
        given = source if isinstance(source, Mapping) else vars(source)
        yield _from_arrays(given, "the arrays", str(number), needs)
    elif isinstance(source, Path):
        yield from _file(source, needs)
    else:
        raise LogsError(f"cannot read logs from a {type(source).__name__}")


def _file(path: Path, needs: Needs) -> Iterator[Sheet]:
    kind, stem = _kind(path), _uncompressed(path).stem
    if kind in _REFUSED:
        raise LogsError(f"{path}: {kind} files are not read; save it as CSV, xlsx, Parquet or npz")
    if not (path.is_dir() or kind in _BINARY):
        yield from delimited.read(path, stem, needs)
        return
    with _reading(path):
        if data := _minari_data(path):
            arrays, stem = _minari(data), data.resolve().parent.name
        elif kind in _PARQUET:
            yield from _parquet(path, stem)
            return
        elif kind == ".xlsx":
            yield from _workbook(path, stem, needs)
            return
        elif kind in _HDF5:
            with _extra("h5py", "hdf5").File(path, "r") as file:
                arrays = _group(file)
            stem = path.resolve().parents[1].name if stem == "main_data" else stem
        else:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
    yield _from_arrays(arrays, str(path), stem, needs)


def _workbook(path: Path, stem: str, needs: Needs) -> Iterator[Sheet]:
    """The one worksheet that has the header, read as the CSV that it would be saved as."""
    pages = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    found, failures = {}, []
    for name, page in pages.items():
        text = io.StringIO(page.to_csv(header=False, index=False), "")
        sheets = delimited.parse(text, str(path), stem, needs)
        try:
            found[name] = itertools.chain([next(sheets)], sheets)
        except LogsError as error:
            failures.append(error)
    if len(found) > 1:
        raise LogsError(f"{path} has logs in the worksheets {list(found)}; keep them in one")
    if not found:
        raise failures[0]
    return (replace(sheet, unit="row") for sheet in found.popitem()[1])


def _parquet(path: Path, stem: str) -> Iterator[Sheet]:
    with _extra("pyarrow.parquet", "parquet").ParquetFile(path) as file:
        done, size = 0, max(delimited.SHEET_CELLS // len(file.schema_arrow), 1)
        if not file.metadata.num_rows:
            raise LogsError(f"{path} has no rows")
        for batch in file.iter_batches(size):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield _from_frame(frame, str(path), stem, done)
            done += len(frame)


def _group(group: Any) -> dict[str, Any]:
    """An HDF5 group's arrays, less the bulky extras that simulators record."""
    for name in (name for name, item in group.items() if item is None):
        raise ValueError(f"{name!r} is a link to something that is not there")
    return {
        name: _group(item) if hasattr(item, "keys") else np.asarray(item[()])
        for name, item in group.items()
        if name not in ("infos", "metadata")
    }


def _minari(data: Path) -> layouts.Arrays:
    metadata = json.loads((data / "metadata.json").read_text(encoding="utf-8"))
    # Minari would otherwise import and run whatever environment the metadata names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise LogsError(f"{data} does not state its spaces; load it with Minari, and pass that")
    return _episodes(_extra("minari", "minari").MinariDataset(data))


def _episodes(dataset: Any) -> layouts.Arrays:
    arrays = layouts.from_episodes(map(vars, dataset.iterate_episodes()))
    return arrays | {"observation_space": dataset.observation_space}


def _from_arrays(arrays: Mapping[str, Any], source: str, stem: str, needs: Needs) -> Sheet:
    space = (arrays := dict(arrays)).pop("observation_space", None)
    try:
        layout = layouts.shown(arrays, needs.layout)
        columns = layouts.normalise(arrays, layout, needs.reward)
    except KeyError as error:
        raise LogsError(f"{source} lacks the array {error}") from None
    except ValueError as error:
        raise LogsError(f"{source}: {error}") from None
    sized = [columns[name] for name in (needs.reward, *columns) if np.ndim(columns.get(name, 0))]
    n = len(sized[0]) if sized else 0
    spread: dict[str, Any] = {}
    for name, value in columns.items():
        if value.ndim and len(value) != n:
            if name in (*needs.wanted, *PARTS):
                raise LogsError(f"{source}: {name} has {len(value)} rows, but others have {n}")
        elif n:
            spread |= _spread(name, value if value.ndim else np.broadcast_to(value, n))
    return replace(
        _from_frame(pd.DataFrame(spread), source, stem),
        is_recording=True,
        layout=layout,
        discrete=[f"obs_{j}" for j in layouts.discrete(space)],
    )


def _from_frame(frame: pd.DataFrame, source: str, stem: str, first: int = 0) -> Sheet:
    if frame.empty:
        raise LogsError(f"{source} has no rows")
    names, columns = list[str](), list[Any]()
    for name, column in frame.items():
        parts: Mapping[str, Any] = {str(name): column.array}
        if column.dtype == object and np.ndim(column.iloc[0]):
            try:
                parts = _spread(str(name), np.stack(column.tolist()))
            except ValueError:
                parts = {str(name): column.astype(str).array}
        names += parts.keys()
        columns += parts.values()
    cells = pd.DataFrame(dict(enumerate(columns)))
    return Sheet(source, stem, names, cells.set_axis(cells.index + first))


def _spread(name: str, value: np.ndarray) -> dict[str, np.ndarray]:
    """An array's columns: `name` if it is a plain one, or else `name_0`, `name_1`, …"""
    value = value.reshape(len(value), -1)
    if value.shape[1] == 1 and name not in ("obs", "next_obs"):
        return {name: value[:, 0]}
    return {f"{name}_{j}": column for j, column in enumerate(value.T)}


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in delimited.OPENERS else path


def _kind(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def _minari_data(path: Path) -> Path | None:
    found = (folder for folder in (path / "data", path) if (folder / "metadata.json").is_file())
    return next((folder for folder in found if folder.name == "data"), None)


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise LogsError(
            f"reading this needs {module.partition('.')[0]}; in a clone of gtdella-jax, run: "
            f'pip install ".[{extra}]"'
        ) from None


@contextlib.contextmanager
def _reading(source: object) -> Iterator[None]:
    """Report a library's failure to read a source."""
    try:
        yield
    except LogsError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        EOFError,
        ImportError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise LogsError(f"cannot read {source}: {reason}") from None

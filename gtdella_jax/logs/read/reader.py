"""Logs from files and sheets."""

import bisect
import dataclasses
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gtdella_jax.errors import InputError, LogsError, SettingError, TaskWarning
from gtdella_jax.logs import Chunk, Logs, labels
from gtdella_jax.logs.build import finished
from gtdella_jax.logs.census import take_census
from gtdella_jax.logs.checks import CellError
from gtdella_jax.logs.names import key, task_id
from gtdella_jax.logs.pairing import Pairing
from gtdella_jax.logs.read import matching
from gtdella_jax.logs.read.layouts import LAYOUTS
from gtdella_jax.logs.read.spool import Spool
from gtdella_jax.logs.roles import BY_FILE, ROLES, Roles
from gtdella_jax.logs.steps import Steps, check, concatenate, pick, require_alike
from gtdella_jax.logs.timing import arrange


def read_logs(source: Any, *, like: Any = None, **given: Any) -> Logs:
    """Read logs in chunks, and keep them in a temporary file if they are large.

    The keywords name the columns for the arguments of `from_arrays`. Of those left out, `action`,
    `behaviour` and `target` are not used, and the others are looked for under their own names.
    "" turns an optional one off.

    Args:
        source: A CSV or TSV file, which may be compressed with gzip, bzip2 or xz; a Parquet, npz
            or HDF5 file; a Minari dataset or its folder; a DataFrame; a dict of arrays; or a
            folder or list of those.
        gamma: One discount, a mapping by task, or the name of a column.
        task: A column, or ":file:" for each file's name. That is the default for a file with no
            task column, unless it is a lone CSV or Parquet file.
        obs: Names or patterns such as "sensor_*", in a list or with commas. By default `obs_0`,
            `obs_1`, … or `obs`. A column of words is a category.
        next_obs: Likewise. By default the `obs` names with `next_` before them; without such
            columns, the successor is the next row of the same task and episode.
        time_format: For dates that are not ISO 8601, such as "%d/%m/%Y %H:%M".
        layout: "gymnasium-vector" for next-step autoreset, or "scope-rl".
        like: A model, whose first logs' settings fill in those that are left out.
    """
    if like is not None and not (hasattr(like, "columns") and hasattr(like, "library")):
        raise InputError(f"like must be a model from fit or load_model, not {type(like).__name__}")
    for name in given.keys() - ROLES.keys():
        raise SettingError(f"unknown keyword {name!r}; use {', '.join(ROLES)} or like")
    given |= {name: str(x) for name, x in given.items() if isinstance(x, int) and name != "gamma"}
    if hasattr(given.get("gamma"), "to_dict"):
        given["gamma"] = given["gamma"].to_dict()
    inherited = {} if like is None else like.columns.reading
    roles = Roles(**{**inherited, **{name: x for name, x in given.items() if x is not None}})
    if roles.gamma is None:
        raise SettingError("give gamma, the discount")
    if roles.layout not in (None, *LAYOUTS):
        raise SettingError(f"unknown layout {roles.layout!r}; use {' or '.join(LAYOUTS)}")

    reading = _Reading(roles, like)
    pairing, chunks = Pairing(reading.numbers, roles.layout == "gymnasium-vector"), Spool[Chunk]()

    def paired() -> Iterator[Chunk]:
        for steps in reading.in_order(source):
            if steps is None:
                pairing.finish()
                continue
            for chunk in pairing.feed(steps):
                chunks.append(chunk)
                yield chunk

    logs = finished(chunks, take_census(paired()), pairing, reading.obs)
    _warn_of_lookalikes(reading.numbers, like.tasks if like else ())
    if (gaps := logs.dropped.get("gap in time", 0)) > max(logs.rows / 5, 10):
        problem = f"{gaps:,} rows were dropped at gaps in time; for uneven steps, give time as ''"
        warnings.warn(problem, TaskWarning, stacklevel=2)
    return dataclasses.replace(logs, labels=reading.texts, reading=reading.remembered)


def _warn_of_lookalikes(ids: Collection[str], known: Iterable[str]) -> None:
    """Ids stay as typed, so a slip in typing one makes another task."""
    first: dict[str, str] = {}
    for name in (*known, *ids):
        other = first.setdefault(labels.folded(name).strip(".,;"), name)
        if other != name and name in ids:
            problem = f"the ids {other!a} and {name!a} look alike, but are taken as two tasks"
            warnings.warn(problem, TaskWarning, stacklevel=3)
            return


class _Reading:
    """One pass over the sources, and what it has found."""

    def __init__(self, roles: Roles, like: Any) -> None:
        self._roles, self._like = roles, like
        self._places: list[tuple[str, Any]] = []
        self.numbers: dict[str, int] = {}
        self.obs: Sequence[str] = ()
        self.texts: dict[int, dict[float, str]] = {}
        self.remembered: dict[str, Any] = {}

    def in_order(self, source: Any) -> Iterator[Steps | None]:
        """Runs of steps in order of time, and None wherever trajectories cannot go on."""
        sheets = self._steps(source)
        first = next(sheets)
        sheets = itertools.chain([first], sheets)
        if first is None or first.time is None:
            return sheets
        return self._by_time(steps for steps in sheets if steps is not None)

    def _by_time(self, sheets: Iterable[Steps]) -> Iterator[Steps]:
        spool, keys = Spool[Steps](), []
        for steps in sheets:
            spool.append(steps)
            keys.append((steps.task, steps.episode, steps.time))
        starts = np.cumsum([0, *(len(task) for task, _, _ in keys)]).tolist()
        try:
            order, gap = arrange(list(self.numbers), *concatenate(keys))
        except CellError as error:
            i = bisect.bisect(starts, error.row) - 1
            source, index = self._places[i]
            raise LogsError(error.at(f"{source} {index[error.row - starts[i]]}")) from None
        if order is not None:
            yield pick(concatenate(list(spool))._replace(gap=gap), order)
            return
        for steps, span in zip(spool, itertools.pairwise(starts), strict=True):
            yield steps._replace(gap=gap[slice(*span)])

    def _steps(self, source: Any) -> Iterator[Steps | None]:
        from gtdella_jax.logs.read import sources  # here, so that only reading loads pandas

        roles, first, files = self._roles, None, dict[str, str]()
        task, reward = roles.task or "task", roles.reward or "reward"
        needs = sources.Needs(
            [task, reward], [task, roles.episode or "episode"], reward, roles.layout
        )
        each, several = sources.expand(source)
        for one in each:
            for sheet in sources.sheets(one, needs):
                own = matching.settled(roles, sheet, several)
                if (
                    own.task == BY_FILE
                    and files.setdefault(sheet.stem, sheet.source) != sheet.source
                ):
                    problem = f"{sheet.source} and {files[sheet.stem]} count as one task"
                    warnings.warn(problem, TaskWarning, stacklevel=2)
                if first is None:
                    self._begin(own, [sheet.is_text(name) for name in own.obs or ()])
                if list(map(key, own.obs or ())) != list(map(key, self.obs)):
                    raise LogsError(f"{sheet.source} observes {own.obs}, and others {self.obs}")
                columns = matching.columns(own, sheet, self.texts)
                try:
                    steps = check(columns, self.numbers, self.obs)
                    require_alike(first := first or pick(steps, np.arange(0)), steps)
                except CellError as error:
                    raise LogsError(error.at(sheet.where(error.row))) from None
                except LogsError as error:
                    raise LogsError(f"{sheet.source}: {error}") from None
                if own.time:
                    self._places.append((f"{sheet.source}, {sheet.unit}", sheet.cells.index))
                yield steps
            yield None

    def _begin(self, settled: Roles, is_text: list[bool]) -> None:
        self.obs, gamma = settled.obs or (), self._roles.gamma
        if self._like is not None and len(is_text) == self._like.obs_dim:
            is_text = [bool(texts) for texts in self._like.columns.labels]
        self.texts = {j: {} for j, text in enumerate(is_text) if text}
        if isinstance(gamma, Mapping):
            gamma = {task_id(name): float(value) for name, value in gamma.items()}
        elif not isinstance(gamma, str):
            gamma = np.asarray(gamma).item() if np.asarray(gamma).ndim == 0 else None
        # Later logs must have the columns that these had, or say that they do not.
        found = {part: name for part, name in vars(settled).items() if name and part != "task"}
        found |= {"gamma": gamma, "by_file": settled.task == BY_FILE}
        kept = vars(self._roles) | found
        self.remembered = {name: value for name, value in kept.items() if value is not None}

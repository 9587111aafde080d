"""Logs from files and sheets."""

import bisect
import dataclasses
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from gtdella_jax.errors import InputError, LogsError, SettingError, TaskWarning
from gtdella_jax.logs import Logs, labels, times
from gtdella_jax.logs.build import finished, spooled
from gtdella_jax.logs.checks import CellError
from gtdella_jax.logs.missing import Missing
from gtdella_jax.logs.names import key, task_id
from gtdella_jax.logs.pairing import Pairing
from gtdella_jax.logs.read import matching
from gtdella_jax.logs.read.layouts import LAYOUTS
from gtdella_jax.logs.roles import BY_FILE, LAST_ROW, PARTS, ROLES, Roles
from gtdella_jax.logs.spool import Spool
from gtdella_jax.logs.steps import Steps, check, pick, require_alike
from gtdella_jax.logs.timing import Arranged, Timeline


def read_logs(source: Any, *, like: Any = None, **given: Any) -> Logs:
    """Read logs in chunks, and keep them in a temporary file if they are large.

    The keywords name the columns for the arguments of `from_arrays`. Of those left out, `action`,
    `behaviour` and `target` are not used, and the others are looked for under their own names.
    "" turns an optional one off.

    Args:
        source: A text table, which may be compressed with gzip, bzip2 or xz; an xlsx, Parquet, npz
            or HDF5 file; a Minari dataset or its folder; a DataFrame; a dict of arrays; a
            Stable-Baselines3 replay buffer; or a folder or list of those. The columns of a text
            table with no header are named by position, from 1.
        gamma: One discount, a mapping by task, or the name of a column.
        task: One column or several, or ":file:" for each file's name. That is the default for a
            file with no task column, unless it is a lone table.
        reward: A column, or one number for every row.
        terminated: A column, or ":last:" if each task's or episode's last row is its end.
        obs: Names or patterns such as "sensor_*", in a list or with commas. By default `obs_0`,
            `obs_1`, … or `obs`. A column of words is a category.
        next_obs: Likewise. By default the `obs` names with `next_` before them; without such
            columns, the successor is the next row of the same task and episode.
        time: One column or several. By default `time` or `timestamp`, or else a column of dates.
        time_format: For dates that are not ISO 8601, such as "%d/%m/%Y %H:%M".
        step, missing: As for `from_arrays`.
        encoding: That of a text file, if it is not UTF-8.
        layout: "gymnasium-vector" for next-step autoreset, "gymnasium-same-step" or "scope-rl".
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
    if inherited.get("terminated") == LAST_ROW and given.get("terminated") is None:
        raise SettingError(
            f"the model's first logs all ran to their end; give terminated as {LAST_ROW} if these "
            f"do too, or as '' if they are still running"
        )
    roles = Roles(**{**inherited, **{name: x for name, x in given.items() if x is not None}})
    if roles.gamma is None:
        raise SettingError("give gamma, the discount")
    if roles.layout not in (None, *LAYOUTS):
        raise SettingError(f"unknown layout {roles.layout!r}; use {' or '.join(LAYOUTS)}")

    reading = _Reading(roles, like)
    pairing = Pairing(reading.numbers, autoreset := roles.layout == "gymnasium-vector")
    chunks, census = spooled(reading.in_order(source), pairing)
    # A reset step must not be taken for the row that later logs go on from.
    timing, missing = None if autoreset else reading.timing, reading.missing
    missing.rename({x: name for x in PARTS if isinstance(name := getattr(roles, x), str)})
    missing.report(len(reading.numbers), strict=like is None)
    logs = Logs(chunks, census, len(reading.obs), labels=reading.texts, timing=timing)
    logs = finished(logs, pairing, missing, reading.obs)
    _warn_of_lookalikes(reading.numbers, like.tasks if like else ())
    if (gaps := logs.dropped.get("gap in time", 0)) > max(logs.rows / 5, 10):
        problem = f"{gaps:,} rows were dropped at gaps in time; for uneven steps, give the step"
        warnings.warn(problem, TaskWarning, stacklevel=2)
    return dataclasses.replace(logs, reading=reading.remembered)


def _warn_of_lookalikes(ids: Collection[str], known: Iterable[str]) -> None:
    """Ids stay as typed, so a slip in typing one makes another task."""
    first: dict[str, str] = {}
    for name in (*known, *ids):
        other = first.setdefault(labels.folded(name).strip(".,;"), name)
        if other != name and name in ids:
            problem = f"the ids {other!a} and {name!a} look alike, but are taken as two tasks"
            warnings.warn(problem, TaskWarning, stacklevel=3)
            return


def _numbered(tables: Iterable[Steps]) -> Iterator[Steps]:
    done = 0
    for steps in tables:
        numbers = np.arange(done, done := done + len(steps.task), dtype=float)
        yield steps._replace(time=numbers, kind=np.zeros(len(numbers), np.int8))


class _Reading:
    """One pass over the sources, and what it has found."""

    def __init__(self, roles: Roles, like: Any) -> None:
        self._roles, self._like = roles, like
        self._places: list[tuple[str, Any]] = []
        self.numbers: dict[str, int] = {}
        self.obs: Sequence[str] = ()
        self.texts: dict[int, dict[float, str]] = {}
        self.remembered: dict[str, Any] = {}
        self.missing, self.timing = Missing(roles.missing), cast(Arranged | None, None)
        self._step = times.duration(roles.step)

    def in_order(self, source: Any) -> Iterator[Steps | None]:
        """Runs of steps in order of time, and None wherever trajectories cannot go on."""
        sheets = self._steps(source)
        first = next(sheets)
        sheets = itertools.chain([first], sheets)
        tables = (steps for steps in sheets if steps is not None)
        if first is not None and first.time is not None:
            self.timing = self._arranged(tables, self._step)
            return iter(self.timing)
        if self._roles.terminated != LAST_ROW:
            return sheets
        # The rows' numbers stand in for their times, to find each task's last.
        numbered = self._arranged(_numbered(tables), np.inf)
        return (steps._replace(time=None, kind=None) for steps in numbered)

    def _arranged(self, tables: Iterable[Steps], step: float | None) -> Arranged:
        spool, starts = Spool[Steps](), [0]
        for steps in tables:
            spool.append(steps)
            starts.append(starts[-1] + len(steps.task))
        last_ends = self._roles.terminated == LAST_ROW
        try:
            return Arranged(Timeline(spool, list(self.numbers), step, last_ends), {})
        except CellError as error:
            i = bisect.bisect(starts, error.row) - 1
            source, index = self._places[i]
            raise LogsError(error.at(f"{source} {index[error.row - starts[i]]}")) from None

    def _steps(self, source: Any) -> Iterator[Steps | None]:
        from gtdella_jax.logs.read import sources  # here, so that only reading loads pandas

        roles, first, files = self._roles, None, dict[str, str]()
        needs = sources.Needs.of(roles)
        each, several = sources.expand(source)
        for number, one in enumerate(each):
            own = None
            for sheet in sources.sheets(one, needs, number):
                own = own or matching.settled(roles, sheet, several)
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
                    steps = check(columns, self.numbers, self.missing, self.obs)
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
        step = {} if self._roles.step is None else {"step": self._step or ""}
        codes = self._roles.missing
        codes = codes if codes is None or isinstance(codes, str) else np.ravel(codes).tolist()
        kept = vars(self._roles) | found | step | {"missing": codes}
        self.remembered = {name: value for name, value in kept.items() if value is not None}

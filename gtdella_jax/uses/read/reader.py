"""Logs from files and sheets."""

import bisect
import dataclasses
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.build import Tally, finished, spooled
from gtdella_jax.driver.logs.checks import CellError
from gtdella_jax.driver.logs.missing import Missing
from gtdella_jax.driver.logs.names import key, shortened, task_id
from gtdella_jax.driver.logs.oddities import Peaks, warn_of_near_misses
from gtdella_jax.driver.logs.pairing import Pairing
from gtdella_jax.driver.logs.rhythm import Rhythm
from gtdella_jax.driver.logs.roles import BY_FILE, LAST_ROW, PARTS, ROLES, Roles
from gtdella_jax.driver.logs.spool import Spool
from gtdella_jax.driver.logs.steps import Steps, check, pick, require_alike
from gtdella_jax.driver.logs.timing import Arranged, Timeline
from gtdella_jax.errors import InputError, LogsError, Notice, SettingError, TaskWarning
from gtdella_jax.uses.read import matching
from gtdella_jax.uses.read.layouts import LAYOUTS

if TYPE_CHECKING:
    from gtdella_jax.uses.read.sheet import Sheet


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
            file with no task column, unless it is a lone table. ":columns:" reads a table with a
            column for each task, whose cells are by default both the state and the reward.
        reward: A column, or one number for every row.
        terminated: A column, or ":last:" if each task's or episode's last row is its end.
        obs: Names or patterns such as "sensor_*", in a list or with commas. By default `obs_0`,
            `obs_1`, … or `obs`, or else the reward, to which `fit` then adds its history. A column
            of words is a category.
        next_obs: Likewise. By default the `obs` names with `next_` before them; without such
            columns, the successor is the next row of the same task and episode.
        time: One column or several. By default `time` or `timestamp`, or else a column of dates.
        time_format: For dates that do not show their own, such as "%d/%m/%Y %H:%M"; or "number" for
            serial dates and Unix times that are to stay plain numbers.
        half_life, step, missing: As for `from_arrays`.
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
    given = {name: x for name, x in given.items() if x is not None}
    if given.keys() & {"gamma", "half_life"}:
        inherited = {name: x for name, x in inherited.items() if name not in ("gamma", "half_life")}
    roles = Roles(**{**inherited, **given})
    if roles.gamma is None and not roles.half_life:
        raise SettingError("give gamma, the discount, or else a half-life")
    if roles.layout not in (None, *LAYOUTS):
        raise SettingError(f"unknown layout {roles.layout!r}; use {' or '.join(LAYOUTS)}")

    reading = _Reading(roles, like)
    tables, tally = reading.in_order(source), reading.tally
    for name in (x for x in ("step", "time_format") if given.get(x) and not reading.timing):
        raise SettingError(f"{name} was given, but the logs have no time; name its column as time")
    pairing = Pairing(tally.numbers, autoreset := reading.first.layout == "gymnasium-vector")
    chunks, census = spooled(tables, pairing)
    tally.missing.rename({x: name for x in PARTS if isinstance(name := getattr(roles, x), str)})
    tally.missing.report(len(tally.numbers), strict=like is None)
    for j, counts in reading.spelling.counts.items():
        words = {word: count for word, count in counts.items() if word}
        warn_of_near_misses(words, f"{reading.obs[j]} labels", "are taken as two categories")
    if pairing.paid_resets:
        warnings.warn(
            f"{pairing.paid_resets:,} reset steps were dropped although they have a reward, as a "
            f"wrapper may give them. If the environments reset in the same step as an ending, give "
            f"the layout 'gymnasium-same-step'",
            Notice,
            stacklevel=2,
        )
    logs = Logs(
        chunks,
        census,
        len(reading.obs),
        labels=reading.spelling.texts,
        discrete=reading.discrete,
        stateless=reading.stateless,
        reading=reading.remembered,
        # A reset step must not be taken for the row that later logs go on from.
        timing=None if autoreset else reading.timing,
    )
    return finished(logs, pairing, tally, reading.obs)


def _numbered(tables: Iterable[Steps]) -> Iterator[Steps]:
    done = 0
    for steps in tables:
        numbers = np.arange(done, done := done + len(steps.task), dtype=float)
        yield steps._replace(
            time=numbers, kind=(zeros := np.zeros(len(numbers), np.int8)), offset=zeros
        )


class _Reading:
    """One pass over the sources, and what it has found. `first` are the first sheet's roles."""

    def __init__(self, roles: Roles, like: Any) -> None:
        self._rhythm = Rhythm.of(roles.step, roles.half_life, roles.gamma is not None)
        # Times that the user or the model counts in plain numbers must stay so.
        counted = bool(re.fullmatch(r"[\d.]+", str(roles.step or roles.half_life)))
        if like is not None:
            counted = next((not x.last["kind"] for x in like.clocks.values()), False)
        self._format = roles.time_format or ("number" if counted else None)
        self._roles, self._like, self.first = roles, like, roles
        self._places: list[Callable[[int], str]] = []
        self.tally = Tally({}, Missing(roles.missing), Peaks())
        self.spelling = matching.Spelling(orders={roles.order} if roles.order else set())
        self.obs: Sequence[str] = ()
        self.discrete: frozenset[int] = frozenset()
        self.timing: Arranged | None = None
        self.stateless = False

    def in_order(self, source: Any) -> Iterator[Steps | None]:
        """Runs of steps in order of time, and None wherever trajectories cannot go on."""
        sheets = self._steps(source)
        first = next(sheets)
        sheets = itertools.chain([first], sheets)
        tables = (steps for steps in sheets if steps is not None)
        if first is not None and first.time is not None:
            self.timing = self._arranged(tables, self._rhythm)
            return iter(self.timing)
        if self._roles.terminated != LAST_ROW:
            return sheets
        # The rows' numbers stand in for their times, to find each task's last.
        numbered = self._arranged(_numbered(tables), Rhythm(np.inf))
        return (steps._replace(time=None, kind=None, offset=None) for steps in numbered)

    def _arranged(self, tables: Iterable[Steps], rhythm: Rhythm) -> Arranged:
        spool, starts = Spool[Steps](), [0]
        for steps in tables:
            spool.append(steps)
            starts.append(starts[-1] + len(steps.task))
        last_ends = self._roles.terminated == LAST_ROW
        try:
            return Arranged(Timeline(spool, list(self.tally.numbers), rhythm, last_ends), {})
        except CellError as error:
            i = bisect.bisect(starts, error.row) - 1
            raise LogsError(error.at(self._places[i](error.row - starts[i]))) from None

    def _steps(self, source: Any) -> Iterator[Steps | None]:
        from gtdella_jax.uses.read import sources  # here, so that only reading loads pandas

        roles, tally = dataclasses.replace(self._roles, time_format=self._format), self.tally
        needs = sources.Needs.of(roles, self._like.tasks if self._like else ())
        first, files = None, dict[str, str]()
        each, several = sources.expand(source)
        for number, one in enumerate(each):
            own = None
            for sheet in sources.sheets(one, needs, number):
                own = own or matching.settled(roles, sheet, several, self.spelling)
                if (
                    own.task == BY_FILE
                    and files.setdefault(sheet.stem, sheet.source) != sheet.source
                ):
                    problem = f"{sheet.source} and {files[sheet.stem]} count as one task"
                    warnings.warn(problem, TaskWarning, stacklevel=2)
                if first is None:
                    self._begin(own, sheet)
                if list(map(key, own.obs or ())) != list(map(key, self.obs)):
                    raise LogsError(f"{sheet.source} observes {own.obs}, and others {self.obs}")
                columns = matching.columns(own, sheet, self.spelling)
                columns["gamma"] = self._rhythm.gamma(columns["gamma"], bool(own.time))
                try:
                    steps = check(columns, *tally[:2], self.obs, not sheet.is_recording)
                    require_alike(first := first or pick(steps, np.arange(0)), steps)
                except CellError as error:
                    raise LogsError(error.at(sheet.where(error.row))) from None
                except LogsError as error:
                    raise LogsError(f"{sheet.source}: {error}") from None
                self._places.append(sheet.where)
                yield tally.peaks.note(steps, sheet.where)
            yield None

    def _begin(self, settled: Roles, sheet: "Sheet") -> None:
        self.first, self.obs = settled, settled.obs or ()
        self.stateless = not self._roles.obs and list(self.obs) == [settled.reward]
        if self.stateless and self._roles.obs is None and (rest := matching.unused(settled, sheet)):
            warnings.warn(
                f"no obs were named, so the state is made of {settled.reward!r} alone; to use "
                f"{shortened(str(rest))} too, name the state's columns as obs",
                Notice,
                stacklevel=2,
            )
        is_text = [sheet.is_text(name) for name in self.obs]
        if self._like is not None and len(is_text) == len(self._like.inputs.labels):
            is_text = [bool(texts) for texts in self._like.inputs.labels]
        self.spelling.texts = {j: {} for j, text in enumerate(is_text) if text}
        self.discrete = frozenset(j for j, name in enumerate(self.obs) if name in sheet.discrete)

    @property
    def remembered(self) -> dict[str, Any]:
        """The settings with which later logs are read, as plain data."""
        gamma, settled, orders = self._roles.gamma, self.first, self.spelling.orders
        if isinstance(gamma, Mapping):
            gamma = {task_id(name): float(value) for name, value in gamma.items()}
        elif not isinstance(gamma, str):
            gamma = np.asarray(gamma).item() if np.asarray(gamma).ndim == 0 else None
        # Later logs must have the columns that these had, or say that they do not.
        found = {
            part: name
            for part, name in vars(settled).items()
            if name and part not in ("task", "time_format")
        }
        found |= {"gamma": gamma, "by_file": settled.task == BY_FILE}
        found |= {"order": min(orders) if len(orders) == 1 else None} | self._rhythm.settings
        codes = self._roles.missing
        codes = codes if codes is None or isinstance(codes, str) else np.ravel(codes).tolist()
        kept = vars(self._roles) | found | {"missing": codes}
        return {name: value for name, value in kept.items() if value is not None}

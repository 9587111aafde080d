"""Values for the states in a file, or for each task's latest."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gtdella_jax.driver.logs import checks, roles
from gtdella_jax.driver.logs.missing import Missing
from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.steps import concatenate
from gtdella_jax.driver.logs.times import written
from gtdella_jax.driver.model import lives
from gtdella_jax.driver.model.columns import Columns
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.present import latest
from gtdella_jax.driver.model.query import (
    LEVEL,
    Owners,
    answers,
    ended_in_words,
    estimate_of,
    predict,
    untried_at,
    warn_of_ids,
    warn_of_strange,
)
from gtdella_jax.driver.model.states import BESIDE, with_history
from gtdella_jax.errors import LogsError, TaskError
from gtdella_jax.uses.csv_output import Block, Coded
from gtdella_jax.uses.read import matching

if TYPE_CHECKING:
    from gtdella_jax.uses.read.sheet import Sheet

RESULTS = ["value", "low", "high", "return_low", "return_high"]


def columns(model: Model) -> list[str]:
    """The names of the task, and of the observation columns in a file of states."""
    task = ",".join(roles.listed(model.columns.reading.get("task", roles.BY_FILE)))
    names = model.columns.names or [f"obs_{j}" for j in range(model.obs_dim)]
    return ["task" if task in (roles.BY_FILE, roles.BY_COLUMN) else task, *names]


def _apart(names: list[str], results: Sequence[str]) -> list[str]:
    """The input's columns, renamed where a result has the same name."""
    taken, found = set(map(key, [*names, *results])), list[str]()
    for name in names:
        if key(name) in results or key(name) in map(key, found):
            while key(name) in taken:
                name = f"input_{name}"
            taken.add(key(name))
        found.append(name)
    return found


class _Table(NamedTuple):
    """A sheet's states as they were `given` and with NaN for codes, and the words in them."""

    sheet: "Sheet"
    texts: dict[int, dict[float, str]]
    given: np.ndarray
    states: np.ndarray
    owners: Owners


class Predictions:
    """In blocks, a row for each of the source's: its ids and time, its state, and the `RESULTS`.

    The tasks are in the source's task columns, unless `task` gives one id for all. A result is
    blank where the state has a missing value, and the paper's method has no intervals.

    Attributes:
        header: The columns' names.
        missing, unseen: The values missing by column, and the rows with states unlike the first
            logs', among the rows so far.
    """

    results: Sequence[str] = RESULTS

    def __init__(
        self,
        model: Model,
        source: Any,
        task: str | None,
        encoding: str | None = None,
        level: float = LEVEL,
        allow_new: bool = False,
    ) -> None:
        from gtdella_jax.uses.read import sources  # here, so that only reading loads pandas

        self._model, self._task, self._level, self._allow_new = model, task, level, allow_new
        self._columns = self._inputs()
        if model.target:
            self.results = [*self.results, "untried_steps"]
        reading = model.columns.reading
        self._heading, *names = columns(model)
        self._names = names[: len(self._columns.ranges)]
        self._orders = {reading["order"]} if reading.get("order") else set()
        keys = [self._heading, reading.get("episode", "episode"), reading.get("time", "time")]
        typed = [self._heading, *(name for names in keys for name in roles.listed(names))]
        encoding = encoding or reading.get("encoding")
        known = {*model.tasks, *model.descriptors.table}
        needs = sources.Needs(self._names, typed, self._names[0], None, encoding)
        needs = needs._replace(ids=roles.listed(self._heading), known=known)

        def read(needs: Any) -> Iterator["Sheet"]:
            return (x for one in sources.expand(source)[0] for x in sources.sheets(one, needs))

        sheets = read(needs)
        if reading.get("task") == roles.BY_COLUMN and task is None:
            sheets = read(sources.Needs.of(roles.Roles(**reading), known))
        self._sheets = itertools.chain([first := next(sheets)], sheets)
        ids, *rest = map(first.keys, keys)
        self._ids = ids if task is None and len(ids) > 1 else []
        kept = (name for names in rest for name in names if first.has(name))
        self._kept = [*self._ids, *(name for name in kept if name not in self._names)]
        given = [*[self._heading] * (not self._ids), *self._kept, *self._names]
        self.header = [*_apart(given, self.results), *self.results]
        self.missing, self.unseen = Missing(reading.get("missing")), 0

    def __iter__(self) -> Iterator[Block]:
        tables: Iterable[_Table] = map(self._table, self._sheets)
        reused, names = list[str](), dict[str, None]()
        if self._task is None and lives.endings(self._model):
            tables = list(tables)
            groups = (
                (x, table.states[rows]) for table in tables for x, rows in table.owners.groups()
            )
            reused = lives.namesakes(self._model, groups)
        if reused and not self._allow_new:
            raise TaskError(
                f"{ended_in_words(reused)}; give --allow-new if they are new machines, or --for "
                f"with an id to ask about the one that ended"
            )
        for table in self._with_history(list(tables)) if self._model.history else tables:
            self.unseen += int(np.count_nonzero(self._model.strangeness(table.states)))
            names |= dict.fromkeys(table.owners.names)
            yield self._block(table, table.owners.as_new(set(reused)))
        warn_of_ids(self._model, list(names), reused, self._allow_new)
        self.missing.report(0, strict=False)
        warn_of_strange(self.unseen)

    def _inputs(self) -> Columns:
        return self._model.inputs

    def _table(self, sheet: "Sheet") -> _Table:
        spelling = matching.Spelling({j: {} for j, x in enumerate(self._columns.labels) if x})
        given = matching.states(sheet, self._names, spelling)
        checked = self._checked(sheet, given)
        states = self.missing.noted(self._names, given)
        self._columns.warn_of_new(spelling.texts)
        return _Table(sheet, spelling.texts, given, states, Owners(checked.names, checked.task))

    def _with_history(self, tables: list[_Table]) -> Iterator[_Table]:
        """A task's rows may be in any order, and in several sheets."""
        numbers: dict[str, int] = {}
        places = [
            np.array([numbers.setdefault(x, len(numbers)) for x in table.owners.names])[
                table.owners.places
            ]
            for table in tables
        ]
        groups = Owners(list(numbers), np.concatenate(places)).groups()
        states, parts = concatenate([(x.states, self._beside(x.sheet)) for x in tables])
        states = with_history(self._model, groups, states, parts)
        own = np.split(states, np.cumsum([len(x) for x in places])[:-1])
        return (table._replace(states=x) for table, x in zip(tables, own, strict=True))

    def _beside(self, sheet: "Sheet") -> dict[str, Any]:
        assert self._model.history
        reading, found = self._model.columns.reading, dict[str, Any]()
        pattern = reading.get("time_format") or (None if self._model.history.dated else "number")
        for part in BESIDE:
            names = reading.get(part, part)
            if isinstance(names, float) or not names or not all(map(sheet.has, sheet.keys(names))):
                continue
            try:
                if part == "time":
                    found[part] = sheet.times(names, pattern, self._orders)
                elif part == "episode":
                    found[part] = np.asarray(sheet.ids(names), str)
                else:
                    found[part] = sheet.numbers(names)
            except checks.CellError as error:
                raise LogsError(error.at(sheet.where(error.row))) from None
        return found

    def _block(self, table: _Table, owners: Owners) -> Block:
        sheet, texts, given, states, (names, places) = table
        for name, rows in owners.groups():
            try:
                estimate_of(self._model, name, self._allow_new)
            except TaskError as error:
                raise TaskError(f"{sheet.where(rows[0])}: {error}") from None
        found: list = [] if self._ids else [Coded(places, names)]
        found += (Coded(*sheet.distinct(name)) for name in self._kept)
        for j, column in enumerate(given.T):
            found.append(coded(column, texts[j]) if j in texts else column)
        return [*found, *self._values(owners, states)]

    def _checked(self, sheet: "Sheet", states: np.ndarray) -> checks.Checker:
        has_ids = all(map(sheet.has, sheet.keys(self._heading)))
        if not (self._task or has_ids or self._model.columns.reading.get("by_file")):
            raise LogsError(
                f"{sheet.source} has no column {self._heading!r}; give one task for all"
            )
        ids = self._task or (sheet.ids(self._heading) if has_ids else sheet.stem)
        try:
            checked = checks.Checker(*checks.ids(self._heading, ids, len(sheet)))
            checked.require_finite("obs", states, self._names)
        except checks.CellError as error:
            raise LogsError(error.at(sheet.where(error.row))) from None
        return checked

    def _values(self, tasks: Owners, states: np.ndarray) -> tuple:
        found = answers(self._model, tasks, states, self._level, self._allow_new)
        return *found, *([untried_at(self._model, tasks, states)] if self._model.target else [])


class LatestValues:
    """`Predictions` for the latest row of each of the model's tasks, or of one."""

    results: Sequence[str] = RESULTS

    def __init__(self, model: Model, task: str | None, level: float = LEVEL) -> None:
        lines = latest(model, task, level)
        for line in lines if all(np.isnan(x.value) for x in lines) else ():
            predict(model, line.task)  # which says why
        when = written([line.time for line in lines])
        places, times = np.arange(len(lines)), [x or None for x in when]
        keys = Coded(places, [line.task for line in lines]), Coded(places, times)
        self._block = [*keys, *np.array([line[2:] for line in lines], float).T]
        self.header = [*_apart([columns(model)[0], "time"], RESULTS), *RESULTS]
        self.missing, self.unseen = Missing(None), 0

    def __iter__(self) -> Iterator[Block]:
        yield self._block


def coded(column: np.ndarray, cells: Mapping[float, Any]) -> Coded:
    """A column of numbers that stand for these cells. Any other is blank."""
    codes, places = np.unique(column, return_inverse=True)
    return Coded(places, [cells.get(x) for x in codes.tolist()])

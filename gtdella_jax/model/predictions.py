"""Values for the states in a file."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax.errors import LogsError, TaskError
from gtdella_jax.logs import checks, roles
from gtdella_jax.logs.missing import Missing
from gtdella_jax.logs.read import matching
from gtdella_jax.model.columns import Columns
from gtdella_jax.model.model import Model
from gtdella_jax.model.query import Owners, estimate_of, intervals, values_at, warn_of_strange

if TYPE_CHECKING:
    from gtdella_jax.logs.read.sheet import Sheet

RESULTS = ["value", "low", "high", "return_low", "return_high"]


def columns(model: Model) -> list[str]:
    """The names of the task, and of the observation columns in a file of states."""
    task = ",".join(roles.listed(model.columns.reading.get("task", roles.BY_FILE)))
    names = model.columns.names or [f"obs_{j}" for j in range(model.obs_dim)]
    return ["task" if task == roles.BY_FILE else task, *names]


class Predictions:
    """A row for each of the source's: its ids and time, its state, and the `RESULTS`.

    The tasks are in the source's task columns, unless `task` gives one id for all. A result is
    None where the state has a missing value, and the paper's method has no intervals.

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
        level: float,
        allow_new: bool,
        encoding: str | None = None,
    ) -> None:
        from gtdella_jax.logs.read import sources  # here, so that only reading loads pandas

        self._model, self._task, self._level, self._allow_new = model, task, level, allow_new
        self._columns, reading, (self._heading, *names) = (
            self._inputs(),
            model.columns.reading,
            columns(model),
        )
        self._names = names[: len(self._columns.ranges)]
        keys = [self._heading, reading.get("episode", "episode"), reading.get("time", "time")]
        typed = [self._heading, *(name for names in keys for name in roles.listed(names))]
        encoding = encoding or reading.get("encoding")
        needs = sources.Needs(self._names, typed, self._names[0], encoding=encoding)
        sheets = (x for one in sources.expand(source)[0] for x in sources.sheets(one, needs))
        self._sheets = itertools.chain([first := next(sheets)], sheets)
        ids, *rest = map(first.keys, keys)
        self._ids = ids if task is None and len(ids) > 1 else []
        kept = (name for names in rest for name in names if first.has(name))
        self._kept = [*self._ids, *(name for name in kept if name not in self._names)]
        self.header = [*[self._heading] * (not self._ids), *self._kept, *self._names, *self.results]
        self.missing, self.unseen = Missing(reading.get("missing")), 0

    def __iter__(self) -> Iterator[tuple]:
        for sheet in self._sheets:
            yield from self._rows(sheet)
        self.missing.report(0, strict=False)
        warn_of_strange(self.unseen)

    def _inputs(self) -> Columns:
        return self._model.columns

    def _rows(self, sheet: "Sheet") -> Iterator[tuple]:
        texts: dict[int, dict] = {j: {} for j, x in enumerate(self._columns.labels) if x}
        given = matching.states(sheet, self._names, texts)
        checked = self._checked(sheet, given)
        states = self.missing.noted(self._names, given)
        self._columns.warn_of_new(texts)
        self.unseen += int(np.count_nonzero(self._model.strangeness(states)))

        values = np.full((len(sheet), len(self.results)), np.nan)
        owners = Owners(checked.names, checked.task)
        for name, rows in owners.groups():
            try:
                estimate_of(self._model, name, self._allow_new)
            except TaskError as error:
                raise TaskError(f"{sheet.where(rows[0])}: {error}") from None
        found = self._values(owners, states)
        values[:, : len(found)] = np.transpose(found)
        keys = [] if self._ids else [(checked.task, checked.names)]
        keys += map(sheet.distinct, self._kept)
        shown = [np.array(typed, object)[rows].tolist() for rows, typed in keys]
        numbers = np.hstack([given, values])
        for j, column in enumerate(np.where(np.isnan(numbers), np.array(None), numbers).T.tolist()):
            shown.append([texts[j].get(x) for x in column] if j in texts else column)
        return zip(*shown, strict=True)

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
        if not self._model.has_prior:
            return (values_at(self._model, tasks, states, self._allow_new),)
        of_value, of_return = intervals(self._model, tasks, states, self._level, self._allow_new)
        return *of_value, of_return.low, of_return.high

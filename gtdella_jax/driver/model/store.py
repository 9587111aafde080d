"""The task store: ids, and a column for each thing that is kept of a task."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.core.learners.method import Estimate, Summed
from gtdella_jax.core.status import Status
from gtdella_jax.driver.model.stack import Stack
from gtdella_jax.driver.runtime.batching import PADDING, frozen


class Common(NamedTuple):
    """The library's m and L, the columns of L that are in use, and the estimate from no rows."""

    mean: Any
    basis: Any
    used: Any
    newcomer: Estimate


class Task(NamedTuple):
    """All that is kept of a task, or of stacked tasks.

    Attributes:
        gamma: The task's discount.
        transitions: How many it has had, with those before a `retain` counted at that weight.
        terminates: Whether any of its rows was terminal.
        ending: For a machine whose one life has ended, a hash of its last state; otherwise 0.
        peak: The size of its largest reward, apart from any that stood out.
        words: The codes of the categories that its states have had; None if that is not known.
        visits: Hashes by which logs without times are recognised if they come again.
        status: How its latest visit went. A failed visit changes nothing else.
        member: Whether the library has learned from it.
        changed: Whether its latest rows contradicted its values before them.
        lag: How many times the library has moved since `estimate` was made.
        moments: The sums of all its rows.
        state: What the method keeps besides.
        contribution: What the library holds of it, where that is not simply the two above.
        estimate: Its weights.
        watch: What its latest rows show of a change.
    """

    gamma: Any
    transitions: Any
    terminates: Any
    ending: Any
    peak: Any
    words: Any
    visits: Any
    status: Any
    member: Any
    changed: Any
    lag: Any
    moments: Any
    state: Any
    contribution: Any
    estimate: Any
    watch: Any


_BLANK = {
    "gamma": np.zeros(1),
    "transitions": np.zeros(1),
    "terminates": np.zeros(1, bool),
    "ending": np.zeros(1, np.uint64),
    "peak": np.zeros(1),
    "words": np.fromiter([()], object),
    "visits": np.fromiter([()], object),
    "status": np.zeros(1, np.int32),
    "member": np.zeros(1, bool),
    "changed": np.zeros(1, bool),
    "lag": np.zeros(1, np.int64),
}
# The fields that do not depend on the features.
SMALL = tuple(_BLANK)


@dataclass(frozen=True, eq=False, repr=False)
class Store(Mapping[str, Task]):
    """Tasks by id, in order of first arrival. It never changes: each write returns a new store.

    Attributes:
        index: Each id's row.
        columns: An array for each small field of a task, and a `Stack` for each large one.
    """

    index: dict[str, int]
    columns: Task

    @classmethod
    def empty(cls, **blanks: Any) -> "Store":
        """A store of no tasks, from each stack's blank row."""
        stacks = {name: Stack.empty(blank) for name, blank in blanks.items()}
        return cls({}, Task(**{name: blank[:0] for name, blank in _BLANK.items()}, **stacks))

    @property
    def members(self) -> list[str]:
        """The tasks that the library has learned from."""
        return [name for name, member in zip(self, self.columns.member, strict=True) if member]

    def rows(self, names: Iterable[str]) -> np.ndarray:
        """These tasks' rows."""
        return np.array([self.index[name] for name in names], int)

    def names(self, rows: np.ndarray) -> list[str]:
        """The ids at these rows."""
        every = list(self.index) if len(rows) else []
        return [every[row] for row in rows.tolist()]

    def summed(self, rows: np.ndarray) -> Summed:
        """Stacked copies of what a method takes of the tasks at these rows."""
        found = self.take(rows, *Summed._fields)
        return Summed(found.gamma, found.moments, found.state)

    def take(self, rows: np.ndarray, *fields: str) -> Task:
        """Stacked copies of these fields at these rows, which may be padded. The rest are None."""

        def taken(name: str, column: Any) -> Any:
            if isinstance(column, Stack):
                return column.take(rows)
            found = np.repeat(_BLANK[name], len(rows))
            found[rows != PADDING] = column[rows[rows != PADDING]]
            return found

        return Task(*(taken(*item) if item[0] in fields else None for item in self._named))

    def put(self, rows: np.ndarray, **fields: Any) -> "Store":
        """With these fields of these rows replaced by stacked values."""

        def written(column: Any, values: Any) -> Any:
            if isinstance(column, Stack):
                return column.put(rows, values)
            column = column.copy()
            column[rows] = values
            return frozen(column)

        changed = {name: written(getattr(self.columns, name), x) for name, x in fields.items()}
        return replace(self, columns=self.columns._replace(**changed))

    def including(self, names: Iterable[str]) -> "Store":
        """With a blank task for each id that it lacks."""
        if not (new := [name for name in names if name not in self.index]):
            return self
        columns = (
            x.longer(len(new))
            if isinstance(x, Stack)
            else np.append(x, _BLANK[name].repeat(len(new)))
            for name, x in self._named
        )
        return Store(self.index | {x: i for i, x in enumerate(new, len(self))}, Task(*columns))

    def copy(self, names: list[str], source: "Store") -> "Store":
        """With these tasks as they are in another store."""
        store = self.including(names)
        rows, theirs = store.rows(names), source.rows(names)
        small = {name: getattr(source.columns, name)[theirs] for name in _BLANK}
        columns = (
            x.copy(rows, other, theirs) if isinstance(x, Stack) else x
            for x, other in zip(store.columns, source.columns, strict=True)
        )
        return Store(store.index, Task(*columns)).put(rows, **small)

    @property
    def arrays(self) -> Task:
        """Every field of numbers, stacked in the ids' order. The others are None."""

        def whole(column: Any) -> Any:
            if isinstance(column, Stack):
                return column.whole
            return None if column.dtype == object else column

        return Task(*map(whole, self.columns))

    def holding(self, arrays: Task) -> "Store":
        """With other `arrays`, which are not looked at, and so may be traced."""

        def column(old: Any, new: Any) -> Any:
            return old.holding(new) if isinstance(old, Stack) else old if new is None else new

        return Store(self.index, Task(*map(column, self.columns, arrays)))

    @property
    def _named(self) -> Iterable[tuple[str, Any]]:
        return self.columns._asdict().items()

    def __getitem__(self, name: str) -> Task:
        row = self.index[name]
        task = Task(*(x.row(row) if isinstance(x, Stack) else x.item(row) for x in self.columns))
        return task._replace(status=Status(task.status))

    def __contains__(self, name: object) -> bool:
        return name in self.index

    def __iter__(self) -> Iterator[str]:
        return iter(self.index)

    def __len__(self) -> int:
        return len(self.index)

"""Turning what callers pass into checked columns, with errors that say where and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gtdella_jax.driver.logs.names import task_id
from gtdella_jax.errors import LogsError

_NOT_FINITE = "it must be finite"


class CellError(LogsError):
    """A bad value. File readers use its parts to point at a line instead of an array row."""

    def __init__(self, row: int, task: str | None, problem: str) -> None:
        super().__init__(row, task, problem)
        self.row, self.task, self.problem = row, task, problem

    def __str__(self) -> str:
        return self.at(f"row {self.row}")

    def at(self, place: str) -> str:
        """The message, with the row's place as given."""
        task = "" if self.task is None else f", task {self.task!r}"
        return f"{place}{task}: {self.problem}"


def ids(name: str, values: Any, n: int) -> tuple[list[str], np.ndarray]:
    """The distinct ids in order of first appearance, and each row's index among them."""
    if hasattr(values, "factorize") and values.dtype.name in ("str", "string") and len(values):
        values = values.astype("category").array if hasattr(values, "array") else values
    if (categories := getattr(values, "categories", None)) is not None and values.codes.min() >= 0:
        numbers, index = ids(name, values.codes, n)
        names = [task_id(categories[int(number)]) for number in numbers]
        if all(map(str.strip, names)) and len(set(names)) == len(names):
            return names, index
    column = np.asarray(values, None if hasattr(values, "dtype") else object)
    column = np.broadcast_to(column, n) if column.ndim == 0 else _one_per_row(name, column, n)
    if column.dtype == object:
        column = np.array(["" if _missing(value) else task_id(value) for value in column])
    distinct, first, inverse = np.unique(column, return_index=True, return_inverse=True)
    for value, row in zip(distinct, first, strict=True):
        if _missing(value) or not task_id(value).strip():
            raise CellError(int(row), None, f"{name} is missing")
    arrival = np.argsort(first)
    return [task_id(value) for value in distinct[arrival]], np.argsort(arrival)[inverse]


def _missing(value: Any) -> bool:
    if isinstance(value, str | int):
        return False
    return value is None or str(value) in ("nan", "<NA>", "NaT")


def floats(name: str, values: Any) -> np.ndarray:
    """A float64 array, which may be a view of the caller's."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("some are complex")
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(np.float64), np.nan)
        if hasattr(values, "isna"):  # pandas has a missing value of its own
            return values.to_numpy(np.float64, na_value=np.nan)
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise LogsError(f"{name} must be an array of real numbers: {error}") from None


def matrix(name: str, values: ArrayLike) -> np.ndarray:
    """Numbers as [rows, columns]; a vector is one column."""
    array = floats(name, values)
    if array.ndim not in (1, 2):
        raise LogsError(f"{name} must have shape [rows, columns], not {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def _one_per_row(name: str, column: np.ndarray, n: int) -> np.ndarray:
    if column.shape not in ((n,), (n, 1)):
        raise LogsError(f"{name} has shape {column.shape}, but obs has {n} rows")
    return column.reshape(n)


@dataclass(frozen=True, eq=False)
class Checker:
    """The tasks' ids and each row's index among them, against which other columns are checked."""

    names: list[str]
    task: np.ndarray

    def require(self, name: str, values: np.ndarray, good: np.ndarray, reason: str) -> None:
        """Raise at the first row that is not good."""
        if not good.all():
            row = int(good.argmin())
            raise CellError(row, self.names[self.task[row]], f"{name} is {values[row]}; {reason}")

    def require_finite(self, name: str, values: np.ndarray, names: Sequence[str] | None) -> None:
        """Raise at an infinity in a matrix. NaN is a missing value."""
        if (finite := ~np.isinf(values)).all():
            return
        for j in np.flatnonzero(~finite.all(0)).tolist():
            label = f"{name} column {j if names is None else repr(names[j])}"
            self.require(label, values[:, j], finite[:, j], _NOT_FINITE)

    def per_row(self, name: str, values: np.ndarray) -> np.ndarray:
        """An array of any trailing shape, with one entry for each row."""
        if values.shape[:1] != self.task.shape:
            raise LogsError(f"{name} has shape {values.shape}, but obs has {len(self.task)} rows")
        return values

    def numbers(self, name: str, values: Any) -> np.ndarray:
        """A finite number for each row, or NaN where it is missing."""
        column = _one_per_row(name, floats(name, values), len(self.task))
        self.require(name, column, ~np.isinf(column), _NOT_FINITE)
        return column

    def flags(self, name: str, column: np.ndarray) -> np.ndarray:
        """Numbers that are all 0, 1 or missing."""
        good = (column == 0) | (column == 1) | np.isnan(column)
        self.require(name, column, good, "it must be true or false")
        return column

    def gammas(self, gamma: Any) -> np.ndarray:
        """Each task's discount, from a number, a mapping by task, or a value for each row."""
        if gamma is None:
            raise LogsError("give gamma, a discount between 0 and 1, or else a half-life")
        if isinstance(gamma, Mapping):
            by_task = {task_id(key): value for key, value in gamma.items()}
            if absent := [name for name in self.names if name not in by_task]:
                raise LogsError(f"gamma has no entry for task {absent[0]!r}")
            gammas = floats("gamma", [by_task[name] for name in self.names])
        elif np.ndim(gamma) == 0:
            gammas = np.full(len(self.names), floats("gamma", gamma))
        else:
            column = self.numbers("gamma", gamma)
            self.require("gamma", column, ~np.isnan(column), "it is needed")
            gammas = column[np.unique(self.task, return_index=True)[1]]
            self.require("gamma", column, column == gammas[self.task], "it changes within the task")
        for name, value in zip(self.names, gammas, strict=True):
            if not 0 <= value <= 1:
                raise LogsError(f"gamma must be between 0 and 1, but task {name!r} has {value}")
        return gammas

"""What a model knows of its observation columns."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gtdella_jax.driver.logs import Logs, checks, labels
from gtdella_jax.driver.logs.names import key, task_id
from gtdella_jax.errors import LogsError, TaskWarning

# A column of up to this many values, with ten rows for each, is known only at those.
FEW_VALUES = 6
# States count as seen to this share of a column's width beyond its range, or around its values.
_BEYOND, _AROUND = 0.25, 0.01


@dataclass(frozen=True)
class Columns:
    """From the first logs.

    Attributes:
        names: The columns' names, if they have any.
        ranges: Each one's 1st, 50th and 99th percentiles.
        labels: Each one's texts by their codes; empty for a column of numbers. The text of a
            forgotten word is "".
        seen: The intervals in which each one's values count as seen; none if all do.
        reading: The arguments with which `read_logs` reads more logs of this kind.
    """

    names: Sequence[str] | None
    ranges: Sequence[Sequence[float]]
    labels: Sequence[Mapping[float, str]]
    seen: Sequence[Sequence[Sequence[float]]]
    reading: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, logs: Logs) -> "Columns":
        """The columns of these logs."""
        ranges = np.quantile(logs.census.sample, [0.01, 0.5, 0.99], 0, method="nearest")
        texts = [dict(logs.labels.get(j, {})) for j in range(logs.obs_dim)]
        names = logs.obs_names and list(logs.obs_names)
        seen = [_seen(logs, j) for j in range(logs.obs_dim)]
        return cls(names, ranges.T.tolist(), texts, seen, logs.reading)

    def without(self, count: int) -> "Columns":
        """Without this many of the last, which are an action or a history."""
        names = "names", "ranges", "labels", "seen"
        kept = len(self.ranges) - count
        return replace(self, **{name: (x := getattr(self, name)) and x[:kept] for name in names})

    def states(self, obs: Any, tasks: str | tuple) -> np.ndarray:
        """Observations as numbers, NaN where missing. A table's columns are taken by name."""
        given = {key(str(name)): name for name in getattr(obs, "columns", ())}
        if self.names and any(isinstance(name, str) for name in given.values()):
            if absent := [name for name in self.names if key(name) not in given]:
                raise LogsError(f"obs has no column {absent[0]!r}; the model takes {self.names}")
            obs = obs[[given[key(name)] for name in self.names]]
        if any(self.labels) and getattr(obs, "dtype", None) != np.float64:
            obs = self._encoded(np.array(obs, object))
        states = checks.matrix("obs", obs)
        if states.shape[1] != len(self.ranges):
            raise LogsError(f"obs must have shape [n, {len(self.ranges)}], not {np.shape(obs)}")
        owners = ([tasks], np.zeros(len(states), int)) if isinstance(tasks, str) else tasks
        checks.Checker(*owners).require_finite("obs", states, self.names)
        return states

    def strangeness(self, states: np.ndarray) -> np.ndarray:
        """0 for a state like the first logs', and otherwise ½ plus its distance in their widths."""
        found = np.zeros(len(states))
        # A policy's states lack its last column, the action.
        for column, seen, texts in zip(states.T, self.seen, self.labels, strict=False):
            if seen and not (
                len(column) and seen[0][0] <= column.min() <= column.max() <= seen[0][1]
            ):
                low, high = np.transpose(seen)
                distance = np.maximum(low - column[:, None], column[:, None] - high).min(1)
                far = 0 if texts else distance / (high.max() - low.min() or np.inf)
                found = np.fmax(found, (distance > 0) * (0.5 + far))
        return found

    def warn_of_new(self, found: Mapping[int, Mapping[float, str]]) -> None:
        """Warn of labels that the first logs did not have."""
        for j, texts in found.items():
            if new := [text for code, text in texts.items() if code not in self.labels[j]]:
                column = repr(self.names[j]) if self.names else j
                problem = f"obs column {column} has new labels {new}, taken as a mix of the known"
                warnings.warn(problem, TaskWarning, stacklevel=2)

    def _encoded(self, cells: np.ndarray) -> np.ndarray:
        cells = cells[:, None] if cells.ndim == 1 else cells
        if cells.shape[1:] == (len(self.labels),):
            found: dict[int, dict] = {j: {} for j, texts in enumerate(self.labels) if texts}
            for j, known in found.items():
                typed = ["" if x is None else task_id(x).strip() for x in cells[:, j]]
                texts, index = np.unique(typed, return_inverse=True)
                cells[:, j] = labels.encode(texts.tolist(), known)[index]
            self.warn_of_new(found)
        return cells


def _seen(logs: Logs, j: int) -> list[list[float]]:
    low, high, values = logs.census.low[j], logs.census.high[j], logs.census.levels[j]
    if values is not None and (
        j in logs.categories or len(values) <= min(FEW_VALUES, logs.rows / 10)
    ):
        margin = 0 if j in logs.categories else _AROUND * (high - low or abs(high))
        return np.add.outer(values, [-margin, margin]).tolist()
    return [[float(low - _BEYOND * (high - low)), float(high + _BEYOND * (high - low))]]

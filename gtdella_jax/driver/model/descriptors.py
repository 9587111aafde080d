"""What is known of tasks before any rows, such as a floor area, and what that says of their θ."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.core.ella import Quadratic
from gtdella_jax.core.learners.method import Estimate
from gtdella_jax.driver.logs import labels
from gtdella_jax.driver.logs.names import key, task_id
from gtdella_jax.driver.model.store import Common
from gtdella_jax.errors import InputError

Row = Mapping[str, float | str]
# Numbers are followed this many deviations from the known tasks', and no further.
_FURTHEST = 3.0


class Scale(NamedTuple):
    """How one descriptor becomes numbers: an indicator for each of `words`, or a standard score."""

    name: str
    words: Sequence[str]
    logarithmic: bool = False
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, name: str, values: Sequence[Any]) -> "Scale":
        """From the known tasks' values. Sizes that span a factor of ten are taken in logs."""
        if isinstance(values[0], str):
            return cls(name, sorted(set(map(labels.folded, values))))
        logarithmic = bool(min(values) > 0 and max(values) > 10 * min(values))
        found = np.log(values) if logarithmic else np.array(values)
        return cls(name, [], logarithmic, float(found.mean()), float(found.std()) or 1.0)

    @property
    def size(self) -> int:
        """How many numbers it becomes."""
        return len(self.words) or 1

    def __call__(self, rows: Sequence[Row]) -> np.ndarray:
        """[task, number], with 0 for a missing entry or a new word."""
        if self.words:
            found = [labels.folded(str(row.get(self.name, ""))) for row in rows]
            return np.equal.outer(np.array(found, object), np.array(self.words, object)) * 1.0
        values = np.array([row.get(self.name, np.nan) for row in rows], float)
        values = np.log(np.maximum(values, 1e-300)) if self.logarithmic else values
        return np.nan_to_num((values - self.centre) / self.spread).clip(-_FURTHEST, _FURTHEST)[
            :, None
        ]


@dataclass(frozen=True, eq=False)
class Descriptors:
    """The tasks' descriptors, and what has been learned from them.

    Attributes:
        table: Each described task's entries. A missing one is left out.
        scales: The descriptors that are in use.
        terms: Each term is the product of these of their numbers.
        tasks: How many of the library's tasks this was learned from.
        arrays: By default, `effects` take the terms to a shift of the prior's mean,
            and `axes`·θ then has the share `left` of its variance. Under the paper's method,
            `dictionary` is D, `weight` is that of the descriptors' squared error, and `pull` holds
            a code from descriptors alone near the library's codes.
    """

    table: Mapping[str, Row] = field(default_factory=dict)
    scales: Sequence[Scale] = ()
    terms: Sequence[Sequence[int]] = ()
    tasks: int = 0
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def including(self, given: Any) -> "Descriptors":
        """With the entries of a DataFrame indexed by task, or of a mapping by task."""
        spelled = {key(name): name for row in self.table.values() for name in row}
        table = dict(self.table)
        for task, row in _rows(given).items():
            cells = {spelled.setdefault(key(str(x)), str(x)): _entry(row[x]) for x in row}
            table[task] = {**table.get(task, {}), **{k: v for k, v in cells.items() if v != ""}}
        kinds: dict[str, type] = {}
        for task, name, value in ((t, *item) for t, row in table.items() for item in row.items()):
            if kinds.setdefault(name, type(value)) is not type(value):
                raise InputError(
                    f"descriptor {name!r} mixes numbers and words: task {task!r} has {value!r}"
                )
        return replace(self, table=table)

    def rows(self, names: Sequence[str]) -> list[Row]:
        """These tasks' entries; none for a task that is not described."""
        return [self.table.get(name, {}) for name in names]

    def all_scales(self, names: Sequence[str]) -> list[Scale]:
        """A scale for each descriptor that varies among these tasks."""
        found: dict[str, list] = {}
        for name, value in (item for row in self.rows(names) for item in row.items()):
            found.setdefault(name, []).append(value)
        return [Scale.of(name, values) for name, values in found.items() if len(set(values)) > 1]

    def design(self, names: Sequence[str]) -> np.ndarray:
        """[task, term]."""
        rows = self.rows(names)
        found = np.hstack([np.zeros((len(rows), 0)), *(scale(rows) for scale in self.scales)])
        return np.array([found[:, list(x)].prod(1) for x in self.terms]).reshape(-1, len(rows)).T

    def completeness(self, names: Sequence[str]) -> np.ndarray:
        """The share of the descriptors in use that each task has."""
        used = [scale.name for scale in self.scales]
        return np.array([sum(x in row for x in used) for row in self.rows(names)]) / max(
            len(used), 1
        )

    def shifts(self, names: Sequence[str]) -> np.ndarray:
        """How far each task's prior mean is from the library's."""
        found = self.design(names) @ self.arrays["effects"]
        return found * (self.completeness(names) > 0)[:, None]

    def losses(self, names: Sequence[str]) -> Quadratic:
        """Under the paper's method, each task's weighted squared error in Ds."""
        known = [
            [x.name in row for x in self.scales for _ in range(x.size)] for row in self.rows(names)
        ]
        present = np.array([np.array(known)[:, list(x)].all(1) for x in self.terms]).T
        weights, wanted = self.arrays["weight"] * present, self.design(names)
        metric = weights[..., None] * np.eye(len(self.terms))
        return Quadratic(metric, weights * wanted, np.vecdot(weights, wanted**2))

    def clues(self, names: Sequence[str]) -> Any:
        """What a method's `informed` takes: `shifts`, or `losses` as quadratics in the code."""
        if "effects" in self.arrays:
            return self.shifts(names)
        losses, dictionary = self.losses(names), self.arrays["dictionary"]
        return dictionary.T @ losses.metric @ dictionary, losses.target @ dictionary

    def guess(self, name: str, common: Common) -> Estimate:
        """The estimate of a described task that has no rows."""
        if "effects" in self.arrays:
            [shift], usual = self.shifts([name]), common.newcomer
            stacked = usual._replace(
                theta=usual.theta[None] + shift, covariance=usual.covariance[None]
            )
            found = self.narrowed([name], stacked, usual)
            return found._replace(theta=found.theta[0], covariance=found.covariance[0])
        if "dictionary" not in self.arrays:
            return common.newcomer
        [gram], [target] = self.clues([name])
        code = np.linalg.lstsq(gram + self.arrays["pull"], target)[0]
        return common.newcomer._replace(theta=common.basis @ code, code=code)

    def narrowed(self, names: Sequence[str], found: Estimate, newcomer: Estimate) -> Estimate:
        """Stacked estimates under shifted priors, with those priors narrowed too.

        That is the same as one more observation of each of the `axes`, at the prior's mean.
        """
        axes, left = self.arrays["axes"], self.arrays["left"]
        known = self.completeness(names)[:, None] ** 2 * (1 - left)
        noise = np.vecdot(axes @ newcomer.covariance, axes) * (1 - known) / np.maximum(known, 1e-12)
        shared = axes @ found.covariance
        gain = np.linalg.solve(shared @ axes.T + noise[..., None] * np.eye(len(axes)), shared).mT
        surprise = (newcomer.theta + self.shifts(names) - found.theta) @ axes.T
        return found._replace(
            theta=(found.theta + np.matvec(gain, surprise)).astype(found.theta.dtype),
            covariance=(found.covariance - gain @ shared).astype(found.theta.dtype),
        )


def _rows(given: Any) -> dict[str, Mapping]:
    if hasattr(given, "to_frame"):
        given = given.to_frame()
    if hasattr(given, "columns"):
        items = list(zip(given.index, given.to_dict("records"), strict=True))
    elif isinstance(given, Mapping):
        items = list(given.items())
    else:
        kind = type(given).__name__
        raise InputError(f"descriptors must be a DataFrame or a mapping by task, not {kind}")
    found: dict[str, Mapping] = {}
    for task, row in items:
        parts = task if isinstance(task, tuple) else (task,)
        name = "/".join(task_id(x).replace("/", "\\/") if parts[1:] else task_id(x) for x in parts)
        if name in found:
            raise InputError(f"the descriptors have task {name!r} twice")
        found[name] = (
            row if isinstance(row, Mapping) else dict(enumerate(np.ravel(np.array(row, object))))
        )
    return found


def _entry(value: Any) -> float | str:
    """A number or a word, and "" if it is missing."""
    if isinstance(value, numbers.Real | np.bool_):
        if np.isinf(number := float(value)):
            raise InputError("a descriptor must be finite")
        return "" if np.isnan(number) else number
    text = "" if value is None else str(value).strip()
    return "" if labels.folded(text) in labels.BLANKS else text

"""One seed of a domain, and how values are scored on it."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from gtdella_jax.core import td
from gtdella_jax.core.numerics import nonzero, take
from gtdella_jax.driver.logs import Rows
from gtdella_jax.uses.bench.protocol import Task

METRICS = ("error", "fixed_point_error", "rmspbe", "loss")
# A run has diverged if a task's error is this many times that of the weights it starts from.
CEILING = 100


class Sizes(NamedTuple):
    """How much of a domain each seed draws."""

    train_tasks: int
    train_rows: int
    test_tasks: int
    rows: int
    rollouts: int
    # Whether the new tasks lie in order along a path, each a small step from the one before.
    drifting: bool = False


class Truth(NamedTuple):
    """What is known of stacked tasks' `asked` states.

    Attributes:
        values, noise: The true values, and their standard errors.
        known: The weight of each in the error. They sum to one, or to zero if none is known.
        visits: The weight of each in the other metrics.
        a, b, c: The true moments, or NaN.
    """

    values: Any
    noise: Any
    known: Any
    visits: Any
    a: Any
    b: Any
    c: Any

    def scores(self, values: np.ndarray, tasks: Task) -> np.ndarray:
        """From [checkpoint, task, state], the tasks' mean `METRICS` and how many diverged."""
        return self.overall(self.each(values, tasks))

    def overall(self, each: np.ndarray) -> np.ndarray:
        """`scores`, from what `each` gives."""
        counted = self.known.sum(1) > 0
        return each[:, counted].sum(1) / [*[counted.sum() or np.nan] * len(METRICS), 1]

    def each(self, values: np.ndarray, tasks: Task) -> np.ndarray:
        """Every task's `METRICS`, then 1 if it has diverged; NaN if none of its values is known.

        A task that has diverged counts as `CEILING` times its starting error.
        """
        a, b, c = map(np.nan_to_num, (self.a, self.b, self.c))
        phi, root, inverse = tasks.asked_phi, np.sqrt(self.visits), np.linalg.pinv(c, 1e-12)
        fixed_point = np.matvec(np.linalg.pinv(a, 1e-12), b)
        to_theta = np.linalg.pinv(root[..., None] * phi, 1e-9) * root[:, None]

        def errors(values: np.ndarray) -> np.ndarray:
            left = self.b - np.matvec(a, np.matvec(to_theta, values))
            squares = (
                np.vecdot(self.known, (values - self.values) ** 2),
                np.vecdot(self.visits, (values - np.matvec(phi, fixed_point)) ** 2)
                + 0 * left[..., 0],
                np.abs(np.vecdot(left, np.matvec(inverse, left))),
                np.vecdot(left, left) ** 2,
            )
            return np.sqrt(np.stack(squares, -1))

        ceiling = errors(np.matvec(phi, tasks.start)) * [CEILING, CEILING, CEILING, CEILING**2]
        # A task whose values start exactly right has no scale of its own.
        ceiling = np.where(ceiling > 0, ceiling, nonzero(ceiling.max(0)))
        with np.errstate(over="ignore", invalid="ignore"):
            found = errors(values.astype(float))
        diverged = ~(found <= ceiling)[..., :1]
        found = np.concatenate([np.where(diverged, ceiling, found), diverged], -1)
        return np.where(self.known.sum(1, keepdims=True) > 0, found, np.nan)

    def yardsticks(self, tasks: Task) -> dict[str, float]:
        """The mean error of each task's best constant, of its `start`, and of the truth itself."""
        level = np.vecdot(self.known, self.values)[:, None]
        gaps = (
            self.values - level,
            self.values - np.matvec(tasks.asked_phi, tasks.start),
            self.noise,
        )
        count = np.count_nonzero(self.known.sum(1))
        found = (float(np.sqrt(np.vecdot(self.known, x**2)).sum() / count) for x in gaps)
        return dict(zip(("spread", "start", "noise"), found, strict=True))


class Trial(NamedTuple):
    """The training tasks and the new ones. `old_truth` is for the first few training tasks."""

    old: Any
    new: Task
    truth: Truth
    old_truth: Truth | None

    @classmethod
    def of(cls, old: Task | None, new: Task, truth: Truth, old_truth: Truth | None) -> "Trial":
        """With the tasks numbered."""
        first = len(old.obs) if old else 0
        old = old._replace(slot=np.arange(first)) if old else None
        return cls(old, new._replace(slot=first + np.arange(len(new.obs))), truth, old_truth)

    @property
    def revisited(self) -> Task:
        """Those first few."""
        return take(self.old, np.s_[: len(self.new.obs)])


class Domain(abc.ABC):
    """A source of trials."""

    # Whether a new task with few rows has its latest, and not its first.
    latest = False
    # Whether several trials may be drawn at once.
    threadsafe = False

    @abc.abstractmethod
    def about(self) -> dict[str, Any]:
        """All that decides its trials, by name, as plain data."""

    @abc.abstractmethod
    def width(self) -> int:
        """The number of features."""

    @abc.abstractmethod
    def draw(self, sizes: Sizes, seed: int, tuning: bool, revisit: bool) -> Trial:
        """A trial. Those for tuning share nothing with the others. It may have no `old`."""


def as_task(
    rows: Rows, length: int, asked: np.ndarray, features: Callable, gamma: float, seed: Any
) -> Task:
    """Logged rows, padded to this length."""
    phi, next_phi, mask = features(rows.obs), features(rows.next_obs), np.ones(len(rows.obs), bool)
    follows = rows.follows & (np.arange(len(mask)) > 0)
    columns: Any = phi, rows.reward, next_phi, rows.discount, rows.ratio, follows, mask
    data = td.Transitions(*columns)
    data, obs, next_obs = jax.tree.map(
        lambda x: np.pad(x, [(0, length - len(x))] + [(0, 0)] * (x.ndim - 1)),
        (data, rows.obs, rows.next_obs),
    )
    return Task(data, obs, next_obs, asked, features(asked), gamma, np.zeros(phi.shape[1]), seed)


def without_moments(values: np.ndarray, noise: np.ndarray, known: np.ndarray, d: int) -> Truth:
    """One task's truth, where only values are known."""
    square, known = np.full((d, d), np.nan), known / nonzero(known.sum())
    return Truth(values, noise, known, known, square, square[0], square)


def across(low: Any, high: Any, flipped: Any, along: Any) -> Any:
    """The point this far `along` a box's diagonal, which runs backward on the `flipped` axes."""
    return low + (high - low) * abs(flipped - along)

"""A model: a library of fixed size, and a record for each task."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from gtdella_jax import td
from gtdella_jax.errors import InputError, SettingError
from gtdella_jax.features import FeatureMap
from gtdella_jax.lifelong.batching import zeros
from gtdella_jax.logs import Logs
from gtdella_jax.status import Status


class Task(NamedTuple):
    """All that is kept of a task. Its arrays are read-only, so versions of a model share them.

    Attributes:
        gamma: The task's discount.
        endings: How many of its rows were terminal.
        status: How its latest visit went. A failed visit changes nothing else.
        member: Whether the library has learned from it.
        moments: The sums of all its rows.
        state: What the method keeps besides.
        contribution: What the library holds of it, where that is not simply the two above.
    """

    gamma: float
    endings: int
    status: Status
    member: bool
    moments: td.Moments
    state: Any
    contribution: Any


class Estimates(NamedTuple):
    """Stacked tasks' θ = m + Ls + r, each one's chance of being a stranger, and `Status`."""

    mean: np.ndarray
    basis: np.ndarray
    codes: np.ndarray
    residuals: np.ndarray
    theta: np.ndarray
    stranger: np.ndarray
    status: np.ndarray


class Method(abc.ABC):
    """A way to share across tasks, with its settings."""

    name: ClassVar[str]

    @abc.abstractmethod
    def empty(self, d: int) -> tuple[Any, Any, Any]:
        """The library before any task, a state before any row, and a contribution of zeros."""

    @staticmethod
    def add_rows(sums: tuple[td.Moments, Any], rows: td.Transitions) -> tuple[td.Moments, Any]:
        """The first pass over the logs: a task's moments and state with these rows counted."""
        return td.merge(sums[0], td.moments(rows)), sums[1]

    def discounted(self, state: Any, retain: float) -> Any:
        """A task's state with its rows so far weighted by `retain`."""
        return state

    @abc.abstractmethod
    def absorb(
        self, model: "Model", logs: Logs, visited: dict[str, Task], learn: bool
    ) -> tuple[Any, dict[str, Task]]:
        """Return the new library and the changed tasks.

        The `visited` tasks have been through `add_rows`, and those of `model` have not.
        The library stays as it is unless `learn`.
        """

    @abc.abstractmethod
    def relearn(self, model: "Model") -> tuple[Any, dict[str, Task]]:
        """A library of only the tasks that the model now has, and the tasks that this changed."""

    @abc.abstractmethod
    def estimate(self, library: Any, tasks: Sequence[Task]) -> Estimates:
        """These tasks' weights under the library as it now stands."""

    def covariance(self, library: Any, task: Task) -> np.ndarray:
        """The covariance of the error in a task's weights."""
        raise SettingError(f"method {self.name!r} gives no intervals; fit with the default method")

    def newcomer(self, library: Any, blank: Task) -> Task:
        """A task with no rows, whose estimate is the library's mean."""
        raise SettingError(f"method {self.name!r} has no mean task; fit with the default method")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. It never changes: `update` and `adapt` return new ones.

    Attributes:
        features: The feature map, with its bounds.
        obs_dim: The number of observation columns.
        obs_names: Their names, if the first logs had any.
        method: The method and its settings.
        library: The method's pytree of what the tasks share.
        tasks: Each task's record by id, in order of first arrival.
    """

    features: FeatureMap
    obs_dim: int
    obs_names: tuple[str, ...] | None
    method: Method
    library: Any
    tasks: Mapping[str, Task]

    @property
    def d(self) -> int:
        """The number of features."""
        return self.features.size(self.obs_dim)

    def blank_task(self) -> Task:
        """A task before any row."""
        moments = zeros(jax.eval_shape(lambda: td.empty_moments(self.d)))
        return Task(0.0, 0, Status.OK, False, moments, self.method.empty(self.d)[1], None)

    def changed(self, library: Any, tasks: dict[str, Task]) -> "Model":
        """A model with this library, and these tasks added or replaced."""
        return replace(self, library=jax.device_get(library), tasks={**self.tasks, **tasks})

    def __repr__(self) -> str:
        return (
            f"Model(method={self.method.name!r}, features={str(self.features)!r}, "
            f"d={self.d}, tasks={len(self.tasks)})"
        )


def require_model(model: Model) -> None:
    """Refuse anything else, such as swapped arguments."""
    if not isinstance(model, Model):
        raise InputError(f"expected a model from fit or load_model, not {type(model).__name__}")

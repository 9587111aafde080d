"""A model: a library of fixed size, and a record for each task."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gtdella_jax import td
from gtdella_jax.errors import InputError
from gtdella_jax.features import FeatureMap
from gtdella_jax.logs import Logs
from gtdella_jax.status import Status


class Task(NamedTuple):
    """All that is kept of a task. Its arrays are read-only, so versions of a model share them.

    Attributes:
        gamma: The task's discount.
        endings: How many of its rows were terminal.
        status: How its latest visit went. A failed visit changes nothing else.
        moments: The sums of all its rows.
        state: What the method keeps besides.
    """

    gamma: float
    endings: int
    status: Status
    moments: td.Moments
    state: Any


class Estimates(NamedTuple):
    """Stacked tasks' weights θ = Ls, and a `Status` for each."""

    basis: np.ndarray
    codes: np.ndarray
    theta: np.ndarray
    status: np.ndarray


class Method(abc.ABC):
    """A way to share across tasks, with its settings."""

    name: ClassVar[str]

    @abc.abstractmethod
    def empty(self, d: int) -> tuple[Any, Any]:
        """The library before any task, and a task's state before any row."""

    @abc.abstractmethod
    def absorb(
        self, model: "Model", logs: Logs, visited: dict[str, Task], learn: bool
    ) -> tuple[Any, dict[str, Task]]:
        """Return the new library and the changed tasks.

        The `visited` tasks already count the logs in their moments, and `model` does not.
        The library stays as it is unless `learn`.
        """

    @abc.abstractmethod
    def estimate(self, library: Any, tasks: Sequence[Task]) -> Estimates:
        """These tasks' weights under the library as it now stands."""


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

    def changed(self, library: Any, tasks: dict[str, Task]) -> "Model":
        """A model with this library, and these tasks added or replaced."""
        return replace(self, library=library, tasks={**self.tasks, **tasks})

    def __repr__(self) -> str:
        return (
            f"Model(method={self.method.name!r}, features={str(self.features)!r}, "
            f"d={self.d}, tasks={len(self.tasks)})"
        )


def require_model(model: Model) -> None:
    """Refuse anything else, such as swapped arguments."""
    if not isinstance(model, Model):
        raise InputError(f"expected a model from fit or load_model, not {type(model).__name__}")

"""A model: a library of fixed size, and a record for each task."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Concatenate, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np

from gtdella_jax import td
from gtdella_jax.errors import InputError, SettingError
from gtdella_jax.features import FeatureMap
from gtdella_jax.lifelong.batching import zeros
from gtdella_jax.lifelong.columns import Columns
from gtdella_jax.lifelong.compute import Compute
from gtdella_jax.lifelong.hosts import Team
from gtdella_jax.logs import Logs
from gtdella_jax.logs.repeats import Visit
from gtdella_jax.status import Status

P = ParamSpec("P")
T = TypeVar("T")


class Task(NamedTuple):
    """All that is kept of a task. Its arrays are read-only, so versions of a model share them.

    Attributes:
        gamma: The task's discount.
        terminates: Whether any of its rows was terminal.
        visits: Hashes by which its logs are recognised if they come again.
        status: How its latest visit went. A failed visit changes nothing else.
        member: Whether the library has learned from it.
        moments: The sums of all its rows.
        state: What the method keeps besides.
        contribution: What the library holds of it, where that is not simply the two above.
    """

    gamma: float
    terminates: bool
    visits: tuple[Visit, ...]
    status: Status
    member: bool
    moments: td.Moments
    state: Any
    contribution: Any


class Estimates(NamedTuple):
    """Stacked tasks' θ = m + Ls + r, and each one's `Status`.

    `stranger` is a task's chance of being one, and `variance` is that of its mean value.
    """

    mean: np.ndarray
    basis: np.ndarray
    codes: np.ndarray
    residuals: np.ndarray
    theta: np.ndarray
    stranger: np.ndarray
    variance: np.ndarray | None
    status: np.ndarray


class Method(abc.ABC):
    """A way to share across tasks, with its settings."""

    name: ClassVar[str]

    @abc.abstractmethod
    def footprint(self, model: "Model", tasks: int) -> tuple[int, int]:
        """About how many numbers this many tasks keep, and how many more the work takes."""

    @abc.abstractmethod
    def empty(self, d: int, dtype: str) -> tuple[Any, Any, Any]:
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
    def share(self, team: Team) -> Sequence[str]:
        """The tasks that this member of a team keeps."""

    @abc.abstractmethod
    def absorb_as(
        self, team: Team, model: "Model", logs: Logs, visited: dict[str, Task]
    ) -> tuple[Any, dict[str, Task]]:
        """`absorb` for a first fit, in which this member of a team has visited its `share`."""

    @abc.abstractmethod
    def relearn(self, model: "Model") -> tuple[Any, dict[str, Task]]:
        """A library of only the tasks that the model now has, and the tasks that this changed."""

    @abc.abstractmethod
    def estimate(self, model: "Model", tasks: Sequence[Task], variance: bool = False) -> Estimates:
        """These tasks' weights under the model's library; `variance` if asked for and known."""

    def posterior(self, model: "Model", task: Task) -> tuple[np.ndarray, np.ndarray]:
        """A task's weights, and the covariance of their error."""
        raise SettingError(f"method {self.name!r} gives no intervals; fit with the default method")

    def newcomer(self, model: "Model") -> Task:
        """A task with no rows, whose estimate is the library's mean."""
        raise SettingError(f"method {self.name!r} has no mean task; fit with the default method")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. It never changes: `update` and `adapt` return new ones.

    Attributes:
        features: The feature map, with its bounds.
        columns: What it knows of the observation columns.
        method: The method and its settings.
        library: The method's pytree of what the tasks share.
        tasks: Each task's record by id, in order of first arrival.
        compute: The devices and the precision that calls on this model use.
        trace_decay: The λ of the traces in every task's moments.
    """

    features: FeatureMap
    columns: Columns
    method: Method
    library: Any
    tasks: Mapping[str, Task]
    compute: Compute
    trace_decay: float = 0.0

    @property
    def obs_dim(self) -> int:
        """The number of observation columns."""
        return len(self.columns.ranges)

    @functools.cached_property
    def d(self) -> int:
        """The number of features."""
        return self.features.size(self.obs_dim)

    @property
    def empty(self) -> tuple[Any, Any, Any]:
        """The method's `empty`, in this model's size and precision."""
        return self.method.empty(self.d, self.compute.dtype)

    def blank_task(self) -> Task:
        """A task before any row."""
        moments = _no_moments(self.d, self.compute.dtype)
        return Task(0.0, False, (), Status.OK, False, moments, self.empty[1], None)

    def changed(self, library: Any, tasks: dict[str, Task]) -> "Model":
        """A model with this library, and these tasks added or replaced."""
        return replace(self, library=jax.device_get(library), tasks={**self.tasks, **tasks})

    def __repr__(self) -> str:
        return (
            f"Model(method={self.method.name!r}, features={str(self.features)!r}, "
            f"d={self.d}, tasks={len(self.tasks)})"
        )


@functools.cache
def _no_moments(d: int, dtype: str) -> td.Moments:
    return zeros(lambda: td.empty_moments(d, dtype))


def on_model(function: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    """Check a call's first argument, and run the call on that model's devices and precision."""

    @functools.wraps(function)
    def wrapped(model: Model, *args: P.args, **kwargs: P.kwargs) -> T:
        if not isinstance(model, Model):
            kind = type(model).__name__
            raise InputError(f"expected a model from fit or load_model, not {kind}")
        with model.compute.scope():
            return function(model, *args, **kwargs)

    return wrapped

"""A model: a library of fixed size, and a store of tasks."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np

from gtdella_jax.core.features import FeatureMap, Function, Identity
from gtdella_jax.driver.logs.timing import Clock
from gtdella_jax.driver.model import schema
from gtdella_jax.driver.model.columns import Columns
from gtdella_jax.driver.model.descriptors import Descriptors
from gtdella_jax.driver.model.history import End, History
from gtdella_jax.driver.model.memory import Growth, Memory
from gtdella_jax.driver.model.store import Common, Store, Task
from gtdella_jax.driver.model.target import Policy, Target
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")


class Arrays(NamedTuple):
    """A model's numbers. Each of the tasks' has a row for each id in `model.tasks`."""

    features: FeatureMap
    library: Any
    common: Common
    tasks: Task


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. It never changes: `update` and `adapt` return new ones.

    It is a pytree whose leaves are its `arrays`, and its ids and settings stay beside them.

    Attributes:
        features: The feature map, with its bounds.
        columns: What it knows of the observation columns.
        method: The method and its settings.
        compute: The devices and the precision that calls on this model use.
        trace_decay: The λ of the traces in every task's moments.
        fading: Under fixed features, a row of age n has the weight exp(−fading · n).
        library: The method's pytree of what the tasks share.
        common: What queries need of the library.
        tasks: Each task's record by id, in order of first arrival.
        descriptors: What is known of tasks besides their rows.
        clocks: Where the rows lie in time, for each task that has had any with times.
        growth: How the features are learned again; None if they stay as they are.
        memory: The rows that they are learned from; None if there are none at hand.
        target: The policy whose values these are, if it is not the logged one.
        allowed: For a learned policy, the function that says which actions may be taken, if any.
        history: What of each task's past is added to its states, as their last columns.
        ends: Where the tasks' rows have got to, if their clocks do not say. It is saved with the
            memory, if the model `keeps_rows`.
        limits: The lowest and the highest value that the rewards' signs allow.
    """

    features: FeatureMap
    columns: Columns
    method: Any
    compute: Compute
    trace_decay: float
    library: Any
    common: Common
    tasks: Store
    fading: float = 0.0
    descriptors: Descriptors = field(default_factory=Descriptors)
    clocks: Mapping[str, Clock] = field(default_factory=dict)
    growth: Growth | None = None
    memory: Memory | None = None
    target: Target | None = None
    allowed: Policy | None = None
    history: History | None = None
    ends: Mapping[str, End] = field(default_factory=dict)
    limits: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def empty(
        cls, features: FeatureMap, columns: Columns, method: Any, compute: Compute, decay: float
    ) -> "Model":
        """A model of no tasks. Its arrays are zeros that take no memory."""
        blank = schema.blank(method, features.size(len(columns.ranges)), compute.dtype)
        library, common = blank.pop("library"), blank.pop("common")
        return cls(features, columns, method, compute, decay, library, common, Store.empty(**blank))

    @property
    def emptied(self) -> "Model":
        """A model of no tasks, with this one's features and settings."""
        empty = self.empty(self.features, self.columns, self.method, self.compute, self.trace_decay)
        return replace(empty, fading=self.fading)

    @property
    def arrays(self) -> Arrays:
        """What has been learned, as one pytree."""
        return Arrays(self.features, self.library, self.common, self.tasks.arrays)

    def holding(self, arrays: Arrays) -> "Model":
        """With other `arrays` of the same shapes."""
        features, library, common, tasks = arrays
        store = self.tasks.holding(tasks)
        return replace(self, features=features, library=library, common=common, tasks=store)

    @property
    def obs_dim(self) -> int:
        """The number of observation columns."""
        return len(self.columns.ranges)

    @property
    def inputs(self) -> Columns:
        """The columns that users give, which lack the history and a policy function's action."""
        supplied = self.target and self.target.policy and self.target.width
        supplied = self.history.width if self.history else supplied
        return self.columns.without(supplied) if supplied else self.columns

    @property
    def d(self) -> int:
        """The number of features."""
        return len(self.common.mean)

    @property
    def has_prior(self) -> bool:
        """Whether the method gives intervals, residuals, and values for a task with no rows."""
        return self.common.newcomer.covariance is not None

    @property
    def keeps_rows(self) -> bool:
        """Whether it is saved with a memory file."""
        return bool((self.memory and self.memory.tasks) or (self.history and self.ends))

    @property
    def drifts(self) -> bool:
        """Whether its tasks were found to drift, so that their old rows fade."""
        return bool(self.fading or np.any(getattr(self.features, "rates", 0)))

    def strangeness(self, states: np.ndarray) -> np.ndarray:
        """How far each state lies outside those that the features were chosen for."""
        if isinstance(self.features, Identity | Function):
            return np.zeros(len(states))
        return self.columns.strangeness(states)

    def possible(self, values: np.ndarray) -> np.ndarray:
        """Within the `limits`. The paper's methods give their equations' values as they are."""
        return np.clip(values, *self.limits) if self.has_prior and any(self.limits) else values

    def put(self, rows: np.ndarray, **fields: Any) -> "Model":
        """With these fields of the tasks at these rows replaced."""
        return replace(self, tasks=self.tasks.put(rows, **fields))

    def __repr__(self) -> str:
        return (
            f"Model(method={self.method.label!r}, features={str(self.features)!r}, "
            f"d={self.d}, tasks={len(self.tasks)})"
        )


jax.tree_util.register_pytree_node(
    Model, lambda model: (model.arrays, model), lambda model, parts: model.holding(Arrays(*parts))
)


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

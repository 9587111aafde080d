"""What a learner is made of: pure functions of one task, which are run in two ways.

`slots.py` runs them on a fixed number of tasks inside your own compiled code, and `fit` runs them
on any number, a batch at a time.
"""

import abc
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import td

S = TypeVar("S")


class Summed(NamedTuple):
    """All that a method knows of a task: its discount, its moments, and the method's own state."""

    gamma: Any
    moments: Any
    state: Any


class Run(NamedTuple):
    """A task's next rows.

    Attributes:
        rows: The transitions, weighted as they have faded by the run's end.
        kept: What is left by then of the weight of the rows before them.
        features: The map. `spread` and `gram` are what it gives at the rows' states.
        onward: Whether `sum_phi` is to be that of the successors, which have the policy's actions.
    """

    rows: td.Transitions
    kept: Any = 1.0
    features: Any = None
    spread: Any = 1.0
    gram: Array | None = None
    onward: bool = False

    def added(self, earlier: S, sums: S) -> S:
        """The earlier rows' sums, faded, with this run's."""
        return td.merge(td.decay(earlier, self.kept), sums)


class Estimate(NamedTuple):
    """What the task step found. Reading a value needs nothing else.

    Attributes:
        theta: The task's weights.
        code: Its code in the basis of that time.
        covariance: That of the error in θ; None for a method that has no intervals.
        misfit: The variance that the features' own error adds to a value, over their `spread`.
        noise: The variance of the return around the true value, likewise.
        stranger: The probability that the task is not of the library's family.
        status: The step's `Status`.
    """

    theta: Any
    code: Any
    covariance: Any
    misfit: Any
    noise: Any
    stranger: Any
    status: Any


class Method(abc.ABC):
    """A way to share across tasks, with its settings."""

    # What the model file calls it.
    name: ClassVar[str]
    # The fields of `Summed` that are sums over its rows, and so fade with them.
    additive: ClassVar[tuple[str, ...]] = ("moments", "state")

    @property
    def label(self) -> str:
        """What `fit` calls it."""
        return self.name

    @property
    def needs_all_tasks(self) -> bool:
        """Whether its library step takes them all at once."""
        return False

    @staticmethod
    def add_rows(task: Summed, run: Run) -> Summed:
        """The task with these rows counted."""
        sums = td.moments(run.rows)
        sums = sums if run.gram is None else sums._replace(sum_c=run.gram)
        if run.onward:
            after = jnp.where(run.rows.mask[:, None], run.rows.next_phi, 0)
            sums = sums._replace(sum_phi=(run.rows.counts[:, None] * after).sum(0))
        return task._replace(moments=run.added(task.moments, sums))

    @staticmethod
    @abc.abstractmethod
    def screen(task: Summed) -> Array:
        """A `Status` for the task's sums. It fails if they leave no room for the algebra."""

    @abc.abstractmethod
    def prior(self, features: Any, library: Any) -> Any:
        """What the task step needs of the library."""

    @staticmethod
    @abc.abstractmethod
    def parts(prior: Any) -> tuple[Array, Array, Array]:
        """m, L, and which of L's columns are in use."""

    @staticmethod
    @abc.abstractmethod
    def estimate(prior: Any, task: Summed) -> Estimate:
        """The task step."""

    @staticmethod
    @abc.abstractmethod
    def informed(prior: Any, clue: Any) -> Any:
        """The prior of a task, given what its descriptors say."""

    @staticmethod
    def step_noise(prior: Any, task: Summed, theta: Array) -> Array:
        """Under a method with intervals, the task's mean squared TD error over the `spread`."""
        raise NotImplementedError

    @abc.abstractmethod
    def footprint(self, tasks: int, batch: int, threads: int) -> tuple[int, int]:
        """About how many d × d matrices this many tasks keep, and how many more the work takes."""

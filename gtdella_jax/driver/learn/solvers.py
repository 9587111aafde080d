"""How the paper's method finds each task's own solution α."""

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import optax
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.learn.method import Lesson
from gtdella_jax.driver.learn.passes import Pass, Run
from gtdella_jax.driver.model.model import Model
from gtdella_jax.errors import SettingError


class Solver(abc.ABC):
    """A single-task solver, with its settings."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)  # so that a solver can be passed to jitted code

    def read(self, model: Model, lesson: Lesson) -> Model:
        """The tasks with their iterates after the new rows, for a solver that needs the rows."""
        return model

    @abc.abstractmethod
    def solve(self, moments: td.Moments, iterate: Array) -> td.Solution:
        """One task's α, from its moments and its latest iterate."""


@dataclass(frozen=True)
class Exact(Solver):
    """The exact minimiser of J."""

    name = "exact"

    def solve(self, moments: td.Moments, iterate: Array) -> td.Solution:
        return td.solve_exact(moments)


@dataclass(frozen=True)
class Descent(Solver):
    """Descent on J from the task's last α, with an Optax optimiser (L-BFGS by default)."""

    name = "descent"
    optimizer: optax.GradientTransformation | None = None
    steps: int = 1000

    def __post_init__(self) -> None:
        if not isinstance(self.steps, int) or self.steps < 1:
            raise SettingError(f"steps must be a whole number of 1 or more, not {self.steps!r}")

    def solve(self, moments: td.Moments, iterate: Array) -> td.Solution:
        return td.solve_descent(moments, self.optimizer or optax.lbfgs(), self.steps, iterate)

    def contents(self) -> str:
        """What tells this solver from another in any process: its program."""
        sums = td.empty_moments(2)
        return jax.jit(self.solve).lower(sums, sums.sum_b).as_text()


@dataclass(frozen=True)
class GTD0(Solver):
    """Incremental GTD(0): one pass over each task's rows, which a revisit continues.

    By default `step_size` is 0.05 / (E‖φ‖²)², which suits features in any common unit.
    """

    name = "gtd0"
    step_size: float | None = None
    aux_step_size: float = 0.05

    def __post_init__(self) -> None:
        if not (self.step_size is None or 0 < self.step_size < math.inf):
            raise SettingError(f"step_size must be positive, not {self.step_size}")
        if not 0 < self.aux_step_size <= 1:
            raise SettingError(f"aux_step_size must be in (0, 1], not {self.aux_step_size}")

    def read(self, model: Model, lesson: Lesson) -> Model:
        if model.trace_decay:
            raise SettingError("the solver 'gtd0' has no traces; use another, or no trace_decay")
        (_, rows), columns = lesson.sound(model), model.tasks.columns
        powers, counts = columns.moments.take(rows, lambda x: (x.sum_c.diagonal(0, -2, -1), x.rows))
        with np.errstate(over="ignore"):
            sizes = self.step_size or 0.05 / nonzero(powers.sum(1) / counts) ** 2
        both = np.column_stack([sizes + 0 * counts, self.aux_step_size + 0 * counts])
        how = Pass("Running GTD(0)", _run_gtd0)
        return model.put(rows, state=lesson.read(model, (columns.state.take(rows), both), how)[0])

    def solve(self, moments: td.Moments, iterate: Array) -> td.Solution:
        return td.assess(iterate, moments)


def _run_gtd0(carry: Any, run: Run) -> Any:
    state, step_sizes = carry
    return td.gtd0.run(state, run.rows, *step_sizes), step_sizes


SOLVERS: dict[str, type[Solver]] = {"exact": Exact, "descent": Descent, "gtd0": GTD0}


def choose(solver: Solver | optax.GradientTransformation | str) -> Solver:
    """Resolve a solver, an Optax optimiser or a name."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, optax.GradientTransformation):
        return Descent(solver)
    if isinstance(solver, str) and solver in SOLVERS:
        return SOLVERS[solver]()
    raise SettingError(f"unknown solver {solver!r}; use {', '.join(SOLVERS)} or an Optax optimiser")

"""How the paper's method finds each task's own solution α."""

import abc
import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.numerics import nonzero, program
from gtdella_jax.errors import SettingError, require_whole


class Solver(abc.ABC):
    """A single-task solver, with its settings."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)  # so that a solver can be passed to jitted code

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
        require_whole("steps", self.steps)

    def solve(self, moments: td.Moments, iterate: Array) -> td.Solution:
        return td.solve_descent(moments, self.optimizer or optax.lbfgs(), self.steps, iterate)

    def contents(self) -> tuple:
        """What tells this solver from another in any process: its program."""
        sums = td.empty_moments(2)
        return program(self.solve, sums, sums.sum_b)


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

    def step_sizes(self, moments: td.Moments) -> Array:
        """Those for a task with these moments."""
        size = self.step_size or 0.05 / nonzero(jnp.trace(moments.c)) ** 2
        return jnp.array([size, self.aux_step_size], moments.rows.dtype)

    def solve(self, moments: td.Moments, iterate: Array) -> td.Solution:
        return td.assess(iterate, moments)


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

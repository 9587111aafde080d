"""One task: transitions, their moments, the objective J and its solvers.

Every function is pure and written for a single task; `jax.vmap` batches it.
"""

from gtdella_jax.core.td import changes, gtd0, learners
from gtdella_jax.core.td.data import Steps, Transitions, ages, transitions
from gtdella_jax.core.td.descent import solve_descent
from gtdella_jax.core.td.exact import screen, solve_exact
from gtdella_jax.core.td.objective import Solution, assess, gradient, half_hessian, loss, mspbe
from gtdella_jax.core.td.sums import (
    Moments,
    decay,
    empty_moments,
    exact_moments,
    mapped,
    merge,
    moments,
)
from gtdella_jax.core.td.traces import with_traces

__all__ = [
    "Moments",
    "Solution",
    "Steps",
    "Transitions",
    "ages",
    "assess",
    "changes",
    "decay",
    "empty_moments",
    "exact_moments",
    "gradient",
    "gtd0",
    "half_hessian",
    "learners",
    "loss",
    "mapped",
    "merge",
    "moments",
    "mspbe",
    "screen",
    "solve_descent",
    "solve_exact",
    "transitions",
    "with_traces",
]

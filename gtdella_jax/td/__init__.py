"""One task: transitions, their moments, the objective J and its solvers.

Every function is pure and written for a single task; `jax.vmap` batches it.
"""

from gtdella_jax.td import gtd0, learners
from gtdella_jax.td.data import Transitions, ages, transitions
from gtdella_jax.td.descent import solve_descent
from gtdella_jax.td.exact import screen, solve_exact
from gtdella_jax.td.objective import Solution, assess, gradient, half_hessian, loss, mspbe
from gtdella_jax.td.sums import Moments, decay, empty_moments, exact_moments, merge, moments
from gtdella_jax.td.traces import with_traces

__all__ = [
    "Moments",
    "Solution",
    "Transitions",
    "ages",
    "assess",
    "decay",
    "empty_moments",
    "exact_moments",
    "gradient",
    "gtd0",
    "half_hessian",
    "learners",
    "loss",
    "merge",
    "moments",
    "mspbe",
    "screen",
    "solve_descent",
    "solve_exact",
    "transitions",
    "with_traces",
]

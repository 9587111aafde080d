"""Where TD meets ELLA: models, and the calls that fit, extend and query them."""

from gtdella_jax.lifelong.learn import METHODS, adapt, fit, update
from gtdella_jax.lifelong.model import Method, Model, Task
from gtdella_jax.lifelong.paper import Batch, Paper, quadratic
from gtdella_jax.lifelong.query import Parameters, TaskSummary, parameters, predict, summary
from gtdella_jax.lifelong.solvers import GTD0, SOLVERS, Descent, Exact

__all__ = [
    "GTD0",
    "METHODS",
    "SOLVERS",
    "Batch",
    "Descent",
    "Exact",
    "Method",
    "Model",
    "Paper",
    "Parameters",
    "Task",
    "TaskSummary",
    "adapt",
    "fit",
    "parameters",
    "predict",
    "quadratic",
    "summary",
    "update",
]

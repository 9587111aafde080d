"""Where TD meets ELLA: models, and the calls that fit, extend and query them."""

from gtdella_jax.lifelong.evaluation import Evaluation, Score, evaluate
from gtdella_jax.lifelong.learn import METHODS, adapt, fit, forget, join, update
from gtdella_jax.lifelong.model import Method, Model, Task
from gtdella_jax.lifelong.monitor import Monitor
from gtdella_jax.lifelong.overview import Shares, TaskSummary, summary
from gtdella_jax.lifelong.paper import Batch, Paper, quadratic
from gtdella_jax.lifelong.query import (
    Interval,
    Parameters,
    average_value,
    interval,
    parameters,
    predict,
)
from gtdella_jax.lifelong.shrinkage import Shrinkage
from gtdella_jax.lifelong.solvers import GTD0, SOLVERS, Descent, Exact

__all__ = [
    "GTD0",
    "METHODS",
    "SOLVERS",
    "Batch",
    "Descent",
    "Evaluation",
    "Exact",
    "Interval",
    "Method",
    "Model",
    "Monitor",
    "Paper",
    "Parameters",
    "Score",
    "Shares",
    "Shrinkage",
    "Task",
    "TaskSummary",
    "adapt",
    "average_value",
    "evaluate",
    "fit",
    "forget",
    "interval",
    "join",
    "parameters",
    "predict",
    "quadratic",
    "summary",
    "update",
]

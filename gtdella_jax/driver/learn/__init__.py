"""Learning: the calls that make and change a model, and their steps. Start at `intake.py`.

It imports `model`, `runtime`, `logs` and the pure core.
"""

from gtdella_jax.core.learners.paper import Paper, quadratic
from gtdella_jax.core.learners.solvers import GTD0, Descent
from gtdella_jax.driver.learn.calls import adapt, fit, join, update
from gtdella_jax.driver.learn.describing import describe
from gtdella_jax.driver.learn.forgetting import forget
from gtdella_jax.driver.learn.loading import change_model, load_model

__all__ = [
    "GTD0",
    "Descent",
    "Paper",
    "adapt",
    "change_model",
    "describe",
    "fit",
    "forget",
    "join",
    "load_model",
    "quadratic",
    "update",
]

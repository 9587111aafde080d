"""A model: its store of tasks, the queries that read it, and its file.

Nothing here learns. It imports `runtime`, `logs` and the pure core.
"""

from gtdella_jax.driver.model.file import is_model_file, save_model
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.present import Latest, latest
from gtdella_jax.driver.model.query import Parameters, average_value, interval, parameters, predict
from gtdella_jax.driver.model.summary import TaskSummary, summary

__all__ = [
    "Latest",
    "Model",
    "Parameters",
    "TaskSummary",
    "average_value",
    "interval",
    "is_model_file",
    "latest",
    "on_model",
    "parameters",
    "predict",
    "save_model",
    "summary",
]

"""Log readers and the model file."""

from gtdella_jax.io.checkpoints import Checkpoints
from gtdella_jax.io.collect import collect
from gtdella_jax.io.model_file import change_model, is_model_file, load_model, save_model
from gtdella_jax.io.reader import read_logs

__all__ = [
    "Checkpoints",
    "change_model",
    "collect",
    "is_model_file",
    "load_model",
    "read_logs",
    "save_model",
]

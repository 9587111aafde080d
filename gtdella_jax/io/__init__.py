"""Log readers and the model file."""

from gtdella_jax.io.model_file import is_model_file, load_model, save_model
from gtdella_jax.io.reader import read_logs

__all__ = ["is_model_file", "load_model", "read_logs", "save_model"]

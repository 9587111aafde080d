"""Logged transitions from many tasks, checked once and then read as often as needed."""

from gtdella_jax.logs.build import from_arrays, from_chunks
from gtdella_jax.logs.types import Chunk, Logs, Rows

__all__ = ["Chunk", "Logs", "Rows", "from_arrays", "from_chunks"]

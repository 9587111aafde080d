"""Logged transitions from many tasks, checked once and then read as often as needed.

`uses/read/` makes them from files. This folder imports only the pure core.
"""

from gtdella_jax.driver.logs.build import from_arrays, from_chunks
from gtdella_jax.driver.logs.logs import Logs, require_logs
from gtdella_jax.driver.logs.rows import Chunk, Rows

__all__ = ["Chunk", "Logs", "Rows", "from_arrays", "from_chunks", "require_logs"]

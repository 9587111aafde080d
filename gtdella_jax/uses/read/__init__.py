"""Logs from files, tables and other libraries' layouts."""

from gtdella_jax.uses.read.collect import collect
from gtdella_jax.uses.read.reader import read_logs

__all__ = ["collect", "read_logs"]

"""Task families as pure step functions of their parameters."""

from gtdella_jax.envs import mountain_car

__all__ = ["mountain_car"]

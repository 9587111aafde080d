"""Task families as pure step functions of their parameters, and problems with exact answers."""

from gtdella_jax.envs import cart_pole, finite, mountain_car
from gtdella_jax.envs.family import Family, Trajectory

__all__ = ["Family", "Trajectory", "cart_pole", "finite", "mountain_car"]

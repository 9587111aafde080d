"""Task families as pure step functions of their parameters, and problems with exact answers."""

from gtdella_jax.core.envs import (
    acrobot,
    cart_pole,
    finite,
    mountain_car,
    pendulum,
    quadrotor,
    spring_mass,
)
from gtdella_jax.core.envs.family import Family, Trajectory, mixed

__all__ = [
    "Family",
    "Trajectory",
    "acrobot",
    "cart_pole",
    "finite",
    "mixed",
    "mountain_car",
    "pendulum",
    "quadrotor",
    "spring_mass",
]

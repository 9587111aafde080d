"""Feature maps from observations to φ. Each is a pytree of its parameters, with a pure `apply`.

So a map passes through `jit` and `grad` like any array, and new bounds or weights compile nothing.
A field left as None is filled from the logs by `fit`. This folder is part of the pure core.
"""

from gtdella_jax.core.features.base import FeatureMap, Identity, Linear
from gtdella_jax.core.features.custom import Function
from gtdella_jax.core.features.discrete import OneHot, PerAction, Tiles
from gtdella_jax.core.features.network import Committee, Network
from gtdella_jax.core.features.rbf import RBF
from gtdella_jax.core.features.smooth import Fourier, Polynomial, RandomFourier

__all__ = [
    "RBF",
    "Committee",
    "FeatureMap",
    "Fourier",
    "Function",
    "Identity",
    "Linear",
    "Network",
    "OneHot",
    "PerAction",
    "Polynomial",
    "RandomFourier",
    "Tiles",
]

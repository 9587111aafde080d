"""Feature maps from observations to φ. Each is a hashable, pure function of JAX arrays.

A field left as None is filled from the logs by `fit`, and kept in the model.
"""

from gtdella_jax.features.base import FeatureMap, Identity, Linear
from gtdella_jax.features.choice import MAPS, MAX_FEATURES, NAMES, choose
from gtdella_jax.features.custom import Function
from gtdella_jax.features.discrete import OneHot, PerAction, Tiles
from gtdella_jax.features.rbf import RBF
from gtdella_jax.features.smooth import Fourier, Polynomial, RandomFourier

__all__ = [
    "MAPS",
    "MAX_FEATURES",
    "NAMES",
    "RBF",
    "FeatureMap",
    "Fourier",
    "Function",
    "Identity",
    "Linear",
    "OneHot",
    "PerAction",
    "Polynomial",
    "RandomFourier",
    "Tiles",
    "choose",
]

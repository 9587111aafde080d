"""Feature maps from observations to φ. Each is a hashable, pure function of JAX arrays."""

from gtdella_jax.features.choice import MAPS, MAX_FEATURES, choose
from gtdella_jax.features.maps import RBF, FeatureMap, Identity, Linear

__all__ = ["MAPS", "MAX_FEATURES", "RBF", "FeatureMap", "Identity", "Linear", "choose"]

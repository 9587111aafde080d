"""The public name of `core/shrinkage/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.shrinkage import *  # noqa: F403

stand_for(__name__, "core")

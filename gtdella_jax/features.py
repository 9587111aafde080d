"""The public name of `core/features/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.features import *  # noqa: F403

stand_for(__name__, "core")

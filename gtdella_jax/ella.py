"""The public name of `core/ella/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.ella import *  # noqa: F403

stand_for(__name__, "core")

"""The public name of `core/td/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.td import *  # noqa: F403

stand_for(__name__, "core")

"""The public name of `core/network/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.network import *  # noqa: F403

stand_for(__name__, "core")

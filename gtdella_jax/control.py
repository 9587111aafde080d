"""The public name of `uses/control/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.uses.control import *  # noqa: F403

stand_for(__name__, "uses")

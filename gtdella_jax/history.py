"""The public name of `core/history.py`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.history import *  # noqa: F403

stand_for(__name__, "core")

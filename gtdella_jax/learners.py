"""The public name of `core/learners/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.learners import *  # noqa: F403

stand_for(__name__, "core")

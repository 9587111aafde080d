"""The public name of `core/envs/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.core.envs import *  # noqa: F403

stand_for(__name__, "core")

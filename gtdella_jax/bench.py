"""The public name of `uses/bench/`."""

from gtdella_jax._public import stand_for
from gtdella_jax.uses.bench import *  # noqa: F403

stand_for(__name__, "uses")

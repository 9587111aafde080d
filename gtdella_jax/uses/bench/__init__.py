"""The bench: methods side by side on domains, tuned on some seeds and reported on others.

It imports `assess` and the layers below that.
"""

from gtdella_jax.uses.bench.domains.gym import Gym
from gtdella_jax.uses.bench.methods.pure import lifelong
from gtdella_jax.uses.bench.methods.streaming import online
from gtdella_jax.uses.bench.protocol import Between, Method, Task
from gtdella_jax.uses.bench.running import compare

__all__ = ["Between", "Gym", "Method", "Task", "compare", "lifelong", "online"]

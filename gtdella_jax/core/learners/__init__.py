"""The three learners, one in each of `network.py`, `shrinkage.py` and `paper.py`.

Each file has a `Method`, which is the pure functions of one task that `fit` runs, and a `Learner`,
which puts the same functions behind `init` and `step` for your own `jit`, `vmap` and `scan`.
"""

from collections.abc import Callable
from typing import Any

from jax import Array

from gtdella_jax.core.learners.network import Lifelong
from gtdella_jax.core.learners.paper import Ella, Paper
from gtdella_jax.core.learners.shrinkage import Shrunk
from gtdella_jax.core.learners.slots import Info, Learner
from gtdella_jax.errors import SettingError

__all__ = ["Ella", "Info", "Learner", "Lifelong", "Paper", "Shrunk", "lifelong"]


def lifelong(
    obs_size: int,
    tasks: int,
    *,
    features: Callable[[Array], Array] | None = None,
    method: str = "shrinkage",
    **settings: Any,
) -> Learner:
    """A learner of many tasks' values, with `init`, `step`, `adapt`, `value` and `interval`.

    Args:
        obs_size: The number of columns in a state.
        tasks: The number of slots for tasks.
        features: From states [n, obs_size] to features [n, d], such as a map with its bounds. By
            default they are a network that keeps learning.
        method: On given features, "shrinkage" or "paper", as for `fit`.
        **settings: For the network:
            `memory`, the latest rows of each task that are kept to train on (2,048);
            `categories`, from a column whose numbers 0, 1, … have no order to how many there are;
            `step_size`, that of its training.
            For "paper": `k`, `mu` and `lam`. Settings that are not sizes may be traced.
    """
    if method not in ("shrinkage", "paper") or (features is None and method == "paper"):
        raise SettingError("method must be 'shrinkage', or 'paper' with given features")
    if not (features is None or callable(features)):
        raise SettingError("features must be a function of states, such as a map with its bounds")
    kind: Any = Ella if method == "paper" else Lifelong if features is None else Shrunk
    for name in settings.keys() - kind.__dataclass_fields__.keys():
        raise SettingError(f"this learner has no setting {name!r}")
    return kind(
        **({} if features is None else {"features": features}),
        obs_size=obs_size,
        tasks=tasks,
        **settings,
    )

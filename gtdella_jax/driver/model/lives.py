"""Machines that have ended for good, whose ids are often given again to new ones."""

from collections.abc import Iterable

import numpy as np

from gtdella_jax.driver.logs.repeats import state_hashes
from gtdella_jax.driver.model.model import Model


def endings(model: Model) -> dict[str, int]:
    """A hash of each ended machine's last state. A model of repeated episodes has no machines."""
    columns = model.tasks.columns
    if not columns.ending.any() or (columns.terminates & (columns.ending == 0)).any():
        return {}
    return {x: end for x, end in zip(model.tasks, columns.ending.tolist(), strict=True) if end}


def namesakes(model: Model, groups: Iterable[tuple[str, np.ndarray]]) -> list[str]:
    """The ids of ended machines among these, unless their states include the one at their end."""
    ended, same = endings(model), dict[str, bool]()
    for name, states in (group for group in (groups if ended else ()) if group[0] in ended):
        same[name] = same.get(name) or ended[name] in state_hashes(states).tolist()
    return [name for name, found in same.items() if not found]

"""Sums along a task's trajectories."""

import numpy as np

from gtdella_jax.driver.logs.rows import Rows


def onward(rows: Rows, terms: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
    """x = terms + factor · γ · the next row's x, as far as each trajectory was logged."""
    total = terms.astype(float)
    kept = factor * rows.discount * rows.goes_on
    reach = 1
    while reach < len(total) and kept.max() > 1e-6:
        total[:-reach] += kept[:-reach] * total[reach:]
        kept = kept * np.append(kept[reach:], np.zeros(reach))
        reach *= 2
    return total

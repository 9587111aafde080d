"""Whether tasks drift, and so how fast their old rows should fade.

Cut a task's rows into blocks, and take each block's mean of δφ at the task's own solution. If the
task is steady, two blocks differ by the same noise N however far apart they are. If its weights
wander, their squared difference grows by q for each block between them. The best estimate of such
a level forgets at the rate of the Kalman filter's steady gain, which is about √(q/N) a block.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs import Rows

_BLOCKS, _LAGS = 16, np.arange(1, 7)
# Shorter blocks than this are within the reach of a trajectory's ordinary correlation.
_FEWEST_ROWS = 8
# The tasks that are looked at, and about the most arithmetic to spend on them.
_TASKS, _WORK = 64, 2**30
# Fading costs a steady task accuracy, so drift must show at this many standard errors.
_EVIDENCE = 4.0


def fading_rate(tasks: Sequence[Rows], features: Callable[[np.ndarray], np.ndarray]) -> float:
    """The rate for each row, which is 0 unless the tasks clearly drift."""
    long, found, work = (x for x in tasks if len(x.reward) >= _BLOCKS * _FEWEST_ROWS), [], 0
    for rows in long:
        with np.errstate(all="ignore"):
            gaps, d = _variogram(rows, features)
        if np.isfinite(gaps).all():
            found.append((*np.polyfit(_LAGS, gaps, 1), len(rows.reward) / _BLOCKS, d))
        work += len(rows.reward) * d * d
        if len(found) >= _TASKS or work > _WORK:
            break
    if not found:
        return 0.0
    slopes, floors, lengths, directions = np.transpose(found)
    # A steady task's slope has a deviation of 0.06 in each direction, with independent blocks.
    chance = (0.06**2 / directions).mean() * (1 + 8 / len(found))
    error = np.sqrt(max(slopes.var(), chance) / len(found))
    if slopes.mean() < _EVIDENCE * error:
        return 0.0
    ratio = 2 * slopes.mean() / max(floors.mean(), slopes.mean())
    return float(np.arccosh(1 + ratio / 2) / np.median(lengths))


def _variogram(rows: Rows, features: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, int]:
    """The squared difference of blocks at each lag, with a mean of 1; and the directions in it."""
    phi = features(rows.obs)
    size = nonzero(np.abs(phi).max(0))
    phi, after = phi / size, features(rows.next_obs) / size
    psi = rows.ratio[:, None] * (phi - rows.discount[:, None] * after)
    # One row's worth of ridge keeps the features that are hardly ever active out of it.
    eye, reward = np.eye(phi.shape[1]), rows.ratio * rows.reward
    if not np.isfinite(psi.sum() + reward @ reward):
        return np.full(len(_LAGS), np.nan), 1
    white = phi @ np.linalg.inv(np.linalg.cholesky(phi.T @ phi + eye)).T
    a, b = white.T @ psi, white.T @ reward
    errors = reward - psi @ np.linalg.solve(a.T @ a + 1e-6 * eye, a.T @ b)
    if errors @ errors <= 1e-8 * (reward @ reward):  # only the ridge's own error is left
        return np.full(len(_LAGS), np.nan), 1
    starts = np.arange(_BLOCKS) * len(phi) // _BLOCKS
    blocks = np.add.reduceat(errors[:, None] * white, starts)
    gaps = np.array([((blocks[lag:] - blocks[:-lag]) ** 2).sum(1).mean() for lag in _LAGS])
    return gaps / gaps.mean(), max(round(float((white**2).sum())), 1)

"""What the logged states look like, column by column."""

from typing import NamedTuple

import numpy as np

from gtdella_jax.logs import Logs

_SAMPLE_ROWS = 2**15
MAX_LEVELS = 1024


class Survey(NamedTuple):
    """The states' bounds, a sample of them, and each column's values if it has few enough."""

    low: list[float]
    high: list[float]
    sample: np.ndarray
    levels: list[np.ndarray | None]


def sample_states(logs: Logs, most: int = _SAMPLE_ROWS) -> np.ndarray:
    """Evenly spaced states."""
    # Powers of 11 are unlikely to beat against the logs' own period.
    stride, seen, parts = 1, 0, []
    while logs.rows > most * stride:
        stride *= 11
    for chunk in logs:
        parts.append(chunk.rows.obs[-seen % stride :: stride].copy())
        seen += len(chunk.rows.obs)
    return np.concatenate(parts)


def survey(logs: Logs) -> Survey:
    """Bounds are a column's range, but no more than twice its central 98% range beyond that range.

    The limit keeps one glitch, such as a sensor's 9999, from squeezing every real state into
    a single cell of a grid.
    """
    low, high = np.full(logs.obs_dim, np.inf), np.full(logs.obs_dim, -np.inf)
    found = {j: np.empty(0) for j in range(logs.obs_dim)}
    for chunk in logs:
        for states in (chunk.rows.obs, chunk.rows.next_obs):
            low, high = np.minimum(low, states.min(0)), np.maximum(high, states.max(0))
            found = {j: np.union1d(values, states[:, j]) for j, values in found.items()}
            found = {j: values for j, values in found.items() if len(values) <= MAX_LEVELS}
    sample = sample_states(logs)
    bottom = np.quantile(sample, 0.01, axis=0, method="lower")
    top = np.quantile(sample, 0.99, axis=0, method="higher")
    reach = np.where((top > bottom) & (logs.rows >= 100), 2 * (top - bottom), np.inf)
    low, high = np.maximum(low, bottom - reach), np.minimum(high, top + reach)
    return Survey(low.tolist(), high.tolist(), sample, [found.get(j) for j in range(len(low))])

"""The box that the logged states lie in."""

import numpy as np

from gtdella_jax.logs import Logs

_SAMPLE_ROWS = 2**15


def data_bounds(logs: Logs) -> tuple[list[float], list[float]]:
    """Each column's range, but no more than twice its central 98% range beyond that range.

    The limit keeps one glitch, such as a sensor's 9999, from squeezing every real state into
    a single cell of a grid.
    """
    low, high = np.full(logs.obs_dim, np.inf), np.full(logs.obs_dim, -np.inf)
    sample, stride, seen = np.empty((0, logs.obs_dim)), 1, 0
    for chunk in logs:
        for states in (chunk.rows.obs, chunk.rows.next_obs):
            low, high = np.minimum(low, states.min(0)), np.maximum(high, states.max(0))
        sample = np.concatenate([sample, chunk.rows.obs[-seen % stride :: stride]])
        seen += len(chunk.rows.obs)
        while len(sample) > _SAMPLE_ROWS:
            # Powers of 11 are unlikely to beat against the logs' own period.
            sample, stride = sample[::11], stride * 11
    bottom = np.quantile(sample, 0.01, axis=0, method="lower")
    top = np.quantile(sample, 0.99, axis=0, method="higher")
    reach = np.where((top > bottom) & (seen >= 100), 2 * (top - bottom), np.inf)
    return np.maximum(low, bottom - reach).tolist(), np.minimum(high, top + reach).tolist()

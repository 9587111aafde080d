"""The network's weights as the optimiser sees them, and where they start."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gtdella_jax.features import Network

Weights = dict[str, Any]

_WIDTH, _FEATURES, _WAVES = 64, 32, 4
MATRICES = ("first", "second", "head")
# Logs of scales have further to go than weights do, so they take this many times the step.
_PACE = 5.0


def start(waved: int, inputs: int, seed: int) -> Weights:
    """Random weights for this many standardised inputs, of which some have waves."""
    rng = np.random.default_rng(seed)

    def layer(rows: int, columns: int, size: float, fan: int) -> np.ndarray:
        return np.vstack([rng.normal(0, size / fan**0.5, (rows, columns)), np.zeros(columns)])

    first = inputs + 2 * _WAVES * waved
    head = layer(_WIDTH + 2 * inputs, _FEATURES, 0.3, _WIDTH + 2 * inputs)
    head[:, :2] /= 10
    octaves = 0.75 * 2.0 ** np.arange(_WAVES)
    found = {
        "frequencies": octaves * rng.lognormal(0, 0.2, (waved, _WAVES)),
        # Higher waves start quieter, so that they are used only where the returns ask for them.
        "loudness": np.tile(-0.2 * (1 + np.arange(_WAVES)), (waved, 1)) / _PACE,
        "first": layer(first, _WIDTH, 1, first),
        "second": layer(_WIDTH, _WIDTH, 1.5, _WIDTH),
        "head": head,
        "gains": np.log([0.1, 0.3]) / _PACE,
        "trace_decay": np.log(0.8 / 0.2) / _PACE,
        "rates": np.log([1 / 30, 1 / 1000]) / _PACE,
        "shares": np.zeros(2),
    }
    return {name: np.asarray(value, np.float32) for name, value in found.items()}


def network(frame: Network, weights: Weights) -> Network:
    """`frame` with these weights. Its `rates` are 1 if rows may fade, and 0 if not."""
    gains = jnp.exp(_PACE * weights["gains"])
    return dataclasses.replace(
        frame,
        **{name: weights[name] for name in ("frequencies", *MATRICES)},
        loudness=_PACE * weights["loudness"],
        gains=gains,
        mean=jnp.zeros(_FEATURES, gains.dtype).at[0].set(1 / gains[0]),
        trace_decay=jax.nn.sigmoid(_PACE * weights["trace_decay"]),
        rates=frame.rates * jnp.exp(_PACE * weights["rates"]),
        shares=jax.nn.softmax(_PACE * weights["shares"]),
    )

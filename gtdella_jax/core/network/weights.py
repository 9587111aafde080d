"""The network's weights as the optimiser sees them, and where they start."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.features.network import LAYERS

Weights = dict[str, Any]

WIDTH, FEATURES, _WAVES = 64, 32, 4
MATRICES = ("first", "second", "head")
# Logs of scales have further to go than weights do, so they take this many times the step.
_PACE = 5.0
# Products of columns have heavier tails than the columns, so their weights move this much slower.
_PAIRS = 0.5


def start(frame: Network, key: Array, step_noise: Any = 0.2) -> Weights:
    """Random weights. `step_noise` is about a TD error's size, in deviations of the returns."""
    keys, (waved, inputs, pairs) = iter(jax.random.split(key, 4)), frame.widths

    def normal(*shape: int) -> Array:
        return jax.random.normal(next(keys), shape, jnp.float32)

    def layer(rows: int, columns: int, size: float, spare: int = 0) -> Array:
        return jnp.pad(normal(rows, columns) * size / rows**0.5, ((0, spare + 1), (0, 0)))

    octaves = np.arange(_WAVES)[None]
    found = {
        "frequencies": 0.75 * 2.0**octaves * jnp.exp(0.2 * normal(waved, _WAVES)),
        # Higher waves start quieter, so that they are used only where the returns ask for them.
        "loudness": np.tile(-0.2 * (1 + octaves), (waved, 1)) / _PACE,
        "first": layer(inputs + 2 * _WAVES * waved, WIDTH, 1.0),
        "second": layer(WIDTH, WIDTH, 1.5),
        "head": layer(WIDTH + 2 * inputs, FEATURES, 0.3, pairs).at[:, :2].divide(10),
        # Under a long horizon, one step's error is slight beside the differences in tasks' levels.
        "gains": jnp.log(jnp.array([0.1, 0.3 * jnp.clip(0.2 / step_noise, 1, 1e3), 1])) / _PACE,
        "trace_decay": np.log(0.8 / 0.2) / _PACE,
        "rates": np.log([1 / 30, 1 / 1000]) / _PACE,
        "shares": np.zeros(2),
        "usual": jnp.log(jnp.array([jnp.clip(step_noise, 1e-3, 1) ** 2, 12])) / _PACE,
    }
    return {name: jnp.asarray(value, jnp.float32) for name, value in found.items()}


def layers(frame: Network, key: Array, outputs: int) -> Weights:
    """Only the random layers, with a head of this many outputs."""
    found = start(frame, key)
    return {name: found[name] for name in LAYERS} | {"head": found["head"][:, :outputs] / 3}


def plain(frame: Network, weights: Weights) -> Network:
    """`frame` with these `layers`, and every path open."""
    found = {name: weights[name] for name in LAYERS} | {"loudness": _PACE * weights["loudness"]}
    return dataclasses.replace(frame, **found, gains=np.ones(2))


def freest(frame: Network, key: Array, step_noise: Any) -> Weights:
    """Weights whose prior is so wide that each task's linear values are its own."""
    found = start(frame, key, step_noise)
    return found | {"gains": found["gains"] + 3 / _PACE}


def network(frame: Network, weights: Weights, paths: Any = (True, True)) -> Network:
    """`frame` with these weights. Its `rates` are 1 if rows may fade, and 0 if not.

    The features are linear in the columns, apart from the `paths` that are open: the columns'
    products, and the hidden layers.
    """
    (_, inputs, pairs), gains = frame.widths, jnp.exp(_PACE * weights["gains"])
    gates = jnp.array([paths[1], 1, _PAIRS * paths[0], 1], gains.dtype)
    head = weights["head"] * gates[np.repeat(range(4), [WIDTH + inputs, inputs, pairs, 1]), None]
    usual_error, usual_rows = jnp.exp(_PACE * weights["usual"])
    return dataclasses.replace(
        frame,
        **{name: weights[name] for name in ("frequencies", "first", "second")},
        head=head.at[:, 2:].multiply(gains[2]),
        loudness=_PACE * weights["loudness"],
        gains=gains[:2],
        mean=jnp.zeros(FEATURES, gains.dtype).at[0].set(1 / gains[0]),
        trace_decay=jax.nn.sigmoid(_PACE * weights["trace_decay"]),
        rates=jnp.asarray(frame.rates, gains.dtype) * jnp.exp(_PACE * weights["rates"]),
        shares=jax.nn.softmax(_PACE * weights["shares"]),
        usual_error=usual_error,
        usual_rows=8 + usual_rows,  # a few rows are fitted too well to show their own noise
    )

"""The optimiser: AdamW, with a running average of the weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gtdella_jax.core.network.weights import MATRICES, Weights

STEP_SIZE, _WARM_UP = 5e-3, 20
_OPTIMIZER = optax.chain(
    optax.zero_nans(),
    optax.clip_by_global_norm(1.0),
    optax.scale_by_adam(b2=0.99),
)


class Descent(NamedTuple):
    """The weights, their running average, the optimiser's state, and the steps taken."""

    weights: Weights
    average: Weights
    optimizer: Any
    steps: Array


def init(weights: Weights) -> Descent:
    """From these weights."""
    return Descent(weights, weights, _OPTIMIZER.init(weights), jnp.float32(0))


def flushed(now: Descent) -> Descent:
    """Without tiny weights. A prior shrinks unused ones to subnormals, which slow a CPU tenfold."""
    return now._replace(weights=jax.tree.map(lambda x: x * (jnp.abs(x) > 1e-7), now.weights))


def step(now: Descent, slopes: Weights, size: Any, decay: Any, lag: int = 50) -> Descent:
    """Down these slopes, with weight decay on the matrices. The average spans `lag` steps."""
    changes, optimizer = _OPTIMIZER.update(slopes, now.optimizer, now.weights)
    changes |= {name: changes[name] + decay * now.weights[name] for name in MATRICES}
    size = size * jnp.minimum((now.steps + 1) / _WARM_UP, 1)
    weights = jax.tree.map(lambda weight, change: weight - size * change, now.weights, changes)
    share = jnp.maximum(1 / lag, 10 / (now.steps + 10))
    average: Any = optax.incremental_update(weights, now.average, share)
    return Descent(weights, average, optimizer, now.steps + 1)

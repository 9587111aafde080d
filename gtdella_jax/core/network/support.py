"""Where a policy leaves what the logs tried, learned from a tape like that of `committee.py`.

A classifier tells the logged actions from the policy's, so its odds are about the chance that the
logs take the policy's action. A second output counts the later steps at which that is too small.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.network import descent, framing, weights
from gtdella_jax.core.network.tape import Tape
from gtdella_jax.core.network.weights import MATRICES, Weights

_STEPS, _BATCH, _LAG = 2000, 128, 4
# The precision of the weights' prior. At 8, a thousand rows no longer showed what they lacked.
_PRIOR = 2.0
# An action is untried if the logs take it less often than this, and than 1 in the root of the rows.
_RARE = 0.05


class Support(NamedTuple):
    """The classifier, the log odds under which an action is untried, and what a step may cost.

    Attributes:
        step: The rewards' deviation, by which each untried step is taken to be unsure.
        most: The width of the values that the logged rewards allow.
        horizon: The most steps that a value looks ahead.
    """

    network: Network
    threshold: Array
    step: Array
    most: Array
    horizon: Array

    def untried(self, obs: Array) -> tuple[Array, Array]:
        """Whether each row's action is untried, and the discounted number of later such steps."""
        odds, later = _outputs(self.network, self.network.standardised(obs))
        return odds < self.threshold, jnp.exp(later)

    def ratios(self, obs: Array) -> Array:
        """About how much likelier the policy is than the logs to take each row's action."""
        odds, _ = _outputs(self.network, self.network.standardised(obs))
        return jnp.exp(-jnp.maximum(odds, self.threshold))

    def variance(self, steps: Any) -> Any:
        """What this many untried steps add to a value's."""
        return (self.step * steps).clip(0, self.most) ** 2


def _outputs(network: Network, inputs: Array) -> tuple[Array, Array]:
    phi, later = network.outputs(inputs, "default")
    return 4 * phi[:, 0], 2 * later - 4


def train(frame: Network, tape: Tape, units: framing.Units, smooth: Array, key: Array) -> Support:
    """From what `framing.stepwise` gives. `smooth` marks the action's continuous columns."""
    # With waves it would learn a few rows by heart, and call every other action untried.
    frame, scale = dataclasses.replace(frame, waved=np.zeros(0)), units.scale
    places, rows = tape.among(), tape.real.sum(dtype=jnp.float32)
    # An exact action is never logged twice, so the policy's is blurred by the actions' deviation.
    blur = smooth[np.array(frame.numeric, int)].astype(jnp.float32)
    blur = jnp.pad(blur, (0, tape.obs.shape[1] - len(blur)))
    # Each further continuous column lowers the odds of even a usual action.
    threshold = jnp.log(jnp.minimum(_RARE, rows**-0.5)) - jnp.maximum(blur.sum() - 1, 0)
    horizon = tape.horizon

    def loss(learned: Weights, logged: Array, asked: Array, targets: Array) -> Array:
        odds, later = _outputs(weights.plain(frame, learned), jnp.vstack([logged, asked]))
        told = jax.nn.softplus(-odds[:_BATCH]) + jax.nn.softplus(odds[_BATCH:])
        counted = (jnp.exp(later[:_BATCH]) - targets * later[:_BATCH]) / (1 + targets.mean())
        prior = _PRIOR * sum((learned[name] ** 2).sum() for name in MATRICES) / (2 * rows)
        return (told + counted).mean() + prior

    def step(now: descent.Descent, given: tuple[Array, Array]) -> tuple[descent.Descent, None]:
        size, keys = given
        at = places.drawn(jax.random.uniform(keys[0], (_BATCH,), jnp.float32))
        after = tape.obs[at + 1]
        odds, later = _outputs(weights.plain(frame, now.average), after)
        targets = tape.discount[at] * jnp.minimum((odds < threshold) + jnp.exp(later), horizon)
        asked = after + blur[None] * jax.random.normal(keys[1], after.shape, jnp.float32)
        slopes = jax.grad(loss)(now.weights, tape.obs[at], asked, targets)
        return descent.flushed(descent.step(now, slopes, size, 0, _LAG)), None

    sizes = 2 * descent.STEP_SIZE * jnp.linspace(1, 0, _STEPS, dtype=jnp.float32)
    start = descent.init(weights.layers(frame, key, 2))
    found, _ = jax.lax.scan(step, start, (sizes, jax.random.split(key, (_STEPS, 2))))
    least, most = tape.bounds
    network = dataclasses.replace(weights.plain(frame, found.average), mean=np.zeros(2))
    deviation = scale * tape.mean(tape.reward**2) ** 0.5
    return Support(network, threshold, deviation, scale * (most - least), horizon)

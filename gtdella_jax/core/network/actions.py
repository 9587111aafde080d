"""Training the network for action values, by fitted Q iteration on all the tasks at once.

Q(x, a) = f(x)ᵀ(W₀ + Σ eⱼWⱼ)ₐ, for a task's embedding e. Only f is kept. The tape, the units, the
weights and the optimiser are those of `training.py`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.network import descent, framing, weights
from gtdella_jax.core.network.tape import Tape

_STEPS, _BATCH, _RANK = 8000, 256, 8
# The targets' weights follow over about this many steps, so values travel 400 transitions in all.
_LAG = 20
# A target may use an action that the logs took at least this share as often as their favourite.
_TRIED = 0.1


def train(frame: Network, tape: Tape, actions: Array, key: Array) -> Network:
    """A network for the states of a tape whose last column is one of these `actions`."""
    taken = (tape.obs[:, -1:] == actions[None]).astype(jnp.float32)
    frame, tape, _ = framing.stepwise(frame, tape._replace(obs=tape.obs[:, :-1]))
    for_steps, *keys = jax.random.split(key, 4)
    start = weights.start(frame, keys[0]) | {
        "embeddings": 0.1 * jax.random.normal(keys[1], (len(tape.starts), _RANK), "f4"),
        "heads": 0.1
        * jax.random.normal(keys[2], (weights.FEATURES, _RANK + 1, len(actions) + 1), "f4"),
        "behaviour": jnp.zeros((weights.FEATURES, len(actions)), "f4"),
    }

    def outputs(learned: weights.Weights, at: Array) -> tuple[Array, Array]:
        """The actions' values, and the logits of the logged action."""
        phi, _ = weights.network(frame, learned).outputs(tape.obs[at], "default")
        mix = jnp.pad(learned["embeddings"][tape.owner[at]], ((0, 0), (1, 0)), constant_values=1)
        heads = (mix[..., None] * jnp.tensordot(phi, learned["heads"], 1)).sum(1)
        # Actions differ far less than states do, so the state's value has a head of its own.
        return heads[:, :1] + 0.3 * heads[:, 1:], phi @ learned["behaviour"]

    def loss(learned: weights.Weights, at: Array, targets: Array) -> Array:
        values, logits = outputs(learned, at)
        error = optax.huber_loss((values * taken[at]).sum(1), targets)
        return (error + 0.01 * optax.softmax_cross_entropy(logits, taken[at])).mean()

    def step(now: descent.Descent, given: tuple[Array, Array]) -> tuple[descent.Descent, None]:
        size, at = given
        ahead, logits = outputs(now.average, at + 1)
        tried = logits >= logits.max(1, keepdims=True) + float(np.log(_TRIED))
        # Where the logs go on, the target acts as they do. The best action at every step would feed
        # each lucky error back in, and values then grow far past what can be earned.
        best = jnp.where(tried, ahead, -jnp.inf).max(1)
        logged = jnp.vecdot(jax.nn.softmax(logits), ahead)
        targets = tape.reward[at] + tape.discount[at] * jnp.where(tape.real[at + 1], logged, best)
        return descent.step(now, jax.grad(loss)(now.weights, at, targets), size, 0, _LAG), None

    sizes = descent.STEP_SIZE * (1 + jnp.cos(jnp.linspace(0, np.pi, _STEPS, dtype="f4"))) / 2
    places = tape.among().drawn(jax.random.uniform(for_steps, (_STEPS, _BATCH), jnp.float32))
    found, _ = jax.lax.scan(step, descent.init(start), (sizes, places))
    return weights.network(frame, found.average)

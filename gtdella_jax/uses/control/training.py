"""Learning the state's features for action values, by fitted Q iteration on all the tasks at once.

Q(x, a) = f(x)ᵀ(W₀ + Σ eⱼWⱼ)ₐ, for a task's embedding e. Only f is kept.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.network import framing, weights
from gtdella_jax.core.numerics import nonzero, take
from gtdella_jax.driver.learn.training import frame_for, padded_steps, taped
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.steps import concatenate
from gtdella_jax.driver.runtime.batching import in_runs
from gtdella_jax.driver.runtime.compiling import compiled

_STEPS, _BATCH, _STEP_SIZE, _RANK = 8000, 256, 5e-3, 8
# The targets' weights follow over about this many steps, so values travel 400 transitions in all.
_LAG = 20
# A target may use an action that the logs took at least this share as often as their favourite.
_TRIED = 0.1


class _Rows(NamedTuple):
    task: Any
    inputs: Any
    action: Any
    reward: Any
    next_inputs: Any
    discount: Any


def trained(logs: Logs, paired: Logs, actions: np.ndarray, seed: int) -> Network:
    """A network for the logs' states. `paired` has the action as a last column of each state."""
    tasks = list(paired.excerpt.values())
    states = [x._replace(obs=x.obs[:, :-1], next_obs=x.next_obs[:, :-1]) for x in tasks]
    frame, sound = jax.device_get(_framed(frame_for(logs, False), *padded_steps(states)))
    tasks, states = (
        [x for x, kept in zip(own, sound, strict=False) if kept] for own in (tasks, states)
    )
    rows, ending = concatenate(states), 1 - np.concatenate([x.discount for x in tasks]).mean()
    # Values then have a size near 1, if the rewards' changes persist for about a horizon.
    level = rows.reward.mean() / nonzero(ending)
    reward = rows.reward - level * (1 - rows.discount)
    reward /= nonzero(reward.std() / nonzero(ending) ** 0.5)
    inputs, after = (in_runs(_standardised, frame, x) for x in (rows.obs, rows.next_obs))
    data = _Rows(
        np.repeat(np.arange(len(tasks)), [len(x.reward) for x in tasks]),
        inputs,
        np.searchsorted(actions, np.concatenate([x.obs[:, -1] for x in tasks])),
        reward,
        after,
        rows.discount,
    )
    rng, start = np.random.default_rng(seed), _start(frame, jax.random.key(seed))
    d = start["head"].shape[1]
    start |= {
        "embeddings": rng.normal(0, 0.1, (len(tasks), _RANK)),
        "heads": rng.normal(0, 0.1, (d, _RANK + 1, len(actions) + 1)),
        "behaviour": np.zeros((d, len(actions))),
    }
    with jax.enable_x64(False):
        found = jax.device_get(_train(frame, start, data, jax.random.key(seed)))
    # Training is in float32, which must not round the columns' units.
    return dataclasses.replace(found, **{x: getattr(frame, x) for x in ("low", "high", "centre")})


@compiled
def _framed(frame: Network, *padded: Any) -> tuple[Network, Array]:
    """The frame with its units, and which tasks are not corrupt."""
    tape = taped(*padded)
    return framing.framed(frame, tape, framing.Hosts())[0], tape.stops > tape.starts


_standardised, _start = compiled(Network.standardised), compiled(weights.start)


def _outputs(frame: Network, learned: dict, task: Array, inputs: Array) -> tuple[Array, Array]:
    """The actions' values, and the logits of the logged action."""
    phi, _ = weights.network(frame, learned).outputs(inputs, "default")
    mix = jnp.pad(learned["embeddings"][task], ((0, 0), (1, 0)), constant_values=1)
    heads = (mix[..., None] * jnp.tensordot(phi, learned["heads"], 1)).sum(1)
    # Actions differ far less than states do, so the state's value has a head of its own.
    return heads[:, :1] + 0.3 * heads[:, 1:], phi @ learned["behaviour"]


@compiled
def _train(frame: Network, start: dict, data: _Rows, key: Array) -> Network:
    optimizer = optax.adam(optax.cosine_decay_schedule(_STEP_SIZE, _STEPS), b2=0.99)

    def loss(learned: dict, rows: _Rows, targets: Array) -> Array:
        values, logits = _outputs(frame, learned, rows.task, rows.inputs)
        taken = jax.nn.one_hot(rows.action, values.shape[1])
        error = optax.huber_loss((values * taken).sum(1), targets)
        return (error + 0.01 * optax.softmax_cross_entropy(logits, taken)).mean()

    def step(carry: tuple, key: Array) -> tuple[tuple, None]:
        learned, slow, state = carry
        rows = take(data, jax.random.randint(key, (_BATCH,), 0, len(data.task)))
        ahead, logits = _outputs(frame, slow, rows.task, rows.next_inputs)
        tried = logits >= logits.max(1, keepdims=True) + np.log(_TRIED)
        targets = rows.reward + rows.discount * jnp.where(tried, ahead, -jnp.inf).max(1)
        changes, state = optimizer.update(jax.grad(loss)(learned, rows, targets), state)
        learned = optax.apply_updates(learned, changes)
        return (learned, optax.incremental_update(learned, slow, 1 / _LAG), state), None

    carry = start, start, optimizer.init(start)
    return weights.network(frame, jax.lax.scan(step, carry, jax.random.split(key, _STEPS))[0][1])

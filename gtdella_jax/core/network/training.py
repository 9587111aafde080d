"""Training the network on a tape, as one loop on the device.

It climbs from simple to flexible. The linear path trains first. The columns' products and then the
hidden layers each train until held-out rows stop gaining, and are kept only if they did better.
The best model then settles on all the rows.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.network import descent, framing
from gtdella_jax.core.network import weights as parameters
from gtdella_jax.core.network.calibration import calibrate
from gtdella_jax.core.network.rounds import Judged, Rounds
from gtdella_jax.core.network.tape import Tape
from gtdella_jax.core.numerics import select

# In rounds: the linear path's training, the least wait for a gain, and the longest search.
_LINEAR, _PATIENCE, _LONGEST = 3, 3, 30
# The linear path has no features to spoil, and must be at its best in time, so it steps further.
_LINEAR_PACE = 3.0
# The whole network's values scatter about as if it had this many free numbers.
_FREEDOM = 80
# Training is due when the memory has gained this share, or has doubled while it is very small.
_GROWTH, _FEW_ROWS = 0.2, 500


class Training(NamedTuple):
    """What the next training goes on from.

    Attributes:
        weights: The best before settling, so they have never seen a row that will be held out.
        paths: Which of their paths are open.
        begun: The rows on which they last started from scratch; 0 if they are to do so now.
        resumed: How many trainings have gone on from there.
    """

    weights: parameters.Weights
    paths: Array
    begun: Array
    resumed: Array


def is_due(gained: Any, trained_on: Any) -> Any:
    """Whether a memory that has gained this many rows since it was trained on needs training."""
    return (gained > _GROWTH * trained_on) & ((gained >= trained_on) | (gained >= _FEW_ROWS))


def untrained(frame: Network) -> Training:
    """To start from scratch."""
    shapes = jax.eval_shape(lambda: parameters.start(frame, jax.random.key(0)))
    return Training(
        jax.tree.map(jnp.zeros_like, shapes), jnp.zeros(2, bool), *jnp.zeros(2, jnp.float32)
    )


def train(
    frame: Network,
    earlier: Training,
    tape: Tape,
    key: Array,
    step_size: Any = descent.STEP_SIZE,
    axis: str | None = None,
) -> tuple[Network, Training]:
    """A network for the tape's rows. Hosts along a named `axis` each bring a tape, and agree."""

    hosts = framing.Hosts(axis)
    frame, tape, (level, scale) = framing.framed(frame, tape, hosts)
    rounds = Rounds.on(frame, tape, level / scale, key, step_size, hosts)
    rows = hosts.mean(tape.real.sum(dtype=jnp.float32))
    # A small network loses the power to learn, so it starts afresh once half the rows are new.
    fresh = (rows >= 2 * earlier.begun) | ((1 + _GROWTH) ** (earlier.resumed + 1) >= 2)
    # Very few rows show no noise of their own.
    step_noise = jnp.sqrt(hosts.mean(tape.mean(tape.reward**2)) + 1 / rows**2)
    random = parameters.start(frame, key, step_noise)
    # Under drift, one held-out stretch often preferred a simpler model on real logs, and wrongly.
    paths = jnp.where(rounds.drift.found, jnp.array([False, True]), earlier.paths & ~fresh)
    start = rounds.unjudged(select(fresh, random, earlier.weights), paths)

    def stage(number: Array, carry: tuple[Judged, Judged]) -> tuple[Judged, Judged]:
        return carry[1], _stage(rounds, number, carry[1], fresh)

    # The stages are one loop's turns, so that the step is compiled once.
    searched, settled = jax.lax.fori_loop(jnp.int32(0), jnp.int32(4), stage, (start, start))

    freedom = (searched.paths * jnp.array([frame.widths[2], _FREEDOM])).sum() + 2 * (
        tape.obs.shape[1] + 1
    )
    variances, tails, newcomer = hosts.mean(
        calibrate(rounds, searched, freedom.astype(jnp.float32))
    )
    network = parameters.network(rounds.frame, settled.weights, settled.paths)
    network = jax.tree.map(lambda x: jnp.asarray(x, scale.dtype), network)
    network = dataclasses.replace(
        network,
        mean=(scale * network.mean).at[1].set(level / network.gains[1]),
        tasks=hosts.total((tape.stops > tape.starts).sum(dtype=scale.dtype)),
        usual_error=scale**2 * network.usual_error,
        variances=scale**2 * variances,
        tails=tails.astype(scale.dtype),
        newcomer=newcomer.astype(scale.dtype),
    )
    age = select(fresh, (rows, 0 * rows), (earlier.begun, earlier.resumed + 1))
    return network, Training(searched.weights, searched.paths, *age)


def _stage(rounds: Rounds, number: Array, start: Judged, fresh: Array) -> Judged:
    """Stages 1 and 2 each open a path and give their best round. The others give their last."""
    searching, settling = (number == 1) | (number == 2), number == 3
    paths = start.paths | (number == jnp.arange(1, 3))
    stops = jnp.where(settling, rounds.tape.stops, rounds.tape.cuts)
    # Steady tasks gain from a slow fall in the step size. Under drift it would fit the past.
    settle = jnp.where(rounds.drift.found, jnp.maximum(2, start.round // 2), 2 + 2 * start.round)
    length = jnp.where(settling, jnp.minimum(settle, _LONGEST), jnp.where(fresh, _LINEAR, 1))
    # A training that goes on from an earlier one begins at the stage that that one had reached.
    passed = (start.paths & (number < jnp.arange(1, 3))).any()

    def goes_on(carry: tuple) -> Array:
        *_, best, done = carry
        found = best.round * (best.paths == paths).all() * (done > 0)
        patience = jnp.maximum(_PATIENCE - 1 + fresh, found // 2)
        return ~passed & (
            done < jnp.where(searching, jnp.minimum(found + patience, _LONGEST), length)
        )

    def advance(carry: tuple) -> tuple:
        now, values, best, done = carry
        sizes = 1 - settling * jnp.stack([done, done + 1]).astype(jnp.float32) / jnp.maximum(
            length, 1
        )
        sizes *= jnp.where(paths[1], 1, jnp.float32(_LINEAR_PACE))
        now = rounds.trained(now, paths, values, stops, sizes, 100 * number + done)
        new = rounds.judged(now.average, paths, searching * (done + 1))
        return (
            now,
            new.values,
            select(~searching | rounds.beats(new, best), new, best),
            done + 1,
        )

    carry = descent.init(start.weights), start.values, start, jnp.int32(0)
    return jax.lax.while_loop(goes_on, advance, carry)[2]

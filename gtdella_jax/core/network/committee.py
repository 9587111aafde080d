"""Training for the values of a policy that was not logged, by fitted Q evaluation on all the tasks.

The tape's states end with an action: the logged one, and in each successor the policy's. No return
of that policy was ever seen, so the targets look one step ahead. And no return can show how wrong
the values are, so several networks are trained, each without a part of the rows.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from gtdella_jax.core import lapack
from gtdella_jax.core.features import Network
from gtdella_jax.core.features.network import Committee
from gtdella_jax.core.network import descent, framing, weights
from gtdella_jax.core.network.tape import Tape
from gtdella_jax.core.network.weights import MATRICES, Weights
from gtdella_jax.core.numerics import nonzero, precise, take

MEMBERS = 4
# Each member's basis functions; and each step's rows, to train on and to measure the noise by.
_RANK, _BATCH, _HELD = 8, 256, 32
# Each task's rows are dealt to the members in this many stretches, for neighbours are alike.
_STRETCHES = 16
# The targets' weights follow over this many steps, which is how long values take to move one row.
_LAG = 10
# The precision of the weights' Gaussian prior. With less, small noisy logs overfitted, and with
# more the actions' effects shrank.
_PRIOR = 30.0
# That of the codes', without which a task whose rows show no ending is taken never to end. It is at
# most a share of a task's rows, or short tasks would all be taken for one.
_CODES_PRIOR, _CODES_SHARE = 150.0, 0.1
# Each member's priors are this many times the last one's, so their pull shows as disagreement.
_CAUTION = 2.0
# The priors come in over this share of the steps, or they would kill a weak effect unfound.
_EASING = 0.25
# There is a step for every two rows, up to the usual number; a long horizon may need more.
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 2000, 16_000, 60_000
# A few tasks show only some of the ways in which the next may differ. So over their number, this
# much more is allowed for: in each direction of the codes, and in the values' scale and level.
_UNSEEN = 0.5
# Intervals have the heavy tails of so few members. The other variances are better known, and this
# share of them gives the 90% interval of Student's t with twice the degrees of freedom.
_SURER = 0.68


class Member(NamedTuple):
    """One network with its tasks' codes, and its held-out rows' mean squared TD error.

    `present` marks the tasks that have rows, and a return's variance is `echoes` times a step's.
    """

    frame: Network
    weights: Weights
    noise: Array
    units: framing.Units
    present: Array
    echoes: Array


def train(frame: Network, tape: Tape, units: framing.Units, number: Array, key: Array) -> Member:
    """The member with this number, from what `framing.stepwise` gives."""
    steps = jnp.maximum(jnp.minimum(tape.real.sum() / 2, _USUAL_STEPS), 6 * _LAG * tape.horizon)
    steps = jnp.clip(steps, _FEWEST_STEPS, _MOST_STEPS).astype(jnp.int32)
    found = _descended(frame, tape, number, steps, jax.random.fold_in(key, number))
    echoes = 1 / nonzero(tape.mean(1 - tape.discount**2))
    return Member(frame, *found, units, tape.stops > tape.starts, echoes)


def _parts(tape: Tape) -> Array:
    """Which member each step is kept from. It follows the rows alone, whatever the policy."""
    before = jnp.cumsum(tape.real) - tape.real
    counts = jax.ops.segment_sum(tape.real.astype(before.dtype), tape.owner, len(tape.starts))
    place = before - (jnp.cumsum(counts) - counts)[tape.owner]
    return (place // jnp.maximum(counts // _STRETCHES, 1)[tape.owner] + tape.owner) % MEMBERS


def _forecast(frame: Network, learned: Weights, tape: Tape, at: Array) -> tuple[Array, Array]:
    """The value at these steps, and the log of their TD errors' relative variance."""
    phi, log_spread = weights.plain(frame, learned).outputs(tape.obs[at], "default")
    return phi[:, 0] + jnp.vecdot(phi[:, 2:], learned["codes"][tape.owner[at]]), log_spread


def _descended(
    frame: Network, tape: Tape, number: Array, steps: Array, key: Array
) -> tuple[Weights, Array]:
    """The most probable weights, and the mean squared TD error of the rows that are held out.

    That error is the noise against which the priors are weighed. So a network that begins to learn
    its rows by heart is held back harder.
    """
    for_layers, for_codes, key = jax.random.split(key, 3)
    start = weights.layers(frame, for_layers, 2 + _RANK)
    start["codes"] = 0.1 * jax.random.normal(for_codes, (len(tape.starts), _RANK), jnp.float32)
    held, caution = (
        _parts(tape) == number,
        _CAUTION ** (number.astype(jnp.float32) - (MEMBERS - 1) / 2),
    )
    used, spare = tape.among(~held), tape.among(held)
    (least, most), rows = tape.bounds, used.size.astype(jnp.float32)
    tasks = (tape.stops > tape.starts).sum(dtype=rows.dtype)
    codes_prior = jnp.minimum(_CODES_PRIOR, _CODES_SHARE * rows / tasks)

    def loss(
        learned: Weights, at: Array, targets: Array, noise: Array, done: Array
    ) -> tuple[Array, Array]:
        values, log_spread = _forecast(frame, learned, tape, at)
        trained, tested = jnp.split((values - targets) ** 2 / noise, [_BATCH])
        tested, log_spread = stop_gradient(tested), log_spread[_BATCH:]
        surprise = ((tested + 1e-3) * jnp.exp(-log_spread) + log_spread).mean()
        prior = _PRIOR * sum((learned[name] ** 2).sum() for name in MATRICES)
        prior += codes_prior * (learned["codes"] ** 2).sum()
        total = (
            trained.mean()
            + 0.03 * surprise
            + caution * jnp.minimum(done / _EASING, 1) * prior / rows
        )
        # At this scale the optimiser clips few slopes, which would lose rare rewards.
        return total / 100, noise * tested.mean()

    def step(i: Array, carry: tuple[descent.Descent, Array]) -> tuple[descent.Descent, Array]:
        (now, noise), draws = (
            carry,
            jax.random.uniform(jax.random.fold_in(key, i), (_BATCH + _HELD,), jnp.float32),
        )
        at = jnp.append(used.drawn(draws[:_BATCH]), spare.drawn(draws[_BATCH:]))
        ahead = jnp.clip(_forecast(frame, now.average, tape, at + 1)[0], least, most)
        targets = tape.reward[at] + tape.discount[at] * ahead
        done = i.astype(jnp.float32) / steps.astype(jnp.float32)
        slopes, error = jax.grad(loss, has_aux=True)(now.weights, at, targets, noise, done)
        now = descent.flushed(descent.step(now, slopes, descent.STEP_SIZE * (1 - done), 0, _LAG))
        return now, noise + (error + 1e-10 - noise) / 200

    carry = descent.init(start), tape.mean(tape.reward**2) + 1e-3
    found, noise = jax.lax.fori_loop(jnp.int32(0), steps, step, carry)
    return found.average, noise


@precise
def joined(members: Member) -> tuple[Committee, Array]:
    """Stacked members as one map, and the θ with which each member gives each task's own values.

    A task's code then has the prior N(0, I) of `task.solve`. That takes the TD errors to have unit
    size, so the features are divided by their noise.
    """
    frame, _, _, (level, scale), present, echoes = take(members, 0)
    learned = jax.tree.map(lambda x: x.astype(scale.dtype), members.weights)
    noise = jnp.sqrt(members.noise.mean()).astype(scale.dtype)
    tasks, codes = present.sum(dtype=noise.dtype), jnp.hstack(learned["codes"]) * present[:, None]
    centre = codes.sum(0) / tasks
    centred = (codes - centre[None]) * present[:, None]
    unseen = _UNSEEN * (codes**2).mean(1).sum() / tasks**2 + 1e-9
    covariance = centred.T @ centred / jnp.maximum(tasks - 1, 1)
    root, own_codes = lapack.half_solve(
        covariance + unseen * lapack.eye_like(covariance), centred.T
    )

    own, log_spread, basis = jnp.split(learned["head"], [1, 2], 2)
    shared = own + basis @ centre.reshape(MEMBERS, _RANK, 1)
    head = jnp.concatenate(
        [shared, log_spread, basis @ root.reshape(MEMBERS, _RANK, -1) / noise], 2
    )
    gains, unit = jnp.full(2, _UNSEEN / tasks / noise), (scale * noise) ** 2
    found = dataclasses.replace(
        weights.plain(frame, learned | {"head": head}),
        gains=gains,
        mean=jnp.pad(jnp.stack([scale, level]) / gains, (0, len(root))),
        shares=np.array([1, 0]),
        tasks=tasks,
        usual_error=unit,
        variances=unit * jnp.stack([_SURER, 0 * echoes, _SURER * echoes]),
        tails=MEMBERS - 1,
    )
    thetas = found.mean[None] + jnp.pad(scale * noise * own_codes.T, ((0, 0), (2, 0)))
    return Committee(**vars(found)), thetas

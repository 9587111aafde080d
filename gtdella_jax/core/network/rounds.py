"""A round of training: some steps toward fixed targets, and a score on the held-out rows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.features import Network
from gtdella_jax.core.network import descent, framing, objective, windows
from gtdella_jax.core.network.descent import Descent
from gtdella_jax.core.network.objective import FLOOR, Emphasis, Forecast
from gtdella_jax.core.network.tape import Blocks, Tape
from gtdella_jax.core.network.weights import Weights, freest, network
from gtdella_jax.core.numerics import nonzero

_STEPS, _HELD_OUT_BATCHES = 100, 12
# A gain counts if it is this share of the score, which is about the score's own noise. The
# columns' products must gain more, for they are far wrong beyond the logs' range.
_MARGIN, _PRODUCTS_MARGIN = 0.02, 0.1
# The targets are λ-returns, with γλ at most this. They have less noise than long returns, and
# nearly the same mean. Shorter ones did worse, for they teach the network its own errors.
_REACH = 0.87
# With no discount nothing damps those errors, and lives of 200 steps came out 15 too short.
_REACH_IN_LIVES = 0.99
# The weight decay at 20,000 rows. Like the noise that it holds back, it falls with their root.
_DECAY = 0.3


class Judged(NamedTuple):
    """Weights after a round, with each step's value and the forecasts of the held-out rows.

    `paths` are those that are open. Values of all zeros are not yet known.
    """

    weights: Weights
    paths: Array
    values: Array
    forecast: Forecast
    round: Array


@dataclasses.dataclass(frozen=True)
class Rounds:
    """What every round on one `framed` tape shares.

    Attributes:
        level: The returns' mean in the tape's units, which has been taken out of its rewards.
        tests, places: Batches of windows, and the held-out steps that each is asked about.
        trust: For each of those steps, near 1 if its return was seen to its end.
    """

    frame: Network
    tape: Tape
    level: Array
    drift: framing.Drift
    tests: Blocks
    places: Array
    trust: Array
    key: Array
    step_size: Array
    hosts: framing.Hosts

    @classmethod
    def on(
        cls,
        frame: Network,
        tape: Tape,
        level: Array,
        key: Array,
        step_size: Any,
        hosts: framing.Hosts,
    ) -> "Rounds":
        level, step_size = (jnp.asarray(x, jnp.float32) for x in (level, step_size))
        plain = network(
            dataclasses.replace(frame, rates=np.zeros(2)),
            freest(frame, key, tape.mean(tape.reward**2) ** 0.5),
            (False, False),
        )
        drift = framing.drift(tape, tape.errors(objective.values(plain, tape)), level, frame, hosts)
        frame = dataclasses.replace(frame, rates=jnp.full(2, drift.found, frame.centre.dtype))
        key, *others = jax.random.split(jax.random.fold_in(key, 1), 1 + _HELD_OUT_BATCHES)
        tests, places = jax.vmap(windows.draw_held_out, (None, 0))(tape, jnp.stack(others))
        trust = (tape.real * (tape.observed**4 + 1e-3))[places]
        return cls(frame, tape, level, drift, tests, places, trust, key, step_size, hosts)

    def trained(
        self, now: Descent, paths: Array, values: Array, stops: Array, sizes: Array, number: Array
    ) -> Descent:
        """After steps on each task's rows before its stop, from one relative size to the other."""
        tape, emphasis = self.tape, self._emphasis(values)
        # The first targets are the plain returns, as there are no values to lean on yet.
        lives = framing.are_lives(tape, self.hosts)
        reach = jnp.where(lives, jnp.float32(_REACH_IN_LIVES), _REACH)
        kept = jnp.where(values.any(), reach / jnp.maximum(tape.discount, reach), 1)
        targets = tape.returns(values, kept)

        decay = _DECAY * jnp.sqrt(2e4 / (self.hosts.total(tape.real.sum(dtype=jnp.float32)) + 1e3))

        def loss(weights: Weights, batch: windows.Batch) -> Array:
            return objective.loss(network(self.frame, weights, paths), batch, emphasis)

        def step(now: Descent, given: tuple[Array, Array]) -> tuple[Descent, None]:
            size, keys = given
            blocks, at = windows.draw(tape, keys[0], stops, self.drift.found)
            batch = windows.Batch(
                blocks, tape.obs[at], targets[at], tape.real[at].astype(size.dtype)
            )
            slopes = jax.grad(loss)(
                now.weights, windows.shaken(batch, keys[1], self.drift, self.level)
            )
            return descent.step(now, self.hosts.mean(slopes), size, decay), None

        keys = jax.random.split(jax.random.fold_in(self.key, number), (_STEPS, 2))
        sizes = self.step_size * jnp.linspace(sizes[0], sizes[1], _STEPS, dtype=jnp.float32)
        return jax.lax.scan(step, now, (sizes, keys))[0]

    def judged(self, weights: Weights, paths: Array, number: Array) -> Judged:
        own, tests = network(self.frame, weights, paths), (self.tests, self.tape.obs[self.places])
        found = jax.lax.map(lambda test: objective.forecast(own, *test), tests)
        return Judged(weights, paths, objective.values(own, self.tape), found, number)

    def unjudged(self, weights: Weights, paths: Array) -> Judged:
        blank = Forecast(*[jnp.zeros_like(self.trust)] * 3)
        return Judged(weights, paths, jnp.zeros_like(self.tape.reward), blank, jnp.int32(0))

    def beats(self, new: Judged, old: Judged) -> Array:
        """Both are set against the same held-out returns, window by window, as in the loss."""
        returns, emphasis = self.tape.returns(new.values)[self.places], self._emphasis(new.values)
        log_variance = (new.forecast.log_variance + old.forecast.log_variance) / 2
        say = objective.certainty(log_variance, self.trust, emphasis)
        ours, theirs = (
            objective.by_window((x.forecast.value - returns) ** 2, say) + FLOOR for x in (new, old)
        )
        # With a `robust` of 1, this is the log of their ratio.
        weight, power = say.mean(-1), 1 - 0.99 * emphasis.robust
        gain, size = self.hosts.mean(
            ((weight * (theirs**power - ours**power)).sum() / power, (weight * theirs**power).sum())
        )
        margin = jnp.where(new.paths[0] != old.paths[0], _PRODUCTS_MARGIN, _MARGIN)
        return (gain > margin * size) | (self.hosts.mean(jnp.abs(old.values).max()) == 0)

    def _emphasis(self, values: Array) -> Emphasis:
        """Under drift the loss is robust, unless noise comes in jumps, whose mean it would miss.

        Jumps are the share of the squared TD errors that the products of neighbouring ones lack
        (Barndorff-Nielsen and Shephard, 2004). Four real logs had up to a quarter.
        """
        errors = jnp.abs(self.tape.errors(values))
        smooth, whole = self.hosts.mean(
            (jnp.pi / 2 * errors @ jnp.roll(errors, 1), errors @ errors)
        )
        robust = self.drift.found * jnp.clip(4 * smooth / nonzero(whole) - 2, 0, 1)
        # With no discount, as for remaining life, the noise of far-off endings would drown the
        # states near one. And a new task shows little until it ends, so the shared value counts.
        lives = framing.are_lives(self.tape, self.hosts).astype(robust.dtype)
        return Emphasis(0.25 + 0.25 * lives, robust, 1 + 3 * lives)

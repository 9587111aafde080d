"""The remembered rows as one sequence of states, so that each state's features are found once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.core.td.data import Steps

# Traces start afresh in each block. At λγ = 0.8 they have lost all but 0.1% by its end.
BLOCK = 32
# One task in this many is held out whole, and so is this share of the others' latest rows.
_HELD_TASKS, _HELD_ROWS = 7, 0.2
# A task whose rewards are this many times the median task's is corrupt, and is not trained on.
_GROSS, _LARGEST = 1e3, float(jnp.finfo(jnp.float32).max)


class Blocks(NamedTuple):
    """Runs of consecutive steps, as [block, step]. `inputs` has one more, the last one's successor.

    A step that is not a transition has a `weight` of 0, and ends the trace. `ages` counts the steps
    that came after each.
    """

    inputs: Any
    reward: Any
    discount: Any
    ratio: Any
    weight: Any
    ages: Any


class Places(NamedTuple):
    """Some of a tape's steps, which are the first `size` of these."""

    steps: Array
    size: Array

    def drawn(self, uniform: Array) -> Array:
        """One for each number in [0, 1)."""
        return self.steps[(uniform * self.size.astype(uniform.dtype)).astype(jnp.int32)]


class Tape(NamedTuple):
    """Step i leads to step i + 1 where it is `real`. The others only end a trajectory.

    Attributes:
        obs, reward, discount, ratio, real, owner: A value for each step. The last is its task.
        starts, stops: Where each task's steps are.
        cuts: Where each task's held-out steps begin.
    """

    obs: Array
    reward: Array
    discount: Array
    ratio: Array
    real: Array
    owner: Array
    starts: Array
    stops: Array
    cuts: Array

    def mean(self, values: Array) -> Array:
        """Over the transitions."""
        weights = self.real.astype(values.dtype)
        return jnp.tensordot(weights, values, 1, precision="highest") / jnp.maximum(
            weights.sum(), 1
        )

    def among(self, wanted: Any = True) -> Places:
        """The transitions that are `wanted`, or all if none is."""
        chosen = self.real & (wanted | ~(self.real & wanted).any())
        return Places(jnp.flatnonzero(chosen, size=len(chosen)), chosen.sum())

    def errors(self, values: Array) -> Array:
        """Each step's TD error, times its ratio."""
        return self.ratio * (self.reward + self.discount * jnp.roll(values, -1) - values)

    def returns(self, values: Array, decay: Any = 1.0) -> Array:
        """Each step's λ-return, which leans on `values` where a trajectory is cut short.

        With ratios it is V-trace's (Espeholt et al., 2018), which stays bounded.
        """
        return values + self.onward(self.errors(values), decay * jnp.minimum(self.ratio, 1))

    def onward(self, terms: Array, factor: Any = 1.0) -> Array:
        """x = terms + factor · γ · the next x, along each trajectory."""

        def doubled(carry: tuple) -> tuple:
            total, kept, reach = carry
            return total + kept * jnp.roll(total, -reach), kept * jnp.roll(kept, -reach), 2 * reach

        start = terms, factor * self.discount, jnp.int32(1)
        return jax.lax.while_loop(lambda carry: carry[1].max() > 1e-6, doubled, start)[0]

    @property
    def observed(self) -> Array:
        """The share of each step's return that comes from logged rewards, and not from values."""
        kept = jnp.minimum(self.ratio, 1)
        return self.onward(kept * (1 - self.discount), kept)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """No value lies beyond those of the worst and the best row, each repeated for ever."""
        repeated = jnp.where(self.real, self.reward / (1 - self.discount), jnp.nan)
        return jnp.fmin(jnp.nanmin(repeated), 0), jnp.fmax(jnp.nanmax(repeated), 0)

    @property
    def horizon(self) -> Array:
        """How far ahead a policy's values look, if its episodes last up to four times the logs'."""
        return 1 / jnp.maximum(1 - self.discount.max(), nonzero(self.mean(1 - self.discount)) / 4)

    def blocks(self, firsts: Array, low: Array, high: Array) -> Blocks:
        """The blocks from these steps on, blank outside [low, high)."""
        places = firsts[:, None] + jnp.arange(BLOCK + 1, dtype=firsts.dtype)[None]
        inside = ((places >= low[:, None]) & (places < high[:, None]))[:, :-1]
        steps = places.clip(0, len(self.real) - 1)
        own, dtype = steps[:, :-1], self.reward.dtype
        weight, ages = self.real[own] & inside, jnp.maximum(high[:, None] - 1 - own, 0)
        columns = self.reward[own], self.discount[own], self.ratio[own]
        return Blocks(self.obs[steps], *columns, weight.astype(dtype), ages.astype(dtype))


def ordinary(steps: Steps, owner: Array, tasks: int) -> Steps:
    """With a mask on the tasks whose rewards are grossly larger than the others', or too large."""
    sizes = jax.ops.segment_max(jnp.where(steps.mask, jnp.abs(steps.reward), 0), owner, tasks)
    usual = jnp.nanmedian(jnp.where((sizes > 0) & (sizes < _LARGEST), sizes, jnp.nan))
    return steps._replace(mask=steps.mask & ~(sizes > jnp.fmin(_GROSS * usual, _LARGEST))[owner])


def laid_out(steps: Steps, owner: Array, tasks: int, size: int) -> Tape:
    """A tape of this size, from rows in the order of their `owner`. It needs at most two for each.

    A task's rows that are not masked must lie together.
    """
    mask = steps.mask
    continued = (steps.next_obs == jnp.roll(steps.obs, -1, 0)).all(1) & jnp.roll(mask, -1)
    ends = mask & ~(continued & (owner == jnp.roll(owner, -1))).at[-1].set(False)
    room = mask.astype(jnp.int32) + ends
    places = jnp.where(mask, jnp.cumsum(room) - room, size)

    def spread(column: Array, after: Array | None = None) -> Array:
        found = (
            jnp.zeros((size, *column.shape[1:]), column.dtype).at[places].set(column, mode="drop")
        )
        last = jnp.where(ends, places + 1, size)
        return found if after is None else found.at[last].set(after, mode="drop")

    lengths = jax.ops.segment_sum(room, owner, tasks)
    stops = jnp.cumsum(lengths, dtype=jnp.int32)
    starts, cuts = stops - lengths, stops - (lengths * _HELD_ROWS).astype(jnp.int32)
    # An episode that ends for good is not cut, or training would never see how episodes end.
    ending = jnp.where(spread(steps.discount == 0), jnp.arange(size, dtype=jnp.int32), size)
    ending = jax.lax.cummin(ending, reverse=True)[jnp.minimum(cuts, size - 1)] + 1
    cuts = jnp.where(ending < stops, ending + (ending + 1 == stops), cuts)
    held = (jnp.cumsum(lengths > 0) % _HELD_TASKS == 4) & (lengths > 0)
    columns = map(spread, (steps.reward, steps.discount, steps.ratio, mask))
    spans = starts, stops, jnp.where(held, starts, cuts)
    return Tape(spread(steps.obs, steps.next_obs), *columns, spread(owner, owner), *spans)  # type: ignore[call-arg]

"""Noticing that a task has changed, however its rows are cut into calls.

If a task's values are right, its TD errors have a mean of zero, also when each is weighted by how
far its value is from the usual one. The first catches a change of level, and the second of scale.
Each is summed in both directions, less an allowance, and starts again whenever it falls to zero.
This is Page's (1954) cumulative sum.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.numerics import nonzero, select

# In deviations of a TD error. The first sum decides, and the others date a large change sharply.
_ALLOWANCES = np.array([0.15, 0.5, 1.5], np.float32)
# No few rows can decide, however wild. And independent errors pass the threshold once in 10⁸ rows.
_LARGEST, THRESHOLD = 3.0, 60.0
# Tasks that drift have long runs of errors, and fade anyway, so they need this many times as much.
DRIFTING = 4.0
# A change must still show in about this many latest rows, or it was a passing one.
_RECENT = 16


class Watch(NamedTuple):
    """What a task's rows so far show. It starts as zeros.

    Attributes:
        sums, runs: [allowance, 4]: each sum, and how many rows it has been above zero.
        recent: [4]: a running mean of the same terms.
        values: The count, the mean and the variance of the rows' values.
        noise: The variance of the TD errors, from before any sum began to climb.
    """

    sums: Any
    runs: Any
    recent: Any
    values: Any
    noise: Any


class Change(NamedTuple):
    """Whether the task has changed, how many rows ago, and how many rows the earlier are worth."""

    found: Array
    since: Array
    worth: Array


def init(dtype: Any = float) -> Watch:
    """For a task with no rows."""
    shapes = (len(_ALLOWANCES), 4), (len(_ALLOWANCES), 4), (4,), (3,), ()
    return Watch(*(jnp.zeros(shape, dtype) for shape in shapes))


def step(
    watch: Watch, errors: Array, values: Array, mask: Array, noise: Array, rows: Array
) -> Watch:
    """After rows with these TD errors and values, under an estimate that rests on `rows` others."""
    noise = jnp.where((watch.sums[0].max() > THRESHOLD / 4) & (watch.noise > 0), watch.noise, noise)
    scores = jnp.clip(errors / jnp.sqrt(nonzero(noise)), -_LARGEST, _LARGEST)
    # The estimate's own error lasts too, and is no change.
    allowances = jnp.asarray(_ALLOWANCES, noise.dtype)[:, None] + 2 / jnp.sqrt(rows + 1)

    def advance(old: Watch, row: tuple) -> tuple[Watch, None]:
        (score, value, real), (count, mean, variance) = row, old.values
        share, gap = 1 / (count + 1), value - mean
        variance = (1 - share) * (variance + share * gap**2)
        scaled = jnp.clip(
            score * (1 - share) * gap / jnp.sqrt(nonzero(variance)), -_LARGEST, _LARGEST
        )
        terms = jnp.stack([score, -score, scaled, -scaled])
        sums = jnp.maximum(old.sums + terms[None] - allowances, 0)
        recent = old.recent + (terms - old.recent) / _RECENT
        moments = jnp.stack([count + 1, mean + share * gap, variance])
        return select(
            real, Watch(sums, (sums > 0) * (old.runs + 1), recent, moments, noise), old
        ), None

    return jax.lax.scan(advance, watch, (scores, values, mask))[0]


def verdict(watch: Watch, patience: Any = 1.0) -> Change:
    """`patience` multiplies the evidence that is needed.

    The earlier rows are worth as many as would be that far off by chance.
    """
    allowances = jnp.asarray(_ALLOWANCES, watch.sums.dtype)
    term = jnp.where(watch.recent > allowances[0], watch.sums[0], 0).argmax()
    # Twice the allowance times a sum is the log of a likelihood ratio.
    best = (allowances * watch.sums[:, term]).argmax()
    found = (watch.sums[0, term] > patience * THRESHOLD) & (watch.recent[term] > allowances[0])
    since = watch.runs[best, term]
    size = allowances[best] + watch.sums[best, term] / nonzero(since)
    # An error at the limit may be any size, and then the earlier rows are worth nothing.
    return Change(found, since.astype(jnp.int32), (1 / size - 1 / _LARGEST).clip(0) ** 2)

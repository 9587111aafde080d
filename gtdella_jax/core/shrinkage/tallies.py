"""The first half of the library step: additive statistics of a batch of tasks under the prior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gtdella_jax.core import lapack
from gtdella_jax.core.linalg import inverse_root, sandwich
from gtdella_jax.core.numerics import add, all_finite, map_present, nonzero, precise, select
from gtdella_jax.core.shrinkage.evidence import Evidence
from gtdella_jax.core.shrinkage.prior import Pool, Prior, cleaned, pool, pool_weights
from gtdella_jax.core.shrinkage.trust import DISTANCE, SURPRISE, gross_sizes, trust
from gtdella_jax.core.shrinkage.view import expected_square, inverse_system, pilot, view

# The tasks in one tally, among which outliers are judged.
BATCH = 64


class NoiseTally(NamedTuple):
    """Sums from which the typical noise follows.

    Attributes:
        shape: Σ of the tasks' noise shapes, weighted as in the pool and by their relative size.
        weight: Σ of those weights.
        independent: The number of independent rows behind them.
        second: Σ mean δ², over the task's variance.
        fourth: Σ mean δ⁴, over its square.
        log_ratio: Σ log of a task's variance over the library's.
        own_share: Σ of the share that a task's own rows have in its variance.
    """

    shape: Float[Array, "*tasks d d"]
    weight: Float[Array, "*tasks"]
    independent: Float[Array, "*tasks"]
    second: Float[Array, "*tasks"]
    fourth: Float[Array, "*tasks"]
    log_ratio: Float[Array, "*tasks"]
    own_share: Float[Array, "*tasks"]


class Tally(NamedTuple):
    """Sums over tasks, in the prior's white coordinates. `merge` adds up those of one prior.

    A task's score is g = P⁻¹û, the gradient of its log-likelihood in m, and Q is g's covariance
    if the prior is right. The gradient in P is then ½(ggᵀ − Q).

    Attributes:
        pool: The tasks' pooled moments.
        noise: Their noise.
        score: Σ g.
        slope: Σ −∂g/∂m.
        scatter: Σ ggᵀ.
        precision: Σ Q.
        unevenness: Σ QQ̄⁻¹Q, which exceeds Σ Q where some tasks say much more than others.
        offsets: Not a sum: the latest batch's estimates of θ − m, to look for sparsity in.
        trust: Their weights.
    """

    pool: Pool
    noise: NoiseTally
    score: Float[Array, " d"]
    slope: Float[Array, "d d"]
    scatter: Float[Array, "d d"]
    precision: Float[Array, "d d"]
    unevenness: Float[Array, "d d"]
    offsets: Float[Array, "batch d"]
    trust: Float[Array, " batch"]


class Library(NamedTuple):
    """The prior, and the round in progress.

    Batch j of a round is every `stride`-th member from the j-th on, and `tally` adds up the
    first `done` batches.
    """

    prior: Prior
    tally: Tally
    stride: Any
    done: Any


def merge(first: Tally, second: Tally) -> Tally:
    """The tally of both batches, which must be padded to one size."""
    return add(first, second)._replace(offsets=second.offsets, trust=second.trust)


class _Scored(NamedTuple):
    score: Array
    slope: Array
    precision: Array
    surprise: Array
    error: Array
    noise: NoiseTally


@precise
def tally(prior: Prior, tasks: Evidence) -> Tally:
    """Tally stacked tasks. Outliers are judged within the batch, so it should be a fair sample."""
    tasks, present = cleaned(tasks)
    scored = map_present(lambda task: _score(prior, task), tasks, present)
    present &= jax.vmap(all_finite)(scored)
    scored = jax.vmap(select)(present, scored, jax.tree.map(jnp.zeros_like, scored))

    trusted = trust(jnp.vstack([gross_sizes(tasks)[:1], scored.error[None]]), present)
    offsets = scored.score @ (prior.spread - prior.uncertainty)
    trusted *= trust((offsets**2).sum(1)[None], present, DISTANCE)
    trusted *= trust(jnp.maximum(scored.surprise, 1)[None], present, SURPRISE)

    def total(each: Array, weights: Array = trusted) -> Array:
        return jnp.tensordot(weights, each, 1)

    precision = total(scored.precision)
    halves = scored.precision @ inverse_root(precision / nonzero(trusted.sum()))[0]
    pooled = pool_weights(tasks, trusted)
    noise = jax.tree.map(total, scored.noise)._replace(
        shape=total(scored.noise.shape, pooled), weight=total(scored.noise.weight, pooled)
    )
    return Tally(
        pool=pool(prior.reach, tasks, trusted),
        noise=noise,
        score=total(scored.score),
        slope=total(scored.slope),
        scatter=scored.score.T @ (trusted[:, None] * scored.score),
        precision=precision,
        unevenness=jnp.einsum("tik,tjk->ij", trusted[:, None, None] * halves, halves),
        offsets=offsets,
        trust=trusted,
    )


def _score(prior: Prior, task: Evidence) -> _Scored:
    # A task's weight must hardly depend on its own noise, or the mean is biased. With heavy
    # tails that takes many more rows than a good estimate of the task alone does.
    seen = view(prior, task, prior.heaviness**2)
    spread = seen.spread - prior.uncertainty
    variance, free_rows = pilot(prior, task, seen, spread, prior.variance)
    to_score = jnp.where(prior.seen[:, None], seen.instrument.T, 0)
    to_score @= inverse_system(seen, spread, variance)
    expected = expected_square(seen, spread, variance)

    sums = task.noise
    second = sums.second / nonzero(sums.rows)
    # The task's variance at the θ where these sums were taken, which may not be today's.
    usual = (sums.second + seen.borrowed * prior.variance) / (sums.rows + seen.borrowed)
    noise = NoiseTally(
        shape=sums.outer / nonzero(sums.rows) / usual,
        weight=second / usual,
        independent=sums.rows**2 / nonzero(sums.pairs),
        second=second / usual,
        fourth=sums.fourth / nonzero(sums.rows) / usual / usual,
        log_ratio=jnp.log(variance / prior.variance),
        own_share=free_rows / (free_rows + seen.borrowed),
    )
    return _Scored(
        score=to_score @ seen.y,
        slope=jnp.where(prior.seen[None, :], to_score @ seen.own_a, 0),
        precision=sandwich(to_score, expected),
        surprise=seen.y @ lapack.solve_positive(expected, seen.y) / jnp.maximum(seen.rank, 1),
        error=jnp.maximum(task.errors.at(prior.mean) / task.moments.rows, seen.floor),
        noise=noise,
    )

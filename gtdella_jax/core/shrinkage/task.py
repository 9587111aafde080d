"""The task step: a task's θ from its evidence and the library, and how sure that is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gtdella_jax.core import lapack
from gtdella_jax.core.linalg import sandwich
from gtdella_jax.core.numerics import all_finite, nonzero, precise, select
from gtdella_jax.core.shrinkage import sparsity
from gtdella_jax.core.shrinkage.bounds import Bounded, bounded, horizon, level
from gtdella_jax.core.shrinkage.evidence import Evidence
from gtdella_jax.core.shrinkage.prior import LIBRARY_ROWS, Prior, parts
from gtdella_jax.core.shrinkage.view import View, expected_square, inverse_system, pilot, view
from gtdella_jax.core.status import Status, flag

# A member lies as far out as most, further or nearer: (prior odds, multiple of P).
_MEMBERS = (0.66, 1.0), (0.14, 4.0), (0.14, 0.25)
_STRANGER_ODDS = 0.02
# Short training tasks hide how much tasks differ. Slow chains of 200 rows hid half the variance,
# when the library's own uncertainty was this share of it. Intervals allow for that, up to a limit.
_HIDING, _MOST_HIDDEN = 0.1, 2.0
# The library's mean counts as this many rows, a few horizons: one transient says little of a level.
_CENTRE_ROWS = 30


class Estimate(NamedTuple):
    """θ = m + L · code + residual, for `m, L = parts(prior)`.

    `stranger` is the probability that the task does not come from the library's family.
    """

    theta: Float[Array, "*tasks d"]
    code: Float[Array, "*tasks d"]
    residual: Float[Array, "*tasks d"]
    stranger: Float[Array, "*tasks"]
    status: Int[Array, "*tasks"]


class _Belief(NamedTuple):
    """What a task is taken to be like before its rows: u ~ N(L · code, spread).

    `multiple` is that of LLᵀ in the spread. A sparse code is found first, and has a covariance.
    """

    spread: Array
    multiple: Array
    variance: Array
    code: Array
    code_covariance: Array


def estimate(prior: Prior, task: Evidence) -> Estimate:
    """One task's weights."""
    return posterior(prior, task)[0]


@precise
def posterior(prior: Prior, task: Evidence) -> tuple[Estimate, Float[Array, "d d"]]:
    """`estimate`, and the covariance of the error in its θ about the task's TD fixed point."""
    task = task._replace(gamma=jnp.where(task.moments.rows > 0, task.gamma, prior.gamma))
    seen = view(prior, task, prior.heaviness)
    belief, stranger = _believed(prior, task, seen)
    k, inverse = len(belief.code), inverse_system(seen, belief.spread, belief.variance)
    start = prior.loadings[:, :k] @ belief.code
    score = inverse @ (seen.y - seen.a @ start) @ seen.instrument
    found = _bounded(prior, task, prior.mean + prior.whiten @ (start + belief.spread @ score))

    code = (belief.multiple * score @ prior.loadings).at[:k].add(belief.code)
    code = found.trust * code.at[:k].set(prior.sparsity.unmix @ code[:k] + prior.sparsity.offset)
    mean, basis = parts(prior)
    residual = found.theta - mean - basis @ code
    status = jnp.maximum(
        flag(seen.rank < len(mean), Status.RANK_DEFICIENT),
        flag(~all_finite(residual), Status.NOT_FINITE),
    )
    covariance = jnp.nan_to_num(_covariance(prior, task, seen, belief, inverse))
    covariance = found.trust**2 * covariance + (1 - found.trust) * found.covariance
    return Estimate(found.theta, code, residual, stranger, status), covariance


@precise
def variances(prior: Prior, task: Evidence, theta: Float[Array, " d"]) -> tuple[Array, Array]:
    """The variance that the features add to a value's error, and a return's about the value."""
    rows = task.moments.rows
    error = (task.errors.at(theta) + LIBRARY_ROWS * prior.variance) / (rows + LIBRARY_ROWS)
    gamma = jnp.where(rows > 0, task.gamma, prior.gamma)
    return prior.misfit * error, error * horizon(gamma**2 * (1 - prior.endings))


def _believed(prior: Prior, task: Evidence, seen: View) -> tuple[_Belief, Array]:
    """The hypotheses about a task, averaged by their evidence; and the chance of a stranger."""
    rows, none = task.moments.rows, (0 * prior.sparsity.offset, 0 * prior.sparsity.mix)
    variance, _ = pilot(prior, task, seen, seen.spread, prior.variance)
    # A stranger's prior is as much wider as it takes to explain all of y.
    widening = seen.y @ seen.y / nonzero((seen.a**2).sum())
    wide = seen.spread + widening * lapack.eye_like(seen.spread)
    freest, _ = pilot(prior, task, seen, wide, variance)
    # Each equation rests on about rows / d errors. If most of the noise is in rare endings,
    # its square varies this many times as much as a normal one's, and tells that much less.
    doubt = 1 + (_patience(prior) - 1) / jnp.maximum(rows / len(seen.y), 1)

    def judged(square: Array, variance: Array, *more: Array) -> tuple[Array, Array]:
        """The log evidence if y has this covariance; and y and `more`, standardised by it."""
        factor, standard = lapack.half_solve(square, jnp.column_stack([seen.y, *more]))
        deviance = standard[:, 0] @ standard[:, 0] + 2 * jnp.log(jnp.diagonal(factor)).sum()
        # The variance must also suit the library, and the rows beyond those that y sums up.
        fit = seen.borrowed * (jnp.log(variance) + prior.variance / variance)
        fit += jnp.maximum(rows - seen.rank, 0) * (jnp.log(variance) + freest / variance)
        return -(deviance / doubt + fit / prior.heaviness) / 2, standard

    def dense() -> tuple[Array, _Belief]:
        odds, multiples = jnp.array(_MEMBERS, variance.dtype).T
        signal, noise = sandwich(seen.a, seen.spread), jnp.diag(variance * seen.noise)
        logs = jnp.log(odds) + jax.vmap(lambda x: judged(x * signal + noise, variance)[0])(
            multiples
        )
        multiple = jax.nn.softmax(logs) @ multiples
        return jax.nn.logsumexp(logs), _Belief(multiple * seen.spread, multiple, variance, *none)

    def sparse() -> tuple[Array, _Belief]:
        spread, basis = prior.residual + seen.novel, prior.loadings[:, : len(none[0])]
        log, standard = judged(expected_square(seen, spread, variance), variance, seen.a @ basis)
        y, effects = standard[:, 0], standard[:, 1:]
        *code, gain = sparsity.posterior(prior.sparsity, effects.T @ effects, y @ effects)
        return log + gain / doubt, _Belief(spread, 0 * variance, variance, *code)

    log, member = jax.lax.cond(prior.sparsity.used, sparse, dense)
    odds = jnp.log(_STRANGER_ODDS) + judged(expected_square(seen, wide, freest), freest)[0] - log
    chance = jnp.where(jnp.isnan(log), 1, jnp.nan_to_num(jax.nn.sigmoid(odds)))
    stranger = _Belief(wide, jnp.ones_like(freest), freest, *none)
    mixed = jax.tree.map(lambda x, y: x + chance * (y - x), member, stranger)
    return select(chance < 1, mixed, stranger), chance


def _covariance(prior: Prior, task: Evidence, seen: View, belief: _Belief, inverse: Array) -> Array:
    """(I − KA)P(I − KA)ᵀ + KNKᵀ for the gain K, in the features' own coordinates."""
    gain, rows = prior.whiten @ belief.spread @ seen.instrument.T @ inverse, task.moments.rows
    known = jnp.trace(prior.spread - prior.uncertainty)
    hidden = jnp.minimum(
        (jnp.trace(prior.uncertainty) / nonzero(_HIDING * known)) ** 2, _MOST_HIDDEN
    )
    spread = belief.spread + sandwich(prior.loadings[:, : len(belief.code)], belief.code_covariance)

    # A lone task that is fitted exactly shows nothing of its noise, which may be all its reward.
    exact = (prior.tasks < 1.5) & (rows <= seen.rank)
    variance = jnp.maximum(belief.variance, exact * task.errors.reward_reward / nonzero(rows))
    noise = (gain * (variance * seen.noise)[None, :]) @ gain.T
    return (1 + hidden) * sandwich(prior.whiten - gain @ seen.a, spread) + noise


def _patience(prior: Prior) -> Array:
    """The errors' heaviness where tasks have endings, for the rows between those tell very little.

    Elsewhere large errors tend to be real differences, and discounting them cost on real logs.
    """
    return jnp.where(prior.endings > 0, prior.heaviness, 1)


def _bounded(prior: Prior, task: Evidence, theta: Array) -> Bounded:
    """The bound around the library's mean, scaled down and shifted as far as the rows ask."""
    moments, borrowed = task.moments, LIBRARY_ROWS * _patience(prior)
    mean, white = prior.mean, jnp.where(prior.seen, prior.unwhiten @ prior.mean, 0)
    usual = _CENTRE_ROWS * jnp.abs(white @ prior.dynamics @ white)
    scale = (mean @ moments.sum_b + usual) / nonzero(jnp.abs(mean @ moments.sum_a @ mean) + usual)
    centre = jnp.clip(scale, 0, 1) * mean
    rest = moments._replace(sum_b=moments.sum_b - moments.sum_a @ centre)
    # Rows with no ending yet do not show that the task never ends, so the library's endings count.
    onward = task.gamma * (1 - prior.endings * _CENTRE_ROWS / (moments.rows + _CENTRE_ROWS))
    flat, shift = (level(prior.reach, x, onward) for x in (moments, rest))
    error = (task.errors.at(flat) + borrowed * prior.level_error) / (moments.rows + borrowed)
    steps, evidence = horizon(task.gamma * (1 - prior.endings)), shift @ moments.sum_c @ shift
    share = evidence / nonzero(evidence + _CENTRE_ROWS * error * (steps / 2) ** 2)
    centre, seen = centre + share * shift, (moments.c + prior.c) / 2
    return bounded(theta, centre, moments, seen, prior.reach, error, steps)

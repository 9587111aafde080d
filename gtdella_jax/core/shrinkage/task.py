"""The task step: a task's θ from its evidence and the library, and how sure that is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, ScalarLike

from gtdella_jax.core import lapack
from gtdella_jax.core.linalg import damped_inverse, sandwich
from gtdella_jax.core.numerics import all_finite, nonzero, precise
from gtdella_jax.core.shrinkage import sparsity
from gtdella_jax.core.shrinkage.bounds import Bounded, bounded, horizon, level
from gtdella_jax.core.shrinkage.evidence import Evidence
from gtdella_jax.core.shrinkage.prior import Prior, parts
from gtdella_jax.core.shrinkage.view import View, noise_covariance, pilot, system, view
from gtdella_jax.core.status import Status, flag

# The hypotheses about a task, as (prior odds, multiple of LLᵀ in its covariance). It may be a
# stranger in one of three ways, or a member that lies as far out as most, further or nearer, or
# a member with a sparse code, if the library has those.
_HYPOTHESES = (*[(0.02, 1.0)] * 3, (0.66, 1.0), (0.14, 4.0), (0.14, 0.25), (5.0, 0.0))
_STRANGERS = 3
# For intervals, a task's own noise shape has half the weight at this many independent rows.
_SANDWICH_ROWS = 20
# Short training tasks hide how much tasks differ. Slow chains of 200 rows hid half the variance,
# when the library's own uncertainty was this share of it. Intervals allow for that, up to a limit.
_HIDING, _MOST_HIDDEN = 0.1, 2.0
# The library's TD errors count as this many of a task's rows, as for the noise's variance.
LIBRARY_ROWS = 8
# Its mean counts as this many, a few horizons, since one transient says little of a task's level.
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


class _Mixture(NamedTuple):
    """For each hypothesis: its probability, P, noise variance, estimate of u, and P⁻¹u.

    Under the last, P is the residual's alone, and the code has a mean and adds a covariance.
    """

    weights: Array
    spreads: Array
    variances: Array
    offsets: Array
    scores: Array
    sparse_code: Array
    sparse_spread: Array


@precise
def estimate(prior: Prior, task: Evidence) -> Estimate:
    """One task's weights: the estimates under a few hypotheses, averaged by their evidence."""
    return posterior(prior, task, False)[0]


@precise
def posterior(
    prior: Prior, task: Evidence, wanted: ScalarLike = True
) -> tuple[Estimate, Float[Array, "d d"]]:
    """`estimate`, and the covariance of the error in its θ about the task's TD fixed point.

    Unless it is `wanted` the covariance is zero, so that one compiled program serves both needs.
    """
    seen = view(prior, task, prior.heaviness)
    mixture = _mixture(prior, seen)
    found = _bounded(
        prior, task, seen.centre + seen.frame.to_theta @ (mixture.weights @ mixture.offsets)
    )

    def covariance() -> Array:
        mixed = jnp.nan_to_num(_covariance(prior, task, seen, mixture))
        return found.trust**2 * mixed + (1 - found.trust) * found.covariance

    spread = jax.lax.cond(wanted, covariance, lambda: jnp.zeros_like(prior.c))
    return _in_parts(prior, seen, mixture, found), spread


@precise
def variances(prior: Prior, task: Evidence, theta: Float[Array, " d"]) -> tuple[Array, Array]:
    """The variance that the features add to a value's error, and a return's about the value."""
    error = (task.errors.at(theta) + LIBRARY_ROWS * prior.variance) / (
        task.moments.rows + LIBRARY_ROWS
    )
    return prior.misfit * error, error * horizon(task.gamma**2 * (1 - prior.endings))


def _patience(prior: Prior) -> Array:
    """The errors' heaviness where tasks have endings, for the rows between those tell very little.

    Elsewhere large errors tend to be real differences, and discounting them cost on real logs.
    """
    return jnp.where(prior.endings > 0, prior.heaviness, 1)


def _bounded(prior: Prior, task: Evidence, theta: Array) -> Bounded:
    """The bound around the library's mean, scaled down and shifted as far as the rows ask."""
    moments, mean = task.moments, prior.mean
    usual = _CENTRE_ROWS * jnp.abs(mean @ prior.a @ mean)
    scale = (mean @ moments.sum_b + usual) / nonzero(jnp.abs(mean @ moments.sum_a @ mean) + usual)
    centre = jnp.clip(scale, 0, 1) * mean
    rest = moments._replace(sum_b=moments.sum_b - moments.sum_a @ centre)
    # Rows with no ending yet do not show that the task never ends, so the library's endings count.
    onward = task.gamma * (1 - prior.endings * _CENTRE_ROWS / (moments.rows + _CENTRE_ROWS))
    flat, shift = (level(prior.reach, x, onward) for x in (moments, rest))
    borrowed = LIBRARY_ROWS * _patience(prior)
    error = (task.errors.at(flat) + borrowed * prior.level_error) / (moments.rows + borrowed)
    steps, evidence = horizon(task.gamma * (1 - prior.endings)), shift @ moments.sum_c @ shift
    centre += evidence / nonzero(evidence + _CENTRE_ROWS * error * (steps / 2) ** 2) * shift
    return bounded(theta, centre, moments, (moments.c + prior.c) / 2, prior.reach, error, steps)


def _in_parts(prior: Prior, seen: View, mixture: _Mixture, found: Bounded) -> Estimate:
    theta = found.theta
    multiples = jnp.array([multiple for _, multiple in _HYPOTHESES], theta.dtype)
    code = (mixture.weights * multiples) @ mixture.scores @ seen.from_white @ prior.loadings
    k = len(mixture.sparse_code)
    leading = code[:k] + mixture.weights[-1] * mixture.sparse_code
    code = code.at[:k].set(prior.sparsity.unmix @ leading + prior.sparsity.offset)
    code, (mean, basis) = found.trust * code, parts(prior)
    residual = theta - mean - basis @ code
    status = jnp.maximum(
        flag(~seen.frame.observed.all(), Status.RANK_DEFICIENT),
        flag(~all_finite(residual), Status.NOT_FINITE),
    )
    return Estimate(theta, code, residual, mixture.weights[:_STRANGERS].sum(), status)


def _covariance(prior: Prior, task: Evidence, seen: View, mixture: _Mixture) -> Array:
    eye = jnp.eye(len(seen.y), dtype=seen.y.dtype)
    independent = task.noise.rows**2 / nonzero(task.noise.pairs)
    share = independent / (independent + _SANDWICH_ROWS * prior.heaviness)
    # Errors at a fitted θ sum to nearly zero, which hides about one independent row.
    own_shape = seen.own_shape * (1 + 1 / nonzero(independent))
    robust = seen._replace(shape=seen.shape + share * (own_shape - seen.shape))
    mean = mixture.weights @ mixture.offsets

    # A lone task that is fitted exactly shows nothing of its noise, which may be all its reward.
    exact = (prior.tasks < 1.5) & (seen.rows <= seen.frame.observed.sum())
    least = jnp.where(exact, task.errors.reward_reward / nonzero(seen.rows), 0)

    def under(spread: Array, variance: Array, offset: Array, more: Array) -> Array:
        gain = lapack.solve(system(seen, spread, variance).T, seen.instrument @ spread).T
        unexplained = sandwich(eye - gain @ seen.a, spread + more)
        noise = sandwich(gain, noise_covariance(robust, jnp.maximum(variance, least)))
        return unexplained + noise + jnp.outer(offset - mean, offset - mean)

    known = (prior.loadings**2).sum() + jnp.trace(prior.residual)
    hidden = (
        jnp.minimum(jnp.trace(prior.uncertainty) / nonzero(_HIDING * known), _MOST_HIDDEN**0.5) ** 2
    )
    more = (hidden * mixture.spreads).at[-1].add((1 + hidden) * mixture.sparse_spread)
    each = jax.vmap(under)(mixture.spreads, mixture.variances, mixture.offsets, more)
    return sandwich(seen.frame.to_theta, jnp.tensordot(mixture.weights, each, 1))


def _hypotheses(prior: Prior, seen: View) -> tuple[Array, Array]:
    """The prior covariance and noise variance under each of `_HYPOTHESES`.

    A stranger's extra covariance is as large as it takes to explain all of y, or else what the
    library left over, through values or through rewards.
    """
    member = pilot(seen, seen.spread, jnp.maximum(seen.variance, seen.floor))
    left_over = seen.y - seen.a @ member.offset
    values = jnp.eye(len(seen.y), dtype=seen.y.dtype)
    rewards = sandwich(damped_inverse(seen.dynamics, 1e-4), values)

    def explaining(y: Array, shape: Array) -> Array:
        return seen.spread + shape * (y @ y) / nonzero(((seen.a @ shape) * seen.a).sum())

    spreads = [
        explaining(seen.y, values),
        explaining(left_over, values),
        explaining(left_over, rewards),
        *(multiple * seen.spread for _, multiple in _HYPOTHESES[_STRANGERS:-1]),
        sandwich(seen.from_white, prior.residual) + seen.novel_spread,
    ]
    freest = pilot(seen, spreads[0], member.variance)
    return jnp.stack(spreads), jnp.full(len(spreads), member.variance).at[0].set(freest.variance)


def _mixture(prior: Prior, seen: View) -> _Mixture:
    spreads, variances = _hypotheses(prior, seen)
    spare_rows = jnp.maximum(seen.rows - seen.frame.observed.sum(), 0)
    basis = seen.from_white @ prior.loadings[:, : len(prior.sparsity.offset)]
    columns = jnp.column_stack([seen.y, seen.a @ basis])

    # Each equation rests on about rows / d errors. If most of the noise is in rare endings,
    # its square varies this many times as much as a normal one's, and tells that much less.
    doubt = 1 + (_patience(prior) - 1) / jnp.maximum(seen.rows / len(seen.y), 1)

    def judge(spread: Array, variance: Array) -> tuple[Array, Array]:
        expected = sandwich(seen.a, spread) + noise_covariance(seen, variance)
        factor, standard = lapack.half_solve(expected, columns)
        deviance = standard[:, 0] @ standard[:, 0] + 2 * jnp.log(jnp.diagonal(factor)).sum()
        # The variance must also suit the library, and the rows beyond those that y sums up.
        fit = seen.variance_rows * (jnp.log(variance) + seen.variance / variance)
        fit += spare_rows * (jnp.log(variance) + variances[0] / variance)
        return -(deviance / doubt + fit / prior.heaviness) / 2, standard

    logs, standard = jax.vmap(judge)(spreads, variances)
    y, effects = standard[-1, :, 0], standard[-1, :, 1:]
    code, code_covariance, log_evidence = jax.lax.cond(
        prior.sparsity.used,
        lambda: sparsity.posterior(prior.sparsity, effects.T @ effects, y @ effects),
        lambda: (0 * prior.sparsity.offset, 0 * prior.sparsity.mix, jnp.full_like(y[0], -jnp.inf)),
    )
    logs += jnp.log(jnp.array([odds for odds, _ in _HYPOTHESES], logs.dtype))
    logs = logs.at[-1].add(log_evidence / doubt)
    weights = jax.nn.softmax(jnp.where(jnp.isnan(logs), -jnp.inf, logs))

    def solve(spread: Array, variance: Array, start: Array) -> tuple[Array, Array]:
        matrix = system(seen, spread, variance)
        score = lapack.solve(matrix, seen.y - seen.a @ start) @ seen.instrument
        return start + spread @ score, score

    code, code_covariance = (jnp.where(weights[-1] > 0, x, 0) for x in (code, code_covariance))
    starts = jnp.zeros(spreads.shape[:2], code.dtype).at[-1].set(basis @ code)
    offsets, scores = jax.vmap(solve)(spreads, variances, starts)
    return _Mixture(
        weights, spreads, variances, offsets, scores, code, sandwich(basis, code_covariance)
    )

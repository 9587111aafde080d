"""The task step: a task's θ from its evidence and the library, and how sure that is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gtdella_jax import _lapack
from gtdella_jax._numerics import all_finite, nonzero, precise
from gtdella_jax.shrinkage._linalg import damped_inverse, sandwich
from gtdella_jax.shrinkage.evidence import Evidence
from gtdella_jax.shrinkage.prior import Prior
from gtdella_jax.shrinkage.view import View, noise_covariance, pilot, system, view
from gtdella_jax.status import Status, flag

# The hypotheses about a task, as (prior probability, multiple of the library's covariance).
# The last three add room to leave the library; see `_hypotheses`.
_HYPOTHESES = ((0.66, 1.0), (0.14, 4.0), (0.14, 0.25), (0.02, 1.0), (0.02, 1.0), (0.02, 1.0))
_FIRST_STRANGER = 3
# For intervals, a task's own noise shape has half the weight at this many independent rows.
_SANDWICH_ROWS = 20


class Estimate(NamedTuple):
    """θ = prior.mean + prior.basis · code + residual.

    `stranger` is the probability that the task does not come from the library's family.
    """

    theta: Float[Array, "*tasks d"]
    code: Float[Array, "*tasks d"]
    residual: Float[Array, "*tasks d"]
    stranger: Float[Array, "*tasks"]
    status: Int[Array, "*tasks"]


@precise
def estimate(prior: Prior, task: Evidence) -> Estimate:
    """One task's weights: the estimates under a few hypotheses, averaged by their evidence."""
    seen = view(prior, task, prior.heaviness)
    mixture = _mixture(seen, prior.heaviness)
    theta = seen.centre + seen.frame.to_theta @ (mixture.weights @ mixture.offsets)
    multiples = jnp.array([multiple for _, multiple in _HYPOTHESES], theta.dtype)
    code = (mixture.weights * multiples) @ mixture.scores @ seen.from_white @ prior.loadings
    residual = theta - prior.mean - prior.whiten @ (prior.loadings @ code)
    status = jnp.maximum(
        flag((seen.frame.root == 0).any(), Status.RANK_DEFICIENT),
        flag(~all_finite(residual), Status.NOT_FINITE),
    )
    return Estimate(theta, code, residual, mixture.weights[_FIRST_STRANGER:].sum(), status)


@precise
def covariance(prior: Prior, task: Evidence) -> Float[Array, "d d"]:
    """The covariance of the error in `estimate`'s θ, about the task's TD fixed point."""
    seen = view(prior, task, prior.heaviness)
    mixture = _mixture(seen, prior.heaviness)
    eye = jnp.eye(len(seen.y), dtype=seen.y.dtype)
    independent = task.noise.rows**2 / nonzero(task.noise.pairs)
    share = independent / (independent + _SANDWICH_ROWS * prior.heaviness)
    # Errors at a fitted θ sum to nearly zero, which hides about one independent row.
    own_shape = seen.own_shape * (1 + 1 / nonzero(independent))
    robust = seen._replace(shape=seen.shape + share * (own_shape - seen.shape))
    mean = mixture.weights @ mixture.offsets

    def under(spread: Array, variance: Array, offset: Array) -> Array:
        gain = _lapack.solve(system(seen, spread, variance).T, seen.instrument @ spread).T
        unexplained = sandwich(eye - gain @ seen.a, spread)
        noise = sandwich(gain, noise_covariance(robust, variance))
        return unexplained + noise + jnp.outer(offset - mean, offset - mean)

    each = jax.vmap(under)(mixture.spreads, mixture.variances, mixture.offsets)
    return sandwich(seen.frame.to_theta, jnp.tensordot(mixture.weights, each, 1))


class _Mixture(NamedTuple):
    """For each hypothesis: its probability, P, noise variance, estimate of u, and P⁻¹u."""

    weights: Array
    spreads: Array
    variances: Array
    offsets: Array
    scores: Array


def _hypotheses(seen: View) -> tuple[Array, Array]:
    """The prior covariance and noise variance under each of `_HYPOTHESES`.

    A stranger's extra covariance is as large as it takes to explain what the library left over,
    through values or through rewards, or else to explain all of y.
    """
    member = pilot(seen, seen.spread, jnp.maximum(seen.variance, seen.floor))
    left_over = seen.y - seen.a @ member.offset
    values = jnp.eye(len(seen.y), dtype=seen.y.dtype)
    rewards = sandwich(damped_inverse(seen.dynamics, 1e-4), values)

    def explaining(y: Array, shape: Array) -> Array:
        return shape * (y @ y) / nonzero(((seen.a @ shape) * seen.a).sum())

    spreads = [multiple * seen.spread for _, multiple in _HYPOTHESES]
    spreads[-3] += explaining(left_over, values)
    spreads[-2] += explaining(left_over, rewards)
    spreads[-1] += explaining(seen.y, values)
    freest = pilot(seen, spreads[-1], member.variance)
    return jnp.stack(spreads), jnp.stack([member.variance] * (len(spreads) - 1) + [freest.variance])


def _mixture(seen: View, heaviness: Array) -> _Mixture:
    spreads, variances = _hypotheses(seen)
    spare_rows = jnp.maximum(seen.rows - (seen.frame.root > 0).sum(), 0) / heaviness

    def under(spread: Array, variance: Array) -> tuple[Array, Array, Array]:
        score = _lapack.solve(system(seen, spread, variance), seen.y) @ seen.instrument
        expected = sandwich(seen.a, spread) + noise_covariance(seen, variance)
        factor, standard = _lapack.half_solve(expected, seen.y)
        deviance = standard @ standard + 2 * jnp.log(jnp.diagonal(factor)).sum()
        # The variance must also suit the library, and the rows beyond those that y sums up.
        deviance += seen.variance_rows / heaviness * (jnp.log(variance) + seen.variance / variance)
        deviance += spare_rows * (jnp.log(variance) + variances[-1] / variance)
        return spread @ score, score, deviance

    offsets, scores, deviances = jax.vmap(under)(spreads, variances)
    odds = jnp.log(jnp.array([chance for chance, _ in _HYPOTHESES], deviances.dtype))
    weights = jax.nn.softmax(jnp.where(jnp.isnan(deviances), -jnp.inf, odds - deviances / 2))
    return _Mixture(weights, spreads, variances, offsets, scores)

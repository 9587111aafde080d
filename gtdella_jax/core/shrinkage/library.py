"""The library step: a new prior from a tally of the tasks."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ScalarLike

from gtdella_jax.core import lapack, td
from gtdella_jax.core.linalg import damped_inverse, inverse_root, sandwich, white_axes
from gtdella_jax.core.numerics import all_finite, epsilon, nonzero, precise, select, square_root
from gtdella_jax.core.shrinkage import sparsity
from gtdella_jax.core.shrinkage.bounds import Reach, bounded, horizon, level, reach
from gtdella_jax.core.shrinkage.evidence import COMPARED, Evidence, evidence
from gtdella_jax.core.shrinkage.prior import HALF_WEIGHT_ROWS, Pool, Prior, pool, variance_floor
from gtdella_jax.core.shrinkage.spectrum import split
from gtdella_jax.core.shrinkage.tallies import Tally, tally
from gtdella_jax.core.shrinkage.task import Estimate, estimate
from gtdella_jax.core.td.data import without_padding

L = TypeVar("L")
T = TypeVar("T")

# Rounds before the noise's shape is measured, and after. Only the last few need all the tasks.
_FIRST_ROUNDS, SECOND_ROUNDS, _FULL_ROUNDS = 4, 6, 3
_MAX_HEAVINESS = 30
# Until the noise is measured, assume that it has heavy tails.
_UNMEASURED_HEAVINESS = 10
# No direction is believed to have under this share of the usual noise.
_LEAST_NOISE = 1e-3


@precise
def start(pooled: Pool, covered: Reach, shape: Array | None = None) -> Prior:
    """A vague prior around the pooled LSTD solution. `shape` is Cov(δφ) / Var(δ), by default C."""
    means = pooled.means
    mean = bounded_mean(td.solve_exact(_as_moments(means)).theta, pooled, covered)
    whiten, unwhiten, seen = white_axes(means.c, epsilon(mean) ** (2 / 3))
    unseen, both = jnp.diag((~seen).astype(mean.dtype)), seen[:, None] & seen[None, :]
    white = jnp.where(both, sandwich(whiten.T, means.c if shape is None else shape), 0)
    noise, turn, _ = lapack.eigh(white + (jnp.trace(white) + 1) * unseen)
    seen = seen[::-1]
    whiten, unwhiten = whiten @ turn, turn.T @ unwhiten

    scale = mean @ means.c @ mean + means.reward_square
    scale += variance_floor(scale)
    eye, both = lapack.eye_like(white), seen[:, None] & seen[None, :]
    return Prior(
        mean=mean,
        c=means.c,
        whiten=whiten,
        unwhiten=unwhiten,
        seen=seen,
        dynamics=jnp.where(both, sandwich(whiten.T, means.a), eye),
        noise=jnp.where(seen, jnp.maximum(noise, _LEAST_NOISE), 1),
        gamma=means.gamma,
        variance=means.reward_square + variance_floor(scale),
        heaviness=jnp.full_like(scale, _UNMEASURED_HEAVINESS),
        loadings=0 * eye,
        residual=jnp.diag(seen * scale / nonzero(seen.sum(dtype=scale.dtype))),
        uncertainty=0 * eye,
        sparsity=sparsity.dense(len(mean), mean.dtype),
        reach=covered,
        level_error=means.level_error,
        endings=means.endings,
        misfit=_misfit(pooled),
        tasks=pooled.tasks,
    )


@precise
def advance(prior: Prior, sums: Tally) -> Prior:
    """One round of Fisher scoring in m and P, from a tally of all tasks under `prior`.

    If the arithmetic fails, `prior` comes back unchanged.
    """
    count = nonzero(sums.pool.tasks)
    means = jax.tree.map(lambda total: total / count, sums)
    # In these coordinates the mean precision Q̄ is the identity.
    out, into, live = inverse_root(means.precision)
    score, slope = means.score @ out, sandwich(out.T, means.slope)
    scatter, unevenness = sandwich(out.T, means.scatter), sandwich(out.T, means.unevenness)
    shift = out @ (damped_inverse(slope, 1e-2) @ score)
    uncertainty = out @ out.T / count

    # The step treats the tasks as equals that tell as much about P as the real ones. With the
    # covariance of such a task as the identity, `noise` is what it has besides P.
    values, vectors, _ = lapack.eigh(unevenness)
    stretch = jnp.maximum(values, 1) ** 0.25
    to_equal = vectors @ (stretch[:, None] * vectors.T) * live[None, :]
    from_equal = vectors @ (vectors.T / stretch[:, None]) * live[None, :]
    identity = jnp.diag(live.astype(score.dtype))
    centred = (scatter - jnp.outer(score, score)) * count / jnp.maximum(count - 1, 1)
    scatter = identity + sandwich(from_equal, centred - identity)
    out, into = out @ from_equal, to_equal @ into
    spread = prior.spread - prior.uncertainty
    values, vectors, _ = lapack.eigh(identity - sandwich(into, spread))
    noise = sandwich(identity @ vectors, jnp.diag(jnp.maximum(values, epsilon(values) ** 0.5)))
    shapes = jax.vmap(sandwich, (None, 0))(into, _residual_shapes(prior))
    found = split(scatter, noise, shapes, sums.pool.tasks, live)
    # Short tasks borrow the library's dynamics, which hides differences between them of about the
    # scatter's standard error, √(2/T).
    uncertainty += (1 - means.pool.weight) ** 2 * jnp.sqrt(2 / count) * sandwich(out, noise)

    # The pool has moved, and the white coordinates with it.
    fresh = _with_noise(prior, sums)
    both = fresh.seen[:, None] & prior.seen[None, :]
    carry = jnp.where(both, fresh.unwhiten @ prior.whiten, 0)
    eye = jnp.diag(fresh.seen.astype(shift.dtype))
    newly_seen = eye - carry @ jnp.where(both.T, prior.unwhiten @ fresh.whiten, 0)
    loadings = carry @ out @ found.loadings
    residual = sandwich(carry @ out, found.residual)
    # Without noise the residual can vanish; this keeps P's condition number within reach.
    least = epsilon(eye) ** 0.5 * ((loadings**2).sum() + jnp.trace(residual)) / len(eye)
    residual += least * eye + sandwich(newly_seen, fresh.residual) * len(eye)
    offsets = (sums.offsets - shift[None, :]) @ carry.T
    learned = fresh._replace(
        sparsity=sparsity.find(loadings, offsets, sums.trust),
        mean=bounded_mean(prior.mean + prior.whiten @ shift, sums.pool, prior.reach),
        loadings=loadings,
        residual=residual,
        uncertainty=sandwich(carry, uncertainty),
    )
    # One task says nothing of how tasks differ, so its prior stays wide around its LSTD solution.
    alone = fresh._replace(residual=fresh.residual + 100 * sandwich(carry @ out, noise))
    new = select(sums.pool.tasks > 1.5, learned, alone)
    return select(all_finite(new) & (sums.pool.tasks > 0), new, prior)


@jax.jit
def learn(prior: Prior, tasks: Evidence, rounds: ScalarLike) -> Prior:
    """Alternate `tally` and `advance` on stacked tasks."""
    return jax.lax.fori_loop(0, rounds, lambda _, old: advance(old, tally(old, tasks)), prior)


def schedule(
    library: L, tasks: T, rounds: Callable[[L, T, int, bool], L], measure: Callable[[L, T], T]
) -> tuple[L, T]:
    """The order of a whole fit, from a library that `start` has begun.

    `rounds(library, tasks, count, sample)` advances the library, from a fair sample of the tasks
    if `sample` allows it. `measure(library, tasks)` adds the noise at their estimates.
    """
    library = rounds(library, tasks, _FIRST_ROUNDS, True)
    tasks = measure(library, tasks)
    library = rounds(library, tasks, SECOND_ROUNDS - _FULL_ROUNDS, True)
    return rounds(library, tasks, _FULL_ROUNDS, False), tasks


def fit(rows: td.Transitions, covered: Reach | None = None) -> tuple[Prior, Estimate]:
    """The whole estimator, on transitions with the leading axes [task, row].

    Values are held within bounds over the states that are `covered`, by default those of the rows.

    >>> from gtdella_jax import shrinkage
    >>> one = jnp.ones((3, 200, 1))
    >>> rewards = jnp.broadcast_to(jnp.array([[1.0], [2.0], [3.0]]), (3, 200))
    >>> prior, found = shrinkage.fit(td.transitions(one, rewards, one, 0.5))
    >>> [round(float(theta), 1) for theta in found.theta[:, 0]]
    [2.0, 4.0, 6.0]
    """
    estimates, tasks = jax.jit(jax.vmap(estimate, (None, 0))), jax.vmap(evidence)(rows)
    if covered is None:
        covered = reach(without_padding(rows).phi.reshape(rows.mask.size, -1), rows.mask.sum())
    prior, tasks = schedule(
        start(pool(covered, tasks), covered),
        tasks,
        lambda prior, tasks, count, _: learn(prior, tasks, count),
        lambda prior, tasks: jax.vmap(evidence)(rows, estimates(prior, tasks).theta),
    )
    return prior, estimates(prior, tasks)


def _as_moments(means: Pool) -> td.Moments:
    return td.exact_moments(means.a, means.b, means.c, jnp.zeros_like(means.b))


def bounded_mean(mean: Array, pooled: Pool, covered: Reach) -> Array:
    """The library's mean, held within the bound that the pooled rows set."""
    means = pooled.means
    # The pool's errors at one level also hold the differences between the tasks' levels.
    error = jnp.maximum(means.level_error, means.reward_square - (covered.constant @ means.b) ** 2)
    # A task of weight w in the pool has at least 10dw rows.
    moments = td.decay(_as_moments(means), HALF_WEIGHT_ROWS * len(mean) * pooled.weight)
    centre = level(covered, moments, means.gamma)
    return bounded(
        mean, centre, moments, means.c, covered, error, horizon(means.gamma * (1 - means.endings))
    ).theta


def _misfit(pooled: Pool) -> Array:
    """The features' squared error over δ², less what chance would give exact features.

    Trajectories show it in their returns. Lone transitions show only the part of δ that the state
    predicts, which may add up along a path or cancel, so its steps count as independent.
    """
    means = pooled.means
    steps = horizon(means.gamma**2 * (1 - means.endings))
    chance = means.chance / nonzero(pooled.weight)
    echo = means.echo - 2 * steps**1.5 * square_root(chance)
    likeness = means.likeness - square_root(chance + 1 / nonzero(COMPARED * pooled.tasks))
    return jnp.maximum(jnp.maximum(echo, likeness * steps), 0)


def _residual_shapes(prior: Prior) -> Array:
    """The ways that tasks may differ without structure: in values, in weights, and like noise."""
    weights = sandwich(prior.unwhiten, jnp.diag(1 / nonzero(jnp.diagonal(prior.c))))
    like_noise = sandwich(damped_inverse(prior.dynamics, 1e-4), jnp.diag(prior.noise))
    return jnp.stack([lapack.eye_like(weights), weights, like_noise])


def _with_noise(old: Prior, tallied: Tally) -> Prior:
    """`start`, with the typical noise that the tally shows."""
    sums, count, c = tallied.noise, nonzero(tallied.pool.tasks), tallied.pool.means.c
    # Errors that are only rounding have no shape worth keeping.
    real = sums.second / (sums.second + 1e-3 * count)
    share = real * sums.independent / (sums.independent + 2 * len(c))
    fresh = start(tallied.pool, old.reach, c + share * (sums.shape / nonzero(sums.weight) - c))

    # Each task's variance leans on the old one, so their mean moves only part of the way.
    change = jnp.expm1(sums.log_ratio / count) / jnp.maximum(sums.own_share / count, 1e-3)
    floor = variance_floor(fresh.mean @ c @ fresh.mean)
    kurtosis = count * sums.fourth / nonzero(sums.second**2)
    heaviness = jnp.clip(real * (kurtosis - 1) / 2, 1, _MAX_HEAVINESS)
    return fresh._replace(
        variance=jnp.maximum(old.variance * jnp.maximum(1 + change, 0.01), floor),
        heaviness=jnp.where(sums.independent > 0, heaviness, old.heaviness),
    )

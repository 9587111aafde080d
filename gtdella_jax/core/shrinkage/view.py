"""A task beside the library, as one linear Gaussian model: y = Au + noise, for u = θ − m.

u is in the library's white coordinates, and the equations are divided by the square root of the
task's C. What follows is then well conditioned, and the same whatever the units of the features.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack
from gtdella_jax.core.linalg import sandwich
from gtdella_jax.core.numerics import epsilon, nonzero, square_root
from gtdella_jax.core.shrinkage.evidence import Evidence
from gtdella_jax.core.shrinkage.prior import LIBRARY_ROWS, Prior, variance_floor

# The rows a feature at which a task's own A starts to replace the library's.
_OWN_ROWS = 4


class View(NamedTuple):
    """A task's equations, y = `a`·u + noise of covariance variance × diag(`noise`).

    Attributes:
        y: b − Am.
        own_a: The task's A.
        instrument: What the library expects of A at the task's states. The gain uses this, for
            the task's own has the same noise in it as y has, which would be a bias.
        a: The two together, with the weight `own_share` on the task's own.
        spread: The prior covariance of u.
        novel: Its part in the directions that only this task has visited.
        rank: How many directions the task has visited.
        floor: The least variance to believe.
        borrowed: How many rows the library's variance is worth.
    """

    y: Array
    own_a: Array
    instrument: Array
    a: Array
    own_share: Array
    noise: Array
    spread: Array
    novel: Array
    rank: Array
    floor: Array
    borrowed: Array


def view(prior: Prior, task: Evidence, caution: Array) -> View:
    """Set a task against the library. `caution` divides the rows' say in the noise's variance."""
    moments, axes, seen = task.moments, prior.whiten, prior.seen
    d, rows, eps, eye = len(axes), nonzero(moments.rows), epsilon(axes), lapack.eye_like(axes)
    c = sandwich(axes.T, moments.c)
    # The ridge outweighs rounding, and leaves a direction with no rows an equation of 0 = noise.
    rounding = 8 * d * eps * (square_root(jnp.diagonal(moments.c)) @ jnp.abs(axes)) ** 2
    ridge = nonzero(rounding + eps ** (9 / 16) * seen.astype(c.dtype))
    # A Cholesky factor is quicker, but gave the noise to the wrong equations on real logs.
    eigen = lapack.eigh(c + jnp.diag(ridge))
    divide = sandwich(
        eigen.vectors, eigen.mapped(lambda x: jnp.maximum(x, ridge.min() / 2) ** -0.5)
    )
    equations = divide @ axes.T

    own_a = equations @ moments.a @ axes
    # A = C − γE[φφ′ᵀ], so its part beyond the identity scales with the discount.
    dynamics = eye - task.gamma / nonzero(prior.gamma) * (eye - prior.dynamics)
    expected = jnp.where(seen[:, None] & seen[None, :], divide @ c @ dynamics, own_a)
    own_share = 1 - 1 / (1 + moments.rows / (_OWN_ROWS * d)) ** 2

    size, mean = prior.mean @ prior.c @ prior.mean, jnp.abs(prior.mean)
    floor = variance_floor(task.errors.reward_reward / rows + size)
    floor += 30 * eps * (mean @ jnp.abs(task.errors.psi_psi) @ mean) / rows
    # Where no other task has been, the prior is as wide as any value could be.
    horizon = 1 / jnp.maximum(1 - task.gamma, 1 / rows)
    error = jnp.maximum(task.errors.at(prior.mean) / rows, floor)
    anything = size + jnp.trace(prior.spread) + error * horizon**2
    only_here = ~seen & (jnp.diagonal(c) > 2 * ridge)
    novel = jnp.diag(jnp.where(only_here, anything / nonzero(jnp.diagonal(c)), 0))
    return View(
        y=equations @ (moments.b - moments.a @ prior.mean),
        own_a=own_a,
        instrument=expected,
        a=expected + own_share * (own_a - expected),
        own_share=own_share,
        noise=prior.noise / rows,
        spread=prior.spread + novel,
        novel=novel,
        rank=jnp.round(d - (divide**2).sum(0) @ ridge),
        floor=floor,
        borrowed=LIBRARY_ROWS * caution,
    )


def expected_square(seen: View, spread: Array, variance: Array) -> Array:
    """APAᵀ + N, the covariance of y."""
    return sandwich(seen.a, spread) + jnp.diag(variance * seen.noise)


def inverse_system(seen: View, spread: Array, variance: Array) -> Array:
    """(APÃᵀ + N)⁻¹, for the instrument Ã. The estimate of u is PÃᵀ times this, times y."""
    system = seen.a @ spread @ seen.instrument.T + jnp.diag(variance * seen.noise)
    return lapack.solve(system, lapack.eye_like(system))


def pilot(
    prior: Prior, task: Evidence, seen: View, spread: Array, guess: Array
) -> tuple[Array, Array]:
    """The task's noise variance at a first estimate of u, and the rows that this left free."""
    guess, rows = jnp.maximum(guess, seen.floor), task.moments.rows
    inverse = inverse_system(seen, spread, guess)
    offset = spread @ (inverse @ seen.y @ seen.instrument)
    fitted = len(offset) - jnp.diagonal(inverse) @ (guess * seen.noise)
    free_rows = rows - jnp.clip(fitted, 0, rows)

    # A row's error under `a`: its TD error at own_share·u, less what the library predicts of it.
    own = seen.own_share * offset
    rest = seen.a @ offset - seen.own_a @ own
    total = task.errors.at(prior.mean + prior.whiten @ own)
    total += rows * rest @ (rest - 2 * (seen.y - seen.own_a @ own))
    total = jnp.maximum(total, 0) + seen.borrowed * prior.variance
    return jnp.maximum(total / (free_rows + seen.borrowed), seen.floor), free_rows

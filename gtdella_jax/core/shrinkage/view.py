"""A task beside the library, as one linear Gaussian model: y = Au + noise, for u = θ − m.

Both are put in coordinates where the library's C is the identity and the task's is diagonal,
and each equation is divided by its standard deviation under uniform noise. What follows is
then well conditioned, and the same whatever the units of the features.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack
from gtdella_jax.core.linalg import sandwich
from gtdella_jax.core.numerics import epsilon, nonzero
from gtdella_jax.core.shrinkage.evidence import Evidence
from gtdella_jax.core.shrinkage.prior import Prior, variance_floor

# The rows a feature at which a task's own estimate starts to replace the library's, for:
_OWN_A_ROWS = 4  # A in the model;
_OWN_INSTRUMENT_ROWS = 100  # A in the gain, where its correlation with the noise is a bias;
_OWN_SHAPE_ROWS = 20  # the noise's shape.
# The library's noise variance is worth this many of a task's rows.
_VARIANCE_ROWS = 8


class Frame(NamedTuple):
    """The coordinates of a task's view.

    Attributes:
        to_theta: θ = to_theta · coordinates.
        from_theta: Its inverse.
        root: The square root of the task's C, which is diagonal.
        equations: Takes b to equations of unit size; its rows are 0 where the task has no rows.
        observed: The directions that the task has visited.
        novel: The directions that the task has visited and the library has not.
        ridge: What was added to the library's diagonal to make it invertible.
    """

    to_theta: Array
    from_theta: Array
    root: Array
    equations: Array
    observed: Array
    novel: Array
    ridge: Array


class View(NamedTuple):
    """A task's equations, y = `a`·u + noise of covariance variance × `shape` / `rows`.

    Attributes:
        frame: The coordinates.
        from_white: Takes the library's white coordinates to these.
        centre: m, less its parts in novel directions.
        y: b − A·centre.
        a: The task's A, shrunk toward what the library expects at the task's states.
        instrument: The same, shrunk much further, for use in the gain.
        dynamics: The library's A, at the task's discount.
        own_a: The task's A.
        own_share: The weight of `own_a` in `a`.
        shape: The noise's shape.
        own_shape: The same, from the task's rows alone.
        rows: The number of rows.
        errors: The mean (ρδ)² at centre + u is errors[0] − 2·errors[1]·u + uᵀ·errors[2]·u.
        floor: The least variance to believe.
        variance: The library's noise variance.
        variance_rows: How many rows that is worth.
        spread: The whole prior covariance of u.
        novel_spread: Its part in novel directions, where it is as wide as any value could be.
    """

    frame: Frame
    from_white: Array
    centre: Array
    y: Array
    a: Array
    instrument: Array
    dynamics: Array
    own_a: Array
    own_share: Array
    shape: Array
    own_shape: Array
    rows: Array
    errors: tuple[Array, Array, Array]
    floor: Array
    variance: Array
    variance_rows: Array
    spread: Array
    novel_spread: Array


def joint_frame(library_c: Array, task_c: Array) -> Frame:
    """Diagonalise both matrices at once. Either may be singular."""
    eps, eye = epsilon(task_c), jnp.eye(len(task_c), dtype=task_c.dtype)
    size = jnp.sqrt(nonzero(jnp.diagonal(library_c + task_c)))
    scale, ridge = jnp.outer(size, size), eps ** (9 / 16)
    factor, inverse = lapack.half_solve((library_c + task_c) / scale + ridge * eye, eye)
    share, vectors, _ = eigen = lapack.eigh(sandwich(inverse, task_c / scale))
    to_theta = inverse.T @ vectors / size[:, None]

    rounding = (jnp.sqrt(jnp.diagonal(task_c)) @ jnp.abs(to_theta)) ** 2 + len(eye)
    observed = share > 30 * eps * rounding
    ridge_share = ridge * (size**2 @ to_theta**2)
    novel = observed & (1 - share < 2 * ridge_share + eps ** (3 / 8))

    def stretch(share: Array) -> Array:
        return jnp.sqrt(jnp.where(novel, share, jnp.where(observed, 1 - share, 1)))

    def own(share: Array, power: float) -> Array:
        return jnp.where(observed, jnp.where(observed, share, 1) ** power, 0)

    return Frame(
        to_theta=to_theta @ eigen.mapped(lambda x: 1 / stretch(x)),
        from_theta=eigen.mapped(stretch) @ ((factor @ vectors) * size[:, None]).T,
        root=eigen.mapped(lambda x: own(x, 0.5) / stretch(x)),
        equations=eigen.mapped(lambda x: own(x, -0.5)) @ to_theta.T,
        observed=observed,
        novel=novel,
        ridge=ridge * size**2,
    )


def view(prior: Prior, task: Evidence, caution: Array) -> View:
    """Set a task against the library. `caution` divides the rows' say in the noise's estimate."""
    moments, noise = task.moments, task.noise
    frame = joint_frame(prior.c, moments.c)
    d, rows, n = len(prior.mean), moments.rows, nonzero(moments.rows)
    eye, into = jnp.eye(d, dtype=prior.mean.dtype), frame.to_theta.T
    observed, known, equations = frame.observed, ~frame.novel, frame.equations
    both_known = known[:, None] & known[None, :]

    def pooled(matrix: Array) -> Array:
        return jnp.where(both_known, sandwich(into, matrix + jnp.diag(frame.ridge)), eye)

    # A = C − γE[φφ′ᵀ], so its part beyond the identity scales with the discount.
    dynamics = eye - task.gamma / nonzero(prior.gamma) * (eye - pooled(prior.a))
    own_a = equations @ moments.a @ frame.to_theta
    expected_a = jnp.where(both_known, frame.root @ dynamics, own_a)
    own_share = 1 - 1 / (1 + rows / (_OWN_A_ROWS * d)) ** 2
    instrument_share = 1 - 1 / (1 + (rows / (_OWN_INSTRUMENT_ROWS * d)) ** 2)

    centre = prior.mean - frame.to_theta @ jnp.where(known, 0, frame.from_theta @ prior.mean)
    square, cross, psi_psi = (total / n for total in task.errors)
    error = square - centre @ (2 * cross - psi_psi @ centre)
    errors = error, into @ (cross - psi_psi @ centre), sandwich(into, psi_psi)
    value_square = prior.mean @ prior.c @ prior.mean
    rounding = 30 * epsilon(eye) * (jnp.abs(centre) @ jnp.abs(psi_psi) @ jnp.abs(centre))
    floor = variance_floor(square + value_square) + rounding

    pooled_shape = jnp.where(observed[:, None] & observed[None, :], pooled(prior.shape), eye)
    own_shape = sandwich(equations, noise.outer) + floor * noise.rows * eye
    own_shape /= nonzero(noise.second + floor * noise.rows)
    independent = noise.rows**2 / nonzero(noise.pairs)
    shape_share = independent / (independent + _OWN_SHAPE_ROWS * d * caution)

    from_white = jnp.where(known[:, None], frame.from_theta @ prior.whiten, 0)
    white = prior.loadings @ prior.loadings.T + prior.residual + prior.uncertainty
    horizon = 1 / jnp.maximum(1 - task.gamma, 1 / n)
    anything = value_square + jnp.trace(white) + jnp.maximum(error, floor) * horizon**2
    novel_spread = jnp.diag(jnp.where(known, 0, anything))
    return View(
        frame=frame,
        from_white=from_white,
        centre=centre,
        y=equations @ (moments.b - moments.a @ centre),
        a=expected_a + own_share * (own_a - expected_a),
        instrument=expected_a + instrument_share * (own_a - expected_a),
        dynamics=dynamics,
        own_a=own_a,
        own_share=own_share,
        shape=pooled_shape + jnp.minimum(shape_share, 0.99) * (own_shape - pooled_shape),
        own_shape=own_shape,
        rows=rows,
        errors=errors,
        floor=floor,
        variance=prior.variance,
        variance_rows=_VARIANCE_ROWS * caution,
        spread=sandwich(from_white, white) + novel_spread,
        novel_spread=novel_spread,
    )


def noise_covariance(seen: View, variance: Array) -> Array:
    """N, the covariance of the noise in y."""
    return variance / nonzero(seen.rows) * seen.shape


def system(seen: View, spread: Array, variance: Array) -> Array:
    """APÃᵀ + N, for the instrument Ã. The estimate of u is PÃᵀ(APÃᵀ + N)⁻¹y."""
    return seen.a @ spread @ seen.instrument.T + noise_covariance(seen, variance)


class Pilot(NamedTuple):
    """A first estimate of u, the task's noise variance there, and the rows that it left free."""

    offset: Array
    variance: Array
    free_rows: Array


def pilot(seen: View, spread: Array, variance: Array) -> Pilot:
    """Estimate u under a guess at the noise variance, and improve that guess."""
    matrix = system(seen, spread, variance)
    noise = noise_covariance(seen, variance)
    solved = lapack.solve(matrix, jnp.column_stack([seen.y, noise]))
    offset = spread @ (solved[:, 0] @ seen.instrument)
    fitted = jnp.clip(len(offset) - jnp.trace(solved[:, 1:]), 0, seen.rows)

    # A row's error under `a`: its TD error at own_share·u, less what the library predicts of it.
    own = seen.own_share * offset
    rest = seen.a @ offset - seen.own_a @ own
    constant, linear, quadratic = seen.errors
    error = constant - own @ (2 * linear - quadratic @ own)
    error += rest @ (rest - 2 * (seen.y - seen.own_a @ own))
    free_rows = seen.rows - fitted
    total = seen.rows * jnp.maximum(error, 0) + seen.variance_rows * seen.variance
    variance = jnp.maximum(total / (free_rows + seen.variance_rows), seen.floor)
    return Pilot(offset, variance, free_rows)

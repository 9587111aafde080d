"""What the estimator keeps of a task: its moments, and sums that describe their noise."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax.core import td
from gtdella_jax.core.numerics import nonzero, precise, square_root
from gtdella_jax.core.td.data import feature_difference, linked, without_padding

# The rows of a call among which each is compared with its nearest.
COMPARED = 128


class Errors(NamedTuple):
    """Σ(ρδ)² as a quadratic in θ, with ψ = φ − γφ′. It gives the noise's size at any θ."""

    reward_reward: Float[Array, "*tasks"]
    reward_psi: Float[Array, "*tasks d"]
    psi_psi: Float[Array, "*tasks d d"]

    def at(self, theta: Float[Array, " d"]) -> Float[Array, ""]:
        """One task's Σ(ρδ)² at these weights."""
        return jnp.maximum(
            self.reward_reward - theta @ (2 * self.reward_psi - self.psi_psi @ theta), 0
        )


class Noise(NamedTuple):
    """Sums of g = ρδφ at an estimate of θ. They give the noise's shape.

    Attributes:
        outer: Σ kᵢⱼgᵢgⱼᵀ, where kᵢᵢ = 1 and kᵢⱼ decays with the distance along a trajectory.
        pairs: Σ kᵢⱼ.
        second: Σ (ρδ)².
        fourth: Σ (ρδ)⁴.
        rows: The number of rows summed.
        endings: How many of them were terminal.
        echo: What the squares of the returns' errors have beyond the squares of their TD errors.
            Exact values leave none, so it is the sum of the values' own squared errors.
        likeness, compared: For some of the rows, Σ δδ′ with the nearest state's δ′, and Σ δ².
            Their ratio is the part of δ² that better features could predict.
    """

    outer: Float[Array, "*tasks d d"]
    pairs: Float[Array, "*tasks"]
    second: Float[Array, "*tasks"]
    fourth: Float[Array, "*tasks"]
    rows: Float[Array, "*tasks"]
    endings: Float[Array, "*tasks"]
    echo: Float[Array, "*tasks"]
    likeness: Float[Array, "*tasks"]
    compared: Float[Array, "*tasks"]


class State(NamedTuple):
    """What the estimator keeps of a task besides its moments."""

    errors: Errors
    noise: Noise


class Evidence(NamedTuple):
    """One task. All but `gamma` merge by addition, and a task of zeros is padding."""

    moments: td.Moments
    errors: Errors
    noise: Noise
    gamma: Float[Array, "*tasks"]


@precise
def error_sums(rows: td.Transitions) -> Errors:
    """The first pass's sums, beside `td.moments`."""
    rows = without_padding(rows)
    reward, psi = rows.ratio * rows.reward, rows.ratio[:, None] * feature_difference(rows)
    counted = rows.counts * reward
    return Errors(counted @ reward, counted @ psi, (rows.counts[:, None] * psi).T @ psi)


@precise
def noise_sums(
    rows: td.Transitions,
    theta: Float[Array, " d"],
    length: ScalarLike,
    trace: Float[Array, " d+3"] | None = None,
) -> tuple[Noise, Float[Array, " d+3"]]:
    """The second pass's sums, at an estimate `theta`, for a task of `length` rows in all.

    Rows of one trajectory count as correlated over about √length / 2 steps. Pass the returned
    trace to the call for the task's next rows.
    """
    rows = linked(without_padding(rows))
    error = rows.ratio * (rows.reward - feature_difference(rows) @ theta)
    weight, root = rows.counts, square_root(rows.counts)
    # The extra column makes the same recursion count the pairs.
    terms = root[:, None] * jnp.column_stack(
        [error[:, None] * rows.eligibility, jnp.ones_like(root)]
    )
    memory = jnp.asarray(1 - 1 / jnp.sqrt(jnp.maximum(length / 4, 1)), theta.dtype)

    def advance(trace: Array, row: Any) -> Any:
        term, delta, discount, follows, real = row
        earlier = jnp.where(follows, trace, 0)
        # Over the returns that this row is part of: Σ γ²ᵏ, and Σ γᵏ · their errors so far.
        correlated, starts, so_far = memory * earlier[:-2], earlier[-2] + 1, earlier[-1]
        onward = jnp.stack([discount**2 * starts, discount * (so_far + starts * delta)])
        after = jnp.concatenate([correlated + term, onward])
        return jnp.where(real, after, trace), (correlated + term / 2, 2 * delta * so_far)

    trace = jnp.zeros(len(theta) + 3, theta.dtype) if trace is None else trace
    discount = rows.discount * jnp.minimum(rows.ratio, 1)
    columns = terms, error, discount, rows.follows, rows.mask
    trace, (halves, echoes) = jax.lax.scan(advance, trace, columns)
    outer = terms.T @ halves
    outer += outer.T
    nearest = _nearest(rows.phi[:COMPARED], rows.mask[:COMPARED])
    some = (weight * error)[:COMPARED] * (rows.mask.sum() > 1)
    found = Noise(
        outer=outer[:-1, :-1],
        pairs=outer[-1, -1],
        second=weight @ error**2,
        fourth=weight @ error**4,
        rows=weight.sum(),
        endings=weight @ (rows.discount == 0).astype(weight.dtype),
        echo=weight @ echoes,
        likeness=some @ error[nearest],
        compared=some @ error[:COMPARED],
    )
    return found, trace


def _nearest(phi: Array, mask: Array) -> Array:
    """For each row, the other row whose features are nearest, each in units of its own range."""
    phi = jax.lax.stop_gradient(phi / nonzero(jnp.abs(phi).max(0, keepdims=True)))
    apart = (phi**2).sum(1)[None, :] - 2 * phi @ phi.T
    return jnp.where(mask[None, :] & ~jnp.eye(len(phi), dtype=bool), apart, jnp.inf).argmin(1)


def evidence(rows: td.Transitions, theta: Float[Array, " d"] | None = None) -> Evidence:
    """One task's evidence. Without an estimate `theta`, the noise's shape is left unknown."""
    rows = without_padding(rows)
    moments = td.moments(rows)
    noise = Noise(jnp.zeros_like(moments.sum_c), *[jnp.zeros_like(moments.rows)] * 8)
    if theta is not None:
        noise, _ = noise_sums(rows, theta, moments.rows)
    return Evidence(moments, error_sums(rows), noise, rows.discount.max())

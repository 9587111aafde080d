"""What the estimator keeps of a task: its moments, and sums that describe their noise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax import td
from gtdella_jax._numerics import precise
from gtdella_jax.td.data import feature_difference, without_padding


class Errors(NamedTuple):
    """Σ(ρδ)² as a quadratic in θ, with ψ = φ − γφ′. It gives the noise's size at any θ."""

    reward_reward: Float[Array, "*tasks"]
    reward_psi: Float[Array, "*tasks d"]
    psi_psi: Float[Array, "*tasks d d"]


class Noise(NamedTuple):
    """Sums of g = ρδφ at an estimate of θ. They give the noise's shape.

    Attributes:
        outer: Σ kᵢⱼgᵢgⱼᵀ, where kᵢᵢ = 1 and kᵢⱼ decays with the distance along a trajectory.
        pairs: Σ kᵢⱼ.
        second: Σ (ρδ)².
        fourth: Σ (ρδ)⁴.
        rows: The number of rows summed.
    """

    outer: Float[Array, "*tasks d d"]
    pairs: Float[Array, "*tasks"]
    second: Float[Array, "*tasks"]
    fourth: Float[Array, "*tasks"]
    rows: Float[Array, "*tasks"]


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
    return Errors(reward @ reward, reward @ psi, psi.T @ psi)


@precise
def noise_sums(
    rows: td.Transitions,
    theta: Float[Array, " d"],
    length: ScalarLike,
    trace: Float[Array, " d+1"] | None = None,
) -> tuple[Noise, Float[Array, " d+1"]]:
    """The second pass's sums, at an estimate `theta`, for a task of `length` rows in all.

    Rows of one trajectory count as correlated over about √length / 2 steps. Pass the returned
    trace to the call for the task's next rows.
    """
    rows = without_padding(rows)
    error = rows.ratio * (rows.reward - feature_difference(rows) @ theta)
    # The extra column of ones makes the same recursion count the pairs.
    terms = jnp.column_stack([error[:, None] * rows.eligibility, rows.mask.astype(theta.dtype)])
    memory = jnp.asarray(1 - 1 / jnp.sqrt(jnp.maximum(length / 4, 1)), theta.dtype)
    carried = jnp.where(rows.mask, jnp.where(rows.follows, memory, 0), 1)

    def advance(trace: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier = row[0] * trace
        return earlier + row[1], earlier + row[1] / 2

    trace = jnp.zeros(len(theta) + 1, theta.dtype) if trace is None else trace
    trace, halves = jax.lax.scan(advance, trace, (carried, terms))
    outer = terms.T @ halves
    outer += outer.T
    sums = (error**2).sum(), (error**4).sum(), terms[:, -1].sum()
    return Noise(outer[:-1, :-1], outer[-1, -1], *sums), trace


def evidence(rows: td.Transitions, theta: Float[Array, " d"] | None = None) -> Evidence:
    """One task's evidence. Without an estimate `theta`, the noise's shape is left unknown."""
    rows = without_padding(rows)
    moments = td.moments(rows)
    noise = Noise(jnp.zeros_like(moments.sum_c), *[jnp.zeros_like(moments.rows)] * 4)
    if theta is not None:
        noise, _ = noise_sums(rows, theta, moments.rows)
    return Evidence(moments, error_sums(rows), noise, rows.discount.max())

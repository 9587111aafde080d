"""One task under learned features: its fading sums, and its weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gtdella_jax.core import lapack, td
from gtdella_jax.core.features import Network
from gtdella_jax.core.numerics import epsilon, nonzero, precise
from gtdella_jax.core.td.data import feature_difference, linked, starts_from, without_padding


class Sums(NamedTuple):
    """Weighted sums over rows, with z the trace and x = ρ(φ − γφ′, r).

    Attributes:
        equations: Σ zxᵀ, which is A beside b.
        gram: Σ φφᵀ, which is C.
        errors: Σ xxᵀ / spread, which gives the squared TD errors at any θ.
        rows: Σ 1.
    """

    equations: Float[Array, "*tasks d d+1"]
    gram: Float[Array, "*tasks d d"]
    errors: Float[Array, "*tasks d+1 d+1"]
    rows: Float[Array, "*tasks"]


class State(NamedTuple):
    """`Sums` for each rate of fading, then the trace and the features at which the rows stopped."""

    sums: Sums
    trace: Float[Array, "*tasks d"]
    awaited: Float[Array, "*tasks d"]


class Solved(NamedTuple):
    """θ = mean + root · code, the inverse of the solve's Cholesky factor, and the TD errors' size.

    The code's posterior covariance is proportional to spreadᵀ · spread. `error` is relative to that
    of a typical task.
    """

    theta: Float[Array, "*tasks d"]
    code: Float[Array, "*tasks d"]
    spread: Float[Array, "*tasks d d"]
    error: Float[Array, "*tasks"]


def traced(network: Network, rows: td.Transitions, carried: Array | None = None) -> tuple:
    """`td.with_traces`, with ratios cut at 1 in the trace so that it cannot grow without bound."""
    decay = jnp.asarray(network.trace_decay, rows.phi.dtype)
    found, carried = td.with_traces(rows._replace(ratio=jnp.minimum(rows.ratio, 1)), decay, carried)
    return without_padding(found._replace(ratio=rows.ratio)), carried


@precise
def sums(rows: td.Transitions, weight: Float[Array, " n"], spread: Float[Array, " n"]) -> Sums:
    """The sums of `traced` rows with these weights."""
    terms = rows.ratio[:, None] * jnp.column_stack([feature_difference(rows), rows.reward])
    weight = jnp.where(rows.mask, weight, 0)
    return Sums(
        equations=(weight[:, None] * rows.eligibility).T @ terms,
        gram=(weight[:, None] * rows.phi).T @ rows.phi,
        errors=(jnp.where(rows.mask, weight / spread, 0)[:, None] * terms).T @ terms,
        rows=weight.sum(),
    )


def add_rows(network: Network, state: State, rows: td.Transitions, spread: Array) -> State:
    """A task's state after its next rows. It is the same however the rows are cut into calls."""
    follows = linked(rows).follows
    rows = rows._replace(follows=follows.at[0].max(starts_from(rows.phi[0], state.awaited)))
    (rows, trace), ages = traced(network, rows, state.trace), td.ages(rows)
    weight = spread**-network.weighting

    def at_rate(rate: Array, earlier: Sums) -> Sums:
        earlier = td.decay(earlier, jnp.exp(-rate * rows.mask.sum(dtype=rate.dtype)))
        return td.merge(earlier, sums(rows, weight * jnp.exp(-rate * ages), spread))

    last = len(ages) - 1 - rows.mask[::-1].argmax()
    rates = jnp.asarray(network.rates, trace.dtype)
    return State(jax.vmap(at_rate)(rates, state.sums), trace, rows.next_phi[last])


@precise
def blend(network: Network, by_rate: Sums) -> Sums:
    """The sums under the network's mix of its rates."""
    shares = jnp.asarray(network.shares, by_rate.rows.dtype)
    return jax.tree.map(lambda total: jnp.tensordot(shares, total, 1), by_rate)


@precise
def coded(
    equations: Array, gram: Array, mean: Array, root: Array | None = None
) -> tuple[Array, Array]:
    """s = argmin (b − Aθ)ᵀ(C + I)⁻¹(b − Aθ) + ‖s‖² for θ = mean + root · s, and `Solved.spread`.

    The system's matrix is at least I. So whatever the rows, ‖s‖² is at most the objective at s = 0.
    `root` is I by default.
    """
    a, b = equations[:, :-1], equations[:, -1]
    effects = jnp.column_stack([a if root is None else a @ root, b - a @ mean])
    effects = lapack.inverse_factor(_above_identity(gram)) @ effects
    normal = effects[:, :-1].T @ effects
    spread = lapack.inverse_factor(_above_identity(normal[:, :-1]))
    return spread @ normal[:, -1] @ spread, spread


@precise
def solve(network: Network, task: Sums, mean: Array, root: Array | None = None) -> Solved:
    """A task's weights, by `coded`."""
    code, spread = coded(task.equations, task.gram, mean, root)
    theta = mean + (code if root is None else root @ code)
    return Solved(theta, code, spread, relative_error(network, task, theta))


@precise
def relative_error(network: Network, task: Sums, theta: Array) -> Array:
    """The task's squared TD error at θ over a typical task's, shrunk toward 1."""
    point, usual = jnp.append(theta, -1), jnp.asarray(network.usual_rows, theta.dtype)
    total = jnp.maximum(point @ task.errors @ point, 0) / jnp.asarray(
        network.usual_error, theta.dtype
    )
    return (total + usual) / (task.rows + usual)


def empty(network: Network, dtype: Any = float) -> State:
    """A task with no rows."""
    d, rates = len(network.mean), len(network.rates)
    shapes = (d, d + 1), (d, d), (d + 1, d + 1), ()
    return State(Sums(*(jnp.zeros((rates, *x), dtype) for x in shapes)), *jnp.zeros((2, d), dtype))


def from_moments(moments: td.Moments, square: Array, cross: Array, outer: Array) -> State:
    """From the sums of a fixed map: its moments, and Σ r², Σ rψ and Σ ψψᵀ for ψ = φ − γφ′."""
    errors = jnp.block([[outer, cross[:, None]], [cross[None], square[None, None]]])
    found = Sums(
        jnp.column_stack([moments.sum_a, moments.sum_b]), moments.sum_c, errors, moments.rows
    )
    return State(jax.tree.map(lambda x: jnp.stack([x, x]), found), 0 * cross, 0 * cross)


def patience(network: Network) -> Any:
    """For `td.changes.verdict`."""
    return 1 + (td.changes.DRIFTING - 1) * (network.rates.max() > 0)


@precise
def projection(old: Array, new: Array) -> Array:
    """The M for which M·φ of the `old` features best gives the `new`, from both at some states."""
    size = jnp.sqrt(nonzero((old**2).sum(0)))
    unit = old / size[None]
    ridge = len(size) * epsilon(old) ** 0.75 * jnp.eye(len(size), dtype=old.dtype)
    return lapack.solve_positive(unit.T @ unit + ridge, unit.T @ new).T / size[None]


@precise
def carried(network: Network, state: State, change: Array, errors: Array) -> State:
    """Sums of rows that are no longer at hand, under a new network.

    They are as if the rows' new features were their `projection`, `change`, on the old. This is
    ELLA's own step: the rows are a quadratic in the old weights, pulled back to the new.
    `errors` is the new network's `usual_error` over the old one's.
    """
    wide, rates = jax.scipy.linalg.block_diag(change, jnp.ones((1, 1), change.dtype)), network.rates

    def at_rate(rate: Array, own: Sums) -> Sums:
        most = jnp.where(rate > 0, 1 / nonzero(rate), jnp.inf)  # what endless rows would fade to
        moved = (
            change @ own.equations @ wide.T,
            change @ own.gram @ change.T,
            errors * wide @ own.errors @ wide.T,
        )
        return td.decay(
            Sums(*moved, own.rows),
            jnp.where(own.rows > 1e-3, jnp.minimum(most / nonzero(own.rows), 1), 0),
        )

    found = jax.vmap(at_rate)(jnp.asarray(rates, change.dtype), state.sums)
    return State(found, change @ state.trace, change @ state.awaited)


def _above_identity(gram: Array) -> Array:
    """gram + I, and enough more to outweigh the rounding in a large gram."""
    return gram + jnp.diag(1 + len(gram) * epsilon(gram) * jnp.diagonal(gram))

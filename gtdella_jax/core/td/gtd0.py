"""Incremental GTD(0), at O(d) a transition.

    θ ← θ + α (φ − γφ′)(φᵀu)
    u ← u + β (δφ − u)

u tracks E[δφ], so θ follows a sample of equation 2.

>>> from gtdella_jax import td
>>> one = jnp.ones((500, 1))
>>> state = td.gtd0.run(td.gtd0.init(jnp.zeros(1)), td.transitions(one, 1.0, one, 0.5), 0.2, 0.5)
>>> round(float(state.theta[0]), 3)
2.0

Sutton, Szepesvári and Maei (2008), "A convergent O(n) algorithm for off-policy
temporal-difference learning with linear function approximation".
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax.core.numerics import precise, scan_tasks
from gtdella_jax.core.td.data import Transitions, feature_difference, require_axes, without_padding


class State(NamedTuple):
    """The weights θ, and the running estimate u of E[δφ]."""

    theta: Float[Array, "*tasks d"]
    expected_update: Float[Array, "*tasks d"]


def init(theta: Float[Array, " d"]) -> State:
    """Start from the given weights, with u = 0."""
    return State(theta, jnp.zeros_like(theta))


def directions(row: Transitions, delta: Array, weighted: Array, u: Array) -> tuple[Array, Array]:
    """The ways that θ and u move, from the TD error δ and the `weighted` features ρφ."""
    return (weighted @ u) * feature_difference(row), delta * weighted - u


@precise
def step(
    state: State, row: Transitions, step_size: ScalarLike, aux_step_size: ScalarLike
) -> tuple[State, Float[Array, ""]]:
    """Learn from one transition; also return its TD error. Padding changes nothing."""
    require_axes(row, 1, "step")
    row, (theta, u) = without_padding(row), state
    delta = row.reward - feature_difference(row) @ theta
    for_theta, for_u = directions(row, delta, row.ratio * row.phi, u)
    return State(theta + step_size * for_theta, u + row.mask * aux_step_size * for_u), delta


def run(state: State, rows: Transitions, step_size: ScalarLike, aux_step_size: ScalarLike) -> State:
    """Learn from one task's transitions in order. `td.assess` says how it went."""
    return jax.lax.scan(lambda s, row: step(s, row, step_size, aux_step_size), state, rows)[0]


def run_many(
    states: State, rows: Transitions, step_size: ScalarLike, aux_step_size: ScalarLike
) -> State:
    """`run` on stacked tasks. On a CPU it is several times quicker than `jax.vmap(run)`."""
    return scan_tasks(
        lambda state, row: step(state, row, step_size, aux_step_size)[0], states, rows
    )

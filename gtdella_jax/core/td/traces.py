"""Eligibility traces, which turn the moments into those of LSTD(λ)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from gtdella_jax.core.td.data import Transitions, linked, require_axes, without_padding


def with_traces(
    rows: Transitions, decay: ScalarLike, carried: Float[Array, " d"] | None = None
) -> tuple[Transitions, Float[Array, " d"]]:
    """The rows with z = φ + λγρz of the row before, which starts afresh with each trajectory.

    Pass the returned array as `carried` to the call for the task's next rows.

    >>> from gtdella_jax import td
    >>> one = jnp.ones((3, 1))
    >>> rows = td.transitions(one, 0.0, one, 0.5, follows=jnp.array([False, True, False]))
    >>> td.with_traces(rows, 1.0)[0].trace.ravel().tolist()
    [1.0, 1.5, 1.0]
    """

    def advance(carried: Array, row: Transitions) -> tuple[Array, Array]:
        trace = row.phi + jnp.where(row.follows & row.mask, carried, 0)
        return jnp.where(row.mask, decay * row.discount * row.ratio * trace, carried), trace

    require_axes(rows, 2, "with_traces")
    rows = linked(rows)
    carried = jnp.zeros_like(rows.phi[0]) if carried is None else carried
    carried, traces = jax.lax.scan(advance, carried, without_padding(rows))
    return rows._replace(trace=traces), carried

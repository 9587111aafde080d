"""Least-squares baselines on the domain's features. A ridge is counted in rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack, td
from gtdella_jax.core.numerics import add, map_present
from gtdella_jax.uses.bench.protocol import Between, Method, Task

_RIDGES = Between(1e-2, 1e5)


class _Pool(NamedTuple):
    """The training tasks' summed equations, and their solution."""

    sums: tuple[Array, Array]
    theta: Array


def moments(rows: td.Transitions, trace_decay: Any) -> td.Moments:
    """Those of LSTD(λ)."""
    plain = isinstance(trace_decay, int | float) and not trace_decay
    return td.moments(rows if plain else td.with_traces(rows, trace_decay)[0])


def each(function: Any, tasks: Task) -> Any:
    """A function of one task, over stacked ones."""
    return map_present(function, tasks, jnp.ones(len(tasks.obs), bool))


def _solved(sums: tuple[Array, Array], ridge: Any, centre: Array, task: Task) -> Array:
    (a, b), weight = sums, ridge * task.power / len(centre)
    return centre + lapack.solve(a + weight * lapack.eye_like(a), b - a @ centre)


def _pooled(pool: _Pool | None, tasks: Task, equations: Any) -> _Pool:
    sums = jax.tree.map(lambda x: x.sum(0), each(equations, tasks))
    sums = sums if pool is None else add(pool.sums, sums)
    # One row's worth of ridge settles the features that no task has used.
    return _Pool(sums, _solved(sums, 1, tasks.start[0], tasks))


def _pool(pool: _Pool | None, tasks: Task, trace_decay: Any) -> _Pool:
    return _pooled(pool, tasks, lambda task: moments(task.rows, trace_decay)[:2])


def _lstd(pool: _Pool | None, task: Task, ridge: Any, trace_decay: Any) -> Array:
    centre = task.start if pool is None else pool.theta
    return task.asked_phi @ _solved(moments(task.rows, trace_decay)[:2], ridge, centre, task)


def _regression(rows: td.Transitions, theta: Array) -> tuple[Array, Array]:
    """The normal equations for returns, which θ's values complete where a trajectory is cut."""
    values = rows.phi @ theta
    errors = rows.ratio * (rows.reward + rows.discount * (rows.next_phi @ theta) - values)
    carried = rows.discount * jnp.minimum(rows.ratio, 1) * jnp.append(rows.follows[1:], False)

    def earlier(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return (total := row[0] + row[1] * later), total

    returns = values + jax.lax.scan(earlier, 0 * values[0], (errors, carried), reverse=True)[1]
    return rows.phi.T @ rows.phi, returns @ rows.phi


def _pool_returns(pools: tuple[_Pool, _Pool] | None, tasks: Task) -> tuple[_Pool, _Pool]:
    by_td, by_returns = pools or (None, None)
    found = _pool(by_td, tasks, 0.0)
    return found, _pooled(by_returns, tasks, lambda task: _regression(task.rows, found.theta))


def _returns(pools: tuple[_Pool, _Pool], task: Task, ridge: Any) -> Array:
    centre = pools[1].theta
    return task.asked_phi @ _solved(_regression(task.rows, centre), ridge, centre, task)


METHODS = {
    "lstd": Method(jax.jit(_lstd), grid={"ridge": Between(1e-3, 1e3)}),
    "pooled": Method(jax.jit(lambda pool, task: task.asked_phi @ pool.theta), jax.jit(_pool)),
    "lstd-pool": Method(jax.jit(_lstd), jax.jit(_pool), {"ridge": _RIDGES}),
    "returns": Method(jax.jit(_returns), jax.jit(_pool_returns), {"ridge": _RIDGES}),
}

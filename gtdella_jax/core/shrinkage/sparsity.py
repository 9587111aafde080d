"""Sparse codes, for families in which each task uses only some of the shared directions.

The library step finds the shared subspace, in which any rotation of the basis serves equally.
Here we look for the basis in which many of the tasks' codes are zero, and keep it only if the
tasks clearly favour it. A code's prior is then a spike and a slab for each entry.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from gtdella_jax.core import lapack
from gtdella_jax.core.numerics import all_finite, select

# A task's posterior goes over all 2^rank supports.
MAX_RANK = 8
_SLAB = 1.5
_NARROWEST_SPIKE = 1e-3
_ITERATIONS = 80


class Sparsity(NamedTuple):
    """The sparse code is z = unmix · s + offset, for the dense code s ~ N(0, I).

    Attributes:
        used: Whether codes are sparse. If not, z = s.
        mix: The inverse of `unmix`.
        zero_chance: The prior probability that each entry of z is in the spike.
        spike: The spike's variance.
    """

    used: Bool[Array, "*libraries"]
    unmix: Float[Array, "*libraries k k"]
    mix: Float[Array, "*libraries k k"]
    offset: Float[Array, "*libraries k"]
    zero_chance: Float[Array, "*libraries k"]
    spike: Float[Array, "*libraries"]


def dense(d: int, dtype: DTypeLike) -> Sparsity:
    """No sparsity."""
    k = min(d, MAX_RANK)
    eye, zeros = jnp.eye(k, dtype=dtype), jnp.zeros(k, dtype)
    return Sparsity(jnp.bool_(False), eye, eye, zeros, zeros, jnp.full((), _SLAB / 3, dtype))


def find(
    loadings: Float[Array, "d d"], offsets: Float[Array, "tasks d"], weights: Float[Array, " tasks"]
) -> Sparsity:
    """Fit a sparse basis for the span of `loadings` to a sample of tasks' θ − m."""
    none = dense(len(loadings), loadings.dtype)
    k, rank = len(none.offset), loadings.any(0).sum()
    columns, live = loadings[:, :k], jnp.arange(k) < rank

    def search() -> Sparsity:
        gram = columns.T @ columns + jnp.diag(~live)
        codes = lapack.solve(gram, (offsets @ columns).T).T
        found, gain = _unmix(codes, weights, live)
        # The Bayesian information criterion, and a clear margin of one nat a task.
        tasks = weights.sum()
        price = (rank**2 + rank) / 2 * jnp.log(tasks) + tasks
        return select(all_finite(found) & (gain > price), found, none)

    feasible = (rank >= 1) & (rank <= k) & (weights.sum() >= 4 * (rank + 1))
    return jax.lax.cond(feasible, search, lambda: none)


def _unmix(codes: Array, weights: Array, live: Array) -> tuple[Sparsity, Array]:
    """Maximise the spike-and-slab likelihood by EM. Also returns its gain over N(0, I)."""
    k, rank, tasks = len(live), live.sum(), weights.sum()
    points = jnp.column_stack([codes, jnp.ones_like(weights)])
    eye = jnp.eye(k + 1, dtype=codes.dtype)
    counted = weights[:, None] * live[None, :]

    def densities(rows: Array, zero_chance: Array, spike: Array) -> tuple[Array, Array, Array]:
        squares = (points @ rows[:k].T) ** 2
        in_spike = jnp.log(zero_chance) - (squares / spike + jnp.log(spike)) / 2
        in_slab = jnp.log1p(-zero_chance) - (squares / _SLAB + jnp.log(_SLAB)) / 2
        return squares, in_spike, in_slab

    def iterate(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, _, spike = carry
        squares, in_spike, in_slab = densities(*carry)
        zero = jax.nn.sigmoid(in_spike - in_slab)
        precisions = weights[:, None] * (zero / spike + (1 - zero) / _SLAB) / tasks

        def project(j: Array, rows: Array) -> Array:
            """The best row j given the others, as in Ono's iterative projection."""
            scatter = points.T @ (precisions[:, j, None] * points)
            scatter += jnp.diag(jnp.append(~live, False))
            row = lapack.solve(rows @ scatter, eye[j])
            return rows.at[j].set(row / jnp.sqrt(row @ scatter @ row))

        zeros = (counted * zero).sum()
        # Any plane passes through `rank` points. A spike that narrows slowly avoids such traps.
        spike = (counted * zero * squares).sum() / jnp.maximum(zeros - rank**2, 1)
        least = jnp.maximum(_SLAB / 3 * 0.9 ** i.astype(spike.dtype), _NARROWEST_SPIKE)
        zero_chance = jnp.clip(zeros / counted.sum(), 0.3, 0.9)
        return (
            jax.lax.fori_loop(0, rank, project, rows),
            zero_chance,
            jnp.clip(spike, least, _SLAB / 3),
        )

    start = eye, jnp.asarray(0.5, codes.dtype), jnp.asarray(_SLAB / 3, codes.dtype)
    rows, zero_chance, spike = jax.lax.fori_loop(jnp.int32(0), _ITERATIONS, iterate, start)
    _, in_spike, in_slab = densities(rows, zero_chance, spike)
    unmix = rows[:k, :k]
    factor, _ = lapack.half_solve(unmix @ unmix.T, rows[:k, k])
    gain = (counted * (jnp.logaddexp(in_spike, in_slab) + codes**2 / 2)).sum()
    gain += tasks * jnp.log(jnp.diagonal(factor)).sum()
    mix = lapack.solve(unmix, eye[:k, :k])
    return Sparsity(jnp.bool_(True), unmix, mix, rows[:k, k], zero_chance * live, spike), gain


def posterior(
    sparsity: Sparsity, precision: Float[Array, "k k"], pull: Float[Array, " k"]
) -> tuple[Float[Array, " k"], Float[Array, "k k"], Float[Array, ""]]:
    """The mean and covariance of s, and the log evidence, for a likelihood exp(pullᵀs − ½sᵀΛs).

    It starts with every entry of z in the slab. Then, one entry at a time, it splits each case
    in two: the entry stays, or is seen to be nearly zero, which is a rank-one update.
    """
    _, _, mix, offset, zero_chance, spike = sparsity
    k, eye = len(offset), jnp.eye(len(offset), dtype=offset.dtype)
    origin = -mix @ offset
    at_origin = origin @ (pull - precision @ origin / 2)
    pull, precision = (pull - precision @ origin) @ mix, mix.T @ precision @ mix
    factor, root = lapack.half_solve(precision + eye / _SLAB, eye)
    covariances = (root.T @ root)[None]
    means = covariances @ pull
    logs = at_origin + means @ pull / 2 - jnp.log(jnp.diagonal(factor) * _SLAB**0.5).sum()

    blur = 1 / (1 / spike - 1 / _SLAB)
    for j in range(k):
        column, value = covariances[:, j], means[:, j]
        total = column[:, j] + blur
        gain = column / total[:, None]
        zero = jnp.log(zero_chance[j]) + (jnp.log((_SLAB + blur) / total) - value**2 / total) / 2
        logs = jnp.concatenate([logs + jnp.log1p(-zero_chance[j]), logs + zero])
        means = jnp.concatenate([means, means - gain * value[:, None]])
        narrowed = covariances - gain[:, :, None] * column[:, None, :]
        covariances = jnp.concatenate([covariances, narrowed])

    weights = jax.nn.softmax(logs)
    mean = weights @ means
    spread = means - mean[None, :]
    covariance = jnp.tensordot(weights, covariances, 1) + spread.T @ (weights[:, None] * spread)
    return origin + mix @ mean, mix @ covariance @ mix.T, jax.nn.logsumexp(logs)

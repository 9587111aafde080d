"""The library: what a task is expected to be like before its rows are seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gtdella_jax.core.numerics import all_finite, epsilon, nonzero, precise, select
from gtdella_jax.core.shrinkage.bounds import Reach, level
from gtdella_jax.core.shrinkage.evidence import Errors, Evidence
from gtdella_jax.core.shrinkage.sparsity import Sparsity
from gtdella_jax.core.shrinkage.trust import gross_sizes, trust

# A task of this many rows a feature has half the say in the pool of an endless one.
HALF_WEIGHT_ROWS = 10
# The library's TD errors count as this many of a task's own rows.
LIBRARY_ROWS = 8


class Prior(NamedTuple):
    """θ ~ N(mean, P), and the typical task's dynamics and noise.

    P is held in white coordinates, in which the pooled C is the identity and the noise's covariance
    is diagonal. So a variance there is a variance of values.

    Attributes:
        mean: m.
        c: The pooled C.
        whiten, unwhiten: θ = whiten · white, and the inverse.
        seen: Which white coordinates any task has visited. The others come last.
        dynamics: The pooled A, in white coordinates.
        noise: The diagonal of the pooled Cov(δφ) / Var(δ) there, from the smallest up.
        gamma: The pooled discount.
        variance: A typical task's Var(δ).
        heaviness: (kurtosis − 1) / 2 of δ, at least 1: the rows it takes to tell as much about
            a variance as one Gaussian row.
        loadings: L, with zero columns beyond its rank.
        residual: The covariance of r.
        uncertainty: The covariance of the error in m, and of differences too small to be seen.
        sparsity: The basis of L's span in which codes are sparse, if there is one.
        reach: The states over which values are held within bounds.
        level_error: The tasks' mean squared TD error, each at the one value that suits it best.
        endings: The share of the rows that end an episode for good.
        misfit: The features' own squared error in values, over the mean squared TD error.
        tasks: The number of tasks that it was learned from, less the distrusted.
    """

    mean: Float[Array, "*libraries d"]
    c: Float[Array, "*libraries d d"]
    whiten: Float[Array, "*libraries d d"]
    unwhiten: Float[Array, "*libraries d d"]
    seen: Bool[Array, "*libraries d"]
    dynamics: Float[Array, "*libraries d d"]
    noise: Float[Array, "*libraries d"]
    gamma: Float[Array, "*libraries"]
    variance: Float[Array, "*libraries"]
    heaviness: Float[Array, "*libraries"]
    loadings: Float[Array, "*libraries d d"]
    residual: Float[Array, "*libraries d d"]
    uncertainty: Float[Array, "*libraries d d"]
    sparsity: Sparsity
    reach: Reach
    level_error: Float[Array, "*libraries"]
    endings: Float[Array, "*libraries"]
    misfit: Float[Array, "*libraries"]
    tasks: Float[Array, "*libraries"]

    @property
    def spread(self) -> Float[Array, "*libraries d d"]:
        """P."""
        return self.loadings @ self.loadings.mT + self.residual + self.uncertainty


@precise
def parts(prior: Prior) -> tuple[Float[Array, " d"], Float[Array, "d d"]]:
    """The m and L that go with `Estimate.code`, in the features' own coordinates."""
    k = len(prior.sparsity.offset)
    basis = prior.whiten @ prior.loadings
    basis = basis.at[:, :k].set(basis[:, :k] @ prior.sparsity.mix)
    return prior.mean - basis[:, :k] @ prior.sparsity.offset, basis


class Pool(NamedTuple):
    """Weighted sums of tasks' means. Pools merge by addition.

    `endings`, `echo` and `likeness` are from `Noise`. `chance` is Σ weight² / rows, which sizes
    their sampling error.
    """

    weight: Float[Array, ""]
    tasks: Float[Array, ""]
    a: Float[Array, "d d"]
    b: Float[Array, " d"]
    c: Float[Array, "d d"]
    gamma: Float[Array, ""]
    reward_square: Float[Array, ""]
    level_error: Float[Array, ""]
    endings: Float[Array, ""]
    echo: Float[Array, ""]
    likeness: Float[Array, ""]
    chance: Float[Array, ""]

    @property
    def means(self) -> "Pool":
        """Each sum over the weight."""
        return jax.tree.map(lambda total: total / nonzero(self.weight), self)


def cleaned(tasks: Evidence) -> tuple[Evidence, Bool[Array, " tasks"]]:
    """Stacked tasks with any that is not finite turned into padding, and which are real."""
    present = jax.vmap(all_finite)(tasks) & (tasks.moments.rows > 0)
    return jax.vmap(select)(present, tasks, jax.tree.map(jnp.zeros_like, tasks)), present


def pool_weights(tasks: Evidence, trusted: Float[Array, " tasks"]) -> Float[Array, " tasks"]:
    """Short tasks count by their rows, and long ones equally."""
    rows, d = tasks.moments.rows, tasks.moments.sum_b.shape[-1]
    return trusted * rows / (rows + HALF_WEIGHT_ROWS * d)


@precise
def pool(covered: Reach, tasks: Evidence, trusted: Float[Array, " tasks"] | None = None) -> Pool:
    """Pool stacked tasks. By default, those of a grossly different scale are left out."""
    tasks, present = cleaned(tasks)
    trusted = trust(gross_sizes(tasks), present) if trusted is None else trusted
    moments, weight = tasks.moments, pool_weights(tasks, trusted)
    per_row = weight / nonzero(moments.rows)
    noise, levels = tasks.noise, jax.vmap(level, (None, 0, 0))(covered, moments, tasks.gamma)
    return Pool(
        weight=weight.sum(),
        tasks=trusted.sum(),
        a=jnp.tensordot(per_row, moments.sum_a, 1),
        b=per_row @ moments.sum_b,
        c=jnp.tensordot(per_row, moments.sum_c, 1),
        gamma=weight @ tasks.gamma,
        reward_square=per_row @ tasks.errors.reward_reward,
        level_error=per_row @ jax.vmap(Errors.at)(tasks.errors, levels),
        endings=weight @ (noise.endings / nonzero(noise.rows)),
        echo=weight @ (noise.echo / nonzero(noise.second)),
        likeness=weight @ (noise.likeness / nonzero(noise.compared)),
        chance=weight**2 @ (1 / nonzero(moments.rows)),
    )


def variance_floor(scale: Array) -> Array:
    """The least variance of δ that is believed beside squared values of this scale."""
    return epsilon(scale) ** (5 / 8) * scale + float(jnp.finfo(scale.dtype).tiny) ** 0.25

"""The library over the codes: how the trained prior moves as tasks come and change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core import lapack
from gtdella_jax.core.features import Network
from gtdella_jax.core.network.task import Solved, Sums, relative_error, solve
from gtdella_jax.core.numerics import epsilon, nonzero, precise

# Training fitted the prior to its tasks far better than the one step of EM here does. So that
# prior counts as this many tasks for each that it was trained on.
_TRAINED_WEIGHT = 4
# The basis holds the leading directions, up to this share of the variance in values.
_BASIS_SHARE = 0.9
# The prior odds of a stranger, as for fixed features.
_STRANGER_ODDS = 0.06


class Tally(NamedTuple):
    """Sums over the library's tasks, each under the trained prior, so that they add and subtract.

    Attributes:
        tasks: Σ 1.
        offset: Σ of the codes.
        scatter: Σ of their second moments.
        gram: Σ of the tasks' mean C.
        size, size_square: Σ of `_size`, and of its square.
    """

    tasks: Array
    offset: Array
    scatter: Array
    gram: Array
    size: Array
    size_square: Array


class Prior(NamedTuple):
    """θ = mean + root · s, with the directions in which values differ most first.

    `used` marks those that make up the basis. `size` and `size_variance` are the members'.
    """

    mean: Array
    root: Array
    used: Array
    size: Array
    size_variance: Array


@precise
def contribution(network: Network, task: Sums) -> Tally:
    """One task's tally. Every part but `gram` is bounded, so a corrupt task moves little."""
    mean = jnp.asarray(network.mean, task.rows.dtype)
    found = solve(network, task, mean)
    covariance, size = found.spread.T @ found.spread, _size(found)
    direction = jnp.outer(found.code, found.code) / nonzero(found.code @ found.code)
    return Tally(
        tasks=jnp.ones_like(size),
        offset=found.code / jnp.maximum(relative_error(network, task, mean), 1),
        scatter=covariance + _determined(found) * direction,
        gram=task.gram / nonzero(task.rows),
        size=size,
        size_square=size**2,
    )


@precise
def prior(network: Network, tally: Tally) -> Prior:
    """The trained prior after one step of EM on the tallied tasks."""
    trained, eye = _TRAINED_WEIGHT * network.tasks, lapack.eye_like(tally.scatter)
    count = nonzero(tally.tasks)
    root, _ = lapack.half_solve((trained * eye + tally.scatter) / (trained + tally.tasks), eye)
    values, vectors, _ = lapack.eigh(root.T @ tally.gram @ root)
    values, size = values[::-1], tally.size / count
    return Prior(
        mean=network.mean + tally.offset / (trained + tally.tasks),
        root=root @ vectors[:, ::-1],
        used=jnp.cumsum(values) - values < _BASIS_SHARE * values.sum(),
        size=size,
        # A few tasks cannot show how much sizes vary, so one unit of variance is added.
        size_variance=tally.size_square / count - size**2 + 1,
    )


def stranger(library: Prior, found: Solved) -> Array:
    """The chance that a task's `_size` is from a range ten times as wide as the members'."""
    excess = jnp.maximum(_size(found) - library.size, 0) ** 2 / library.size_variance
    return jax.nn.sigmoid(jnp.log(_STRANGER_ODDS / 10) + 0.99 * excess / 2)


def _determined(found: Solved) -> Array:
    """How many directions of the code the rows have settled."""
    return jnp.maximum(len(found.code) - (found.spread**2).sum(), 0)


def _size(found: Solved) -> Array:
    """The log of the code's mean square in those directions."""
    least = epsilon(found.code) ** 2
    return jnp.log(found.code @ found.code / (_determined(found) + 1) + least)

"""The paper's experiment over a grid of seeds, μ, λ and step sizes, as one vmapped program."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax import ella, td
from gtdella_jax._numerics import select
from gtdella_jax.errors import SettingError
from gtdella_jax.experiments.paper import Settings, draw, mean_loss, transfer
from gtdella_jax.learn import quadratic
from gtdella_jax.runtime.compute import Compute
from gtdella_jax.runtime.memory import require_bytes
from gtdella_jax.status import usable


@dataclass(frozen=True)
class Grid:
    """The values to try, in every combination."""

    seeds: Sequence[int]
    mu: Sequence[float]
    lam: Sequence[float]
    step_size: Sequence[float]
    aux_step_size: Sequence[float]

    def __post_init__(self) -> None:
        if not all(axis and all(0 <= x < math.inf for x in axis) for axis in astuple(self)):
            raise SettingError("every axis of the grid needs numbers of 0 or more")


class Point(NamedTuple):
    """J on fresh transitions, averaged over the unseen tasks. A setting that is not used is None.

    `diverged` counts the tasks, seen and unseen, on which GTD(0) did; they keep θ = 0.
    """

    method: str
    seed: int
    mu: float | None
    lam: float | None
    step_size: float | None
    aux_step_size: float | None
    loss: float
    diverged: int


def sweep(settings: Settings, grid: Grid, compute: Compute) -> Iterator[Point]:
    """GTD(0) alone, GTD-ELLA, and the paper's literal algorithm on GTD(0)'s iterates."""
    penalties = list(itertools.product(grid.mu, grid.lam))
    steps = list(itertools.product(grid.step_size, grid.aux_step_size))
    d, tasks = settings.features.size(2), max(settings.train_tasks)
    rows = tasks * settings.train_rows + settings.test_tasks * settings.test_rows
    library = (4 * settings.method.k**2 + 4 * tasks + settings.test_tasks) * d**2
    numbers = 5 * d * (rows + settings.fresh_rows) + len(penalties) * (len(steps) + 1) * library
    require_bytes(compute, 0, len(grid.seeds) * numbers, "this grid needs", "sweep fewer values")

    with compute.scope():
        keys = jnp.stack([jax.random.key(seed) for seed in grid.seeds])
        axes = (jnp.array(axis, float) for axis in (penalties, steps))
        found = jax.device_get(_all_seeds(settings, keys, *axes))
    for seed, alone, diverged, shared, literal in zip(grid.seeds, *found, strict=True):
        for i, (mu, lam) in enumerate(penalties):
            yield Point("gtd-ella", seed, mu, lam, None, None, float(shared[i]), 0)
        for j, (alpha, beta) in enumerate(steps):
            count = int(diverged[j])
            yield Point("gtd0", seed, None, None, alpha, beta, float(alone[j]), count)
            for (mu, lam), loss in zip(penalties, np.asarray(literal[j]).tolist(), strict=True):
                yield Point("literal", seed, mu, lam, alpha, beta, loss, count)


@functools.partial(jax.jit, static_argnums=0)
def _all_seeds(settings: Settings, keys: Array, penalties: Array, steps: Array) -> tuple:
    return jax.vmap(lambda key: _one_seed(settings, key, penalties, steps))(keys)


def _one_seed(settings: Settings, key: Array, penalties: Array, steps: Array) -> tuple:
    *rows, fresh = draw(settings, key)
    sums = [jax.vmap(td.moments)(part) for part in rows]

    def shared(old: ella.Quadratic, new: ella.Quadratic) -> Array:
        learn = functools.partial(transfer, settings.method.k, old, new, len(old.offset))
        return jax.vmap(lambda pair: mean_loss(learn(*pair), fresh))(penalties)

    def with_gtd0(step_sizes: Array) -> tuple[Array, Array, Array]:
        @jax.vmap
        def solve(own: td.Transitions, moments: td.Moments) -> tuple[Array, ella.Quadratic, Array]:
            start = td.gtd0.init(jnp.zeros_like(moments.b))
            theta, _, status = td.assess(td.gtd0.run(start, own, *step_sizes).theta, moments)
            theta = select(usable(status), theta, start.theta)
            return theta, quadratic(moments, theta, gradient_term=False), ~usable(status)

        (_, old, failed), (thetas, new, more) = map(solve, rows, sums)
        return mean_loss(thetas, fresh), failed.sum() + more.sum(), shared(old, new)

    alone, diverged, literal = jax.vmap(with_gtd0)(steps)
    return (
        alone,
        diverged,
        shared(*(jax.vmap(quadratic)(part, 0 * part.b) for part in sums)),
        literal,
    )

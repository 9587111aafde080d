"""What methods are compared on: tasks' rows, and the moments that score an estimate."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax import td
from gtdella_jax.envs import Family, Trajectory, cart_pole, finite, mountain_car
from gtdella_jax.features import FeatureMap
from gtdella_jax.learn.features import choose
from gtdella_jax.logs import from_arrays

_FRESH_ROWS = 20_000
_FRESH_BLOCKS = 5


class Tasks(NamedTuple):
    """Stacked tasks: their rows [task, row], their true moments, and the weights to start from."""

    rows: td.Transitions
    truth: td.Moments
    start: Array


# From a key for the family, a key for each task, and the number of rows.
Problem = Callable[[Array, Array, int], Tasks]


def _transitions(path: Trajectory, features: Callable, gamma: Array | float) -> td.Transitions:
    phi, next_phi, discount = features(path.obs), features(path.next_obs), gamma * ~path.terminated
    return td.transitions(
        phi, path.reward, next_phi, discount, ratio=path.ratio, follows=path.follows
    )


def exact(make: Callable[[Array, Array], finite.MDP]) -> Problem:
    """The problem of finite tasks, made from the family's key and the task's."""

    def one(family: Array, key: Array, rows: int) -> Tasks:
        own, for_rows = jax.random.split(key)
        mdp = make(family, own)
        data = _transitions(finite.sample(for_rows, mdp, rows), lambda phi: phi, mdp.gamma)
        return Tasks(data, td.exact_moments(*finite.expectations(mdp)), mdp.theta)

    return jax.jit(jax.vmap(one, (None, 0, None)), static_argnums=2)


def sampled(family: Family) -> Problem:
    """The problem of a family, scored on 100,000 fresh transitions a task."""
    features = _features(family)

    def one(rows: int, key: Array) -> Tasks:
        own, for_rows, fresh = jax.random.split(key, 3)

        def draw(key: Array, count: int) -> td.Transitions:
            return _transitions(family.sample(key, family.task(own), count), features, family.gamma)

        keys = jax.random.split(fresh, _FRESH_BLOCKS)
        blocks = jax.lax.map(lambda key: td.moments(draw(key, _FRESH_ROWS)), keys)
        truth = jax.tree.map(lambda leaf: leaf.sum(0), blocks)
        return Tasks(draw(for_rows, rows), truth, jnp.zeros_like(truth.b))

    def tasks(_: Array, keys: Array, rows: int) -> Tasks:
        return jax.lax.map(functools.partial(one, rows), keys)

    return jax.jit(tasks, static_argnums=2)


def _features(family: Family) -> FeatureMap:
    """The family's map, with bounds from a fixed sample."""
    keys = jax.random.split(jax.random.key(0), (2, 20))
    paths = jax.vmap(lambda key, own: family.sample(key, family.task(own), 500))(*keys)
    obs, next_obs = (np.concatenate(states) for states in (paths.obs, paths.next_obs))
    logs = from_arrays(task=0, obs=obs, reward=paths.reward.ravel(), next_obs=next_obs, gamma=0)
    return choose(family.features, logs)


def _single(make: Callable[..., finite.MDP], *args: str) -> Callable[[], Problem]:
    return lambda: exact(lambda *_: make(*args))


SINGLE = {
    **{f"walk-{x}": _single(finite.random_walk, x) for x in ("tabular", "inverted", "dependent")},
    "boyan": _single(finite.boyan),
    "baird": _single(finite.baird),
}
PROBLEMS: dict[str, Callable[[], Problem]] = {
    "random-mdp": lambda: exact(finite.random_mdp),
    "mountain-car": lambda: sampled(mountain_car.FAMILY),
    "cart-pole": lambda: sampled(cart_pole.FAMILY),
    **SINGLE,
}

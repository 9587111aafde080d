"""Domains whose true values are exact, or come from rollouts."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.envs import Family, Trajectory, finite
from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.numerics import map_present, program, take
from gtdella_jax.driver.learn.training import features_for
from gtdella_jax.driver.logs import from_arrays
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.bench.domains.trial import Domain, Sizes, Trial, Truth, across
from gtdella_jax.uses.bench.fingerprints import fingerprint
from gtdella_jax.uses.bench.protocol import Task

# A task's moments come from this many fresh runs of this many rows. Values are asked for at some of
# their states, and the first of those get rollouts.
_RUNS, _RUN_ROWS, _ASKED, _ROLLED = 32, 1200, 256, 64
# What is folded into the family's key for a drifting path. Tasks have the numbers from 1,000 on.
_PATH = 900


class _InJax(Domain):
    threadsafe = True

    @abc.abstractmethod
    def one(
        self, rows: int, rollouts: Array, family: Array, key: Array, along: Any = None
    ) -> tuple:
        """A task and its truth. With no rollouts, that need not be known.

        A drifting task lies this share `along` the family's path. For any other that is None.
        """

    def draw(self, sizes: Sizes, seed: int, tuning: bool, revisit: bool) -> Trial:
        self.width()  # which settles the features before they are traced
        keys = seed, int(tuning)
        known = sizes.test_tasks * revisit
        old = old_truth = None
        if count := sizes.train_tasks:
            old, old_truth = self._drawn(count, sizes.train_rows, known, sizes, (*keys, 0))
        new, truth = self._drawn(sizes.test_tasks, sizes.rows, sizes.test_tasks, sizes, (*keys, 1))
        if not all(np.isfinite(x).all() for x in jax.tree.leaves((old, new, truth))):
            raise SettingError(
                "the domain's states or true values are not finite; look for an unstable step, or "
                "for episodes that never end under a gamma of 1"
            )
        return Trial.of(old, new, truth, take(old_truth, np.s_[:known]) if revisit else None)

    def _drawn(self, count: int, rows: int, known: int, sizes: Sizes, keys: tuple) -> tuple:
        # Tasks are drawn in equal batches, so that one compiled program serves.
        size = sizes.test_tasks
        places = np.arange(-(-count // size) * size).reshape(-1, size)
        along = np.linspace(0, 1, size) if sizes.drifting else None
        parts = [_batch(self, rows, keys, x, sizes.rollouts * (x < known), along) for x in places]
        return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _batch(
    domain: _InJax, rows: int, keys: tuple, places: Array, rollouts: Array, along: Any
) -> tuple:
    family = jax.random.fold_in(jax.random.key(keys[0]), keys[1])

    def one(task: tuple) -> tuple[Task, Truth]:
        # A family splits its own key, which gives the same keys as folding in small numbers.
        key = jax.random.fold_in(family, 1000 + 2 * task[0] + keys[2])
        return domain.one(rows, task[1], family, key, task[2])

    return map_present(one, (places, rollouts, along), places >= 0)


def _task(path: Trajectory, asked: Array, features: Callable, gamma: Any, key: Array) -> Task:
    rows, seed = _transitions(path, features, gamma), jax.random.randint(key, (), 0, 2**30)
    start, gamma = jnp.zeros_like(rows.phi[0]), jnp.asarray(gamma, float)
    return Task(rows, path.obs, path.next_obs, asked, features(asked), gamma, start, seed)


def _transitions(path: Trajectory, features: Callable, gamma: Any) -> td.Transitions:
    phi, next_phi, discount = features(path.obs), features(path.next_obs), gamma * ~path.terminated
    return td.transitions(
        phi, path.reward, next_phi, discount, ratio=path.ratio, follows=path.follows
    )


@dataclass(frozen=True, eq=False)
class Exact(_InJax):
    """Finite tasks, made from the family's key and the task's. A state is its features."""

    make: Callable[[Array, Array], finite.MDP]

    def about(self) -> dict[str, Any]:
        return {"code": fingerprint(self.make)}

    def width(self) -> int:
        return jax.eval_shape(self.make, *jax.random.split(jax.random.key(0))).theta.size

    def one(
        self, rows: int, rollouts: Array, family: Array, key: Array, along: Any = None
    ) -> tuple:
        own, for_rows, for_seed = jax.random.split(key, 3)
        mdp = self.make(family, own)
        if along is not None:
            ends = (self.make(family, jax.random.fold_in(family, _PATH + i)) for i in range(2))
            mdp = jax.tree.map(lambda first, last: across(first, last, 0, along), *ends)
        task = _task(
            finite.sample(for_rows, mdp, rows), mdp.features, lambda x: x, mdp.gamma, for_seed
        )
        values, visits = finite.values(mdp), jnp.abs(finite.visits(mdp))
        truth = Truth(values, 0 * values, visits, visits, *finite.expectations(mdp)[:3])
        return task._replace(start=mdp.theta), truth


@dataclass(frozen=True, eq=False)
class Sampled(_InJax):
    """A `Family`. It is asked about fresh states of the policy that logs its rows."""

    family: Family

    @functools.cached_property
    def features(self) -> FeatureMap:
        """The family's map, with bounds from a fixed sample."""
        family, keys = self.family, jax.random.split(jax.random.key(0), (2, 20))
        paths = jax.jit(jax.vmap(lambda key, own: family.sample(key, family.task(own), 500)))(*keys)
        obs, next_obs = (np.concatenate(states) for states in (paths.obs, paths.next_obs))
        logs = from_arrays(
            task=0, obs=obs, reward=0 * obs[:, 0], next_obs=next_obs, gamma=0, missing=""
        )
        return features_for(family.features, logs)

    def about(self) -> dict[str, Any]:
        family = self.family
        if not (0 <= family.gamma <= 1 and family.horizon >= 1):
            raise SettingError("a family needs a gamma from 0 to 1, and a horizon of 1 or more")
        boxes = {x: np.array(getattr(family, x), float).tolist() for x in ("parameters", "starts")}
        given = *(np.array(box[0]) for box in boxes.values()), jax.random.key(0)
        # A traced program holds all that a function reads, and nothing of how it is written.
        steps = {
            f"{name} function": step and fingerprint(program(step, *given))
            for name, step in (("step", family.step), ("behaviour", family.behaviour))
        }
        numbers = {"gamma": float(family.gamma), "horizon": int(family.horizon)}
        return numbers | boxes | steps | {"feature map": fingerprint(family.features)}

    def width(self) -> int:
        return self.features.size(len(self.family.starts[0]))

    def one(
        self, rows: int, rollouts: Array, family: Array, key: Array, along: Any = None
    ) -> tuple:
        own, for_rows, fresh, for_states, for_values, for_seed = jax.random.split(key, 6)
        source, features = self.family, self.features
        parameters = source.task(own)
        if along is not None:
            flipped = jax.random.bernoulli(
                jax.random.fold_in(family, _PATH), shape=parameters.shape
            )
            low, high = jnp.array(source.parameters, float)
            parameters = across(low, high, flipped, along)
        runs = jax.vmap(lambda key: source.sample(key, parameters, _RUN_ROWS))(
            jax.random.split(fresh, _RUNS)
        )
        path = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), runs)
        asked = path.obs[jax.random.randint(for_states, (_ASKED,), 0, len(path.obs))]

        def truth() -> Truth:
            sums = td.moments(_transitions(path, features, source.gamma))
            found = (
                *source.values(for_values, parameters, asked[:_ROLLED], rollouts),
                jnp.ones(_ROLLED) / _ROLLED,
            )
            values, noise, known = (jnp.pad(x, (0, _ASKED - _ROLLED)) for x in found)
            return Truth(values, noise, known, jnp.ones(_ASKED) / _ASKED, sums.a, sums.b, sums.c)

        unknown = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(truth))
        task = _task(
            source.sample(for_rows, parameters, rows), asked, features, source.gamma, for_seed
        )
        return task, jax.lax.cond(rollouts > 0, truth, lambda: unknown)

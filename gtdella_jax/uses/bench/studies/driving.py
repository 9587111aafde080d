"""Driving unseen mountain cars, with a library learned on others."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.envs import mountain_car
from gtdella_jax.core.envs.family import uniform
from gtdella_jax.core.features import RBF, FeatureMap, PerAction
from gtdella_jax.driver.logs import Logs, from_arrays
from gtdella_jax.driver.model import Model, parameters
from gtdella_jax.driver.runtime.batching import stacked
from gtdella_jax.driver.runtime.progress import Monitor
from gtdella_jax.errors import require_whole
from gtdella_jax.uses import control
from gtdella_jax.uses.control import acting

SLOPES = (2.4, 4.0)
MOST_STEPS = 500
_ACTIONS = (-1.0, 0.0, 1.0)
PLANNER = control.Planner(
    mountain_car.step,
    _ACTIONS,
    RBF(10, low=mountain_car.LOW, high=mountain_car.HIGH),
    gamma=0.99,
    hold=10,
)
LOGGER = control.Planner(
    mountain_car.step,
    _ACTIONS,
    RBF(6, low=mountain_car.LOW, high=mountain_car.HIGH),
    gamma=0.99,
    hold=5,
)
# A task alone gets the best of these for each budget, judged on the test cars themselves.
_RIDGES = (1e-5, 1e-3, 1e-2, 1e-1)
_ROUNDS = (4, 8, 16)


@dataclass(frozen=True)
class Settings:
    """The experiment. A transition is a state, from which one action is held.

    Attributes:
        train_tasks: The cars that the library is learned from.
        test_tasks: The unseen cars.
        train_rows: The transitions of each training car.
        budgets: The numbers of transitions that an unseen car is given.
        seed: Another gives other cars.
        model_free: Learn from logged random actions, with no lookahead.
    """

    train_tasks: int = 50
    test_tasks: int = 25
    train_rows: int = 3000
    budgets: tuple[int, ...] = (30, 100, 300, 1000, 3000)
    seed: int = 0
    model_free: bool = False

    def __post_init__(self) -> None:
        vars(self).update(budgets=tuple(sorted(set(self.budgets))))
        require_whole("seed", self.seed, 0, 2**31)
        for name in ("train_tasks", "test_tasks"):
            require_whole(name, getattr(self, name), 1, 1000)
        for rows in (self.train_rows, *self.budgets):
            require_whole("a number of transitions", rows, 1, 10**5)


class Result(NamedTuple):
    """The steps that a car took to the goal; `MOST_STEPS` if it did not arrive."""

    method: str
    task: int
    slope: float
    transitions: int
    steps: int


def run(settings: Settings, monitor: Monitor) -> Iterator[Result]:
    """Train, then drive the unseen cars with each method at each budget. It needs float64."""
    keys = jax.random.split(jax.random.key(settings.seed), 4)
    old, new = np.split(
        np.arange(settings.train_tasks + settings.test_tasks), [settings.train_tasks]
    )
    slopes = jax.random.uniform(keys[0], (len(old) + len(new),), float, *SLOPES)
    offsets = jax.random.uniform(keys[1], (len(new),), float, -0.1, 0.1)
    starts = jnp.column_stack([offsets - jnp.pi / 2 / slopes[new], 0 * offsets])
    way = _ModelFree if settings.model_free else _ModelBased
    known, unseen = (
        way(tasks, slopes[tasks], *draw(key, len(tasks), rows))
        for key, tasks, rows in (
            (keys[2], old, settings.train_rows),
            (keys[3], new, max(settings.budgets)),
        )
    )

    def by_lstd(cars: _Cars, features: FeatureMap, pool: bool) -> Iterator[np.ndarray]:
        for thetas in cars.by_lstd(features, _RIDGES[:1] if pool else _RIDGES, pool):
            thetas = jnp.broadcast_to(thetas, (len(new), thetas.shape[-1]))
            yield np.asarray(_drive(way.policy, features, slopes[new], thetas, starts))

    monitor.start("Learning the library", 1)
    model = known.fit()
    monitor.start("Learning the pooled policy", 1)
    maps = dict.fromkeys([way.features, model.features])
    pooled = min((steps for x in maps for steps in by_lstd(known, x, True)), key=np.mean)
    for budget in settings.budgets:
        monitor.start(f"Driving after {budget:,} transitions", 1)
        cars = way(new, slopes[new], unseen.states[:, :budget], unseen.actions[:, :budget])
        shared = np.asarray(cars.drive(model, starts))
        alone = min(by_lstd(cars, way.features, False), key=np.mean)
        for method, steps in (("gtd-ella", shared), ("alone", alone), ("pooled", pooled)):
            for task, count in zip(new.tolist(), steps.tolist(), strict=True):
                yield Result(method, task, float(slopes[task]), budget, count)


def draw(key: Array, tasks: int, rows: int) -> tuple[Array, Array]:
    """Uniform states, and a random action for each."""
    for_states, for_actions = jax.random.split(key)
    actions = jax.random.choice(for_actions, jnp.array(_ACTIONS), (tasks, rows))
    return uniform(for_states, mountain_car.FAMILY.starts, tasks, rows), actions


@dataclass(frozen=True)
class _Cars(abc.ABC):
    """Tasks with their uniform states [task, row, 2], and a random action for each."""

    tasks: np.ndarray
    slopes: Array
    states: Array
    actions: Array
    features: ClassVar[FeatureMap]

    @staticmethod
    @abc.abstractmethod
    def policy(features: Any, slope: Array, theta: Array, state: Array) -> Array:
        """The greedy action."""

    @staticmethod
    @abc.abstractmethod
    def row(
        features: Any, slope: Array, theta: Array, state: Array, action: Array
    ) -> td.Transitions:
        """A transition with which to evaluate the greedy policy."""

    @abc.abstractmethod
    def fit(self) -> Model:
        """A library of these tasks."""

    @abc.abstractmethod
    def drive(self, model: Model, starts: Array) -> Array:
        """These cars' steps to the goal, once they are adapted under that library."""

    def by_lstd(self, features: FeatureMap, ridges: Sequence[float], pool: bool) -> Iterator[Array]:
        """Policy iteration with no library: the weights for each ridge and number of rounds."""
        d = features.size(2 + isinstance(features, PerAction))
        for ridge in ridges:
            thetas = jnp.zeros((len(self.tasks), d))
            for done in range(1, max(_ROUNDS) + 1):
                sums = _systems(self.row, features, self.slopes, thetas, self.states, self.actions)
                a, b = (np.mean(x, 0, keepdims=True) if pool else x for x in jax.device_get(sums))
                solved = np.linalg.solve(a + ridge / d * np.eye(d), b[..., None])[..., 0]
                thetas = jnp.broadcast_to(solved, thetas.shape)
                if done in _ROUNDS:
                    yield thetas[0] if pool else thetas


class _ModelBased(_Cars):
    features = PLANNER.features

    @staticmethod
    def policy(features: Any, slope: Array, theta: Array, state: Array) -> Array:
        return PLANNER.greedy(slope, theta, state)

    @staticmethod
    def row(
        features: Any, slope: Array, theta: Array, state: Array, action: Array
    ) -> td.Transitions:
        after, reward, ended = PLANNER.held(slope, state, PLANNER.greedy(slope, theta, state))
        discount = PLANNER.gamma**PLANNER.hold * ~ended
        return td.transitions(features(state), reward, features(after), discount)

    def fit(self) -> Model:
        return PLANNER.fit(self.tasks.tolist(), self.slopes, self.states)

    def drive(self, model: Model, starts: Array) -> Array:
        adapted = PLANNER.adapt(model, self.tasks.tolist(), self.slopes, self.states)
        return _drive(
            self.policy, self.features, self.slopes, parameters(adapted, self.tasks).theta, starts
        )


class _ModelFree(_Cars):
    features = PerAction(LOGGER.features, _ACTIONS)

    @staticmethod
    def policy(features: Any, slope: Array, theta: Array, state: Array) -> Array:
        return features.actions[(theta.reshape(len(_ACTIONS), -1) @ features.rest(state)).argmax()]

    @staticmethod
    def row(
        features: Any, slope: Array, theta: Array, state: Array, action: Array
    ) -> td.Transitions:
        after, reward, ended = LOGGER.held(slope, state, action)
        following = _ModelFree.policy(features, slope, theta, after)
        phi, next_phi = features(jnp.append(state, action)), features(jnp.append(after, following))
        return td.transitions(phi, reward, next_phi, LOGGER.gamma**LOGGER.hold * ~ended)

    def fit(self) -> Model:
        return control.fit_policy(logged(self.tasks, self.slopes, self.states, self.actions))

    def drive(self, model: Model, starts: Array) -> Array:
        adapted = control.adapt_policy(
            model, logged(self.tasks, self.slopes, self.states, self.actions)
        )
        guides = [acting.guide(adapted, str(task)) for task in self.tasks]
        return _drive(
            _guided,
            adapted.features,
            self.slopes,
            stacked(guides),
            starts,
        )


def _guided(features: Any, slope: Array, guide: acting.Guide, state: Array) -> Array:
    """What `control.act` chooses."""
    allowed = jnp.ones((1, len(_ACTIONS)), bool)
    return features.actions[acting.best((features.rest, guide), state[None], allowed)[0]]


def logged(tasks: np.ndarray, slopes: Array, states: Array, actions: Array) -> Logs:
    """Logs of each action, held for five steps from its state."""
    after, reward, ended = jax.vmap(jax.vmap(LOGGER.held, (None, 0, 0)))(slopes, states, actions)
    return from_arrays(
        task=np.repeat(tasks, actions.shape[1]),
        obs=states.reshape(-1, 2),
        action=actions.ravel(),
        reward=reward.ravel(),
        next_obs=after.reshape(-1, 2),
        terminated=ended.ravel(),
        gamma=LOGGER.gamma**LOGGER.hold,
    )


@functools.partial(jax.jit, static_argnums=0)
def _systems(row: Callable, features: FeatureMap, *tasks: Array) -> tuple[Array, Array]:
    def one(task: tuple) -> tuple[Array, Array]:
        sums = td.moments(jax.vmap(row, (None, None, None, 0, 0))(features, *task))
        return sums.a, sums.b

    return jax.lax.map(one, tasks)


@functools.partial(jax.jit, static_argnums=0)
def _drive(
    policy: Callable, features: FeatureMap, slopes: Array, thetas: Any, starts: Array
) -> Array:
    """Each car's steps to the goal, choosing afresh at every step."""

    def one(slope: Array, theta: Array, start: Array) -> Array:
        def advance(carry: tuple) -> tuple:
            state, _, steps = carry
            after, _, ended = mountain_car.step(slope, state, policy(features, slope, theta, state))
            return after, ended, steps + 1

        return jax.lax.while_loop(
            lambda x: ~x[1] & (x[2] < MOST_STEPS), advance, (start, False, jnp.int32(0))
        )[2]

    return jax.vmap(one)(slopes, thetas, starts)

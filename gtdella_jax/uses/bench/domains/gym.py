"""A Gymnasium environment as a domain."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.features.base import apply
from gtdella_jax.driver.learn.training import features_for
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.runtime.batching import in_runs, stacked
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.bench.domains.trial import (
    Domain,
    Sizes,
    Trial,
    Truth,
    across,
    as_task,
    without_moments,
)
from gtdella_jax.uses.bench.fingerprints import fingerprint
from gtdella_jax.uses.read.collect import collect, vector

# Stepping in Python is slow, so a rollout ends sooner than a `Family`'s does.
_LEFT = 1e-2


@dataclass(frozen=True, eq=False)
class Gym(Domain):
    """Tasks that are Gymnasium environments with different parameters.

    A state's rollouts replay the seed and the actions that led to it, and then take new random
    numbers. So an environment must draw its own from `np_random`, as Gymnasium asks.

    Attributes:
        make: Builds an environment from a task's parameters, as keywords.
        parameters: The low and high ends of each one's uniform range.
        policy: From an observation and a NumPy generator to an action. By default it is random.
        gamma: The discount, under 1.
        features: As for `fit`.
        states, rollouts: The states of each task that are scored, and the most rollouts for each.
    """

    make: Callable[..., Any]
    parameters: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    policy: Callable[[Any, np.random.Generator], Any] | None = None
    gamma: float = 0.95
    features: Any = None
    states: int = 16
    rollouts: int = 16

    def about(self) -> dict[str, Any]:
        if not (0 < self.gamma < 1 and self.states > 1 and self.rollouts > 1):
            raise SettingError(
                "a Gym needs a gamma between 0 and 1, and two states and two rollouts"
            )
        numbers = {name: getattr(self, name) for name in ("gamma", "states", "rollouts")}
        code = {name: fingerprint(getattr(self, name)) for name in ("make", "policy", "features")}
        ranges = {name: list(map(float, ends)) for name, ends in self.parameters.items()}
        return (
            numbers | code | {"parameters": ranges, "behaviour": f"{self._sample.census.digest:x}"}
        )

    def width(self) -> int:
        return self._features.size(self._sample.obs_dim)

    def draw(self, sizes: Sizes, seed: int, tuning: bool, revisit: bool) -> Trial:
        rng = np.random.default_rng([seed, tuning])
        features = functools.partial(in_runs, apply, self._features)

        flipped = rng.integers(2, size=len(self.parameters))

        def drawn(rng: np.random.Generator, rows: int, known: bool, along: float = 0) -> tuple:
            parameters = self._task(rng)
            if sizes.drifting:
                axes = zip(self.parameters.items(), flipped, strict=True)
                parameters = {name: across(*ends, x, along) for (name, ends), x in axes}
            [chunk] = self._logs([parameters], rows, rng)
            with self.make(**parameters) as env:
                routes = self._routes(env, rng)
                task = as_task(
                    chunk.rows,
                    rows,
                    np.array([x[0] for x in routes]),
                    features,
                    self.gamma,
                    rng.integers(2**30),
                )
                return task, self._truth(env, routes, sizes.rollouts, rng) if known else None

        known = sizes.test_tasks * revisit
        old = [
            drawn(x, sizes.train_rows, i < known)
            for i, x in enumerate(rng.spawn(sizes.train_tasks))
        ]
        path = zip(rng.spawn(sizes.test_tasks), np.linspace(0, 1, sizes.test_tasks), strict=True)
        new, truth = stacked([drawn(x, sizes.rows, True, along) for x, along in path])
        old_truth = stacked([x[1] for x in old[:known]]) if revisit else None
        return Trial.of(stacked([x[0] for x in old]) if old else None, new, truth, old_truth)

    @functools.cached_property
    def _sample(self) -> Logs:
        rng = np.random.default_rng(0)
        return self._logs([self._task(rng) for _ in range(10)], 500, rng)

    @functools.cached_property
    def _features(self) -> FeatureMap:
        return features_for(self.features, self._sample)

    def _task(self, rng: np.random.Generator) -> dict[str, float]:
        return {name: rng.uniform(*ends) for name, ends in self.parameters.items()}

    def _logs(self, tasks: list[dict], steps: int, rng: np.random.Generator) -> Logs:
        own, seed = self.policy, int(rng.integers(2**30))
        policy = None if own is None else lambda obs: own(obs, rng)
        return collect(
            self.make, dict(enumerate(tasks)), policy, steps=steps, gamma=self.gamma, seed=seed
        )

    def _action(self, env: Any, obs: Any, rng: np.random.Generator) -> Any:
        return self.policy(obs, rng) if self.policy else env.action_space.sample()

    def _routes(self, env: Any, rng: np.random.Generator) -> list[tuple]:
        """States that the policy visits, each with the seed and the actions that lead to it."""
        env.action_space.seed(int(rng.integers(2**30)))
        visited: list[tuple] = []
        actions, over = list[Any](), True
        for _ in range(self.states * round(1 / (1 - self.gamma))):
            if over:
                actions, (obs, _) = [], env.reset(seed=(seed := int(rng.integers(2**30))))
            visited.append((vector(obs), seed, actions))
            actions = [*actions, self._action(env, obs, rng)]
            obs, _, ended, cut, _ = env.step(actions[-1])
            over = ended or cut
        return [visited[i] for i in rng.choice(len(visited), self.states, replace=False)]

    def _truth(self, env: Any, routes: list[tuple], most: int, rng: np.random.Generator) -> Truth:
        count = max(min(self.rollouts, most), 2)
        returns = np.array(
            [[self._return(env, route, rng) for _ in range(count)] for route in routes]
        )
        noise = returns.std(1, ddof=1) / count**0.5
        return without_moments(returns.mean(1), noise, np.ones(len(routes)), self.width())

    def _return(self, env: Any, route: tuple, rng: np.random.Generator) -> float:
        state, seed, actions = route
        obs, total = env.reset(seed=seed)[0], 0.0
        for action in actions:
            obs = env.step(action)[0]
        if not np.allclose(vector(obs), state):
            raise SettingError(
                "the environment does not repeat itself from a seed, so its true values "
                "cannot be found"
            )
        env.unwrapped.np_random = rng
        for age in range(math.ceil(math.log(_LEFT, self.gamma))):
            obs, reward, ended, *_ = env.step(self._action(env, obs, rng))  # past any time limit
            total += self.gamma**age * float(reward)
            if ended:
                break
        return total

"""Simulated tasks with actions, whose policies' true values come from rollouts."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import gtdella_jax as gj
from gtdella_jax.core.envs import cart_pole, mountain_car, pendulum

Rng = np.random.Generator
Policy = Callable[[np.ndarray, Rng], np.ndarray]


class World(NamedTuple):
    """`step(parameters, states, actions, rng)` gives the next states, rewards and endings."""

    parameters: tuple
    starts: tuple
    step: Callable
    logged: Policy
    target: Policy
    gamma: float
    episode: int
    repeats: int = 1

    def tasks(self, count: int, rng: Rng) -> np.ndarray:
        return rng.uniform(*self.parameters, (count, len(self.parameters[0])))

    def start(self, count: int, rng: Rng) -> np.ndarray:
        return rng.uniform(*self.starts, (count, len(self.starts[0])))

    def log(self, tasks: np.ndarray, rows: int, rng: Rng) -> dict[str, np.ndarray]:
        """`from_arrays`' columns, as [task, row]."""
        obs, age, steps = self.start(len(tasks), rng), np.zeros(len(tasks)), []
        for _ in range(rows):
            after, reward, ended = self.step(tasks, obs, action := self.logged(obs, rng), rng)
            late = ~ended & (age + 1 == self.episode)
            steps.append((obs, action, reward, after, ended, late))
            obs = np.where((ended | late)[:, None], self.start(len(tasks), rng), after)
            age = (age + 1) * ~(ended | late)
        names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
        return {name: np.stack(x, 1) for name, *x in zip(names, *steps, strict=True)}

    def logs(self, columns: dict[str, np.ndarray], rows: int, first: int = 0) -> gj.Logs:
        task = np.repeat(first + np.arange(len(columns["obs"])), rows)
        flat = {name: np.concatenate(x[:, :rows]) for name, x in columns.items()}
        return gj.from_arrays(task=task, gamma=self.gamma, **flat)

    def values(
        self, tasks: np.ndarray, states: np.ndarray, policy: Policy, repeats: int, rng: Rng
    ) -> np.ndarray:
        """At states [task, row, column]. The policy gets all the tasks' states, in order."""
        obs = np.repeat(np.concatenate(states), repeats, 0)
        tasks, total = np.repeat(tasks, len(obs) // len(tasks), 0), 0
        weight = np.ones(len(obs))
        for _ in range(round(6 / (1 - self.gamma))):
            after, reward, ended = self.step(tasks, obs, policy(obs, rng), rng)
            total, weight = total + weight * reward, weight * self.gamma * ~ended
            obs = np.where(weight[:, None] > 0, after, obs)
        return np.reshape(total, (*states.shape[:2], repeats)).mean(2)


def _batched(step: Callable) -> Callable:
    mapped = jax.jit(jax.vmap(step))
    return lambda *given: tuple(map(np.array, mapped(*given[:3])))


def _careless(rule: Policy, actions: list[int], obs: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(rng.random(len(obs)) < 0.5, rng.choice(actions, len(obs)), rule(obs, rng))


def _swing(obs: np.ndarray, rng: Rng) -> np.ndarray:
    angle, rate = obs.T
    return np.where(abs(angle) < 1, -6 * angle - 2 * rate, rate / 3).clip(-2, 2)


def _balance(obs: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(obs[:, 2] + obs[:, 3] / 2 > 0, 1, -1)


def _push(obs: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(obs[:, 1] >= 0, 1, -1)


def _restock(obs: np.ndarray, rng: Rng) -> np.ndarray:
    return np.ceil((6 + 2 * obs[:, 1] - obs[:, 0]) / 3).clip(0, 3)


def _sell(shops: np.ndarray, obs: np.ndarray, crates: np.ndarray, rng: Rng) -> tuple:
    """A shop has its own demand and price. A state is the stock, and a mood that sways demand."""
    (demand, price), stock = shops.T, np.minimum(obs[:, 0] + 3 * crates, 25)
    sold = np.minimum(stock, rng.poisson(demand * np.exp(0.4 * obs[:, 1])))
    mood = 0.8 * obs[:, 1] + rng.normal(0, 0.6, len(obs))
    profit = price * sold - 3 * crates - 0.2 * stock - 2 * (crates > 0)
    return np.c_[stock - sold, mood], profit, np.zeros(len(obs), bool)


WORLDS = {
    "pendulum": World(
        pendulum.FAMILY.parameters,
        pendulum.FAMILY.starts,
        _batched(pendulum.step),
        lambda obs, rng: rng.uniform(-2, 2, len(obs)),
        _swing,
        gamma=0.95,
        episode=100,
    ),
    "cart-pole": World(
        cart_pole.FAMILY.parameters,
        cart_pole.FAMILY.starts,
        _batched(cart_pole.step),
        functools.partial(_careless, _balance, [-1, 1]),
        _balance,
        gamma=0.99,
        episode=500,
    ),
    "mountain-car": World(
        ((2.4,), (3.6,)),
        ((-1.1, -0.03), (0.4, 0.03)),
        _batched(lambda slope, *rest: mountain_car.step(slope[0], *rest)),
        functools.partial(_careless, _push, [-1, 0, 1]),
        _push,
        gamma=0.99,
        episode=500,
    ),
    "shop": World(
        ((2, 2), (5, 3)),
        ((0, -1), (10, 1)),
        _sell,
        functools.partial(_careless, lambda obs, _: 3 * (obs[:, 0] < 1), [0, 1, 2, 3]),
        _restock,
        gamma=0.95,
        episode=10**6,
        repeats=300,
    ),
}

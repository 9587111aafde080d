"""Families of tasks whose TD fixed points are known, sampled as i.i.d. rows or as trajectories."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

import gtdella_jax as gj
from gtdella_jax.envs import mountain_car

STATES, D = 80, 24
Rows = dict[str, np.ndarray]


class Family(abc.ABC):
    """Tasks 0, 1, …, their fixed points `theta`, and states `probes` with their true `values`."""

    gamma: float
    theta: np.ndarray
    probes: np.ndarray
    values: np.ndarray

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, tasks: np.ndarray, n: int, walk: bool) -> Rows:
        """`obs`, `reward`, `next_obs` and `terminated` in feature space, as [task, row, …]."""

    def logs(self, tasks: np.ndarray, rows: Rows, lengths: np.ndarray | None = None) -> gj.Logs:
        """Drawn rows as logs, each task cut to its length."""
        count, n = rows["reward"].shape
        kept = np.arange(n) < (np.full(count, n) if lengths is None else lengths)[:, None]
        columns = {name: column[kept] for name, column in rows.items()}
        return gj.from_arrays(task=np.repeat(tasks, kept.sum(1)), gamma=self.gamma, **columns)

    def system(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each task's A and b, in NumPy."""
        phi = rows["obs"].swapaxes(1, 2) / rows["obs"].shape[1]
        onward = self.gamma * ~rows["terminated"][..., None] * rows["next_obs"]
        return phi @ (rows["obs"] - onward), np.matvec(phi, rows["reward"])

    def error(self, tasks: np.ndarray, theta: np.ndarray) -> float:
        """The RMS distance of values from the fixed point's, averaged over the tasks."""
        gaps = np.matvec(self.probes[tasks], theta - self.theta[tasks])
        return float(np.sqrt((gaps**2).mean(1)).mean())


class Chains(Family):
    """Finite Markov chains: `moves` [task, state, state], mean `rewards` [task, state]."""

    gamma = 0.9

    def __init__(
        self, rng: np.random.Generator, phi: np.ndarray, moves: np.ndarray, rewards: np.ndarray
    ) -> None:
        self.phi, self.moves, self.rewards = phi, moves, rewards
        eye = np.eye(len(phi))
        self.stationary = solve((eye - moves + 1).swapaxes(1, 2), np.ones_like(rewards))
        weighted = phi.T * self.stationary[:, None, :]
        self.theta = solve(
            weighted @ (phi - self.gamma * moves @ phi), np.matvec(weighted, rewards)
        )
        states = np.stack([_pick(rng, self.stationary) for _ in range(200)], 1)
        self.probes = phi[states]
        self.values = np.take_along_axis(solve(eye - self.gamma * moves, rewards), states, 1)

    def draw(self, rng: np.random.Generator, tasks: np.ndarray, n: int, walk: bool) -> Rows:
        here, there = np.empty((2, len(tasks), n), int)
        for i in range(n):
            here[:, i] = there[:, i - 1] if walk and i else _pick(rng, self.stationary[tasks])
            there[:, i] = _pick(rng, self.moves[tasks, here[:, i]])
        return {
            "obs": self.phi[here],
            "reward": self.rewards[tasks[:, None], here] + rng.normal(0, 0.6, here.shape),
            "next_obs": self.phi[there],
            "terminated": np.zeros(here.shape, bool),
        }


def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Stacked linear systems."""
    return np.linalg.solve(a, b[..., None])[..., 0]


def _pick(rng: np.random.Generator, odds: np.ndarray) -> np.ndarray:
    return (odds.cumsum(1)[:, :-1] < rng.random((len(odds), 1))).sum(1)


def with_weights(rng: np.random.Generator, theta: np.ndarray) -> Chains:
    """Chains on one random graph, with rewards that make `theta` their exact weights."""
    phi = np.column_stack([np.ones(STATES), rng.normal(size=(STATES, D - 1))]) / np.sqrt(D)
    ring = np.roll(np.eye(STATES), 1, 1)
    edges = ring + (rng.random((STATES, STATES)) < 4 / STATES)
    moves = edges * rng.gamma(4, size=(len(theta), STATES, STATES))
    moves /= moves.sum(2, keepdims=True)
    values = theta @ phi.T
    return Chains(rng, phi, moves, values - Chains.gamma * np.matvec(moves, values))


def sparse(rng: np.random.Generator, count: int) -> Family:
    """Each task uses each of five shared components with probability 0.35."""
    codes = rng.normal(size=(count, 5)) * (rng.random((count, 5)) < 0.35)
    return with_weights(rng, rng.normal(size=D) + codes @ rng.normal(size=(5, D)))


def graded(rng: np.random.Generator, count: int) -> Family:
    """Tasks vary in every direction, by 1, 1/2, 1/3, …: there is no true rank."""
    directions = np.linalg.qr(rng.normal(size=(D, D)))[0] * 3 / np.arange(1, D + 1)
    return with_weights(rng, rng.normal(size=D) + rng.normal(size=(count, D)) @ directions.T)


def unrelated(rng: np.random.Generator, count: int) -> Family:
    """Nothing is shared."""
    return with_weights(rng, rng.normal(size=(count, D)))


def alike(rng: np.random.Generator, count: int) -> Family:
    """Tasks hardly differ."""
    return with_weights(rng, rng.normal(size=D) + 0.15 * rng.normal(size=(count, D)))


def strangers(rng: np.random.Generator, count: int) -> Family:
    """The training tasks lie in a three-dimensional space, and the last 25 tasks do not."""
    theta = rng.normal(size=(count, 3)) @ rng.normal(size=(3, D)) / np.sqrt(3)
    theta[-25:] = rng.normal(size=(25, D))
    return with_weights(rng, theta)


def machines(rng: np.random.Generator, count: int) -> Family:
    """Wear creeps up until a repair resets it. Chains mix slowly, and features are too coarse."""
    wear = np.linspace(0, 1, STATES)
    bumps = np.exp(-2 * (wear[:, None] * (D - 1) - np.arange(D)) ** 2)
    pace, care, price = rng.uniform((2, 0.05, 0.5), (5, 0.3, 2), (count, 3)).T[..., None]
    step = np.arange(STATES) - np.arange(STATES)[:, None]
    moves = np.where(step >= 0, np.exp(-np.abs(step) / pace[..., None]), 0)
    repair = 0.01 + care * wear**2
    moves *= (1 - repair)[..., None] / moves.sum(2, keepdims=True)
    moves[:, :, 0] += repair
    costs = price * wear**2 + 5 * repair + 0.3 * np.sin(40 * wear)
    return Chains(rng, bumps / bumps.sum(1, keepdims=True), moves, -costs)


class MountainCars(Family):
    """The paper's tasks, from uniform states. Fixed points come from 400,000 transitions each."""

    gamma = 0.99
    features = gj.features.RBF(low=mountain_car.LOW, high=mountain_car.HIGH)

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.slopes = rng.uniform(*mountain_car.SLOPES, count)
        self.theta = np.zeros((count, 36))
        for task in range(max(count - 25, 0), count):
            parts = [self.system(self.draw(rng, np.array([task]), 20_000)) for _ in range(20)]
            self.theta[task] = solve(*map(sum, zip(*parts, strict=True)))[0]
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(rng.integers(2**31)), count)
            self.probes, self.values = jax.device_get(_roll_out(keys, self.slopes))

    def draw(self, rng: np.random.Generator, tasks: np.ndarray, n: int, walk: bool = False) -> Rows:
        if walk:
            raise NotImplementedError("episodes visit other states, and have another fixed point")
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(tasks))
            return jax.device_get(_drive(keys, self.slopes[tasks], n))


@jax.jit(static_argnums=2)
def _drive(keys: jax.Array, slopes: jax.Array, n: int) -> dict[str, jax.Array]:
    rows = jax.vmap(lambda key, slope: mountain_car.sample(key, slope, n))(keys, slopes)
    phi, next_phi = MountainCars.features(rows.obs), MountainCars.features(rows.next_obs)
    return rows._replace(obs=phi, next_obs=next_phi)._asdict()


@jax.jit
@jax.vmap
def _roll_out(key: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Uniform states' features and true values. The car is deterministic, so one run tells."""

    def drive(state: jax.Array, _: None) -> tuple:
        after, reward, ended = mountain_car.step(slope, state, mountain_car.push_forward(state))
        return after, (reward, ended)

    obs = mountain_car.sample(key, slope, 200).obs
    rewards, ended = jax.vmap(lambda state: jax.lax.scan(drive, state, length=600)[1])(obs)
    values = (rewards * (ended.cumsum(1) == 0)) @ MountainCars.gamma ** np.arange(600)
    return MountainCars.features(obs), values


@dataclass(frozen=True)
class Scenario:
    """A family, and how its library is trained. The 25 tasks after the training ones are new."""

    make: Callable[[np.random.Generator, int], Family]
    tasks: int = 50
    rows: tuple[int, int] = (2000, 2000)
    walk: bool = False

    def set_up(self, rng: np.random.Generator) -> tuple[Family, gj.Logs, np.ndarray]:
        """The family, its training logs, and the new tasks."""
        family, old = self.make(rng, self.tasks + 25), np.arange(self.tasks)
        lengths = np.geomspace(*self.rows, self.tasks).round()
        rows = family.draw(rng, old, self.rows[1], self.walk)
        return family, family.logs(old, rows, lengths), self.tasks + np.arange(25)


SCENARIOS = {
    "mountain car": Scenario(MountainCars),
    "sparse": Scenario(sparse),
    "graded": Scenario(graded),
    "machines": Scenario(machines, walk=True),
    "brief machines": Scenario(machines, rows=(200, 200), walk=True),
    "unrelated": Scenario(unrelated),
    "alike": Scenario(alike),
    "strangers": Scenario(strangers),
    "all short": Scenario(sparse, tasks=2000, rows=(20, 20)),
    "ragged": Scenario(graded, tasks=100, rows=(20, 2000)),
}

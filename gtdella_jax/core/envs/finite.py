"""Finite problems, whose moments and values are known exactly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from gtdella_jax.core import lapack
from gtdella_jax.core.envs.family import Trajectory
from gtdella_jax.core.numerics import nonzero, precise


class MDP(NamedTuple):
    """States 0 … n − 1. An outcome is a next state, or n for the end of the episode.

    Attributes:
        moves: The outcomes' probabilities, by state and action.
        rewards: Their rewards.
        behaviour: The actions' probabilities in the logs.
        target: The same under the policy to evaluate.
        start: Where episodes begin.
        theta: The weights that learners customarily start from.
    """

    moves: Float[Array, "*tasks n actions outcomes"]
    rewards: Float[Array, "*tasks n actions outcomes"]
    behaviour: Float[Array, "*tasks n actions"]
    target: Float[Array, "*tasks n actions"]
    start: Float[Array, "*tasks n"]
    features: Float[Array, "*tasks n d"]
    gamma: Float[Array, "*tasks"]
    theta: Float[Array, "*tasks d"]


@precise
def visits(mdp: MDP) -> Float[Array, " n"]:
    """The share of its time that the behaviour policy spends in each state."""
    moves = jnp.einsum("sa,sao->so", mdp.behaviour, mdp.moves)
    restarting = moves[:, :-1] + jnp.outer(moves[:, -1], mdp.start)
    return lapack.solve((jnp.eye(len(moves)) - restarting + 1).T, jnp.ones_like(mdp.start))


def _under_target(mdp: MDP) -> tuple[Array, Array]:
    """I − γP, and the mean rewards."""
    odds = mdp.target[..., None] * mdp.moves
    return jnp.eye(len(odds)) - mdp.gamma * odds.sum(1)[:, :-1], (odds * mdp.rewards).sum((1, 2))


def values(mdp: MDP) -> Float[Array, " n"]:
    """The target policy's true values."""
    return lapack.solve(*_under_target(mdp))


@precise
def expectations(mdp: MDP) -> tuple[Array, Array, Array, Array]:
    """The exact A, b, C and E[φ], for `td.exact_moments`."""
    (difference, rewards), phi = _under_target(mdp), mdp.features
    weighted = (visits(mdp)[:, None] * phi).T
    return weighted @ difference @ phi, weighted @ rewards, weighted @ phi, weighted.sum(1)


def sample(key: PRNGKeyArray, mdp: MDP, rows: int) -> Trajectory:
    """Episodes of the behaviour policy, end to end. The observations are the features."""
    n = len(mdp.start)

    def pick(odds: Array, draw: Array) -> Array:
        return (jnp.cumsum(odds)[:-1] <= draw).sum()

    def advance(last: Array, draws: Array) -> tuple[Array, Trajectory]:
        state = jnp.where(last == n, pick(mdp.start, draws[0]), last)
        action = pick(mdp.behaviour[state], draws[1])
        outcome = pick(mdp.moves[state, action], draws[2])
        return outcome, Trajectory(
            obs=mdp.features[state],
            reward=mdp.rewards[state, action, outcome],
            next_obs=mdp.features[outcome % n],
            terminated=outcome == n,
            ratio=mdp.target[state, action] / nonzero(mdp.behaviour[state, action]),
            follows=last != n,
        )

    draws = jax.random.uniform(key, (rows, 3), mdp.start.dtype)
    return jax.lax.scan(advance, jnp.asarray(n, int), draws)[1]


def _mdp(*fields: object) -> MDP:
    return MDP(*(jnp.asarray(field, float) for field in fields))


def random_walk(features: str = "tabular") -> MDP:
    """The five-state walk of Ghiassian et al. (2020), with "tabular", "inverted" or "dependent"."""
    eye, ramps = np.eye(5), np.tri(5, 3) - np.tri(5, 3, -3)
    phi = {"tabular": eye, "inverted": 1 - eye, "dependent": ramps}[features]
    moves, rewards = np.zeros((2, 5, 2, 6))
    for state in range(5):
        moves[state, 0, state - 1] = moves[state, 1, state + 1] = 1
    rewards[0, 0, 5], rewards[4, 1, 5] = -1, 1
    policies = np.full((5, 2), 0.5), np.tile([0.4, 0.6], (5, 1))
    phi = phi / np.linalg.norm(phi, axis=1, keepdims=True)
    return _mdp(moves, rewards, *policies, eye[2], phi, 1, 0 * phi[0])


def boyan() -> MDP:
    """Boyan's (2002) chain: from i to i − 1 or i − 2 at a cost of 3, and from 1 to the end at 2.

    Index i − 1 is state i, whose value is −2i. Four hat features span those values.
    """
    moves = (np.eye(12, 13, -1) + np.eye(12, 13, -2))[:, None] / 2
    moves[0, 0, 12], moves[1, 0, 12] = 1, 0.5
    rewards = np.full(moves.shape, -3.0)
    rewards[0] = -2
    phi = np.maximum(1 - np.abs(np.arange(1, 13)[:, None] - [12, 8, 4, 0]) / 4, 0)
    return _mdp(
        moves, rewards, np.ones((12, 1)), np.ones((12, 1)), np.eye(12)[11], phi, 1, np.zeros(4)
    )


def baird() -> MDP:
    """Baird's (1995) counterexample. Every value is 0, yet off-policy TD diverges."""
    moves = np.zeros((7, 2, 8))
    moves[:, 0, :6], moves[:, 1, 6] = 1 / 6, 1
    phi = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])
    policies = np.tile([6 / 7, 1 / 7], (7, 1)), np.tile([0, 1], (7, 1))
    return _mdp(moves, 0 * moves, *policies, np.full(7, 1 / 7), phi, 0.99, [1] * 6 + [10, 1])


@precise
def random_mdp(
    family: PRNGKeyArray, task: PRNGKeyArray, states: int = 40, d: int = 12, rank: int = 3
) -> MDP:
    """One task of a random family, off-policy, with three actions and γ = 0.9.

    The family fixes the features, the policies, the likely moves and `rank` patterns of reward. A
    task has its own mix of those patterns, and its own variation on the moves.
    """
    shared, own = jax.random.split(family, 4), jax.random.split(task)
    shape = states, 3, states
    likely = 2 * jax.random.normal(shared[0], shape) + 0.5 * jax.random.normal(own[0], shape)
    moves = jnp.pad(jax.nn.softmax(likely), ((0, 0), (0, 0), (0, 1)))
    patterns = jax.random.normal(shared[1], (states, 3, rank + 1))
    rewards = patterns @ jax.random.normal(own[1], (rank + 1,)).at[0].set(1) / (rank + 1) ** 0.5
    phi = jax.random.normal(shared[2], (states, d)).at[:, 0].set(1) / d**0.5
    policies = (
        jnp.full((states, 3), 1 / 3),
        jax.nn.softmax(jax.random.normal(shared[3], (states, 3)) / 2),
    )
    rewards = jnp.broadcast_to(rewards[..., None], moves.shape)
    return _mdp(moves, rewards, *policies, jnp.full(states, 1 / states), phi, 0.9, jnp.zeros(d))


def unlike_mdp(family: PRNGKeyArray, task: PRNGKeyArray, kinds: int | None = None) -> MDP:
    """A task of one of this many random families, or else of its own. Only features are common."""
    for_kind, own = jax.random.split(task)
    if kinds:
        for_kind = jax.random.fold_in(family, jax.random.randint(for_kind, (), 0, kinds))
    return random_mdp(for_kind, own)._replace(features=random_mdp(family, own).features)

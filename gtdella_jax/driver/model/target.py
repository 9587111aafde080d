"""The policy whose values a model holds, when that is not the logged one.

Such a model's columns end with the action, and a value is asked for at the policy's own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.features.network import Committee
from gtdella_jax.core.network.support import Support
from gtdella_jax.driver.logs import checks
from gtdella_jax.driver.runtime.batching import in_runs
from gtdella_jax.driver.runtime.compiling import compiled_over_rows
from gtdella_jax.errors import LogsError, SettingError

Policy = Callable[[str, np.ndarray], Any]
Labels = Sequence[Mapping[float, str]]

# A random policy's value is a mean over this many actions, whose error the interval includes.
DRAWS = 32


@dataclass(frozen=True, eq=False)
class Target:
    """What a model knows of that policy.

    Attributes:
        width: The action's number of columns.
        policy: The function, or None if the states come with the policy's action in those columns.
        random: Whether the function was seen to give different actions at one state.
        probes: A task, some made-up states and the function's actions there, to know it again by.
        support: Where the logs tried the policy's actions.
        mean_variance: What the networks' disagreement and untried actions add to a mean value's.
    """

    width: int
    policy: Policy | None
    random: bool = False
    probes: Sequence[Any] | None = None
    support: Support | None = None
    mean_variance: float = 0.0

    def completed(
        self, labels: Labels, names: Sequence[str], places: np.ndarray, states: np.ndarray
    ) -> np.ndarray:
        """[draw, row, column]: each state, of the task `names[place]`, with the action."""
        if self.policy is None:
            return states[None]
        found = np.full((DRAWS if self.random else 1, len(states), self.width), np.nan)
        whole = np.flatnonzero(~np.isnan(states).any(1))
        whole = whole[np.argsort(places[whole], kind="stable")]
        for rows in filter(len, np.split(whole, np.flatnonzero(np.diff(places[whole])) + 1)):
            asked = np.tile(states[rows], (len(found), 1))
            actions = self.actions(labels, names[places[rows[0]]], asked)
            found[:, rows] = actions.reshape(len(found), len(rows), self.width)
        return np.concatenate([np.broadcast_to(states, (len(found), *states.shape)), found], 2)

    def actions(self, labels: Labels, task: str, states: np.ndarray) -> np.ndarray:
        """[row, width], from one call of the function."""
        assert self.policy
        given = self.policy(task, spelled(labels, states))
        try:
            found = checks.floats("its result", given)
        except LogsError as error:
            raise SettingError(f"the policy gave no actions for task {task!r}: {error}") from None
        if found.shape[:1] != states.shape[:1] or found.size != len(states) * self.width:
            raise SettingError(
                f"the policy gave shape {found.shape} for {len(states):,} states, but each logged "
                f"action is {self.width} number{'s' * (self.width > 1)}"
            )
        if (bad := ~np.isfinite(found := found.reshape(len(states), -1)).all(1)).any():
            raise SettingError(
                f"the policy's action is not a finite number for task {task!r} at the state "
                f"{spelled(labels, states)[bad.argmax()].tolist()}"
            )
        return found

    def require_unchanged(self, labels: Labels) -> None:
        """Refuse a function that is not the one that the model was fitted with."""
        if self.probes and not self.random:
            task, states, actions = self.probes[0], *map(np.array, self.probes[1:])
            size = 1e-3 * np.abs(actions).max()
            if not np.allclose(self.actions(labels, task, states), actions, 0, size):
                raise SettingError(
                    "this policy takes other actions than the one that the model was fitted with; "
                    "give that one, or fit a new model"
                )

    def untried(self, completed: np.ndarray) -> np.ndarray:
        """For each state, the discounted number of steps from it on whose actions are untried."""
        assert self.support
        here, later = untried(self.support, np.concatenate(completed))
        return (here + later).reshape(completed.shape[:2]).mean(0)

    def doubts(
        self, features: FeatureMap, thetas: np.ndarray, completed: np.ndarray, phi: np.ndarray
    ) -> np.ndarray:
        """The variance in each value from the networks, from untried actions and from few draws."""
        assert self.support
        apart, draws = departures(features, thetas, completed), np.vecdot(phi, thetas)
        untried = self.support.variance(self.untried(completed))
        return np.vecdot(apart, apart) + untried + draws.var(0) / len(draws)

    def mean_doubt(self, features: FeatureMap, theta: np.ndarray, completed: np.ndarray) -> float:
        """`mean_variance`, for the mean value of these states."""
        assert self.support
        apart = departures(features, theta, completed).mean(0)
        return float(apart @ apart + self.support.variance(self.untried(completed).mean()))


def spelled(labels: Labels, states: np.ndarray) -> np.ndarray:
    """A copy of the states for a user's function, with the texts of any labels."""
    found = states.astype(object if any(labels) else float)
    for j, texts in enumerate(labels[: states.shape[1]]):
        if texts:
            found[:, j] = [texts.get(code, "") for code in states[:, j].tolist()]
    return found


def untried(support: Support, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Support.untried`, on any number of rows."""
    return in_runs(_untried, support, obs)


def departures(features: FeatureMap, thetas: np.ndarray, completed: np.ndarray) -> np.ndarray:
    """[row, member]: `Committee.departures` of the values, with a θ for each row or one for all."""
    if not isinstance(features, Committee):
        return np.zeros((completed.shape[1], 1))
    thetas = np.broadcast_to(thetas, (completed.shape[1], thetas.shape[-1]))
    return np.mean([in_runs(_departures, features, obs, thetas) for obs in completed], 0)


@compiled_over_rows
def _departures(features: Committee, obs: Array, thetas: Array) -> Array:
    return (features.departures(obs) * thetas[None]).sum(2).T


_untried = compiled_over_rows(Support.untried)

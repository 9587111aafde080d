"""Logs from Gymnasium environments."""

import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gtdella_jax.driver.logs import Logs, from_arrays
from gtdella_jax.driver.logs.names import task_id
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.read import layouts


def collect(
    make: Callable[..., Any],
    tasks: Mapping[Any, Mapping[str, Any]],
    policy: Callable[[Any], Any] | None = None,
    *,
    steps: int,
    gamma: float | Mapping[Any, float] | None = None,
    half_life: float | None = None,
    seed: int = 0,
) -> Logs:
    """Run a policy for `steps` steps in an environment for each task.

    A dict's parts become columns in the order of their names, and discrete states are categories.

    Args:
        make: Builds a Gymnasium environment from a task's parameters.
        tasks: Each task's parameters, as keywords for `make`.
        policy: From an observation to an action. By default, actions are random.
        steps: The transitions for each task.
        gamma: The discount.
        half_life: In its place, the number of steps after which a reward counts half.
        seed: Seeds the environments and the random actions.
    """
    if not (tasks and isinstance(steps, numbers.Integral) and steps > 0):
        raise SettingError("give at least one task and one step")
    rows = []
    seeds = np.random.SeedSequence(seed).generate_state(len(tasks)).tolist()
    for (task, parameters), own_seed in zip(tasks.items(), seeds, strict=True):
        with make(**parameters) as env:
            rows += [(task_id(task), *row) for row in _run(env, policy, steps, own_seed)]
            discrete = layouts.discrete(getattr(env, "observation_space", None))
    names = "task", "obs", "action", "reward", "next_obs", "terminated", "truncated"
    columns = {name: np.array(x) for name, x in zip(names, zip(*rows, strict=True), strict=True)}
    logs = from_arrays(**columns, gamma=gamma, half_life=half_life)
    return dataclasses.replace(logs, discrete=frozenset(discrete))


def _run(env: Any, policy: Callable | None, steps: int, seed: int) -> Iterator[tuple]:
    env.action_space.seed(seed)
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        # An environment may change its observation in place, so it is copied first.
        state, action = vector(obs), policy(obs) if policy else env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action)
        yield state, vector(action), reward, vector(obs), terminated, truncated
        if terminated or truncated:
            obs, _ = env.reset()


def vector(value: Any) -> np.ndarray:
    """A flat copy of an observation or an action."""
    return layouts.flat(value, 0)

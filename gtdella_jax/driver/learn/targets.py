"""Logs of one policy, turned into rows that teach the values of another.

A row then leads from a state and its logged action to the next state and the other policy's action.
Every learner finds the right values from such rows, with no probabilities.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gtdella_jax.core.features import Committee, FeatureMap
from gtdella_jax.driver.learn import training
from gtdella_jax.driver.learn.features import probes
from gtdella_jax.driver.learn.notices import warn
from gtdella_jax.driver.logs import Chunk, Logs, checks
from gtdella_jax.driver.logs.names import figure, key
from gtdella_jax.driver.logs.repeats import state_hashes
from gtdella_jax.driver.logs.roles import listed
from gtdella_jax.driver.logs.spool import Spool
from gtdella_jax.driver.model.columns import FEW_VALUES
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.target import Labels, Target
from gtdella_jax.driver.model.target import untried as untried_by
from gtdella_jax.errors import LogsError, Notice, SettingError

# Whole numbers are separate actions up to this many, and beyond that they are amounts.
MAX_ACTIONS = 32
# A function is asked twice at about this many states, to see whether it is random.
_ASKED_TWICE = 2048
# Leaving the logs at a smaller share of the states than this is within the classifier's own error.
_FEW_STATES = 0.01


def actions_of(chunk: Chunk) -> np.ndarray:
    """The logged actions, as [row, column]."""
    if chunk.action is None:
        raise LogsError("a policy's values need the logs' action; name its column as action")
    found = checks.floats("action", chunk.action).reshape(len(chunk.action), -1)
    if not np.isfinite(found).all():
        raise LogsError("every action must be a finite number")
    return found


def places_of(logs: Logs, policy: Any) -> list[int]:
    """Those of the observation columns that a policy names as holding its action."""
    if not isinstance(policy, str | list | tuple) or not (names := listed(policy)):
        raise SettingError(
            f"a policy is a function of a task and its states, or the names of the obs columns "
            f"that hold its action, not {policy!r}"
        )
    known = [key(name) for name in logs.obs_names or ()]
    for name in (x for x in names if key(x) not in known or known.index(key(x)) in logs.labels):
        raise SettingError(f"the policy's column {name!r} must be among the obs, and hold numbers")
    if len(names) != (width := actions_of(next(iter(logs))).shape[1]):
        raise SettingError(
            f"the policy has {len(names)} columns, but the logged action has {width}"
        )
    return [known.index(key(name)) for name in names]


def target_for(logs: Logs, policy: Any) -> Target:
    """From `fit`'s policy, which is a function or the names of the last observation columns."""
    width = actions_of(next(iter(logs))).shape[1]
    if not callable(policy):
        if places_of(logs, policy) != list(range(logs.obs_dim - width, logs.obs_dim)):
            raise SettingError("the policy's columns must be the last of the obs, in their order")
        return Target(width, None)
    target, task, states = Target(width, policy), next(iter(logs.census.tasks)), probes(logs)
    # The states are made up, so a function that looks them up in a table may not know them.
    with contextlib.suppress(LookupError, ValueError):
        actions = target.actions(labels_of(logs), task, states)
        target = replace(target, probes=[task, states.tolist(), actions.tolist()])
    return noticing_chance(target, logs)


def noticing_chance(target: Target, logs: Logs) -> Target:
    """The target, marked as random if it answers twice differently at some of these states."""
    if target.policy is None or target.random:
        return target
    each = _ASKED_TWICE // len(logs.excerpt) if logs.excerpt else 0
    for name, rows in logs.excerpt.items():
        first, second = (target.actions(labels_of(logs), name, rows.obs[-each:]) for _ in range(2))
        if (first != second).any():
            return replace(target, random=True)
    return target


def labels_of(logs: Logs) -> Labels:
    """Each observation column's texts by their codes."""
    return [logs.labels.get(j, {}) for j in range(logs.obs_dim)]


def joined(logs: Logs, target: Target) -> Logs:
    """The rows from which this target's values are learned."""
    if target.policy is None:
        state = list(range(logs.obs_dim - target.width))
        return following(logs, state, lambda _, obs: obs[:, -target.width :], target.width)
    every = list(range(logs.obs_dim))
    return following(
        logs, every, lambda x, obs: target.actions(labels_of(logs), x, obs), target.width
    )


def following(
    logs: Logs, state: Sequence[int], act: Callable[[str, np.ndarray], np.ndarray], width: int
) -> Logs:
    """Logs of the `state` columns and an action, which at each successor is `act`'s.

    The actions are drawn once, so that every pass reads the same rows.
    """
    chunks = Spool[Chunk]()
    for chunk in logs:
        rows, taken = chunk.rows, actions_of(chunk)
        if taken.shape[1] != width:
            raise LogsError(f"the logs' action has {taken.shape[1]} columns, not {width}")
        chosen = np.vstack([act(name, rows.next_obs[span]) for name, span in chunk.spans()])
        obs, after = (
            np.hstack([rows.obs[:, state], taken]),
            np.hstack([rows.next_obs[:, state], chosen]),
        )
        follows = rows.follows & (obs == np.roll(after, 1, 0)).all(1)
        rows = rows._replace(obs=obs, next_obs=after, follows=follows, ratio=np.ones(len(obs)))
        chunks.append(chunk._replace(rows=rows, action=None, behaviour=None))
    found = restricted(logs, state).remade(chunks.__iter__, obs_dim=len(state) + width, width=width)
    if logs.obs_names:
        own = (
            logs.obs_names[len(state) :]
            if len(logs.obs_names) == found.obs_dim
            else _names(logs, width)
        )
        found = replace(found, obs_names=(*(found.obs_names or ()), *own))
    levels = dict(enumerate(found.census.levels[len(state) :], len(state))) if found.rows else {}
    separate = {j for j, values in levels.items() if are_separate(values, found.rows)}
    return replace(found, discrete=found.discrete | separate)


def restricted(logs: Logs, state: Sequence[int]) -> Logs:
    """The logs with what they say of their columns cut down to these. The rows stay as they are."""
    return replace(
        logs,
        obs_dim=len(state),
        obs_names=logs.obs_names and tuple(logs.obs_names[j] for j in state),
        labels={i: logs.labels[j] for i, j in enumerate(state) if j in logs.labels},
        discrete=frozenset(i for i, j in enumerate(state) if j in logs.discrete),
    )


def _names(logs: Logs, width: int) -> list[str]:
    named = listed(logs.reading.get("action"))
    return named if len(named) == width else [f"action_{i}" for i in range(width)]


def are_separate(values: np.ndarray | None, rows: int) -> bool:
    """Whether a column's distinct values are so many different actions, and not amounts."""
    if values is None:
        return False
    whole = (values == values.round()).all()
    return len(values) <= (MAX_ACTIONS if whole else min(FEW_VALUES, rows / 10))


def are_all_tried(logs: Logs) -> bool:
    """Whether each next state, with any policy's action there, is also some row's own."""
    if not logs.width:
        return True
    tasks = logs.excerpt.values()
    ahead = np.vstack([rows.next_obs for rows in tasks])
    return bool(np.isin(state_hashes(ahead), state_hashes(np.vstack([x.obs for x in tasks]))).all())


def supported(target: Target, features: FeatureMap, logs: Logs, seed: int) -> Target:
    """The target with its support in these joined logs, whose features have just been chosen."""
    support = training.support(logs, seed)
    if not isinstance(features, Committee):
        # A fixed map may give an untried action no value at all, however large the rewards are.
        size = np.sqrt(np.mean([np.mean(rows.reward**2) for rows in logs.excerpt.values()]))
        step: Any = np.maximum(support.step, size * support.horizon)
        support = support._replace(step=step, most=step * support.horizon)
    target, theta = replace(target, support=support), getattr(features, "mean", np.zeros(0))
    return replace(
        target, mean_variance=target.mean_doubt(features, theta, _successors(logs)[None])
    )


def _successors(logs: Logs) -> np.ndarray:
    """Some thousands of the next states, with the policy's actions."""
    every = np.vstack([rows.next_obs for rows in logs.excerpt.values()])
    return every[:: len(every) // 8192 + 1]


def warn_of_untried(model: Model, logs: Logs) -> None:
    """Say how often the policy takes untried actions in these joined logs, and where most."""
    if not (model.target and model.target.support and logs.rows):
        return
    ahead = _successors(logs)
    untried = untried_by(model.target.support, ahead)[0] > 0
    if untried.mean() >= _FEW_STATES:
        warn(
            f"the policy takes actions that the logs barely tried at {untried.mean():.0%} of the "
            f"logged states{_where(logs, ahead, untried)}. The values of the states that lead "
            f"there are partly guesses, and their intervals are wider",
            Notice,
        )


def _where(logs: Logs, ahead: np.ndarray, untried: np.ndarray) -> str:
    """The one rule on a column that best picks out the `untried` rows, if any does it well."""
    rules = {}
    for j, column in enumerate(ahead.T):
        name = f"{'its action' if j >= logs.obs_dim - logs.width else 'column'} {logs.column(j)}"
        if j in logs.categories:
            for value in np.unique(column).tolist():
                text = logs.labels[j].get(value) if j in logs.labels else f"{value:g}"
                rules[f"{name} is {text}"] = column == value
        for edge in () if j in logs.categories else np.quantile(column, np.arange(1, 50) / 50):
            rules[f"{name} is above {figure(edge)}"] = column > edge
            rules[f"{name} is below {figure(edge)}"] = column < edge
    overlaps = {text: (x & untried).sum() / (x | untried).sum() for text, x in rules.items()}
    best = max(overlaps, key=overlaps.__getitem__)
    return f", mostly where {best}" * bool(overlaps[best] > 0.5 and untried.mean() < 0.95)

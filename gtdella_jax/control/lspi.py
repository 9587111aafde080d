"""Model-free policy iteration in the manner of LSPI (Lagoudakis and Parr, 2003).

The model is of action values: its observations are the state's columns and then the action.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from gtdella_jax import learn
from gtdella_jax.errors import InputError, LogsError, SettingError
from gtdella_jax.features import FeatureMap, PerAction
from gtdella_jax.learn.features import choose
from gtdella_jax.logs import Chunk, Logs, checks, require_logs
from gtdella_jax.logs.names import task_id
from gtdella_jax.model import Model, on_model, parameters, predict
from gtdella_jax.model.query import features_at

MAX_ACTIONS = 32
# The iteration stops once fewer of the logged states than this change their action.
_SETTLED = 0.01


def fit_policy(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    rounds: int = 15,
    **settings: Any,
) -> Model:
    """Learn a library of action values, and for each task the policy that earns the most reward.

    The logs need `action`, with a few distinct numbers, and should try every action widely.
    Negate costs. `features`, of the state, and `settings` are as for `fit`.
    """
    actions = _actions(logs)
    with jax.enable_x64(True):
        per_action = PerAction(choose(features, logs), actions)
    return _iterate(logs, None, lambda x: learn.fit(x, per_action, **settings), rounds)


def adapt_policy(model: Model, logs: Logs, *, rounds: int = 15) -> Model:
    """Learn policies for the logs' tasks, and leave the library and other tasks as they are.

    A known task's earlier rows are dropped, for their sums hold an earlier policy.
    """
    known = _known_actions(model)
    if unknown := sorted(set(_actions(logs)) - set(known)):
        raise LogsError(f"the model has no action {unknown[0]:g}; it has {list(known)}")
    return _iterate(logs, model, lambda x: learn.adapt(model, x, retain=0), rounds)


@on_model
def act(model: Model, task: Any, obs: Any, *, allow_new: bool = False) -> np.ndarray:
    """One task's greedy actions [n] at the states [n, obs_dim], numbered as in the logs."""
    actions, columns = np.array(_known_actions(model)), model.columns
    of_state = dataclasses.replace(
        columns,
        names=columns.names and columns.names[:-1],
        ranges=columns.ranges[:-1],
        labels=columns.labels[:-1],
        seen=columns.seen[:-1],
    )
    states = of_state.states(obs, task_id(task))
    if np.isnan(states).any():
        raise LogsError(f"row {np.isnan(states).any(1).argmax()} of obs has a missing value")
    every = np.column_stack([np.repeat(states, len(actions), 0), np.tile(actions, len(states))])
    values = predict(model, task, every, allow_new=allow_new)
    best = actions[values.reshape(-1, len(actions)).argmax(1)]
    return best.astype(int) if (actions == actions.round()).all() else best


def _iterate(
    logs: Logs, start: Model | None, evaluate: Callable[[Logs], Model], rounds: int
) -> Model:
    if rounds < 1:
        raise SettingError(f"rounds must be 1 or more, not {rounds}")
    tasks = list(logs.census.tasks)
    if start is None:
        # The first policy is the one that made the logs: any logged action, at random.
        rng = np.random.default_rng(0)
        chosen = [rng.permutation(np.ravel(_logged(chunk))) for chunk in logs]
    else:
        chosen = _greedy(start, logs, dict.fromkeys(tasks, parameters(start).theta.mean(0)))
    for _ in range(rounds):
        model = evaluate(_with_actions(logs, chosen))
        thetas = dict(zip(tasks, parameters(model, tasks).theta, strict=True))
        chosen, before = _greedy(model, logs, thetas), chosen
        if (
            sum((new != old).sum() for new, old in zip(chosen, before, strict=True))
            < _SETTLED * logs.rows
        ):
            break
    return model


@on_model
def _greedy(model: Model, logs: Logs, thetas: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """For each chunk, the best action at every next state."""
    actions, chosen = np.array(_known_actions(model)), []
    for chunk in logs:
        best = []
        for name, rows in chunk.spans():
            states, weights = chunk.rows.next_obs[rows], thetas[name].reshape(len(actions), -1)
            # The first action's block of features is the state's.
            first = np.column_stack([states, np.full(len(states), actions[0])])
            runs = features_at(model, name, first)
            best += [(phi[:, : weights.shape[1]] @ weights.T).argmax(1) for phi in runs]
        chosen.append(actions[np.concatenate(best)])
    return chosen


def _with_actions(logs: Logs, chosen: list[np.ndarray]) -> Logs:
    """The logs, with the logged action after each state and the chosen one after each next."""

    def read() -> Iterator[Chunk]:
        for chunk, following in zip(logs, chosen, strict=True):
            rows = chunk.rows._replace(
                obs=np.column_stack([chunk.rows.obs, _logged(chunk)]),
                next_obs=np.column_stack([chunk.rows.next_obs, following]),
                # Action values need no correction for the action that they are given.
                ratio=np.ones(len(following)),
            )
            yield chunk._replace(rows=rows)

    names = logs.obs_names and (*logs.obs_names, logs.reading.get("action", "action"))
    return logs.remade(read, obs_names=names, obs_dim=logs.obs_dim + 1)


def _logged(chunk: Chunk) -> np.ndarray:
    if chunk.action is None or chunk.action[0].size != 1:
        raise LogsError("learning a policy needs the logs' action, as one number for each row")
    return checks.floats("action", chunk.action).ravel()


def _actions(logs: Logs) -> tuple[float, ...]:
    require_logs(logs)
    found = np.unique(np.concatenate([np.unique(_logged(chunk)) for chunk in logs]))
    if len(found) > MAX_ACTIONS or not np.isfinite(found).all():
        raise LogsError(f"actions must be at most {MAX_ACTIONS} finite numbers; these are {found}")
    return tuple(found.tolist())


def _known_actions(model: Model) -> tuple[float, ...]:
    if not isinstance(features := getattr(model, "features", None), PerAction):
        raise InputError("expected a model from fit_policy")
    return tuple(features.actions.tolist())

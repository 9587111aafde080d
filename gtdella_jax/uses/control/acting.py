"""Choosing actions from their values, with care for those that the logs barely tried.

With C the sum of φφᵀ over an action's rows, 1 / φᵀC⁻¹φ is how many times it was tried at a state.
For one-hot features that is the plain count.
"""

import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.features import FeatureMap, PerAction
from gtdella_jax.core.numerics import nonzero, precise, square_root
from gtdella_jax.driver.logs.names import task_id
from gtdella_jax.driver.model import Model, on_model
from gtdella_jax.driver.model.columns import Columns
from gtdella_jax.driver.model.query import Owners, estimate_of, warn_of_strange
from gtdella_jax.driver.model.target import spelled
from gtdella_jax.driver.runtime.batching import in_runs, runs
from gtdella_jax.errors import InputError, LogsError, SettingError
from gtdella_jax.uses.predictions import Predictions, coded

# An action is rare at a state if it was tried under this share as often as the favourite there.
_RARE = 0.25
# A rare action is never chosen if all the library's tasks together tried it fewer times than this.
# Otherwise its value is marked down, by up to this many standard deviations.
_FEWEST_TRIES, _CAUTION = 10, 2.0
# The library's habits count as this many of a task's own rows for each feature.
_LIBRARY_ROWS = 5

_POOLS: weakref.WeakKeyDictionary[Model, tuple] = weakref.WeakKeyDictionary()


class Guide(NamedTuple):
    """For each action: the task's and the library's weights and C⁻¹, and the task's covariance."""

    theta: Any
    shared: Any
    covariance: Any
    own: Any
    pooled: Any


@on_model
def act(
    model: Model, task: Any, obs: Any, *, allowed: Any = None, allow_new: bool = False
) -> np.ndarray:
    """One task's best actions [n] at the states [n, obs_dim], numbered as in the logs.

    Where the logs barely tried an action, it is chosen only if it is clearly better.

    Args:
        allowed: Which actions may be taken, as [n, action] or [action] in the actions' numerical
            order, or as a function like `fit_policy`'s. By default, the model's function says.
    """
    actions, columns = known_actions(model), state_columns(model)
    states = columns.states(obs, name := task_id(task))
    if np.isnan(states).any():
        raise LogsError(f"row {np.isnan(states).any(1).argmax()} of obs has a missing value")
    warn_of_strange(np.count_nonzero(model.strangeness(states)))
    return _as_logged(greedy(model, name, states, allow_new, allowed), actions)


class Actions(Predictions):
    """The best action at each state in a file, or a blank where the state has a missing value."""

    results = ("best_action",)

    def _inputs(self) -> Columns:
        return state_columns(self._model)

    def _values(self, tasks: Owners, states: np.ndarray) -> tuple:
        found, whole = np.full(len(states), np.nan), ~np.isnan(states).any(1)
        with self._model.compute.scope():
            for name, rows in tasks.groups():
                if len(rows := rows[whole[rows]]):
                    found[rows] = greedy(self._model, name, states[rows], self._allow_new)
        actions = known_actions(self._model)
        shown = dict(zip(actions.tolist(), _as_logged(actions, actions).tolist(), strict=True))
        return (coded(found, shown),)


def _as_logged(found: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return found.astype(int) if (actions == actions.round()).all() else found


def greedy(
    model: Model, name: str, states: np.ndarray, allow_new: bool = False, allowed: Any = None
) -> np.ndarray:
    """`act`, for checked states."""
    features: Any = model.features
    shared = features.rest, guide(model, name, allow_new)
    mask = _mask(model, name, states, model.allowed if allowed is None else allowed)
    return features.actions[in_runs(best, shared, states, mask).astype(int)]


def _mask(model: Model, name: str, states: np.ndarray, allowed: Any) -> np.ndarray:
    """[state, action]."""
    actions = known_actions(model)
    if allowed is None:
        return np.ones((len(states), len(actions)), bool)
    mask = np.asarray(
        allowed(name, spelled(model.columns.labels, states)) if callable(allowed) else allowed
    )
    if (
        mask.ndim not in (1, 2)
        or mask.shape[:-1] not in ((), (len(states),))
        or not np.isin(mask, (0, 1)).all()
    ):
        raise SettingError(
            f"allowed must be true or false, for each of {len(states):,} states and each action"
        )
    # Actions that are numbered from 0 may have a column for some that were never logged.
    if np.isin(actions, range(mask.shape[-1])).all():
        mask = mask[..., actions.astype(int)]
    if mask.shape[-1] != len(actions):
        raise SettingError(
            f"allowed has {mask.shape[-1]} columns, but the actions are "
            f"{_as_logged(actions, actions).tolist()}"
        )
    mask = np.broadcast_to(mask.astype(bool), (len(states), len(actions)))
    if not (any_allowed := mask.any(1)).all():
        state = spelled(model.columns.labels, states)[any_allowed.argmin()].tolist()
        raise SettingError(
            f"none of the logged actions is allowed for task {name!r} at the state {state}"
        )
    return mask


def guide(model: Model, name: str, allow_new: bool = False) -> Guide:
    """All that choosing needs of a task."""
    found, actions = estimate_of(model, name, allow_new), known_actions(model)
    pooled, rows = _pool(model)
    own = _blocks(model.tasks[name].moments.sum_c, len(actions)) if name in model.tasks else 0
    own = own + min(_LIBRARY_ROWS * model.d / rows, 1) * pooled
    doubt = np.zeros((model.d, model.d)) if found.covariance is None else found.covariance
    doubt = doubt.reshape(pooled.shape[:2] * 2)
    shared = model.common.newcomer if model.has_prior else found
    weights = [x.theta.reshape(len(actions), -1) for x in (found, shared)]
    return Guide(weights[0], weights[1], doubt, _inverse(own), _inverse(pooled))


def known_actions(model: Model) -> np.ndarray:
    """Those that a policy chooses among."""
    if not isinstance(features := getattr(model, "features", None), PerAction) or model.target:
        raise InputError("expected a model from fit_policy")
    return features.actions


def state_columns(model: Model) -> Columns:
    """A policy's columns, without the last, which is the action."""
    known_actions(model)
    return model.columns.without(1)


def _pool(model: Model) -> tuple[np.ndarray, float]:
    """Each action's C over the library's tasks, and their rows."""
    if model not in _POOLS:
        columns, count = model.tasks.columns, len(known_actions(model))
        parts = (
            columns.moments.take(run, lambda x: (_blocks(x.sum_c, count), x.rows))
            for run in runs(np.flatnonzero(columns.member), 1024)
        )
        totals = [(c.sum(0, float), float(rows.sum())) for c, rows in parts]
        _POOLS[model] = tuple(map(sum, zip(*totals, strict=True)))
    return _POOLS[model]


def _blocks(matrix: np.ndarray, count: int) -> np.ndarray:
    """[…, action, d, d]: the blocks on the diagonal."""
    d = matrix.shape[-1] // count
    return np.einsum("...aiaj->...aij", matrix.reshape(*matrix.shape[:-2], count, d, count, d))


def _inverse(blocks: np.ndarray) -> np.ndarray:
    # The ridge only has to outweigh rounding, and leaves an untried action with next to no tries.
    return np.linalg.inv(blocks + 1e-6 * np.diag(nonzero(blocks.sum(0).diagonal())))


@jax.jit
@precise
def best(shared: tuple[FeatureMap, Guide], states: Array, allowed: Array) -> Array:
    """The place of the best allowed action at each state, from the state's features and a guide."""
    phi, guide = shared[0](states), shared[1]

    def form(matrices: Array) -> Array:
        return jnp.maximum((jnp.tensordot(phi, matrices, (1, 1)) * phi[:, None]).sum(2), 0)

    own, pooled = (1 / nonzero(form(x)) for x in (guide.own, guide.pooled))
    rarity = jnp.maximum(1 - own / nonzero(_RARE * (allowed * own).max(1, keepdims=True)), 0)
    moments = jnp.einsum("ni,aibj,nj->nab", phi, guide.covariance, phi)
    doubt = jnp.maximum(jnp.diagonal(moments, 0, 1, 2), 0)
    barred = ~allowed | (rarity > 0) & (pooled < _FEWEST_TRIES)
    values, shared_values = (
        jnp.where(barred, -jnp.inf, phi @ theta.T - _CAUTION * rarity * jnp.sqrt(doubt))
        for theta in (guide.theta, guide.shared)
    )
    # A task leaves the library's action only for a gain beyond its values' noise.
    usual = shared_values.argmax(1)[:, None] == jnp.arange(len(guide.theta))[None]
    alike = (usual[:, None] * moments).sum(2)
    noise = square_root(doubt + (usual * doubt).sum(1, keepdims=True) - 2 * alike)
    return (values - _CAUTION * noise * ~usual).argmax(1)

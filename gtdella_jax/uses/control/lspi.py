"""Model-free policy iteration in the manner of LSPI (Lagoudakis and Parr, 2003).

The model is of action values: its observations are the state's columns and then the action.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from gtdella_jax.core.features import FeatureMap, Network, PerAction
from gtdella_jax.driver import learn
from gtdella_jax.driver.learn import vetting
from gtdella_jax.driver.learn.features import choose, is_tabular, names_network
from gtdella_jax.driver.learn.notices import warn_of_dropped
from gtdella_jax.driver.learn.repeats import without_repeats
from gtdella_jax.driver.learn.targets import MAX_ACTIONS
from gtdella_jax.driver.learn.training import for_actions
from gtdella_jax.driver.logs import Chunk, Logs, Rows, checks, parts, require_logs
from gtdella_jax.driver.logs.steps import concatenate
from gtdella_jax.driver.model import Model, on_model
from gtdella_jax.driver.model.memory import Kept, Memory
from gtdella_jax.driver.model.target import Policy
from gtdella_jax.driver.runtime.batching import frozen
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import LogsError, Notice, SettingError, require_whole
from gtdella_jax.uses.control.acting import greedy, known_actions

# The iteration stops once fewer of the logged states than the first share change their action.
# Under the second it also stops if that share no longer falls, for it is then cycling among near
# ties.
_SETTLED, _CYCLING = 0.01, 0.05
# By default a network is trained on logs that have a row for each of its weights.
_ROWS_FOR_A_NETWORK = 8000


def fit_policy(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    rounds: int = 15,
    allowed: Policy | None = None,
    **settings: Any,
) -> Model:
    """Learn a library of action values, and for each task the policy that earns the most reward.

    The logs need `action`, with a few distinct numbers. Negate costs. `settings` are as for `fit`.
    The model's memory keeps the rows, which `adapt_policy` needs.

    Args:
        features: Those of the state, as for fit; by default, a network for large logs.
        rounds: The most rounds of policy iteration.
        allowed: A function of one task's id and its states that says which actions may be taken, as
            [state, action] in the actions' numerical order. The model goes on using it.
    """
    if not (allowed is None or callable(allowed)):
        raise SettingError("allowed must be a function of a task's id and its states")
    if "policy" in settings:
        raise SettingError("fit_policy learns its own policy; to value a given one, use fit")
    paired, actions = with_actions(logs)
    with Compute(settings.get("device")).scope():
        learns = names_network(features)
        if not learns:
            fixed = choose(features, logs)
            learns = features is None and logs.rows >= _ROWS_FOR_A_NETWORK and not is_tabular(fixed)
        if learns:
            fixed = for_actions(logs, paired, actions, settings.get("seed", 0))
    rows, rng = parts.by_task(paired), np.random.default_rng(0)
    # The first policy takes any of the task's logged actions, at random.
    chosen = {name: rng.permutation(own.obs[:, -1]) for name, own in rows.items()}
    model = _iterate(
        paired,
        fixed,
        rows,
        chosen,
        lambda x: dataclasses.replace(
            learn.fit(x, PerAction(fixed, actions), **settings), allowed=allowed
        ),
        rounds,
    )
    return _keeping(
        model, {}, frozen(rows), {name: (x.visit,) for name, x in paired.census.tasks.items()}
    )


@on_model
def adapt_policy(
    model: Model,
    logs: Logs,
    *,
    rounds: int = 15,
    replace: bool = False,
    allow_repeats: bool = False,
) -> Model:
    """Learn policies for the logs' tasks, and leave the library and other tasks as they are.

    A known task's new rows are added to its earlier ones. `rounds` is as for `fit_policy`, and
    `allow_repeats` as for `update`.

    Args:
        replace: Drop these tasks' earlier rows.
    """
    known, (paired, actions) = known_actions(model), with_actions(logs)
    if len(unknown := np.setdiff1d(actions, known)):
        raise LogsError(f"the model has no action {unknown[0]:g}; it has {known.tolist()}")
    vetting.require_same_columns(model, paired)
    vetting.require_gammas(model, paired)
    vetting.warn_of_unseen(model, paired)
    extents = paired.census.tasks
    fresh, names = paired, list(extents)
    if not (replace or allow_repeats):
        fresh, names = without_repeats(model, paired, names)
    if not names:
        return model
    rows, earlier = parts.by_task(fresh), [x for x in names if x in model.tasks and not replace]
    kept = model.memory.tasks if model.memory else {}
    rows |= {x: concatenate([kept[x].rows, rows[x]]) for x in earlier if x in kept}
    # A model without its memory has only the earlier rows' sums, and those stay in.
    summed = [name for name in earlier if name not in kept]
    again = [name for name in names if name not in summed]

    def evaluate(logs: Logs) -> Model:
        found = model
        for some, retain in ((again, 0), (summed, 1)):
            if spans := {x: (0, len(rows[x].obs)) for x in some}:
                found = learn.adapt(
                    found,
                    parts.between(logs, spans) if summed else logs,
                    retain=retain,
                    allow_repeats=True,
                )
        return found

    starts = {
        x: x if x in model.tasks or model.has_prior else model.tasks.members[0] for x in names
    }
    chosen = {
        x: greedy(
            model, starts[x], rows[x].next_obs[:, :-1], x not in model.tasks and model.has_prior
        )
        for x in names
    }
    with warnings.catch_warnings(action="ignore", category=Notice):
        adapted = _iterate(
            paired, cast(PerAction, model.features).rest, rows, chosen, evaluate, rounds
        )
    if replace:
        warn_of_dropped(model, names, 0)
    visits = {
        x: (*(model.tasks[x].visits if x in earlier else ()), extents[x].visit) for x in names
    }
    return _keeping(adapted, kept, frozen({x: rows[x] for x in again}), visits)


def with_actions(logs: Logs) -> tuple[Logs, np.ndarray]:
    """The logs with the action as a last column of each state; and the distinct actions."""
    require_logs(logs)

    def read() -> Iterator[Chunk]:
        for chunk in logs:
            if chunk.action is None or chunk.action[0].size != 1:
                raise LogsError(
                    "learning a policy needs the logs' action, as one number for each row"
                )
            action = checks.floats("action", chunk.action).ravel()
            rows = chunk.rows._replace(
                obs=np.column_stack([chunk.rows.obs, action]),
                next_obs=np.column_stack([chunk.rows.next_obs, action]),
                # Action values need no correction for the action that they are given.
                ratio=np.ones(len(action)),
                time=None,
            )
            yield chunk._replace(rows=rows)

    names = logs.obs_names and (*logs.obs_names, logs.reading.get("action", "action"))
    paired = logs.remade(read, obs_names=names, obs_dim=logs.obs_dim + 1)
    actions = paired.census.levels[-1]
    if actions is None or len(actions) > MAX_ACTIONS or not np.isfinite(actions).all():
        raise LogsError(
            f"the actions must be at most {MAX_ACTIONS} different numbers; round them to a few"
        )
    return paired, actions


def _iterate(
    like: Logs,
    features: FeatureMap,
    rows: Mapping[str, Rows],
    chosen: dict[str, np.ndarray],
    evaluate: Callable[[Logs], Model],
    rounds: int,
) -> Model:
    """`chosen` holds the first policy's action at each of a task's next states."""
    require_whole("rounds", rounds)
    whole, counts = concatenate(list(rows.values())), np.array([len(x.obs) for x in rows.values()])
    gammas = np.array([like.census.tasks[name].gamma for name in rows])
    following, changed = np.concatenate([chosen[name] for name in rows]), 1.0
    # On a network's features, the best action at every step makes the equations nearly singular.
    # So wherever the logs show the next action, that one is taken, and only the first is chosen.
    as_logged = whole.goes_on & isinstance(features, Network)
    as_logged[np.cumsum(counts) - 1] = False
    for _ in range(rounds):
        taken = np.where(as_logged, np.roll(whole.obs[:, -1], -1), following)
        after = np.column_stack([whole.next_obs[:, :-1], taken])
        chunk = Chunk(list(rows), gammas, counts, whole._replace(next_obs=after), None)
        model = evaluate(like.remade(lambda x=chunk: iter([x])))  # type: ignore[misc]
        with model.compute.scope():
            best = np.concatenate(
                [greedy(model, x, own.next_obs[:, :-1]) for x, own in rows.items()]
            )
        following, before, changed = best, changed, np.mean((best != following) & ~as_logged)
        if changed < _SETTLED or before <= changed < _CYCLING:
            break
    return model


def _keeping(
    model: Model, earlier: Mapping[str, Kept], rows: Mapping[str, Rows], visits: dict[str, tuple]
) -> Model:
    """With these tasks' rows, and hashes of their logs that no policy's choices are part of."""
    model = model.put(
        model.tasks.rows(visits), visits=np.fromiter(visits.values(), object), changed=False
    )
    new = {name: Kept(own, len(own.reward)) for name, own in rows.items()}
    return dataclasses.replace(model, memory=Memory({**earlier, **new}))

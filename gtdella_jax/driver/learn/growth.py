"""Learning a model's features again from its memory, and bringing every task's sums along."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gtdella_jax.core import network as core
from gtdella_jax.core import td
from gtdella_jax.core.features import FeatureMap, Network, OneHot, PerAction
from gtdella_jax.core.features.base import apply
from gtdella_jax.core.learners.method import Method, Summed
from gtdella_jax.core.learners.network import Learned
from gtdella_jax.core.learners.shrinkage import MAX_FEATURES, Shrinkage
from gtdella_jax.core.network.training import is_due
from gtdella_jax.core.numerics import take
from gtdella_jax.driver.learn import estimates, libraries, targets, teamwork, training
from gtdella_jax.driver.learn.describing import relearned
from gtdella_jax.driver.learn.drift import fading_rate
from gtdella_jax.driver.learn.features import choose, is_tabular, names_network
from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.learn.passes import fold
from gtdella_jax.driver.logs import Logs, Rows, parts
from gtdella_jax.driver.logs.census import take_census
from gtdella_jax.driver.logs.excerpt import capacity
from gtdella_jax.driver.model.columns import Columns
from gtdella_jax.driver.model.memory import Growth, Memory
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import SMALL
from gtdella_jax.driver.model.target import Target
from gtdella_jax.driver.runtime import hosts, progress
from gtdella_jax.driver.runtime.batching import PADDING, in_runs


def first_model(
    logs: Logs, features: Any, method: Method, like: Any, seed: int, target: Target | None = None
) -> Model:
    """A model of no tasks, with the features that were asked for, or else those that suit."""
    logs, named = targets.joined(logs, target) if target else logs, names_network(features)
    default = isinstance(method, Shrinkage)
    grows = named or (features is None and default and not like[1])
    # Hosts that all have the same logs have nothing to tell each other about them.
    apart = not teamwork.have_same_logs(logs)
    with hosts.together(apart):
        logs = teamwork.surveyed(logs)
        growth = Growth(named, seed, min(logs.rows, hosts.count() * capacity(logs.obs_dim)))
        found, trained = chosen(logs, growth, None) if grows else (choose(features, logs), None)
    if trained:  # Training rounds differently on different processors.
        found, trained = hosts.first((found, trained))
    with hosts.together(apart):
        model = begun(found, logs, method, like)
    if target:
        model = replace(model, target=targets.supported(target, found, logs, seed))
    return (
        replace(model, growth=growth, memory=Memory(training=trained))
        if grows and default
        else model
    )


def chosen(logs: Logs, growth: Growth, earlier: Any) -> tuple[FeatureMap, Any]:
    """The features for these logs, and what a network's next training goes on from."""
    if not growth.always:
        fixed = choose(None, logs)
        if (is_tabular(fixed) and targets.are_all_tried(logs)) or not training.is_worthwhile(logs):
            return fixed, None
    progress.announce("Training the features")
    if logs.width:
        return training.for_policy(logs, growth.seed)[0], None
    return training.trained(logs, earlier, growth.seed)


def begun(features: FeatureMap, logs: Logs, method: Method, like: Any) -> Model:
    """A model of no tasks for these logs. `like` is its compute and its trace decay."""
    if isinstance(method, Shrinkage | Learned):
        method = Learned() if isinstance(features, Network) else Shrinkage()
    model = Model.empty(features, Columns.of(logs), method, *like)
    if not isinstance(method, Shrinkage) or model.d > MAX_FEATURES:
        return model
    fading = fading_rate(list(logs.excerpt.values()), functools.partial(in_runs, apply, features))
    return replace(model, fading=float(np.mean(hosts.gather(fading))))


def needs_training(model: Model, memory: Memory) -> bool:
    """Whether the memory has grown enough. One that was lost must first come near its old size."""
    assert model.growth
    gained, rows, tasks = np.array(hosts.gather((memory.gained, memory.size, len(memory.tasks)))).T
    before = model.growth.rows, getattr(model.features, "tasks", 0)
    enough = rows.all() and (2 * np.array([rows.sum(), tasks.sum()]) >= before).all()
    return bool(enough and is_due(gained.sum(), model.growth.rows))


def regrown(model: Model, memory: Memory, gammas: Mapping[str, float]) -> tuple[Model, Memory]:
    """The model with features learned from this memory, and the memory as that leaves it.

    `gammas` has those of the tasks that the model lacks.
    """
    assert model.growth
    own = _as_logs(model, {name: x.rows for name, x in memory.tasks.items()}, gammas, memory.words)
    logs = teamwork.surveyed(own)
    growth = model.growth._replace(rows=logs.rows)
    stays = growth._replace(always=growth.always or isinstance(model.features, Network))
    features, trained = chosen(logs, stays, memory.training)
    memory = replace(memory, gained=0.0, training=trained)
    # Only a network's sums can be carried over, so a fixed map changes only if it has every row.
    if not isinstance(features, Network) and hosts.anywhere(_unremembered(model).any()):
        return replace(model, growth=growth), memory
    progress.depends_on(features)
    blank = begun(features, logs, model.method, (model.compute, model.trace_decay))
    if model.target:
        model = replace(model, target=targets.supported(model.target, features, logs, growth.seed))
    change = None
    if _unremembered(model).any():
        states = own.census.sample
        change = core.projection(
            *(jax.numpy.asarray(in_runs(apply, x, states)) for x in (model.features, features))
        )
    return rebased(replace(model, growth=growth), blank, model.memory, change), memory


def rebased(model: Model, blank: Model, memory: Memory | None, change: Any) -> Model:
    """The model's tasks under `blank`'s features.

    The rows that it remembers are taken out of its sums, the rest are carried over by the
    `projection` `change` if that is not None, and the rows of `memory` are summed on top.
    """
    names, columns = list(model.tasks), model.tasks.columns
    every, rest = np.arange(len(names)), np.flatnonzero(_unremembered(model))
    tasks = blank.tasks.including(names).put(every, **{x: getattr(columns, x) for x in SMALL})
    if len(rest):
        sums = _unremembered_sums(model, [names[i] for i in rest])
        if change is not None:
            shared = (
                blank.features,
                np.asarray(change),
                getattr(model.features, "usual_error", None),
            )
            fetch, d = functools.partial(take, sums), max(model.d, blank.d)
            sums = model.compute.each(_carried, shared, fetch, len(rest), d)
        tasks = tasks.put(rest, moments=sums.moments, state=sums.state)
    watched = np.flatnonzero(columns.watch.written)
    # The watch's noise is in the old network's units, and is 0 where it is not yet known.
    watches = columns.watch.take(watched)
    tasks = tasks.put(watched, watch=watches._replace(noise=0 * watches.noise))
    kept = {
        name: getattr(blank, name)
        for name in ("features", "columns", "method", "library", "common", "fading")
    }
    model = replace(model, tasks=tasks, memory=memory, **kept)
    if isinstance(model.method, Learned):
        model = libraries.learn(model, Lesson(tasks))
    rows = {name: x.counted for name, x in (memory.tasks if memory else {}).items() if x.whole}
    for teaches in (True, False):
        own = {x: rows[x] for x in rows if columns.member[tasks.index[x]] == teaches}
        if own or (teaches and hosts.count() > 1):
            lesson = Lesson(model.tasks, list(own), _as_logs(model, own), teaches)
            model = libraries.learn(lesson.summed(model), lesson)
    return relearned(model) if model.descriptors.table else estimates.estimated(model, every)


def _unremembered(model: Model) -> np.ndarray:
    """Whether each task's sums have rows that do not count in full in the memory."""
    kept = model.memory.tasks if model.memory else {}
    return model.tasks.columns.transitions > [
        kept[x].whole + 1e-6 if x in kept else 0 for x in model.tasks
    ]


def _unremembered_sums(model: Model, names: list[str]) -> Summed:
    kept = model.memory.tasks if model.memory else {}
    rows = {name: kept[name].counted for name in names if name in kept and kept[name].whole}
    sums = model.tasks.summed(np.full(len(names), PADDING))
    if rows:
        sums = fold(
            model, _as_logs(model, rows), names, "Summing rows", model.method.add_rows, sums
        )
    return jax.tree.map(np.subtract, model.tasks.summed(model.tasks.rows(names)), sums)


def _carried(shared: tuple, task: Summed) -> Summed:
    (network, change, usual_error), (gamma, moments, state) = shared, task
    if usual_error is None:  # a fixed map's sums, which are those of a network with no traces
        state, usual_error = core.from_moments(moments, *state.errors), network.usual_error
    state = core.carried(network, state, change, network.usual_error / usual_error)
    return Summed(gamma, td.mapped(moments, change), state)


def _as_logs(
    model: Model,
    rows: Mapping[str, Rows],
    gammas: Mapping[str, float] | None = None,
    words: Mapping[int, Mapping[float, str]] | None = None,
) -> Logs:
    """Remembered rows as logs with the model's columns, and with every word that it knows."""
    columns, index, features = model.columns, model.tasks.index, model.features
    known = {x: model.tasks.columns.gamma[index[x]] for x in rows if x in index}
    chunks = list(parts.chunks(rows, {**(gammas or {}), **known}))
    labels = {
        j: {**(words or {}).get(j, {}), **texts} for j, texts in enumerate(columns.labels) if texts
    }
    labels = {
        j: {code: text for code, text in texts.items() if code >= 0} for j, texts in labels.items()
    }
    census = take_census(chunks)
    levels = [
        np.array(sorted(labels[j])) if j in labels else x for j, x in enumerate(census.levels)
    ]
    unordered = features.labelled if isinstance(features, OneHot) else ()
    if isinstance(features, PerAction):
        unordered = [*getattr(features.rest, "labelled", ()), model.obs_dim - 1]
    if isinstance(features, Network):
        unordered = [j for j in range(model.obs_dim) if j not in features.numeric]
    return Logs(
        chunks,
        census._replace(levels=levels),
        model.obs_dim,
        tuple(columns.names) if columns.names else None,
        labels=labels,
        discrete=frozenset(
            j for j in unordered if j not in labels and rows and levels[j] is not None
        ),
        reading=columns.reading,
        noted=dict(rows),
        width=model.target.width if model.target else 0,
        derived=model.history.derived if model.history else 0,
    )

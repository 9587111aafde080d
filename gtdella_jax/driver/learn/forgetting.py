"""`forget`."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gtdella_jax.core.features import FeatureMap, Network, OneHot, PerAction
from gtdella_jax.driver.learn import estimates, growth, libraries
from gtdella_jax.driver.learn.describing import relearned
from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.logs.names import task_ids
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.query import rows_of
from gtdella_jax.errors import TaskError, TaskWarning

_STILL_HELD = (
    "the tasks' sums and values are removed, but the model has no memory to train its network "
    "again from, so the weights may still reflect their states and rewards. To erase that too, fit "
    "a new model on logs without them"
)


@on_model
def forget(model: Model, tasks: Any) -> Model:
    """Remove one task or several from the model, and relearn the library without them.

    Their ids go, and so do the words that no other task has had. Features that keep learning
    are learned afresh from the memory without them. If there is no memory, a network still holds
    what it learned from them, and a warning says so.
    """
    names, member = dict.fromkeys(task_ids(tasks)), model.tasks.columns.member
    table, reading = model.descriptors.table, dict(model.columns.reading)
    elsewhere = {*model.clocks, *table}
    if isinstance(reading.get("gamma"), Mapping):
        elsewhere |= reading["gamma"].keys()
        reading["gamma"] = _without(reading["gamma"], names)
    rows = rows_of(model, [x for x in names if x in model.tasks or x not in elsewhere])
    if not np.delete(member, rows).any():
        raise TaskError("that would leave the library with no task; fit a new model instead")
    memory = model.memory and model.memory.only([x for x in model.memory.tasks if x not in names])
    # A training may have used any task that was in the memory, even one that was only adapted.
    retrains = bool(model.growth and memory and memory.tasks and len(rows))
    if isinstance(model.features, Network) and member[rows].any() and not retrains:
        warnings.warn(_STILL_HELD, TaskWarning, stacklevel=3)
    target = model.target
    if target and target.probes and target.probes[0] in names:
        target = replace(target, probes=None)
    rest = replace(
        model,
        tasks=model.emptied.tasks.copy([x for x in model.tasks if x not in names], model.tasks),
        columns=replace(model.columns, reading=reading),
        clocks=_without(model.clocks, names),
        ends=_without(model.ends, names),
        descriptors=replace(model.descriptors, table=_without(table, names)),
        target=target,
        memory=memory and replace(memory, training=None),
    )
    rest = _without_unused_words(rest)
    if retrains and rest.memory:
        grown, memory = growth.regrown(rest, rest.memory, {})
        rest = replace(grown, memory=memory)
    if not member[rows].any():
        return rest
    # Every estimate is made again, or the others' would keep a trace of the forgotten.
    rest = libraries.learn(rest, Lesson(rest.tasks))
    return relearned(rest) if table else estimates.estimated(rest, np.arange(len(rest.tasks)))


def _without(by_task: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in by_task.items() if name not in names}


def _without_unused_words(model: Model) -> Model:
    """A word that no task is known to have loses its text.

    Its code is a hash, which could confirm a guess, so that goes too if no task may need it.
    """
    columns, owned = model.columns, model.tasks.columns.words.tolist()
    used = {code for own in owned for code in own or ()}
    every = [] if None in owned else sorted({code for texts in columns.labels for code in texts})
    lowest = min([0, *every])
    new = {code: lowest - 1 - i for i, code in enumerate(every) if code >= 0 and code not in used}

    def recoded(j: int, values: Any) -> Any:
        return (
            np.vectorize(lambda x: new.get(x, x))(values).tolist() if columns.labels[j] else values
        )

    def remapped(features: FeatureMap) -> Any:
        if isinstance(features, PerAction):
            return replace(features, rest=remapped(features.rest))
        if isinstance(features, OneHot | Network):
            return replace(features, levels=[recoded(*x) for x in enumerate(features.levels)])
        return features

    memory = model.memory
    if memory:
        words = {
            j: {x: text for x, text in texts.items() if x in used}
            for j, texts in memory.words.items()
        }
        memory = replace(memory, words=words)
    target = model.target
    if target and target.support and new:
        support = target.support._replace(network=remapped(target.support.network))
        target = replace(target, support=support, probes=None)
    return replace(
        model,
        target=target,
        memory=memory,
        features=remapped(model.features),
        columns=replace(
            columns,
            labels=[
                {new.get(code, code): text * (code in used) for code, text in texts.items()}
                for texts in columns.labels
            ],
            ranges=[recoded(*x) for x in enumerate(columns.ranges)],
            seen=[x and recoded(j, x) for j, x in enumerate(columns.seen)],
        ),
    )

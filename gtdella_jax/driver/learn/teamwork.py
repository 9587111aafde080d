"""What hosts must agree on: the columns of all their logs, and which host has each task."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gtdella_jax.core.learners.shrinkage import Shrinkage
from gtdella_jax.driver.learn.libraries.shrinkage import deal
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.census import MAX_LEVELS
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime import hosts
from gtdella_jax.errors import LogsError

_SAMPLE_ROWS = 2**13


def have_same_logs(logs: Logs) -> bool:
    """Whether every host was given all the rows."""
    return hosts.agree((list(logs.census.tasks), logs.census.digest))


def surveyed(logs: Logs) -> Logs:
    """This host's logs, with a census of the columns of all the hosts'.

    Each column's sample is sorted before it is sent, so that no state leaves its host.
    """
    if hosts.count() == 1:
        return logs
    hosts.require_same((logs.obs_dim, logs.obs_names, sorted(logs.labels)), "observation columns")
    census, rows = logs.census, sum(hosts.gather(logs.rows))
    count = max(min(_SAMPLE_ROWS, rows) * logs.rows // rows, 1)
    quantiles = np.quantile(
        census.sample, (np.arange(count) + 0.5) / count, 0, method="inverted_cdf"
    )
    levels = [None if x is None else x.tolist() for x in census.levels]
    words = [[j, *item] for j, texts in logs.labels.items() for item in texts.items()]
    own = quantiles.tolist(), census.low.tolist(), census.high.tolist(), levels, words
    samples, lows, highs, all_levels, all_words = zip(*hosts.gather(own), strict=True)
    merged = [
        None if None in x else np.unique(np.concatenate(x)) for x in zip(*all_levels, strict=True)
    ]
    labels: dict[int, dict[float, str]] = {}
    for j, number, text in (word for words in all_words for word in words):
        labels.setdefault(j, {}).setdefault(number, text)
    census = census._replace(
        rows=rows,
        low=np.min(lows, 0),
        high=np.max(highs, 0),
        levels=[x if x is not None and len(x) <= MAX_LEVELS else None for x in merged],
        sample=np.concatenate(samples),
    )
    return replace(logs, census=census, labels=labels, noted=logs.excerpt)


def owned(model: Model, logs: Logs) -> set[str]:
    """This host's tasks. Each goes to a host that has both its earlier sums and its new rows."""
    holders, givers = (
        _hosts_by_task(names)
        for names in ({**model.tasks.index, **model.clocks}, {**logs.census.tasks, **logs.clocks})
    )
    same, found = have_same_logs(logs), set()
    for i, name in enumerate({**holders, **givers}):
        held, given = holders.get(name, []), givers.get(name, [])
        if given[1:] and not same:
            raise LogsError(
                f"task {name!r} has rows on hosts {given[0]} and {given[1]}; give each task's "
                f"rows to one host"
            )
        able = [host for host in held or given if host in (given or held)]
        if not able:
            raise LogsError(
                f"task {name!r} is in the model of host {held[0]}, so give its rows to that host"
            )
        found |= {name} if able[i % len(able)] == hosts.index() else set()
    return found


def share(model: Model, names: list[str]) -> list[str]:
    """This host's part of tasks that all have. The values are then those of one host."""
    if isinstance(model.method, Shrinkage):
        return [name for batch in deal(names)[hosts.index() :: hosts.count()] for name in batch]
    each = math.ceil(len(names) / hosts.count())
    return names[hosts.index() * each : (hosts.index() + 1) * each]


def keeping(model: Model, names: Collection[str]) -> Model:
    """The library, with only these of its tasks."""
    if all(name in names for name in (*model.tasks, *model.clocks)):
        return model
    tasks = model.emptied.tasks.copy([x for x in model.tasks if x in names], model.tasks)
    clocks = {x: clock for x, clock in model.clocks.items() if x in names}
    ends = {x: end for x, end in model.ends.items() if x in names}
    memory = model.memory and model.memory.only(names)
    return replace(model, tasks=tasks, clocks=clocks, ends=ends, memory=memory)


def _hosts_by_task(names: Collection[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for host, own in enumerate(hosts.gather(list(names))):
        for name in own:
            found.setdefault(name, []).append(host)
    return found

"""Rows that come again with other numbers, which replace those that the memory still has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from gtdella_jax.driver.logs import Logs, Rows
from gtdella_jax.driver.logs.steps import Steps, pick
from gtdella_jax.driver.model.memory import Memory
from gtdella_jax.driver.model.model import Model


class Corrections(NamedTuple):
    """The memory with the corrections; and by task, the rows that were `compared` and `replaced`.

    `gross` says whether a reward that dwarfed the others was among them.
    """

    memory: Memory | None
    compared: dict[str, int]
    replaced: dict[str, int]
    gross: bool


UNCORRECTED = Corrections(None, {}, {}, False)


def corrections(model: Model, logs: Logs) -> Corrections:
    """From the logs as they were given, whose times tell which rows are the same."""
    memory, timing = model.memory, logs.timing
    found = Corrections(memory, {}, {}, False)
    if not (memory and timing):
        return found
    tasks, names = dict(memory.tasks), timing.timeline.names
    known = {
        name: model.clocks[name].last for name in names if name in tasks and name in model.clocks
    }
    latest = np.array(
        [
            known[x]["time"] if x in known and tasks[x].rows.time is not None else -np.inf
            for x in names
        ]
    )
    for table in timing.timeline.tables if known else ():
        again = pick(table, table.time <= latest[table.task])
        for number in np.unique(again.task).tolist():
            name, own = names[number], pick(again, again.task == number)
            old = tasks[name].rows
            new, compared, replaced = _corrected(old, own, known[name])
            found.compared[name] = found.compared.get(name, 0) + compared
            if replaced:
                tasks[name] = tasks[name]._replace(rows=new)
                found.replaced[name] = found.replaced.get(name, 0) + replaced
                peak = 2 * model.tasks.columns.peak[model.tasks.index[name]]
                found = found._replace(
                    gross=found.gross or (np.abs(old.reward[old.reward != new.reward]) > peak).any()
                )
    return found._replace(memory=replace(memory, tasks=tasks)) if found.replaced else found


def _corrected(old: Rows, given: Steps, last: Mapping) -> tuple[Rows, int, int]:
    """The rows with the given ones in place of those of the same time; and the two counts."""
    times, first, counts = np.unique(old.time, return_index=True, return_counts=True)  # type: ignore[call-overload]
    at = np.searchsorted(times, given.time).clip(0, len(times) - 1)  # type: ignore[arg-type]
    # Episodes that run side by side share their times. And a row that lacks a value, or that ends
    # otherwise than before, would change which rows there are.
    whole = ~np.isnan(given.obs).any(1)
    same = (times[at] == given.time) & (counts[at] == 1) & whole & ~np.isnan(given.reward)
    same &= (given.terminated == old.terminated[first[at]]) | old.terminated[first[at]]
    places, own, new = first[at[same]], pick(given, same), jax.tree.map(np.array, old)
    new.obs[places], new.reward[places], new.ratio[places] = own.obs, own.reward, own.ratio
    if own.next_obs is None:
        new.next_obs[places[old.follows[places] & (places > 0)] - 1] = own.obs[
            old.follows[places] & (places > 0)
        ]
        new.next_obs[places[old.terminated[places]]] = own.obs[old.terminated[places]]
        # The last row is only the successor of the one before it.
        if (latest := whole & (given.time == last["time"])).any() and (
            old.next_obs[-1] == last["obs"]
        ).all():
            [new.next_obs[-1]] = given.obs[latest][:1]
    else:
        new.next_obs[places] = np.where(np.isnan(own.next_obs), old.next_obs[places], own.next_obs)
    differs = (new.obs != old.obs).any(1) | (new.reward != old.reward) | (new.ratio != old.ratio)
    ahead = (new.next_obs != old.next_obs).any(1)
    differs |= ahead & (own.next_obs is not None)
    return new, len(places), max(int(differs.sum()), int(ahead.any()))

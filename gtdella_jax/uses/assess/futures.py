"""Cutting logs at a moment, and the returns that followed it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs import Logs, Rows, parts
from gtdella_jax.driver.logs.returns import onward

# A task is asked about at most this many states after a moment, and their returns are followed
# for at most this many more.
AHEAD, _FOLLOWED = 300, 3000
# A return counts if the logs hold this share of its weight.
_OBSERVED = 0.95


class Future(NamedTuple):
    """A task's states, their places among its rows, and the returns that followed them."""

    obs: np.ndarray
    places: np.ndarray
    returns: np.ndarray
    on_policy: bool


def runs_to_failure(logs: Logs) -> bool:
    """Whether most tasks are one undiscounted episode, so that only their last rows show an end."""
    tasks = logs.census.tasks.values()
    if np.mean([task.gamma == 1 and task.endings > 0 for task in tasks]) <= 0.5:
        return False
    return sum(task.endings for task in tasks) <= len(tasks)


def rows_before(logs: Logs, share: float, by_time: bool) -> dict[str, int]:
    """How many of each task's rows come before the moment at this share of the logs."""
    if not by_time:
        return {name: int(share * task.visit.rows) for name, task in logs.census.tasks.items()}
    stride = logs.rows // 10**5 + 1
    moment = np.quantile(np.concatenate([np.asarray(x.rows.time)[::stride] for x in logs]), share)
    found, passed = dict.fromkeys(logs.census.tasks, 0), set[str]()
    for chunk in logs:
        for name, span in (item for item in chunk.spans() if item[0] not in passed):
            later = np.asarray(chunk.rows.time)[span] >= moment
            found[name] += int(later.argmax()) if later.any() else len(later)
            passed |= {name} if later.any() else set()
    return found


def after(logs: Logs, starts: Mapping[str, int], ahead: int) -> dict[str, Future]:
    """The future of each task that has one, from these rows on."""
    gamma = max(task.gamma for task in logs.census.tasks.values())
    length = ahead + int(min(4 / max(1 - gamma, 1e-9), _FOLLOWED))
    spans = {name: [parts.Span(name, start, start + length)] for name, start in starts.items()}
    later = parts.by_task(parts.select(logs, spans))
    found = {name: _future(rows, starts[name], ahead) for name, rows in later.items()}
    return {name: future for name, future in found.items() if len(future.returns)}


def _future(rows: Rows, start: int, ahead: int) -> Future:
    """Returns are weighted by each decision's ratio, and scaled up for what is unseen."""
    returns = onward(rows, rows.ratio * rows.reward, rows.ratio)[:ahead]
    observed = onward(rows, 1 - rows.discount)[:ahead]
    kept = np.flatnonzero(observed >= _OBSERVED)
    return Future(
        rows.obs[kept], start + kept, returns[kept] / observed[kept], bool((rows.ratio == 1).all())
    )

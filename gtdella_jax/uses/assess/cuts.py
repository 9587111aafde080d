"""The one way to cut logs into a past and a future, and the returns that followed the cut.

`backtest`, `evaluate`, the bench's logged domains and the valuing of policies all use it.
"""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs import Logs, Rows, parts
from gtdella_jax.driver.logs.returns import onward
from gtdella_jax.driver.logs.steps import pick
from gtdella_jax.errors import SettingError

# Moments lie in this part of the logs.
FIRST, LAST = 0.5, 0.8
# A task is asked about at most this many states after a cut, and their returns are followed
# for at most this many more.
_AHEAD, _FOLLOWED = 300, 3000
# A return counts if the logs hold this share of its weight.
OBSERVED = 0.95
# An episode that was cut short goes on through at most this many others.
_SPLICES = 20


class Future(NamedTuple):
    """A task's states, their places among its rows, and the returns that followed them."""

    obs: np.ndarray
    places: np.ndarray
    returns: np.ndarray
    on_policy: bool
    times: np.ndarray | None


@dataclass(frozen=True)
class Cut:
    """Logs, and how many of each task's rows come before the cut, which may be at one `time`."""

    logs: Logs
    stops: Mapping[str, int]
    time: float | None = None

    @classmethod
    def at(cls, logs: Logs, share: float) -> "Cut":
        """The moment at this share of the logs. It is one time for all the tasks, if it can be."""
        if not logs.clocks or runs_to_failure(logs):
            return cls(logs, {name: int(share * n) for name, n in lengths(logs).items()})
        stride = logs.rows // 10**5 + 1
        moment = np.quantile(
            np.concatenate([np.asarray(x.rows.time)[::stride] for x in logs]),
            share,
            method="higher",
        )
        stops, passed = dict.fromkeys(logs.census.tasks, 0), set[str]()
        for chunk in logs:
            for name, span in (item for item in chunk.spans() if item[0] not in passed):
                later = np.asarray(chunk.rows.time)[span] >= moment
                stops[name] += int(later.argmax()) if later.any() else len(later)
                passed |= {name} if later.any() else set()
        return cls(logs, stops, float(moment))

    @classmethod
    def holding_out(
        cls, logs: Logs, share: float, fewest: int, among: Mapping[str, int] | None = None
    ) -> "Cut":
        """Each task's last `share` of rows, or of its last `among`, if that is not too few."""
        if not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
            raise SettingError(f"holdout must be between 0 and 1, not {share!r}")
        whole = lengths(logs)
        held = {name: int(share * n) for name, n in {**whole, **(among or {})}.items()}
        return cls(logs, {x: n - held[x] * (held[x] >= fewest) for x, n in whole.items()})

    @property
    def held(self) -> dict[str, tuple[int, int]]:
        """Where the later rows are, for each task that has any."""
        return {x: (self.stops[x], n) for x, n in lengths(self.logs).items() if self.stops[x] < n}

    @property
    def ahead(self) -> int:
        """How many states after the cut each task is asked about."""
        share = 1 / 2 if runs_to_failure(self.logs) else 1 / 5
        return int(np.clip(share * np.median(list(lengths(self.logs).values())), 10, _AHEAD))

    def earlier(self, names: Iterable[str], most: int | None = None) -> dict[str, tuple[int, int]]:
        """Where these tasks' rows before the cut are, or only so many of the latest."""
        stops = {name: self.stops[name] for name in names}
        return {name: (max(stop - (most or stop), 0), stop) for name, stop in stops.items()}

    def futures(self, names: Iterable[str]) -> dict[str, Future]:
        """That of each of these tasks that has one."""
        tasks, ahead = self.logs.census.tasks.values(), self.ahead
        length = ahead + int(min(4 / max(1 - max(x.gamma for x in tasks), 1e-9), _FOLLOWED))
        spans = {name: (self.stops[name], self.stops[name] + length) for name in names}
        episodic, found = any(task.endings for task in tasks), {}
        for name, rows in parts.by_task(parts.between(self.logs, spans)).items():
            returns, observed = (x[:ahead] for x in _returns(rows, episodic))
            if len(kept := np.flatnonzero(observed >= OBSERVED)):
                places, scaled = self.stops[name] + kept, returns[kept] / observed[kept]
                obs, times = pick((rows.obs, rows.time), kept)
                found[name] = Future(obs, places, scaled, bool((rows.ratio == 1).all()), times)
        return found


def require_logged_policy(settings: Mapping[str, object]) -> None:
    """Refuse `fit`'s policy, for what follows a cut is what the logged one earned."""
    if settings.get("policy") is not None:
        raise SettingError(
            "the logs show no returns of another policy to score its values on; to compare it with "
            "the logged one, use rank_policies or gtdella rank"
        )


def lengths(logs: Logs) -> dict[str, int]:
    """Each task's number of transitions."""
    return {name: task.visit.rows for name, task in logs.census.tasks.items()}


def runs_to_failure(logs: Logs) -> bool:
    """Whether most tasks are one undiscounted episode, so that only their last rows show an end."""
    tasks = logs.census.tasks.values()
    if np.mean([task.gamma == 1 and task.endings > 0 for task in tasks]) <= 0.5:
        return False
    return sum(task.endings for task in tasks) <= len(tasks)


def _returns(rows: Rows, episodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's return, weighted by each decision's ratio; and the share of it that was seen.

    Where episodes end, leaving out those that were cut short would favour the others. So they go on
    from the most similar state of another episode.
    """
    reward, ending = rows.reward.copy(), 1 - rows.discount
    cuts, others = _splices(rows) if episodic else (np.zeros(0, int),) * 2
    for _ in range(1 + _SPLICES * bool(len(cuts))):
        returns, observed = onward(rows, rows.ratio * reward, rows.ratio), onward(rows, ending)
        reward[cuts] = rows.reward[cuts] + rows.discount[cuts] * returns[others]
        ending[cuts] = 1 - rows.discount[cuts] * (1 - observed[others])
    return returns, observed


def _splices(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which trajectories were cut short, and for each the row to go on from."""
    from scipy.spatial import distance  # here, for it is slow to import

    firsts = np.flatnonzero(~np.append(False, rows.follows[1:]))
    owners = np.searchsorted(firsts, np.arange(len(rows.obs)), "right") - 1
    ages, lasts = np.arange(len(owners)) - firsts[owners], np.append(firsts[1:], len(owners)) - 1
    # States late in an episode would soon be cut short again. Lone transitions show no return.
    cuts, early = lasts[rows.discount[lasts] > 0], np.flatnonzero(2 * ages < ages.max())
    if not (len(firsts) > 1 and len(cuts) and len(early)):
        return cuts[:0], cuts[:0]
    scale = nonzero(rows.obs.std(0))
    apart = distance.cdist(rows.next_obs[cuts] / scale, rows.obs[early] / scale)
    apart[owners[cuts, None] == owners[early]] = np.inf
    # Equal states are taken in turn, so that one episode's luck is not copied to all the others.
    apart += 1e-9 * np.random.default_rng(0).random(apart.shape)
    return cuts, early[apart.argmin(1)]

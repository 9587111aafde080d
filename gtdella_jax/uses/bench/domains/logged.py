"""Logs as a domain, scored against the returns that followed a moment, as in a backtest."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.features.base import apply
from gtdella_jax.core.numerics import take
from gtdella_jax.driver.learn.features import choose
from gtdella_jax.driver.logs import Logs, parts
from gtdella_jax.driver.runtime.batching import in_runs, stacked
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.assess import cuts
from gtdella_jax.uses.assess.cuts import FIRST, LAST, Cut
from gtdella_jax.uses.bench.domains.trial import Domain, Sizes, Trial, as_task, without_moments
from gtdella_jax.uses.bench.fingerprints import fingerprint


@dataclass(frozen=True, eq=False)
class Logged(Domain):
    """A seed picks a moment, and the tasks that are new then: a third of them at most.

    With no training tasks, all may be new. Tuning sees only what comes before every moment.
    """

    logs: Logs
    latest = True

    def about(self) -> dict[str, Any]:
        logs = self.logs
        if cuts.runs_to_failure(logs):
            raise LogsError(
                "logs that run to failure cannot be cut for tuning; use backtest on them"
            )
        tasks = [(name, task.gamma, task.visit.rows) for name, task in logs.census.tasks.items()]
        return {"transitions": logs.rows, "content": fingerprint((logs.census.digest, tasks))}

    def width(self) -> int:
        return self._features.size(self.logs.obs_dim)

    def draw(self, sizes: Sizes, seed: int, tuning: bool, revisit: bool) -> Trial:
        logs, rng = self._early if tuning else self.logs, np.random.default_rng([seed, tuning])
        first, last = (Cut.at(logs, share) for share in (FIRST, LAST))
        cut, extents = Cut.at(logs, rng.uniform(FIRST, LAST)), logs.census.tasks
        names = rng.permutation([x for x in last.held if first.stops[x]]).tolist()
        if len(names) < 2:
            raise LogsError("a comparison needs two tasks whose rows span most of the logs")
        count = min(sizes.test_tasks, max(len(names) // (3 if sizes.train_tasks else 1), 1))
        new, old = names[:count], names[count:][: sizes.train_tasks]
        later, ahead = cut.futures(new + old), cut.ahead
        if not later.keys() & set(new):
            raise LogsError("no trajectory goes on long enough to show its return")
        features = functools.partial(in_runs, apply, self._features)

        def drawn(tasks: list[str], most: int) -> tuple[Any, Any]:
            past, found = parts.by_task(parts.between(logs, cut.earlier(tasks, most))), []
            for name in tasks:
                rows, future = past[name], later.get(name)
                asked = np.resize(future.obs if future else rows.obs, (ahead, logs.obs_dim))
                returns = future.returns if future else np.zeros(0)
                task = as_task(
                    rows,
                    min(most, max(last.stops.values())),
                    asked,
                    features,
                    extents[name].gamma,
                    rng.integers(2**30),
                )
                plain: dict[str, Any] = {
                    x: self._numeric(getattr(task, x)) for x in ("obs", "next_obs", "asked")
                }
                known = 1.0 * (np.arange(ahead) < len(returns))
                # One return from each state cannot show how far it is from the true value.
                truth = without_moments(
                    np.resize(returns, ahead), np.nan * known, known, self.width()
                )
                found.append((task._replace(**plain), truth))
            return stacked(found)

        old_tasks, old_truth = drawn(old, sizes.train_rows) if old else (None, None)
        return Trial.of(
            old_tasks, *drawn(new, sizes.rows), take(old_truth, np.s_[:count]) if revisit else None
        )

    @functools.cached_property
    def _early(self) -> Logs:
        cut = Cut.at(self.logs, FIRST)
        return parts.between(self.logs, cut.earlier(cut.stops))

    @functools.cached_property
    def _features(self) -> FeatureMap:
        return choose(None, self.logs)

    def _numeric(self, obs: np.ndarray) -> np.ndarray:
        """States with an indicator for each word, in place of the columns that hold words."""
        columns, levels = self.logs.categories, self.logs.census.levels
        words = [obs[:, j, None] == np.array(levels[j]) for j in columns]
        return np.hstack([np.delete(obs, columns, 1), *words])

"""Would the values have been right? They are learned from the past, and set against the future."""

import functools
import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gtdella_jax.core import td
from gtdella_jax.core.features import FeatureMap
from gtdella_jax.driver.learn import Paper, adapt, fit, vetting
from gtdella_jax.driver.learn.features import choose, is_network
from gtdella_jax.driver.logs import Logs, parts, require_logs
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.model.query import features_at, intervals, values_at
from gtdella_jax.errors import LogsError, Notice, SettingError
from gtdella_jax.uses.assess import futures
from gtdella_jax.uses.assess.baselines import solutions, summed
from gtdella_jax.uses.assess.scoring import Backtest, Case, scored

_FIRST, _LAST = 0.5, 0.8
_MOST_TASKS = 300


def backtest(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    moments: int = 3,
    new_rows: Sequence[int] = (25, 100, 400),
    **settings: Any,
) -> Backtest:
    """Cut the logs at several moments, fit on the past, and score on the returns that followed.

    At each moment a different third of the tasks is left out of the fit. Those are then given only
    their latest `new_rows`, as new tasks. `features` and `settings` are as for `fit`.
    """
    require_logs(logs)
    if not (isinstance(moments, numbers.Integral) and 1 <= moments <= 100):
        raise SettingError(f"moments must be a whole number from 1 to 100, not {moments!r}")
    if not all(isinstance(x, numbers.Integral) and x > 0 for x in new_rows):
        raise SettingError(f"new_rows must be whole numbers of 1 or more, not {new_rows!r}")
    names = np.random.default_rng(0).permutation(list(logs.census.tasks)).tolist()
    lengths = np.array([logs.census.tasks[name].visit.rows for name in names])
    vetting.usual_peaks(logs, names, 0 * lengths, lengths)
    cases: list[Case] = []
    with warnings.catch_warnings(action="ignore", category=Notice):
        for i, share in enumerate(np.linspace(_FIRST, _LAST, moments) if moments > 1 else [_LAST]):
            moment = _Moment(logs, share, names, set(names[i % 3 :: 3] if len(names) > 2 else ()))
            cases += moment.cases(features, sorted(set(new_rows)), settings)
    if not cases:
        raise LogsError(
            "no trajectory goes on long enough to show its return; for lone transitions or short "
            "runs, use evaluate"
        )
    return scored(cases)


class _Moment:
    """One cut of the logs, at which the tasks in `new` are left out of the fit."""

    def __init__(self, logs: Logs, share: float, names: list[str], new: set[str]) -> None:
        lengths = {name: task.visit.rows for name, task in logs.census.tasks.items()}
        whole = futures.runs_to_failure(logs)
        before = futures.rows_before(logs, share, bool(logs.clocks) and not whole)
        # Machines that failed are the past of those that are still running.
        given = lengths if whole else before
        self._logs, self._past = logs, {x: given[x] for x in lengths if given[x] and x not in new}
        # A task that begins after the moment is new too, and is asked at its middle.
        self._starts = {
            x: given[x] if x in self._past else before[x] or lengths[x] // 2 for x in names
        }
        asked = [name for name in names if 0 < self._starts[name] < lengths[name]][:_MOST_TASKS]
        ahead = int(
            np.clip(np.median(list(lengths.values())) / (2 if whole else 5), 10, futures.AHEAD)
        )
        self._futures = futures.after(logs, {name: self._starts[name] for name in asked}, ahead)

    def cases(self, features: Any, budgets: list[int], settings: dict[str, Any]) -> Iterator[Case]:
        """Known tasks, then the new ones with each budget and with all their past."""
        if not (self._futures and self._past):
            return
        trained = {name: (0, stop) for name, stop in self._past.items()}
        model = fit(past := self._selected(trained), features, **settings)
        levels = _levels(past, None)
        # A machine that has not ended has, on average, half a life left.
        usual = float(np.mean(list(levels.values()))) / 2
        with model.compute.scope():
            fixed = choose(None, past) if is_network(model.features) else model.features
        plain = Model.empty(fixed, model.columns, Paper(), model.compute, 0.0)
        sums = {name: own for name, [own] in summed(plain, self._logs, trained).items()}
        pool = functools.reduce(
            td.merge, (sums[x] for x in sums if not model.tasks[x].status.failed)
        )
        for name in (name for name in trained if name in self._futures):
            yield from self._case(name, "known", model, plain, sums[name], pool, levels[name])
        if not (new := {x: self._starts[x] for x in self._futures if x not in trained}):
            return
        length = np.median(list(new.values()))
        for rows in [*(rows for rows in budgets if rows < length), None]:
            spans = {name: (max(stop - (rows or stop), 0), stop) for name, stop in new.items()}
            adapted = adapt(model, given := self._selected(spans))
            levels = _levels(given, usual)
            for name, [own] in summed(plain, self._logs, spans).items():
                yield from self._case(name, rows or "all", adapted, plain, own, pool, levels[name])

    def _selected(self, spans: dict[str, tuple[int, int]]) -> Logs:
        return parts.select(self._logs, {x: [parts.Span(x, *span)] for x, span in spans.items()})

    def _case(
        self,
        name: str,
        rows: int | str,
        model: Model,
        plain: Model,
        own: td.Moments,
        pool: td.Moments,
        level: float,
    ) -> Iterator[Case]:
        if model.tasks[name].status.failed:
            return
        future = self._futures[name]
        if model.has_prior and future.on_policy:
            value, low, high = intervals(model, name, future.obs, 0.9, False)[1]
        else:
            value = values_at(model, name, future.obs, False)
            low = high = np.full(len(value), np.nan)
        # The weights of a value of 1 everywhere, or as near as these features come.
        one = np.linalg.lstsq(pool.sum_c, pool.sum_phi)[0]
        with model.compute.scope():
            phi = np.concatenate(list(features_at(plain, name, future.obs)))
        pooled, *alone = np.array(solutions(own, pool, level * one)) @ phi.T
        yield Case(
            name,
            rows,
            future.places,
            future.returns,
            value,
            low,
            high,
            level,
            pooled,
            np.array(alone),
        )


def _levels(logs: Logs, usual: float | None) -> dict[str, float]:
    """The one value that suits each task's rows. Undiscounted ones with no end get the `usual`."""
    totals: dict[str, np.ndarray] = {}
    for chunk in logs:
        rows = chunk.rows
        terms = rows.ratio * np.stack([rows.reward, 1 - rows.discount])
        for name, span in chunk.spans():
            totals[name] = totals.get(name, 0) + terms[:, span].sum(1)
    if usual is None:
        usual = float(np.divide(*sum(totals.values())))  # type: ignore[misc]
    return {name: reward / ends if ends else usual for name, (reward, ends) in totals.items()}

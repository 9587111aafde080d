"""Would the values have been right? They are learned from the past, and set against the future."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.driver.learn import Paper, adapt, fit, histories, vetting
from gtdella_jax.driver.learn.features import choose, is_network
from gtdella_jax.driver.logs import Logs, parts, require_logs, times
from gtdella_jax.driver.logs.times import written
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.model.query import Interval, features_at, intervals, values_at
from gtdella_jax.errors import LogsError, Notice, require_whole
from gtdella_jax.uses.assess import cuts, pasts
from gtdella_jax.uses.assess.baselines import Baselines, Spans
from gtdella_jax.uses.assess.cuts import Cut
from gtdella_jax.uses.assess.scoring import Backtest, Case, scored

_MOST_TASKS, _TRIAL_ROWS = 300, 2000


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

    Args:
        moments: How many times to cut the logs and fit.
        new_rows: The numbers of rows that new tasks are given.
    """
    require_logs(logs)
    cuts.require_logged_policy(settings)
    require_whole("moments", moments, 1, 100)
    for rows in new_rows:
        require_whole("each of new_rows", rows)
    names = np.random.default_rng(0).permutation(list(logs.census.tasks)).tolist()
    lengths = np.array([*map(cuts.lengths(logs).get, names)])
    vetting.usual_peaks(logs, names, 0 * lengths, lengths)
    cases, made = list[Case](), list[Cut]()
    with warnings.catch_warnings(action="ignore", category=Notice):
        shares = np.linspace(cuts.FIRST, cuts.LAST, moments) if moments > 1 else [cuts.LAST]
        for i, share in enumerate(shares):
            new = set(names[i % 3 :: 3] if len(names) > 2 else ())
            learn = functools.partial(fit, features=features, **settings)
            made.append(Cut.at(logs, share))
            cases += _cases(made[-1], names, new, sorted(set(new_rows)), learn)
    if not cases:
        raise LogsError(
            "no trajectory goes on long enough to show its return; for lone transitions or short "
            "runs, use evaluate"
        )
    return scored(cases, _cuts_in_words(made, list(shares)))


def _cuts_in_words(made: list[Cut], shares: list[float]) -> str:
    if made[0].time is None:
        return f"Each task was cut at {', '.join(f'{x:.0%}' for x in shares)} of its rows."
    when = written([_moment(cut.logs, cut.time) for cut in made])
    return f"The logs were cut at {'; '.join(when)}."


def _moment(logs: Logs, time: Any) -> datetime | float:
    return times.moment(time, logs.manner.dated, logs.manner.offset)


def _cases(
    moment: Cut, names: list[str], new: set[str], budgets: list[int], learn: Callable[[Logs], Model]
) -> Iterator[Case]:
    """Known tasks; then the `new`, which the fit leaves out, with each budget and with all."""
    logs, lengths = moment.logs, cuts.lengths(moment.logs)
    # Machines that failed are the past of those that are still running.
    given = lengths if cuts.runs_to_failure(logs) else moment.stops
    known = {x: given[x] for x in lengths if given[x] and x not in new}
    # A task that begins after the moment is new too, and is asked at its middle.
    cut = Cut(logs, {x: moment.stops[x] or n // 2 for x, n in lengths.items()} | known)
    futures = cut.futures([x for x in names if 0 < cut.stops[x] < lengths[x]][:_MOST_TASKS])
    if not (futures and known):
        return

    model = learn(past := parts.between(logs, cut.earlier(known)))
    with model.compute.scope():
        fixed = (
            choose(None, past) if is_network(model.features) or model.history else model.features
        )
    plain = Model.empty(fixed, model.inputs, Paper(), model.compute, 0.0)
    sound = [x for x in known if not model.tasks[x].status.failed]
    others, history = Baselines(plain, logs, cut.earlier(sound)), model.history
    history = history or histories.chosen(past)
    recent = cut.earlier(sound[:_MOST_TASKS], _TRIAL_ROWS)
    trial = None if model.history else pasts.Trial(model, pasts.remembered(logs, history, recent))

    def asked(model: Model, given: Spans, rows: int | str) -> Iterator[Case]:
        """A task's history begins with the rows that it was `given`."""
        names = [x for x in given if x in futures and not model.tasks[x].status.failed]
        spans = {x: (given[x][0], futures[x].places[-1] + 1) for x in names}
        for name, own in pasts.remembered(logs, history, spans).items():
            future = futures[name]
            places = future.places - given[name][0]
            with model.compute.scope():
                phi = np.concatenate([*features_at(plain, name, future.obs)])
            pooled, *alone = others.weights(name) @ phi.T
            ours = _answers(model, name, own.obs[places, : model.obs_dim], future.on_policy)
            yield Case(
                name,
                rows,
                future.places,
                future.returns,
                *ours,
                constant=others.level(name),
                pooled=pooled,
                alone=np.array(alone),
                naive=pasts.naive(history, own, places, logs.census.tasks[name].gamma),
                with_history=trial.corrected(own.obs[places], ours.value) if trial else ours.value,
                times=[_moment(logs, x) for x in np.asarray(future.times)] if logs.clocks else None,
            )

    yield from asked(model, cut.earlier(known), "known")
    if newcomers := [x for x in futures if x not in known]:
        length = np.median([cut.stops[x] for x in newcomers])
        for rows in [*(rows for rows in budgets if rows < length), None]:
            others.give(spans := cut.earlier(newcomers, rows))
            yield from asked(adapt(model, parts.between(logs, spans)), spans, rows or "all")


def _answers(model: Model, name: str, states: np.ndarray, on_policy: bool) -> Interval:
    """The values, and the ends of the returns' 90% intervals where those mean anything."""
    if model.has_prior and on_policy:
        return intervals(model, name, states, 0.9, False)[1]
    value = values_at(model, name, states, False)
    return Interval(value, np.nan * value, np.nan * value)

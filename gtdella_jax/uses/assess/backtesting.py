"""Would the values have been right? They are learned from the past, and set against the future."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.driver.learn import Paper, adapt, fit, vetting
from gtdella_jax.driver.learn.features import choose, is_network
from gtdella_jax.driver.logs import Logs, parts, require_logs
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.model.query import Interval, features_at, intervals, values_at
from gtdella_jax.errors import LogsError, Notice, require_whole
from gtdella_jax.uses.assess import cuts
from gtdella_jax.uses.assess.baselines import Baselines
from gtdella_jax.uses.assess.cuts import Cut
from gtdella_jax.uses.assess.scoring import Backtest, Case, scored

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
    cases: list[Case] = []
    with warnings.catch_warnings(action="ignore", category=Notice):
        shares = np.linspace(cuts.FIRST, cuts.LAST, moments) if moments > 1 else [cuts.LAST]
        for i, share in enumerate(shares):
            new = set(names[i % 3 :: 3] if len(names) > 2 else ())
            learn = functools.partial(fit, features=features, **settings)
            cases += _cases(Cut.at(logs, share), names, new, sorted(set(new_rows)), learn)
    if not cases:
        raise LogsError(
            "no trajectory goes on long enough to show its return; for lone transitions or short "
            "runs, use evaluate"
        )
    return scored(cases)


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
        fixed = choose(None, past) if is_network(model.features) else model.features
    plain = Model.empty(fixed, model.columns, Paper(), model.compute, 0.0)
    others = Baselines(
        plain, logs, cut.earlier(x for x in known if not model.tasks[x].status.failed)
    )

    def asked(model: Model, names: Iterable[str], rows: int | str) -> Iterator[Case]:
        for name in (x for x in names if x in futures and not model.tasks[x].status.failed):
            obs, places, returns, _ = future = futures[name]
            with model.compute.scope():
                values = others.weights(name) @ np.concatenate([*features_at(plain, name, obs)]).T
            ours = _answers(model, name, future)
            yield Case(
                name, rows, places, returns, *ours, others.level(name), values[0], values[1:]
            )

    yield from asked(model, known, "known")
    if newcomers := [x for x in futures if x not in known]:
        length = np.median([cut.stops[x] for x in newcomers])
        for rows in [*(rows for rows in budgets if rows < length), None]:
            others.give(spans := cut.earlier(newcomers, rows))
            yield from asked(adapt(model, parts.between(logs, spans)), newcomers, rows or "all")


def _answers(model: Model, name: str, future: cuts.Future) -> Interval:
    """The values, and the ends of the returns' 90% intervals where those mean anything."""
    if model.has_prior and future.on_policy:
        return intervals(model, name, future.obs, 0.9, False)[1]
    value = values_at(model, name, future.obs, False)
    return Interval(value, np.nan * value, np.nan * value)

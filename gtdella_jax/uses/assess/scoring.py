"""A backtest's cases, summed up for a reader."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs.names import figure

# A new task has enough rows when its error is within this factor of what all its rows give.
_ENOUGH = 1.1
# Errors within this factor are called alike.
_ALIKE = 1.03
# History is advised if it takes this factor off the error, which is more than counts as alike.
_HELPS = 1.05


class Case(NamedTuple):
    """One task after one moment.

    Attributes:
        rows: "known" if it was in the fit. Otherwise the rows that it was given, or "all".
        places: Where its states are among its transitions.
        returns: What followed each.
        value, low, high: The model's values, and its 90% intervals for the returns.
        constant, pooled, alone: The baselines' values; the last has a row for each ridge.
        naive: The seasonal-naive baseline's, with a row for each cycle. See `pasts.naive`.
        with_history: The model's values after a quick correction by history, if it has none.
        times: Those of its states, if the logs have any.
    """

    task: str
    rows: int | str
    places: np.ndarray
    returns: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    constant: float
    pooled: np.ndarray
    alone: np.ndarray
    naive: np.ndarray
    with_history: np.ndarray
    times: list[datetime | float] | None


class Score(NamedTuple):
    """The cases with the same `rows`, or of one `task`. An error is the mean of their RMS errors.

    Attributes:
        error, bias: The model's, in the rewards' units. A positive bias is too high a value.
        coverage: The share of returns inside their 90% intervals; NaN with importance ratios.
        constant, alone, pooled, naive: The baselines' errors. The last is NaN where episodes end.
    """

    rows: int | str
    cases: int
    error: float
    bias: float
    coverage: float
    constant: float
    alone: float
    pooled: float
    task: str | None = None
    naive: float = np.nan

    @property
    def group(self) -> str:
        """`rows` in words."""
        names: dict[int | str, str] = {"known": "Known", "every": "Every task, with all its past"}
        return names.get(self.rows, f"New, with {self.rows} rows")


class Backtest(NamedTuple):
    """What `backtest` found.

    Attributes:
        verdict: In a sentence.
        scores: For known tasks, then for new ones with each number of rows.
        tasks: Each task's score with all its past, from the worst beside a constant to the best.
        rows_needed: The fewest rows tried that bring a new task within 10% of the error with all.
        overall: The score of every task with all its past, which the verdict gives.
        cuts: Where the logs were cut, in a sentence.
        advice: A sentence if history would help, and otherwise "".
    """

    verdict: str
    scores: list[Score]
    tasks: list[Score]
    rows_needed: int | None
    cases: list[Case]
    overall: Score
    cuts: str
    advice: str

    @property
    def few_rows(self) -> str:
        """`rows_needed` in a sentence, with how the intervals did there; "" if none were tried."""
        tried = {x.rows: x for x in self.scores if isinstance(x.rows, int)}
        if not self.rows_needed:
            return "A new task still gains over 10% from more rows than were tried." * bool(tried)
        share = tried[self.rows_needed].coverage
        held = f", and its 90% intervals held {share:.0%} of the returns" * (not np.isnan(share))
        return (
            f"With {self.rows_needed:,} rows, a new task is within 10% of its error with all{held}."
        )


def differ(first: float, second: float) -> bool:
    """Whether two errors are far enough apart to call one better."""
    return max(first, second) > _ALIKE * min(first, second)


def scored(cases: list[Case], cuts: str) -> Backtest:
    """Sum them up."""
    by_rows, by_task = dict[int | str, list[Case]](), dict[str, list[Case]]()
    for case in cases:
        by_rows.setdefault(case.rows, []).append(case)
        if isinstance(case.rows, str):
            by_task.setdefault(case.task, []).append(case)
    order: list[int | str] = ["known", *sorted(x for x in by_rows if isinstance(x, int)), "all"]
    scores = [_score(rows, by_rows[rows]) for rows in order if rows in by_rows]
    tasks = [_score("all", own)._replace(task=name) for name, own in by_task.items()]
    tasks.sort(key=lambda score: -score.error / nonzero(score.constant))
    enough = (
        x.rows for x in scores if isinstance(x.rows, int) and x.error <= _ENOUGH * scores[-1].error
    )
    whole = [case for own in by_task.values() for case in own]
    overall, needed = _score("every", whole), next(enough, None)
    advice = _advice(overall.error, _error(whole, "with_history").item())
    return Backtest(_verdict(overall), scores, tasks, needed, cases, overall, cuts, advice)


def _error(cases: list[Case], method: str) -> np.ndarray:
    """One for each of the method's variants."""
    errors = [np.sqrt(((getattr(x, method) - x.returns) ** 2).mean(-1)) for x in cases]
    # A later moment may have found more cycles. Where it has fewer, its longest stands for them.
    count = max(map(np.size, errors))
    return np.mean([np.pad(np.ravel(x), (0, count - x.size), "edge") for x in errors], 0)


def _advice(error: float, with_history: float) -> str:
    if not with_history * _HELPS < error:
        return ""
    return (
        f"History would help: a quick correction by each task's recent past took the error from "
        f"{figure(error)} to {figure(with_history)}. Fit with --history, or history=True in Python."
    )


def _score(rows: int | str, cases: list[Case]) -> Score:
    def error(method: str) -> float:
        return float(_error(cases, method).min())

    inside = [((x.low <= x.returns) & (x.returns <= x.high)).mean() + 0 * x.low[0] for x in cases]
    return Score(
        rows=rows,
        cases=len(cases),
        error=error("value"),
        bias=float(np.mean([(x.value - x.returns).mean() for x in cases])),
        coverage=float(np.mean(inside)),
        constant=error("constant"),
        alone=error("alone"),
        pooled=error("pooled"),
        naive=error("naive"),
    )


def _verdict(score: Score) -> str:
    names = {"constant": "a constant", "alone": "each task alone", "pooled": "all tasks pooled"}
    names |= {} if np.isnan(score.naive) else {"naive": "the seasonal naive"}
    best = min(names, key=lambda name: getattr(score, name))
    theirs, beside = getattr(score, best), "about the same as"
    if differ(score.error, theirs):
        beside = "better than" if score.error < theirs else "worse than"
    held = (
        ""
        if np.isnan(score.coverage)
        else f", and the 90% intervals held {score.coverage:.0%} of them"
    )
    return (
        f"Values missed the returns that followed by about {figure(score.error)}, which is "
        f"{beside} the best baseline ({names[best]}, {figure(theirs)}){held}."
    )

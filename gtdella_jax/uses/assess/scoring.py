"""A backtest's cases, summed up for a reader."""

from typing import NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs.names import figure

# A new task has enough rows when its error is within this factor of what all its rows give.
_ENOUGH = 1.1
# Errors within this factor are called alike.
_ALIKE = 1.03


class Case(NamedTuple):
    """One task after one moment.

    Attributes:
        rows: "known" if it was in the fit. Otherwise the rows that it was given, or "all".
        places: Where its states are among its transitions.
        returns: What followed each.
        value, low, high: The model's values, and its 90% intervals for the returns.
        constant, pooled, alone: The baselines' values; the last has a row for each ridge.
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


class Score(NamedTuple):
    """The cases with the same `rows`, or of one `task`. An error is the mean of their RMS errors.

    Attributes:
        error, bias: The model's, in the rewards' units. A positive bias is too high a value.
        coverage: The share of returns inside their 90% intervals; NaN with importance ratios.
        constant, alone, pooled: The baselines' errors.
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

    @property
    def group(self) -> str:
        """`rows` in words."""
        return "Known" if self.rows == "known" else f"New, with {self.rows} rows"


class Backtest(NamedTuple):
    """What `backtest` found.

    Attributes:
        verdict: In a sentence.
        scores: For known tasks, then for new ones with each number of rows.
        tasks: Each task's score with all its past, from the worst beside a constant to the best.
        rows_needed: The fewest rows tried that bring a new task within 10% of the error with all.
    """

    verdict: str
    scores: list[Score]
    tasks: list[Score]
    rows_needed: int | None
    cases: list[Case]


def differ(first: float, second: float) -> bool:
    """Whether two errors are far enough apart to call one better."""
    return max(first, second) > _ALIKE * min(first, second)


def scored(cases: list[Case]) -> Backtest:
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
    whole = _score("all", [case for own in by_task.values() for case in own])
    return Backtest(_verdict(whole), scores, tasks, next(enough, None), cases)


def _score(rows: int | str, cases: list[Case]) -> Score:
    def error(method: str) -> np.ndarray:
        return np.mean(
            [np.sqrt(((getattr(x, method) - x.returns) ** 2).mean(-1)) for x in cases], 0
        )

    inside = [((x.low <= x.returns) & (x.returns <= x.high)).mean() + 0 * x.low[0] for x in cases]
    return Score(
        rows=rows,
        cases=len(cases),
        error=float(error("value")),
        bias=float(np.mean([(x.value - x.returns).mean() for x in cases])),
        coverage=float(np.mean(inside)),
        constant=float(error("constant")),
        alone=float(error("alone").min()),
        pooled=float(error("pooled")),
    )


def _verdict(score: Score) -> str:
    names = {"constant": "a constant", "alone": "each task alone", "pooled": "all tasks pooled"}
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

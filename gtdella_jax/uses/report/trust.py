"""The part of the page that shows a backtest."""

import numpy as np

from gtdella_jax.uses.assess.scoring import Backtest, Case, Score
from gtdella_jax.uses.report.charts import Line, against, chart, figures
from gtdella_jax.uses.report.tables import number, table

_DOTS, _CHARTED = 1200, 3


def section(tested: Backtest) -> str:
    """Predicted against realised, the scores, and some tasks over time."""
    cases = [case for case in tested.cases if isinstance(case.rows, str)]
    values, returns = (
        np.concatenate([getattr(x, name) for x in cases]) for name in ("value", "returns")
    )
    some = np.random.default_rng(0).permutation(len(values))[:_DOTS]
    headings = "Tasks", "Error", "Bias", "In 90% interval", "Constant", "Alone", "Pooled", "Naive"
    latest, ranked = {case.task: case for case in cases}, [str(x.task) for x in tested.tasks]
    middle = len(ranked) // 2
    names = dict.fromkeys(ranked[:_CHARTED] + ranked[middle : middle + _CHARTED])
    return (
        f"<h2>Predicted against realised</h2><p>{tested.cuts} Each time, a model like this one was "
        "fitted on the past alone. An error is the RMS distance of values from the returns that "
        "followed. The last four columns are the errors of one value for each task, of LSTD for "
        "each task alone or for all pooled, and of repeating the rewards' last cycle or last "
        f"value. {tested.few_rows}</p>"
        f"{table(headings, map(_row, [tested.overall, *tested.scores]))}"
        "<p>Each dot is a state after a cut.</p>"
        f"{figures([], [against(values[some], returns[some])])}"
        "<h2>Tasks over time</h2><p>The three tasks that did worst beside a constant, then three "
        "usual ones. Each chart follows the scored states after the last cut. "
        "The first table has the other tasks too.</p>"
        + figures(
            ["Value, with its 90% interval", "Return that followed"],
            (_chart(latest[x]) for x in names),
        )
    )


def _row(score: Score) -> str:
    cells = number(score.error) + number(score.bias) + number(score.coverage, ".0%")
    others = map(number, (score.constant, score.alone, score.pooled, score.naive))
    return f"<tr><td>{score.group}{cells}{''.join(others)}"


def _chart(case: Case) -> str:
    band = (np.where(np.isnan(end), case.value, end) for end in (case.low, case.high))
    x = np.array(case.times or case.places)
    return chart(case.task, x, [Line(case.value, *band), Line(*[case.returns] * 3)])

"""The page's tables."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.logs.times import written
from gtdella_jax.driver.model import Latest, TaskSummary
from gtdella_jax.uses.assess.scoring import Backtest, Case
from gtdella_jax.uses.report.charts import COLOURS, name, text
from gtdella_jax.uses.sentences import between

SHOWN = 200
_POINTS = 60


def table(headings: Sequence[str], rows: Iterable[str]) -> str:
    """From headings and whole rows, both as HTML."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<div class="table"><table><thead><tr>{head}<tbody>{"".join(rows)}</table></div>'


def number(value: float, form: str = "", shown: str = "") -> str:
    """A cell that sorts by its value, and is blank if that is NaN."""
    shown = "" if np.isnan(value) else shown or (f"{value:{form}}" if form else figure(value))
    return f'<td data-number="{value:.6g}">{shown}'


def tasks(lines: Sequence[TaskSummary], present: Sequence[Latest], tested: Backtest | None) -> str:
    """Every task, with those that need attention first."""
    scores = {score.task: score for score in tested.tasks} if tested else {}
    latest = {x.task: x for x in tested.cases if isinstance(x.rows, str)} if tested else {}
    ranks = {task: rank for rank, task in enumerate(scores)}

    now, when = {x.task: x for x in present}, written([x.time for x in present])
    times = dict(zip(now, when, strict=True))

    def row(place: int, line: TaskSummary) -> str:
        note, own = line.concern, now[line.task]
        order = own.time.timestamp() if isinstance(own.time, datetime) else own.time
        cells = (
            f'<td data-number="{order or 0}">{times[line.task]}' * any(when)
            + number(own.value, shown=between(own.value))
            + number(own.high - own.low, shown=between(own.low, own.high))
            + number(own.return_high - own.return_low, shown=between(*own[-2:]))
            + number(line.rows, ",")
        )
        if score := scores.get(line.task):
            cells += number(score.error) + number(
                ratio := score.error / nonzero(score.constant), ".2f"
            )
            cells += f"<td>{_over_time(latest[line.task])}"
            note = note or "worse than a constant" * bool(ratio > 1.1)
        elif tested:
            cells += 2 * number(np.nan) + "<td>"
        hidden, whole = " hidden" * (place >= SHOWN), text(line.task)
        return f'<tr data-find="{whole} {note}"{hidden}><td>{name(line.task)}<td>{note}{cells}'

    headings = ["Task", "Note", *["As of"] * any(when), "Value now", "90% interval"]
    headings += ["90% of returns", "Rows"]
    headings += ["Error", "Over a constant's", "Over time"] if tested else []
    ranked = sorted(lines, key=lambda line: (not line.concern, ranks.get(line.task, len(ranks))))
    return table([f"<button>{x}</button>" for x in headings], map(row, range(len(ranked)), ranked))


def _over_time(case: Case) -> str:
    """Values and returns as two bare lines; Matplotlib would take too long for every task."""
    both = np.stack([case.value, case.returns])[:, :: -(-len(case.value) // _POINTS)]
    heights = 19 - 18 * (both - both.min()) / nonzero(np.ptp(both))
    places = np.linspace(0, 120, both.shape[1])
    points = (
        " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(places, own, strict=True)) for own in heights
    )
    lines = (
        f'<polyline stroke="{c}" points="{x}"/>' for c, x in zip(COLOURS, points, strict=False)
    )
    return f'<svg viewBox="0 0 120 20" preserveAspectRatio="none">{"".join(lines)}</svg>'

"""A model as one HTML page, which runs no script and loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gtdella_jax.logs import labels
from gtdella_jax.model import Model, Parameters, TaskSummary, on_model, query, summary
from gtdella_jax.report.charts import Line, chart, legend, text

_PLOTTED_TASKS = 6
_PLOTTED_COLUMNS = 12
_SHOWN_CODES = 8

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1080px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 .2em } p { max-width: 80ch } h1, figcaption, li { overflow-wrap: anywhere }
.table { overflow: auto; max-height: 48em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .7em; text-align: right; border-bottom: 1px solid #8883 }
th { position: sticky; top: 0; background: Canvas } td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; max-width: 22em; overflow: auto }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1em }
figure { margin: 0 } figcaption { text-align: center }
svg { width: 100%; height: auto } svg text { fill: currentColor }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.5em; list-style: none; padding: 0 }
.legend i { display: inline-block; width: 1.2em; height: .25em; margin: 0 .4em .25em 0 }
</style>"""


class _Slice(NamedTuple):
    """States along one column, with the others at their medians."""

    title: str
    x: np.ndarray
    labels: Sequence[str]
    states: np.ndarray


@on_model
def report(model: Model, title: str) -> str:
    """The page: values by task, poorly explained tasks, value plots, the basis and the codes."""
    lines = summary(model)
    sound = [line for line in lines if np.isfinite(line.mean_value)]
    found, slices = query.parameters(model, [line.task for line in sound]), list(_slices(model))
    return "\n".join(
        [
            f"{_HEAD}<title>{text(title)}</title><h1>{text(title)}</h1>",
            f"<p>{len(lines):,} tasks and {sum(line.rows for line in lines):,} transitions. "
            f"Features: {text(model.features)} (d = {model.d}). Method: {model.method.label}.</p>",
            _values(lines, sound),
            _strangers(sound),
            _value_plots(model, sound, slices),
            _library(model, found, slices),
        ]
    )


def _table(headings: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="table"><table><tr>{head}</tr>{body}</table></div>'


def _values(lines: Sequence[TaskSummary], sound: Sequence[TaskSummary]) -> str:
    ranked = sorted(sound, key=lambda line: line.mean_value)
    ends = Line(*np.array([(line.mean_value, line.low, line.high) for line in ranked]).T)
    spread = chart(
        "Tasks, from the lowest value to the highest", np.arange(len(ranked)) + 1, [ends]
    )

    def row(line: TaskSummary) -> str:
        cells = [
            text(line.task),
            f"{line.rows:,}",
            f"{line.gamma:g}",
            f"{line.mean_value:#.4g}",
            f"{line.low:#.4g} to {line.high:#.4g}" if np.isfinite(line.low) else "none",
            *(f"{share:.0%}" for share in line.shares),
            line.remark,
        ]
        return "".join(f"<td>{cell}</td>" for cell in cells)

    headings = "Task", "Rows", "γ", "Value", "90% interval", "Mean", "Basis", "Own", "Status"
    remarks = "".join(
        f"<p>{status.label.capitalize()}: {status.message}.</p>"
        for status in sorted({line.status for line in lines if line.status})
    )
    return (
        "<h2>Values by task</h2><p>The discounted sum of future rewards, averaged over each task's "
        "logged states. The interval is for the sampling error of that average. "
        "Mean, Basis and Own are the shares of a task's values that come from the library's mean, "
        f"its basis, and the task's own residual.</p>"
        f'<div class="charts">{spread}</div>{_table(headings, map(row, lines))}{remarks}'
    )


def _strangers(sound: Sequence[TaskSummary]) -> str:
    heading = "<h2>Poorly explained tasks</h2>"
    if np.isnan(sound[0].stranger):
        worst = sorted(sound, key=lambda line: -line.loss)[:5]
        items = "".join(f"<li>{text(line.task)}: {line.loss:.2g}</li>" for line in worst)
        return f"{heading}<p>The largest losses J, as shares of J(0):</p><ul>{items}</ul>"
    if items := "".join(f"<li>{text(x.task)}</li>" for x in sound if x.poorly_explained):
        return (
            f"{heading}<p>These are unlike the others, so their values rest on their own rows. "
            f"Look for a real difference, or a fault in their logs.</p><ul>{items}</ul>"
        )
    return f"{heading}<p>None: every task fits the library.</p>"


def _slices(model: Model) -> Iterator[_Slice]:
    columns = model.columns
    middle = np.array(columns.ranges)[:, 1]
    varying = [j for j, (low, _, high) in enumerate(columns.ranges) if low < high]
    for j in varying[:_PLOTTED_COLUMNS]:
        texts, (low, _, high) = sorted(columns.labels[j]), columns.ranges[j]
        x = np.arange(len(texts)) if texts else np.linspace(low, high, 41)
        x = np.mean(columns.seen[j], 1) if len(columns.seen[j]) > 1 and not texts else x
        states = np.tile(middle, (len(x), 1))
        states[:, j] = labels.encode(texts, {}) if texts else x
        yield _Slice(columns.names[j] if columns.names else f"column {j}", x, texts, states)


def _charts(names: Sequence[str], charts: Iterable[str]) -> str:
    return f'{legend(names)}<div class="charts">{"".join(charts)}</div>'


def _value_plots(model: Model, sound: Sequence[TaskSummary], slices: Sequence[_Slice]) -> str:
    ranked = sorted(sound, key=lambda line: line.mean_value)
    spread = np.unique(np.linspace(len(ranked) - 1, 0, _PLOTTED_TASKS).round().astype(int))[::-1]
    strangers = [line.task for line in sound if line.poorly_explained][:2]
    names = list(dict.fromkeys([*(ranked[i].task for i in spread), *strangers]))

    def line(name: str, states: np.ndarray) -> Line:
        if np.isfinite(sound[0].low):
            return Line(*query.interval(model, name, states))
        return Line(*[query.predict(model, name, states)] * 3)

    charts = (chart(s.title, s.x, [line(n, s.states) for n in names], s.labels) for s in slices)
    return (
        f"<h2>Values by state</h2><p>For {len(names)} tasks, from the highest value to the lowest: "
        f"the value along each column (at most {_PLOTTED_COLUMNS}), with the other columns at "
        f"their medians.</p>{_charts(names, charts)}"
    )


def _library(model: Model, found: Parameters, slices: Sequence[_Slice]) -> str:
    rank = found.basis.shape[1]
    if not rank:
        return (
            "<h2>The basis</h2><p>It is empty: the rows do not yet show a direction in which the "
            "tasks differ by more than chance. They share a mean, and have no codes.</p>"
        )
    names = [f"Direction {j + 1}" for j in range(min(rank, _SHOWN_CODES))]

    def effect(along: _Slice) -> str:
        effects = np.concatenate(list(query.features_at(model, "", along.states))) @ found.basis
        lines = [Line(*[effects[:, j]] * 3) for j in range(len(names))]
        return chart(along.title, along.x, lines, along.labels)

    def cell(code: float) -> str:
        strength = 0.6 * abs(code) / (np.abs(found.codes).max() or 1)
        colour = "213 94 0" if code > 0 else "0 114 178"
        return f'<td style="background:rgb({colour}/{strength:.2f})">{code:.2f}</td>'

    rows = (
        f"<td>{text(task)}</td>{''.join(map(cell, code[: len(names)]))}"
        for task, code in zip(found.tasks, found.codes, strict=True)
    )
    return (
        f"<h2>The basis</h2><p>The ways in which tasks differ: what a unit of each direction adds "
        f"to the value. {len(names)} of {rank} shown.</p>{_charts(names, map(effect, slices))}"
        f"<h2>The codes</h2><p>How many units of each direction each task has.</p>"
        f"{_table(['Task', *names], rows)}"
    )

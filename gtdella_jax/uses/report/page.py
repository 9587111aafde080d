"""A model as one HTML page, which loads nothing."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs import labels
from gtdella_jax.driver.model import (
    Model,
    Parameters,
    TaskSummary,
    latest,
    on_model,
    query,
    summary,
)
from gtdella_jax.driver.model.summary import CONCERNS
from gtdella_jax.uses import sentences
from gtdella_jax.uses.assess.scoring import Backtest
from gtdella_jax.uses.report import charts, tables, trust
from gtdella_jax.uses.report.charts import Line, chart, figures, text

_PLOTTED_TASKS = 6
_PLOTTED_COLUMNS = 12
_SHOWN_CODES = 8


class _Slice(NamedTuple):
    """States along one column, and any averages of it, with the others at their medians."""

    title: str
    x: np.ndarray
    labels: Sequence[str]
    states: np.ndarray


@on_model
def report(model: Model, title: str, tested: Backtest | None = None) -> str:
    """A verdict, the values now, any backtest, the values by state, and the library."""
    lines, files = summary(model), resources.files(__package__)
    sound = [line for line in lines if np.isfinite(line.mean_value)]
    some = [line.task for line in sound[: tables.SHOWN]]
    slices, script = list(_slices(model)), files.joinpath("table.js").read_text("utf-8")
    notes = sorted({line.concern for line in lines if line.concern})
    return Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        title=text(title),
        verdict=text(f"{tested.verdict} {tested.advice}" if tested else _untested(lines)),
        about=f"{len(lines):,} tasks and {sum(line.rows for line in lines):,} transitions. "
        f"{sentences.horizon(model.tasks.columns.gamma, model.clocks)} "
        f"{text(sentences.state(model))} "
        f"Features: {text(model.features)} (d = {model.d}). Method: {model.method.label}.",
        backtest=trust.section(tested) if tested else "",
        concerns="".join(f"<p>{note.capitalize()}: {CONCERNS[note]}.</p>" for note in notes),
        tasks=tables.tasks(lines, latest(model), tested),
        states=_value_plots(model, sound, slices),
        library=_library(model, query.parameters(model, some), slices),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def is_report(path: Path) -> bool:
    """Whether a file is empty, or a page that `report` wrote."""
    with path.open("rb") as file:
        start = file.read(400)
    return not start or b"style-src 'unsafe-inline'; script-src 'sha256-" in start


def _untested(lines: Sequence[TaskSummary]) -> str:
    count = sum(bool(line.concern) for line in lines)
    return (
        f"{f'{count:,}' if count else 'None'} of the {len(lines):,} tasks changed or failed to "
        f"fit, but the values are untested: give the report the logs too, to check "
        f"them against what followed."
    )


def _slices(model: Model) -> Iterator[_Slice]:
    columns = model.inputs
    middle = np.array((model.columns if model.history else columns).ranges)[:, 1]
    sources = [*range(len(columns.ranges)), *(model.history.sources if model.history else ())]
    varying = [j for j, (low, _, high) in enumerate(columns.ranges) if low < high]
    for j in varying[:_PLOTTED_COLUMNS]:
        texts, (low, _, high) = sorted(filter(None, columns.labels[j].values())), columns.ranges[j]
        if columns.labels[j] and not texts:
            continue
        x = np.arange(len(texts)) if texts else np.linspace(low, high, 41)
        x = np.mean(columns.seen[j], 1) if len(columns.seen[j]) > 1 and not texts else x
        states = np.tile(middle, (len(x), 1))
        states[:, [source == j for source in sources]] = (labels.encode(texts, {}) if texts else x)[
            :, None
        ]
        yield _Slice(columns.names[j] if columns.names else f"column {j}", x, texts, states)


def _value_plots(model: Model, sound: Sequence[TaskSummary], slices: Sequence[_Slice]) -> str:
    ranked = sorted(sound, key=lambda line: line.mean_value)
    spread = np.unique(np.linspace(len(ranked) - 1, 0, _PLOTTED_TASKS).round().astype(int))[::-1]
    strangers = [line.task for line in sound if line.poorly_explained][:2]
    names = list(dict.fromkeys([*(ranked[i].task for i in spread), *strangers]))

    def line(name: str, states: np.ndarray) -> Line:
        owners = query.Owners([name], np.zeros(len(states), int))
        found = query.answers(model, owners, states, query.LEVEL, False)[:3]
        return Line(*np.where(np.isnan(found), found[0], found))

    steady = " The column's averages move with it." * bool(model.history)
    drawn = (chart(s.title, s.x, [line(n, s.states) for n in names], s.labels) for s in slices)
    return (
        f"<h2>Values by state</h2><p>For {len(names)} tasks, from the highest value to the lowest: "
        f"the value along each column (at most {_PLOTTED_COLUMNS}), with the other columns at "
        f"their medians.{steady}</p>{figures(names, drawn)}"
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
        effects = (
            np.concatenate(list(query.features_at(model, found.tasks[0], along.states)))
            @ found.basis
        )
        lines = [Line(*[effects[:, j]] * 3) for j in range(len(names))]
        return chart(along.title, along.x, lines, along.labels)

    def cell(code: float) -> str:
        strength = 0.6 * abs(code) / (np.abs(found.codes).max() or 1)
        colour = "213 94 0" if code > 0 else "0 114 178"
        return f'<td style="background:rgb({colour}/{strength:.2f})">{code:.2f}</td>'

    rows = (
        f"<tr><td>{charts.name(task)}</td>{''.join(map(cell, code[: len(names)]))}"
        for task, code in zip(found.tasks, found.codes, strict=True)
    )
    return (
        f"<h2>The basis</h2><p>The ways in which tasks differ: what a unit of each direction adds "
        f"to the value. {len(names)} of {rank} shown.</p>{figures(names, map(effect, slices))}"
        f"<h2>The codes</h2><p>How many units of each direction each task has.</p>"
        f"{tables.table(['Task', *names], rows)}"
    )

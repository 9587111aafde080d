"""A study's figures. They use no pyplot, so they need no screen and change no global state."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gtdella_jax.driver.logs.names import printable
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.uses.bench import grids
from gtdella_jax.uses.bench.results import MEASURES, OVERALL, Outcome, Results, bootstrap

_METRICS = {
    "error": "RMS error of the values",
    "fixed_point_error": "RMS distance from the TD fixed point",
    "rmspbe": "RMSPBE",
    "loss": "Loss J",
}
_MEASURES = (
    "Jumpstart (higher is better)",
    "Area (lower is better)",
    "Final error (lower is better)",
    "Backward transfer (higher is better)",
)


def curves(results: Results) -> Figure:
    """Each method at its chosen setting."""
    study = results.study
    figure, panels = _panels(results, "Transitions from the new task")
    for axes, outcome in panels:
        scores = outcome.runs.metric(study.metric)[:, 0, 1:]
        band = np.transpose([bootstrap(x[None], lambda x: x.mean(-1)) for x in scores.T])
        line(axes, study.checkpoints[1:], band, "", *_style(results, outcome.method))
        _mark(axes, study.checkpoints[1:], band[0], outcome.runs.diverged[:, 0, 1:].any(0))
    bands = f"Means of {len(study.seeds)} seeds, with 95% bands" if study.seeds[1:] else "One seed"
    figure.suptitle(f"{bands}; × where runs diverged", fontsize=11)
    return figure


def sensitivity(results: Results) -> Figure:
    """Each method's error along its curve against each numeric setting, on the tuning seeds."""
    figure, panels = _panels(results, "Setting, over the chosen one")
    for axes, outcome in panels:
        if not (runs := outcome.tuning):
            continue
        settings = grids.settings(outcome.grid)
        errors = np.exp(
            np.log(np.maximum(runs.metric(results.study.metric).mean(0)[:, 1:], 1e-300)).mean(1)
        )
        for name, best in settings[outcome.best].items():
            along = [
                i
                for i, x in enumerate(settings)
                if x | {name: best} == settings[outcome.best] and _positive(x[name].value)
            ]
            if along[1:] and _positive(best.value):
                along.sort(key=lambda i, x=name: settings[i][x].value)  # type: ignore[misc]
                ratios = [settings[i][name].value / best.value for i in along]
                line(axes, ratios, [errors[along]] * 3, "", *_style(results, outcome.method))
                _mark(axes, ratios, errors[along], runs.diverged[:, along].any((0, 2)))
    figure.suptitle(
        "Geometric mean along the curve, on the tuning seeds; × where runs diverged", fontsize=11
    )
    return figure


def summary(results: Results) -> Figure:
    """The four measures, with their intervals."""
    domains, names = list(results.study.domains), list(results.study.methods)
    lines = [x for x in results.summary if x.domain == (OVERALL if domains[1:] else domains[0])]
    figure = Figure(figsize=(12, 1.3 + 0.27 * len(names)), dpi=130, layout="constrained")
    for axes, measure, title in zip(
        figure.subplots(1, 4, sharey=True), MEASURES, _MEASURES, strict=True
    ):
        for i, found in enumerate(getattr(x, measure) for x in lines):
            colour = _style(results, names[i])[0]
            axes.plot(found[1:], [i, i], color=colour, lw=3, alpha=0.5)
            axes.plot(found.value, i, "o", color=colour, ms=5)
        axes.set_title(title, fontsize=10)
        axes.set(
            yticks=range(len(names)), yticklabels=map(_text, names), ylim=(len(names) - 0.5, -0.5)
        )
        tidy(axes)
    over = f"Interquartile means, {len(domains)} domains" if domains[1:] else _text(domains[0])
    figure.suptitle(f"{over}, with 95% bootstrap intervals", fontsize=11)
    return figure


def save(figure: Figure, *paths: Path) -> None:
    """Write it in each suffix's format, with TrueType fonts, as publishers ask."""
    for path in paths:
        with replacing(path) as file, rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=path.suffix[1:])
        figure.set_layout_engine("none")  # the layout is the slow part, and is found by now


def line(axes: Axes, x: Any, y: Any, label: str, colour: Any, style: str) -> None:
    """A mean, with a band from low to high."""
    mean, low, high = y
    axes.plot(x, mean, style, color=colour, marker=".", label=label)
    axes.fill_between(x, low, high, color=colour, alpha=0.12, lw=0)


def tidy(axes: Axes) -> None:
    """A faint grid, and an open frame."""
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _panels(results: Results, across: str) -> tuple[Figure, Iterator[tuple[Axes, Outcome]]]:
    study = results.study
    columns = min(len(study.domains), 4 if len(study.domains) > 9 else 3)
    rows = math.ceil(len(study.domains) / columns)
    size = (3.8 * columns + 2, 3.1 * rows + 1.2) if columns > 1 else (8.5, 5)
    figure, panels = Figure(figsize=size, dpi=130, layout="constrained"), {}
    for i, domain in enumerate(study.domains):
        panels[domain] = axes = figure.add_subplot(rows, columns, i + 1, title=_text(domain))
        axes.set(
            xscale="log",
            yscale="log",
            xlabel=across,
            ylabel="" if i % columns else _METRICS[study.metric],
        )
        tidy(axes)
    styles = (_style(results, name) for name in study.methods)
    handles = [Line2D([], [], color=colour, ls=style) for colour, style in styles]
    figure.legend(handles, map(_text, study.methods), loc="outside right center", frameon=False)
    return figure, ((panels[x.domain], x) for x in results.outcomes)


def _mark(axes: Axes, x: Sequence[float], y: np.ndarray, marked: Any) -> None:
    axes.plot(np.array(x)[marked], y[marked], "x", color="#555555", ms=7)


def _style(results: Results, method: str) -> tuple[Any, str]:
    others = [name for name in results.study.methods if name != results.subject]
    if method not in others:
        return "black", "-"
    place = len(others) - 1 - others.index(method)
    return colormaps["tab10"](place % 10), ("-", "--", ":")[place // 10 % 3]


def _positive(value: Any) -> bool:
    return isinstance(value, int | float) and value > 0


def _text(name: str) -> str:
    return printable(name).replace("$", r"\$")

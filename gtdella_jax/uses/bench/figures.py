"""A study's figures. They use no pyplot, so they need no screen and change no global state.

None has a title, for a paper gives each its own caption.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gtdella_jax.driver.logs.names import printable
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.uses.bench import grids
from gtdella_jax.uses.bench.cells import few
from gtdella_jax.uses.bench.results import OVERALL, Outcome, Results, bootstrap
from gtdella_jax.uses.bench.tables import ERRORS, HEADINGS, measures

_METRICS = {
    "error": "RMS error of the values",
    "fixed_point_error": "RMS distance from the TD fixed point",
    "rmspbe": "RMSPBE",
    "loss": "Loss J",
}
# A long curve is drawn through this many of its points.
_POINTS = 100


def curves(results: Results) -> Figure:
    """Each method's mean at its chosen setting, with a 95% band, and the true values' noise."""
    study = results.study
    across = "Arrivals of tasks" if study.sequences else "Transitions from the new task"
    figure, panels = _panels(results, across)
    for axes, outcome in panels:
        runs, kept = outcome.runs, few(len(outcome.counts), _POINTS)
        counts, scores = np.array(outcome.counts)[kept], runs.metric(study.metric)[:, 0, kept]
        band = np.transpose([bootstrap(x[None], lambda x: x.mean(-1)) for x in scores.T])
        line(axes, counts, band, "", *_style(results, outcome.method))
        _mark(axes, counts, band[0], runs.diverged[:, 0, kept].any(0))
        # Noise far below every curve would only squash them, and the tables have it.
        if study.metric == "error" and (noise := runs.noise.mean()) > band.min() / 5:
            axes.axhline(noise, color="#555555", ls=":", lw=1, label="noise in the true values")
        if study.evenly:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        else:
            axes.set_xscale("symlog", linthresh=counts[1], linscale=0.5)
    return _finished(figure, results)


def sensitivity(results: Results) -> Figure:
    """Each method's error along its curve against each numeric setting, on the tuning seeds."""
    figure, panels = _panels(results, "Setting, over the chosen one")
    for axes, outcome in panels:
        axes.set_xscale("log")
        if not (runs := outcome.tuning):
            continue
        settings, errors = grids.settings(outcome.grid), runs.along(results.study)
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
    return _finished(figure, results)


def summary(results: Results) -> Figure:
    """The four measures, with their intervals."""
    domains, names = list(results.study.cases), list(results.study.methods)
    lines = [x for x in results.summary if x.domain == (OVERALL if domains[1:] else domains[0])]
    figure = Figure(figsize=(12, 1 + 0.27 * len(names)), dpi=130, layout="constrained")
    for axes, measure in zip(figure.subplots(1, 4, sharey=True), measures(results), strict=True):
        for i, found in enumerate(getattr(x, measure) for x in lines):
            colour = _style(results, names[i])[0]
            axes.plot(found[1:], [i, i], color=colour, lw=3, alpha=0.5)
            axes.plot(found.value, i, "o", color=colour, ms=5)
        better = "lower" if measure in ERRORS else "higher"
        axes.set(xlabel=f"{HEADINGS[measure]} ({better} is better)", ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), _short(names).values())
        tidy(axes)
    return figure


def matrix(results: Results) -> Figure:
    """For a sequence, every task's mean error after every arrival."""
    domains, methods = _short(results.study.cases), _short(results.study.methods)
    size = 1.7 * len(methods) + 1.8, 1.9 * len(domains) + 0.6
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    grid = figure.subplots(len(domains), len(methods), sharex="row", sharey="row", squeeze=False)
    errors = [x.runs.tasks[:, 0, 1:].mean(0) / x.scale for x in results.outcomes]
    # One colour scale serves all, and is not stretched by the few runs that diverged.
    low, high = np.nanquantile(np.concatenate(errors, None), [0.02, 0.95]).clip(1e-6)
    for axes, outcome, own in zip(grid.flat, results.outcomes, errors, strict=True):
        extent = 0.5, own.shape[1] + 0.5, len(own) + 0.5, 0.5
        image = axes.imshow(own, "magma_r", LogNorm(low, 1.01 * high), aspect="auto", extent=extent)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))
        if axes in grid[0]:
            axes.set_title(methods[outcome.method], fontsize=10)
        if axes in grid[:, 0]:
            axes.set_ylabel(domains[outcome.domain].replace("/", "\n") + "\nAfter arrival")
        if axes in grid[-1]:
            axes.set_xlabel("Task")
    label = "Error over a constant's"
    _plain(figure.colorbar(image, ax=grid, label=label, extend="both", aspect=12 * len(grid)).ax)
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
    axes.plot(x, mean, style, color=colour, marker="." if len(x) < 30 else "", label=label)
    axes.fill_between(x, low, high, color=colour, alpha=0.12, lw=0)


def tidy(axes: Axes) -> None:
    """A faint grid, an open frame and plain numbers. Call it once all is drawn."""
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    _plain(axes)


def _plain(axes: Axes) -> None:
    for axis in (x for x in (axes.xaxis, axes.yaxis) if x.get_scale() in ("log", "symlog")):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and high < 200 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=12))
        elif axis.get_scale() == "log" and axis is axes.xaxis:
            axis.set_major_locator(ticker.LogLocator(numticks=5))  # for plain numbers are wide
        axis.set_major_formatter(_number)
        axis.set_minor_formatter(ticker.NullFormatter())


def _number(x: float, _: float) -> str:
    """In plain digits, unless it would have more zeros than can be counted at a glance."""
    return f"{x:.6f}".rstrip("0") if 1e-6 <= x < 1 else f"{x:,g}"


def _panels(results: Results, across: str) -> tuple[Figure, Iterator[tuple[Axes, Outcome]]]:
    study, domains = results.study, _short(results.study.cases)
    columns = min(len(domains), 4 if len(domains) > 9 else 3)
    rows = math.ceil(len(domains) / columns)
    size = (3.8 * columns + 2, 3.1 * rows + 0.6) if columns > 1 else (8.5, 4.6)
    figure, panels = Figure(figsize=size, dpi=130, layout="constrained"), {}
    for i, (domain, name) in enumerate(domains.items()):
        panels[domain] = axes = figure.add_subplot(rows, columns, i + 1, title=name * (columns > 1))
        axes.set(yscale="log", xlabel=across, ylabel="" if i % columns else _METRICS[study.metric])
    return figure, ((panels[x.domain], x) for x in results.outcomes)


def _finished(figure: Figure, results: Results) -> Figure:
    """With a legend of the methods, and of any marks."""
    names, marks = _short(results.study.methods), dict[str, Any]()
    for axes in figure.axes:
        tidy(axes)
        marks |= {label: x for x, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    handles = [Line2D([], [], color=x[0], ls=x[1]) for x in (_style(results, y) for y in names)]
    labels = [*names.values(), *marks]
    figure.legend([*handles, *marks.values()], labels, loc="outside right center", frameon=False)
    return figure


def _mark(axes: Axes, x: Sequence[float], y: np.ndarray, marked: Any) -> None:
    if marked.any():
        axes.plot(np.array(x)[marked], y[marked], "x", color="#555555", ms=7, label="diverged")


def _style(results: Results, method: str) -> tuple[Any, str]:
    others = [name for name in results.study.methods if name != results.subject]
    if method not in others:
        return "black", "-"
    place = len(others) - 1 - others.index(method)
    return colormaps["tab10"](place % 10), ("-", "--", ":")[place // 10 % 3]


def _positive(value: Any) -> bool:
    return isinstance(value, int | float) and value > 0


def _short(names: Collection[str]) -> dict[str, str]:
    """Each name as text, without its module unless another would then be the same."""
    bare = [name.rpartition(":")[2] for name in names]
    return {
        name: printable(x if bare.count(x) == 1 else name).replace("$", r"\$")
        for name, x in zip(names, bare, strict=True)
    }

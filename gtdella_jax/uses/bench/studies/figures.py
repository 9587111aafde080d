"""Figures. They use no pyplot, so they need no screen and change no global state."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gtdella_jax.uses.bench.figures import line, tidy
from gtdella_jax.uses.bench.studies.curves import Curve, band

_BASELINES = {"gtd0": ("#d55e00", "-"), "lstd": ("#009e73", "-."), "pooled": ("#666666", "--")}


def paper_figure(curves: Sequence[Curve]) -> Figure:
    """Figure 1: all methods on the right, and the libraries alone on the left."""
    figure = Figure(figsize=(11, 4.6), dpi=130, layout="constrained")
    zoom, whole = figure.subplots(1, 2)
    libraries = [curve for curve in curves if curve.method == "gtd-ella"]
    for curve in curves:
        if curve.method in _BASELINES and curve.train_tasks in (0, libraries[-1].train_tasks):
            _draw(whole, curve, *_BASELINES[curve.method])
    for curve, shade in zip(libraries, np.linspace(1, 0.45, len(libraries))[::-1], strict=True):
        for axes in (zoom, whole):
            _draw(axes, curve, colormaps["Blues"](shade), "-")

    # LSTD alone is unbounded on few rows; it may leave the frame, so that the others stay legible.
    steady = [curve for curve in curves if curve.method != "lstd"]
    if (top := max(curve.high.max() for curve in steady)) > 0:
        bottom = min(curve.low[curve.low > 0].min(initial=top) for curve in curves)
        whole.set_ylim(bottom / 2, top * 30)
    for axes, title in ((zoom, "GTD-ELLA by library size"), (whole, "All methods")):
        axes.set(title=title, xscale="log", yscale="log", xlabel="Transitions from the new task")
        axes.set_ylabel("Loss J on fresh transitions")
        tidy(axes)
    figure.legend(*whole.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def control_figure(budgets: Sequence[int], steps: Mapping[str, np.ndarray], most: int) -> Figure:
    """From each method's steps [budget, car]: their mean, and the cars that arrive in time."""
    figure = Figure(figsize=(10, 4), dpi=130, layout="constrained")
    left, right = figure.subplots(1, 2)
    styles = {
        "gtd-ella": ("#08306b", "-"),
        "alone": _BASELINES["lstd"],
        "pooled": _BASELINES["pooled"],
    }
    for method, own in steps.items():
        line(left, budgets, band(own.T), method, *styles[method])
        line(right, budgets, [(own <= 200).sum(1)] * 3, method, *styles[method])
    left.set(ylabel=f"Mean steps to the goal (at most {most})", yscale="log")
    right.set(
        ylabel=f"Cars of {own.shape[1]} that arrive within 200 steps", ylim=(0, 1.05 * own.shape[1])
    )
    for axes in (left, right):
        axes.set(xscale="log", xlabel="Transitions from the new car")
        tidy(axes)
    left.legend(frameon=False)
    return figure


def _draw(axes: Axes, curve: Curve, colour: str | tuple, style: str) -> None:
    line(axes, curve.transitions, (curve.mean, curve.low, curve.high), curve.label, colour, style)

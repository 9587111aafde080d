"""Figures. They use no pyplot, so they need no screen and change no global state."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gtdella_jax.experiments import compare
from gtdella_jax.experiments.contenders import BATCH, METHODS, WARM
from gtdella_jax.experiments.curves import Curve, band
from gtdella_jax.runtime.atomic import replacing

_METRICS = {"error": "RMS distance of values from the TD fixed point", "rmspbe": "RMSPBE"}
_BASELINES = {"gtd0": ("#d55e00", "-"), "lstd": ("#009e73", "-."), "pooled": ("#666666", "--")}


def paper_figure(curves: Sequence[Curve], caption: str) -> Figure:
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
        _tidy(axes)
    figure.legend(*whole.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(caption, fontsize=11)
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
        _line(left, budgets, band(own.T), method, *styles[method])
        _line(right, budgets, [(own <= 200).sum(1)] * 3, method, *styles[method])
    left.set(title=f"Mean steps to the goal (at most {most}), with 95% bands", yscale="log")
    left.yaxis.set_major_formatter("{x:g}")
    left.yaxis.set_minor_formatter("{x:g}")
    right.set(
        title=f"Cars of {own.shape[1]} that arrive within 200 steps", ylim=(0, 1.05 * own.shape[1])
    )
    for axes in (left, right):
        axes.set(xscale="log", xlabel="Transitions from the new car")
        _tidy(axes)
    left.legend(frameon=False)
    return figure


def learning_curves(settings: compare.Settings, outcomes: Sequence[compare.Outcome]) -> Figure:
    """Each method at its best setting."""
    figure = Figure(figsize=(9, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    for method, _, scores, diverged, best in outcomes:
        count = diverged[:, best].max(-1).sum()
        label = f"{method} ({count} diverged)" if count else method
        _line(
            axes,
            settings.checkpoints,
            band(_metric(settings, scores[:, best])),
            label,
            *_style(method),
        )
    title = f"{settings.family}: mean of {settings.seeds} seeds, with 95% confidence bands"
    axes.set(xscale="log", yscale="log", xlabel="Transitions from the new task", title=title)
    axes.set_ylabel(_METRICS[settings.metric])
    _tidy(axes)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def sensitivity(settings: compare.Settings, outcomes: Sequence[compare.Outcome]) -> Figure:
    """Each method's error, as a geometric mean along its curve, against its setting."""
    figure = Figure(figsize=(11, 4.6), dpi=130, layout="constrained")
    steps, others = figure.subplots(1, 2, sharey=True)
    for method, values, scores, diverged, _ in outcomes:
        by_seed = np.exp(np.log(np.maximum(_metric(settings, scores), 1e-300)).mean(-1))
        (colour, style), axes = _style(method), others if method in BATCH else steps
        if np.isnan(values[0]):
            axes.axhline(by_seed.mean(), color=colour, ls=style, label=f"{method} (no setting)")
            continue
        _line(axes, values, band(by_seed), method, colour, style)
        marked = diverged.any((0, 2))
        axes.plot(values[marked], by_seed.mean(0)[marked], "x", color=colour, ms=9)
    steps.set(xlabel="Step size, relative to the features' scale", ylabel=_METRICS[settings.metric])
    others.set_xlabel("LSTD's ridge, or the paper's λ, likewise")
    for axes in (steps, others):
        axes.set(xscale="log", yscale="log")
        _tidy(axes)
    figure.suptitle(f"{settings.family}: mean along the learning curve; × where runs diverged")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def save(figure: Figure, path: Path) -> None:
    """Write a PNG."""
    with replacing(path) as file:
        figure.savefig(file, format="png")


def _metric(settings: compare.Settings, scores: np.ndarray) -> np.ndarray:
    return scores[..., compare.METRICS.index(settings.metric)]


def _style(method: str) -> tuple[str | tuple, str]:
    name = method.removesuffix(WARM)
    colour = "black" if name == "shrinkage" else colormaps["tab10"](METHODS.index(name))
    return colour, "--" if name != method else "-" if name in BATCH else ":"


def _draw(axes: Axes, curve: Curve, colour: str | tuple, style: str) -> None:
    _line(axes, curve.transitions, (curve.mean, curve.low, curve.high), curve.label, colour, style)


def _line(axes: Axes, x: Any, y: Sequence[np.ndarray], label: str, colour: Any, style: str) -> None:
    mean, low, high = y
    axes.plot(x, mean, style, color=colour, marker=".", label=label)
    axes.fill_between(x, low, high, color=colour, alpha=0.12, lw=0)


def _tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)

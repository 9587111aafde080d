"""Small charts as inline SVG, drawn by Matplotlib. Users' text stays text."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gtdella_jax.driver.logs.names import printable, shortened

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#888888")
_STYLE: dict = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gtdella",
    "text.parse_math": False,
    "date.converter": "concise",
    "font.size": 8,
    "axes.grid": True,
    "grid.alpha": 0.4,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}


class Line(NamedTuple):
    """A curve, with a band if `low` and `high` differ."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def text(value: object) -> str:
    """Any value as HTML text, with its unprintable characters spelled out."""
    return escape(printable(value))


def name(value: object) -> str:
    """An id as `text`, shortened if it is very long."""
    return escape(shortened(printable(value)))


def figures(names: Sequence[str], charts: Iterable[str]) -> str:
    """Charts side by side, under the names of their lines."""
    keys = (
        f'<li><i style="background:{colour}"></i>{name(one)}</li>'
        for one, colour in zip(names, COLOURS, strict=False)
    )
    return f'<ul class="legend">{"".join(keys)}</ul><div class="charts">{"".join(charts)}</div>'


def chart(title: str, x: np.ndarray, lines: Sequence[Line], labels: Sequence[str] = ()) -> str:
    """Lines over x, which may be dates, and is 0, 1, … if its values have `labels`."""

    def draw(axes: Axes) -> None:
        for line, colour in zip(lines, COLOURS, strict=False):
            axes.fill_between(x, line.low, line.high, color=colour, alpha=0.13, linewidth=0)
            axes.plot(x, line.value, color=colour, linewidth=1.2)
        if step := -(-len(labels) // 5):
            axes.set_xticks(x[::step], [printable(label[:12]) for label in labels[::step]])

    return _figure(title, draw, 2.2)


def against(values: np.ndarray, returns: np.ndarray) -> str:
    """Returns against values, with the line on which they are equal."""

    def draw(axes: Axes) -> None:
        axes.plot(values, returns, ".", color=COLOURS[0], alpha=0.3, markersize=3)
        axes.axline((values.mean(), values.mean()), slope=1, color=COLOURS[1], linewidth=1)
        axes.set(xlabel="Value", ylabel="Return that followed")

    return _figure("On the line, the value was exactly right", draw, 3.2)


def _figure(title: str, draw: Callable[[Axes], None], height: float) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure, drawn = Figure(figsize=(3.6, height), layout="constrained"), io.StringIO()
        draw(figure.subplots())
        figure.savefig(drawn, format="svg", transparent=True)
    svg = re.sub(r"^.*?(?=<svg)|<metadata>.*?</metadata>", "", drawn.getvalue(), flags=re.DOTALL)
    return f"<figure>{svg}<figcaption>{text(title)}</figcaption></figure>"

"""Small charts as inline SVG. All text is escaped here."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from gtdella_jax._columns import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#888888")
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 322, 8, 180


class Line(NamedTuple):
    """A curve, with a band if `low` and `high` differ."""

    name: str
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def text(value: object) -> str:
    """Any value as HTML text, with its unprintable characters spelled out."""
    return escape(printable(value))


def interval_bar(value: float, low: float, high: float, least: float, most: float) -> str:
    """A dot and its interval, on a scale from `least` to `most`."""
    if not np.isfinite(value):
        return ""
    ends = np.nan_to_num([value, low, high], nan=value)
    x, left, right = 6 + 188 * (ends - least) / ((most - least) or 1)
    return (
        f'<svg width="200" height="12" aria-hidden="true"><path d="M{left:.1f} 6H{right:.1f}" '
        f'stroke="{COLOURS[0]}" stroke-width="2"/>'
        f'<circle cx="{x:.1f}" cy="6" r="3" fill="{COLOURS[0]}"/></svg>'
    )


def legend(names: Sequence[str]) -> str:
    """The colours of `chart`'s lines."""
    keys = (
        f'<li><i style="background:{colour}"></i>{text(name)}</li>'
        for name, colour in zip(names, COLOURS, strict=False)
    )
    return f'<ul class="legend">{"".join(keys)}</ul>'


def chart(title: str, x: np.ndarray, lines: Sequence[Line], labels: Sequence[str] = ()) -> str:
    """Lines over x, which is 0, 1, … if its values have `labels`."""
    ends = np.array([(line.low, line.high) for line in lines])
    bottom, top = float(ends.min()), float(ends.max())
    margin = 0.04 * ((top - bottom) or abs(top) or 1)

    def across(values: np.ndarray) -> np.ndarray:
        return np.interp(values, [x[0], x[-1]], [_LEFT + 8, _RIGHT - 8])

    def up(values: np.ndarray) -> np.ndarray:
        return np.interp(values, [bottom - margin, top + margin], [_BOTTOM, _TOP])

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across(xs), up(ys), strict=True))

    parts = []
    for tick in _ticks(bottom - margin, top + margin):
        parts.append(
            f'<path d="M{_LEFT} {up(tick):.1f}H{_RIGHT}" stroke="#8883"/>'
            f'<text x="{_LEFT - 5}" y="{up(tick) + 4:.1f}" text-anchor="end">{tick:.6g}</text>'
        )
    marks = list(enumerate(labels))[:: -(-len(labels) // 5) or 1]
    for at, label in marks or [(tick, f"{tick:.6g}") for tick in _ticks(x[0], x[-1])]:
        place = f'x="{across(np.array(at)):.1f}" y="{_BOTTOM + 14}" text-anchor="middle"'
        parts.append(f"<text {place}>{text(label[:12])}</text>")
    for line, colour in zip(lines, COLOURS, strict=False):
        band = points(np.r_[x, x[::-1]], np.r_[line.low, line.high[::-1]])
        parts.append(
            f'<polygon points="{band}" fill="{colour}" opacity=".13"/>'
            f'<polyline points="{points(x, line.value)}" fill="none" stroke="{colour}" '
            f'stroke-width="1.8"><title>{text(line.name)}</title></polyline>'
        )
    svg = f'<svg viewBox="0 0 350 200" role="img">{"".join(parts)}</svg>'
    return f"<figure>{svg}<figcaption>{text(title)}</figcaption></figure>"


def _ticks(low: float, high: float) -> np.ndarray:
    return np.array([x for x in MaxNLocator(5).tick_values(low, high) if low <= x <= high])

"""The settings that a method is tried with."""

import ast
import itertools
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optax

from gtdella_jax.errors import SettingError
from gtdella_jax.uses.bench.fingerprints import fingerprint
from gtdella_jax.uses.bench.protocol import Between, Method

MOST_SETTINGS = 10_000
_OPTIMIZERS = "adagrad", "adam", "rmsprop"


class Choice(NamedTuple):
    """One value of one setting, and how it is shown: as a number, or as text."""

    shown: Any
    value: Any


Setting = dict[str, Choice]
Axes = dict[str, list[Choice]]


def axes(method: Method, given: Mapping[str, Sequence[Any]], budget: int) -> Axes:
    """The method's grid, with the `given` axes in place of its own."""
    grid = {**method.grid, **given}
    ranges = [name for name, values in grid.items() if isinstance(values, Between)]
    for i, name in enumerate(ranges):
        count = max(int(budget ** (1 / (len(ranges) - i)) + 1e-9), 1)
        low, high = grid[name]
        if not 0 < low <= high < math.inf:
            raise SettingError(f"the range of {name} must be positive, with its low end first")
        spaced = np.geomspace(low, high, count) if count > 1 else [(low * high) ** 0.5]
        grid[name], budget = [float(f"{x:.3g}") for x in spaced], budget // count
    found = {}
    for name, values in grid.items():
        own = method.grid.get(name, [0.0])
        whole = not isinstance(own, Between) and all(type(x) is int for x in listed(own))
        numeric = name in method.grid and all(isinstance(x, numbers.Real) for x in listed(own))
        found[name] = list(
            {
                x.shown: x for x in (_choice(name, x, numeric, whole) for x in listed(values))
            }.values()
        )
    if not 0 < math.prod(map(len, found.values())) <= MOST_SETTINGS:
        raise SettingError(f"a method's grid needs from 1 to {MOST_SETTINGS:,} settings")
    return found


def listed(values: Any) -> list:
    """Several values, or a lone one, as a list."""
    return (
        list(values) if np.iterable(values) and not isinstance(values, str | Mapping) else [values]
    )


def settings(grid: Axes) -> list[Setting]:
    """Every combination."""
    return [dict(zip(grid, choices, strict=True)) for choices in itertools.product(*grid.values())]


def label(setting: Setting) -> str:
    """A setting in full."""
    return " ".join(f"{name}={choice.shown}" for name, choice in sorted(setting.items()))


def brief(setting: Setting, grid: Axes) -> Any:
    """Only what was varied, and the bare value if that is one setting."""
    varied = [name for name in grid if grid[name][1:]] or list(grid)[:1]
    if not varied:
        return None
    return setting[varied[0]].shown if len(varied) == 1 else label({x: setting[x] for x in varied})


def edges(setting: Setting, grid: Axes) -> list[str]:
    """The ends of numeric axes at which a setting lies."""
    found = []
    for name, choices in grid.items():
        values = [x.value for x in choices if isinstance(x.value, numbers.Real)]
        if len(values) > 1 and (value := setting[name].value) in (min(values), max(values)):
            found.append(f"{'lowest' if value == min(values) else 'highest'} {name}")
    return found


def _choice(name: str, value: Any, numeric: bool, whole: bool) -> Choice:
    if isinstance(value, str) and (call := re.fullmatch(r"(\w+)\((.*)\)", value.strip())):
        return Choice(value.strip(), _from_optax(*call.groups()))
    if isinstance(value, str) and numeric:
        raise SettingError(f"{name} takes numbers, not {value!r}")
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if not math.isfinite(value) or (whole and float(value) % 1):
            raise SettingError(
                f"{name} takes {'whole' if whole else 'finite'} numbers, not {value}"
            )
        value = int(float(value)) if whole else float(value)
    if value is None or isinstance(value, str | int | float):
        return Choice(value, value)
    return Choice(f"{getattr(value, '__name__', 'value')}-{fingerprint(value)[:6]}", value)


def _from_optax(name: str, arguments: str) -> Any:
    """A schedule or an optimiser."""
    try:
        source = optax if name in _OPTIMIZERS else optax.schedules
        found = getattr(source, name)(*ast.literal_eval(f"[{arguments}]"))
        if name not in _OPTIMIZERS:
            float(found(0))
    except (AttributeError, TypeError, ValueError, SyntaxError):
        raise SettingError(
            f"{name}({arguments}) is not one of Optax's schedules with numbers for its arguments, "
            f"such as linear_schedule(0.5,0,2000), nor one of {', '.join(_OPTIMIZERS)}"
        ) from None
    return found

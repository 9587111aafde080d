"""A short hash of what code does, so that results of different code are never mixed."""

import functools
import sys
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gtdella_jax.core.numerics import as_numbers
from gtdella_jax.driver.runtime.digest import digest

_INSTALLED = (
    *(sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
)
_SETTINGS = str, int, float, tuple, np.ndarray


def fingerprint(value: Any) -> str:
    """It follows functions into the variables and the other functions that they use.

    Comments and line numbers do not count. An installed library's code counts by name.
    """
    return digest(_plain(value, {})).hex()[:12]


def _plain(value: Any, seen: dict[int, Any]) -> Any:
    if value is None or isinstance(value, str | int | float | bytes | complex | Path | range):
        return repr(value)
    value = as_numbers(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
        return np.asarray(value)
    if not isinstance(value, tuple | frozenset):
        if id(value) in seen:
            return "again"
        seen[id(value)] = value
    return [_plain(part, seen) for part in _parts(value)]


def _parts(value: Any) -> Any:
    match value:
        case Mapping():
            return value.items()
        case list() | tuple() | np.ndarray():
            return value
        case set() | frozenset():
            return sorted(map(repr, value))
        case functools.partial():
            return value.func, value.args, value.keywords
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names
        case types.MethodType():
            return value.__func__, value.__self__
        case types.FunctionType():
            return _function(value)
        case property():
            return [value.fget]
        case types.ModuleType():
            return [value.__name__]
        case type():
            members = {k: v for k, v in vars(value).items() if k[:2] != "__" or callable(v)}
            return value.__qualname__, *(
                [value.__bases__, members] if _is_users(value.__module__) else []
            )
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if hasattr(value, "to_numpy"):
        return [value.to_numpy()]
    state = getattr(value, "__dict__", {})
    if not (_is_users(type(value).__module__) or hasattr(value, "__dataclass_fields__")):
        # An installed library's object may hold locks and caches, so only its settings are read.
        state = {k: x for k, x in state.items() if k.strip("_") == k and isinstance(x, _SETTINGS)}
    return type(value), getattr(value, "__name__", None), state


def _function(function: types.FunctionType) -> list:
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    found = [cells, function.__defaults__, function.__kwdefaults__]
    if not _is_users(function.__module__):
        return [function.__module__, function.__qualname__, found]
    names = sorted(_names(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [x for x in used + cells if isinstance(x, types.ModuleType) and _is_users(x.__name__)]
    return [function.__code__, found, used, [vars(x).get(name) for x in modules for name in names]]


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module not in sys.builtin_module_names and not (file or "").startswith(_INSTALLED)

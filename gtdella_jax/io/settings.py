"""A model's features and method as JSON. Code is never stored, only the fact that it is needed."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import optax

from gtdella_jax.errors import InputError, SettingError
from gtdella_jax.features import MAPS, Function
from gtdella_jax.lifelong import METHODS, SOLVERS

_KINDS: dict[str, Mapping[str, type]] = {
    "features": MAPS,
    "rest": MAPS,
    "method": METHODS,
    "solver": SOLVERS,
}


def describe(field: str, value: Any) -> Any:
    """The value of a field of this name."""
    if value is not None and field in ("optimizer", "function"):
        return "custom"
    if value is None or field not in _KINDS:
        return value
    names = {kind: name for name, kind in _KINDS[field].items()}
    if type(value) not in names:
        raise InputError(
            f"a model with your own {field} class ({type(value).__name__}) cannot be saved"
            + ("; give fit a plain function instead" if field == "features" else "")
        )
    settings = {f.name: describe(f.name, getattr(value, f.name)) for f in dataclasses.fields(value)}
    return {"kind": names[type(value)], **settings}


def build(field: str, value: Any, optimizer: Any, function: Callable | None) -> Any:
    """The inverse of `describe`, given the code that was left out."""
    if value is not None and field == "optimizer":
        return optimizer or _ABSENT
    if field == "function":
        if function is None:
            raise SettingError(
                "this model uses your own feature function; pass it to load_model as features="
            )
        return function
    if value is None or field not in _KINDS:
        return value
    settings = {
        name: build(name, value[name], optimizer, function) for name in value if name != "kind"
    }
    built = _KINDS[field][value["kind"]](**settings)
    if isinstance(built, Function):
        built.require_unchanged()
    return built


def _ask_for_optimizer(*args: Any, **kwargs: Any) -> Any:
    raise SettingError("this model uses your own optimiser; pass it to load_model as optimizer=")


_ABSENT = optax.GradientTransformation(_ask_for_optimizer, _ask_for_optimizer)

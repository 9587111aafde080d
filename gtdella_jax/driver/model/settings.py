"""A model's features and method in the file. Of code, it says only that there was some."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gtdella_jax.core.features import FeatureMap, Function
from gtdella_jax.driver.model.schema import SETTINGS
from gtdella_jax.errors import InputError, SettingError

_CODE = ("function", "optimizer")


def describe(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    """A value as JSON. Its arrays are added to `arrays`, under names that begin with `place`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if place.rpartition(".")[2] in _CODE:
        return "custom"
    if isinstance(value, np.ndarray | np.generic):
        arrays[place] = np.asarray(value)
        return {"array": place}
    if isinstance(value, tuple | list):
        return [describe(part, f"{place}.{i}", arrays) for i, part in enumerate(value)]
    if (kind := vars(type(value)).get("name")) not in SETTINGS:
        raise InputError(
            f"a model with your own class {type(value).__name__} cannot be saved"
            + ("; give fit a plain function instead" if isinstance(value, FeatureMap) else "")
        )
    settings = SETTINGS[kind].items()
    found = {key: describe(getattr(value, x), f"{place}.{key}", arrays) for key, x in settings}
    return {"kind": kind, **found}


def build(value: Any, arrays: Mapping[str, np.ndarray], given: Mapping[str, Any]) -> Any:
    """The inverse of `describe`. `given` has each kind's class, and the code that was left out."""
    if isinstance(value, list):
        return [build(part, arrays, given) for part in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "function" in value and given["function"] is None:
        raise SettingError(
            "this model uses your own feature function; pass it to load_model as features="
        )
    settings = {
        name: given[key] if key in _CODE and value[key] else build(value[key], arrays, given)
        for key, name in SETTINGS[value["kind"]].items()
    }
    built = given[value["kind"]](**settings)
    if isinstance(built, Function):
        built.require_unchanged()
    return built

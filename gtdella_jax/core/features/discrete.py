"""Maps whose features are on or off."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.core.features.base import Boxed, FeatureMap, as_parameter, outer
from gtdella_jax.errors import SettingError


@dataclass(frozen=True, eq=False)
class Tiles(Boxed):
    """Tile coding: several offset grids, each with one active cell, scaled to sum to one.

    Attributes:
        per_axis: Cells along every column.
        tilings: The number of grids. Column j's offsets advance by 2j + 1 parts in `tilings`.
    """

    name = "tiles"
    per_axis: int = 4
    tilings: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("per_axis")
        self._require_count("tilings")

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        x = self._clipped(obs)
        cell = jnp.zeros((*x.shape[:-1], self.tilings), int)
        for j in range(x.shape[-1]):
            offsets = (np.arange(self.tilings) * (2 * j + 1) % self.tilings + 0.5) / self.tilings
            at = x[..., j, None] * (self.per_axis - 1) + jnp.broadcast_to(offsets, cell.shape)
            cell = cell * self.per_axis + at.astype(int)
        active = jax.nn.one_hot(cell, self.per_axis ** x.shape[-1], dtype=x.dtype)
        return active.reshape(*x.shape[:-1], self.size(0)) / self.tilings

    def size(self, obs_dim: int) -> int:
        return self.tilings * self.per_axis ** len(self.varying)

    def __str__(self) -> str:
        return f"tiles:{self.per_axis}x{self.tilings}"


@dataclass(frozen=True, eq=False)
class OneHot(FeatureMap):
    """A feature for each combination of the columns' values.

    A new number counts as the nearest known one, and a new label as an even mix of those known.

    Attributes:
        levels: Each column's values, or None for a column that is left to `rest`.
        labelled: The columns whose values stand for text.
        rest: A map for the other columns, to which the categorical ones must look constant.
        crossed: Whether each combination has its own copy of `rest`'s features. If not, each
            value but a column's first only adds a constant.
    """

    name = "onehot"
    parameters = ("levels", "rest")
    levels: Any = None
    labelled: Sequence[int] = ()
    rest: FeatureMap | None = None
    crossed: bool = True

    def __post_init__(self) -> None:
        levels = None if self.levels is None else tuple(map(as_parameter, self.levels))
        self._set(levels=levels, labelled=tuple(self.labelled))

    @property
    def _columns(self) -> dict[int, Any]:
        if self.levels is None:
            raise SettingError("the features have no levels yet; give them, or use fit")
        return {j: values for j, values in enumerate(self.levels) if values is not None}

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        parts = [jnp.ones_like(obs[..., :1]) if self.rest is None else self.rest(obs)]
        for j, values in self._columns.items():
            active = indicators(obs[..., j], values, j in self.labelled)
            parts.append(active if self.crossed else active[..., 1:])
        return functools.reduce(outer, parts) if self.crossed else jnp.concatenate(parts, -1)

    def size(self, obs_dim: int) -> int:
        rest = 1 if self.rest is None else self.rest.size(obs_dim)
        counts = list(map(len, self._columns.values()))
        return rest * math.prod(counts) if self.crossed else rest + sum(counts) - len(counts)

    def __str__(self) -> str:
        if self.levels is None:
            return "onehot"
        sign = " × " if self.crossed else " + "
        parts = [f"onehot:{len(values)}" for values in self._columns.values()]
        return sign.join(parts if self.rest is None else [str(self.rest), *parts])


@dataclass(frozen=True, eq=False)
class PerAction(FeatureMap):
    """A copy of the state's features `rest` for each action. The last column is the action."""

    name = "per-action"
    parameters = ("rest", "actions")
    rest: FeatureMap
    actions: Any

    def __post_init__(self) -> None:
        self._set(actions=as_parameter(self.actions))

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        return outer(OneHot([self.actions])(obs[..., -1:]), self.rest(obs[..., :-1]))

    def size(self, obs_dim: int) -> int:
        return len(self.actions) * self.rest.size(obs_dim - 1)

    def __str__(self) -> str:
        return f"{self.rest} for each of {len(self.actions)} actions"


def indicators(column: Array, values: Any, labelled: bool) -> Array:
    """One-hot in the nearest of the values. A label that is none of them is an even mix."""
    known = jnp.broadcast_to(jnp.asarray(values, column.dtype), (*column.shape, len(values)))
    distance = jnp.abs(column[..., None] - known)
    active = jax.nn.one_hot(distance.argmin(-1), len(values), dtype=column.dtype)
    return jnp.where(labelled & (distance.min(-1, keepdims=True) > 0), 1 / len(values), active)

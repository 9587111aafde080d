"""Maps whose features are on or off."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.errors import SettingError
from gtdella_jax.features.base import Boxed, FeatureMap, as_float, as_tuples, outer, require_count
from gtdella_jax.features.survey import MAX_LEVELS, survey
from gtdella_jax.logs import Logs


@dataclass(frozen=True)
class Tiles(Boxed):
    """Tile coding: several offset grids, each with one active cell, scaled to sum to one.

    Attributes:
        per_axis: Cells along every column.
        tilings: The number of grids. Column j's offsets advance by 2j + 1 parts in `tilings`.
    """

    per_axis: int = 4
    tilings: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "per_axis")
        require_count(self, "tilings")

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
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


@dataclass(frozen=True)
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

    levels: Sequence[Sequence[float] | None] | None = None
    labelled: Sequence[int] = ()
    rest: FeatureMap | None = None
    crossed: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", as_tuples(self.levels))
        object.__setattr__(self, "labelled", as_tuples(self.labelled))

    def fitted(self, logs: Logs) -> Self:
        if self.levels is not None:
            if len(self.levels) != logs.obs_dim:
                raise SettingError(f"levels has {len(self.levels)} columns, not {logs.obs_dim}")
            return replace(self, rest=self.rest and self.rest.fitted(logs))
        levels = survey(logs).levels
        for j in (j for j, values in enumerate(levels) if values is None):
            raise SettingError(
                f"obs column {logs.column(j)} has over {MAX_LEVELS:,} values, too many for one-hot"
            )
        return replace(self, levels=as_tuples(levels), labelled=tuple(logs.labels))

    @property
    def _columns(self) -> dict[int, Sequence[float]]:
        if self.levels is None:
            raise SettingError("the features have no levels yet; give them, or use fit")
        return {j: values for j, values in enumerate(self.levels) if values is not None}

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        obs = as_float(obs)
        parts = [jnp.ones_like(obs[..., :1]) if self.rest is None else self.rest(obs)]
        for j, values in self._columns.items():
            known = jnp.broadcast_to(jnp.array(values, obs.dtype), (*obs.shape[:-1], len(values)))
            distance = jnp.abs(obs[..., j, None] - known)
            active = jax.nn.one_hot(distance.argmin(-1), len(values), dtype=obs.dtype)
            if j in self.labelled:
                active = jnp.where(distance.min(-1, keepdims=True) > 0, 1 / len(values), active)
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


@dataclass(frozen=True)
class PerAction(FeatureMap):
    """A copy of the state's features `rest` for each action. The last column is the action."""

    rest: FeatureMap
    actions: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "actions", as_tuples(self.actions))

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        obs = as_float(obs)
        return outer(OneHot([self.actions])(obs[..., -1:]), self.rest(obs[..., :-1]))

    def size(self, obs_dim: int) -> int:
        return len(self.actions) * self.rest.size(obs_dim - 1)

    def __str__(self) -> str:
        return f"{self.rest} for each of {len(self.actions)} actions"

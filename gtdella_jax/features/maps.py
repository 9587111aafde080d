"""The maps. A field left as None is filled from the logs by `fit`, and kept in the model."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.errors import SettingError
from gtdella_jax.features.bounds import data_bounds
from gtdella_jax.logs import Logs


class FeatureMap(abc.ABC):
    """Maps observations [..., obs_dim] to features [..., d], in the observations' dtype."""

    @abc.abstractmethod
    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]: ...

    @abc.abstractmethod
    def size(self, obs_dim: int) -> int:
        """The number of features, d."""

    def fitted(self, logs: Logs) -> Self:
        """This map, with what it leaves open taken from the logs."""
        return self


@dataclass(frozen=True)
class Identity(FeatureMap):
    """The observations are the features."""

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        return jnp.asarray(obs)

    def size(self, obs_dim: int) -> int:
        return obs_dim

    def __str__(self) -> str:
        return "identity"


@dataclass(frozen=True, kw_only=True)
class _Boxed(FeatureMap):
    """A map over a box. A column whose bounds are equal is constant, and is ignored."""

    low: Sequence[float] | None = None
    high: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.low is None and self.high is None:
            return
        low, high = (np.ravel(np.asarray(bound, float)) for bound in (self.low, self.high))
        if low.shape != high.shape or not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise SettingError(
                f"low and high must be finite and equally long, with low ≤ high; "
                f"got {self.low} and {self.high}"
            )
        object.__setattr__(self, "low", tuple(low.tolist()))
        object.__setattr__(self, "high", tuple(high.tolist()))

    def fitted(self, logs: Logs) -> Self:
        if self.low is None:
            low, high = data_bounds(logs)
            return replace(self, low=low, high=high)
        if len(self.low) != logs.obs_dim:
            raise SettingError(
                f"the features have bounds for {len(self.low)} columns, "
                f"but the logs have {logs.obs_dim}"
            )
        return self

    @property
    def box(self) -> np.ndarray:
        """The bounds as [2, obs_dim]."""
        if self.low is None:
            raise SettingError("the features have no bounds yet; give low and high, or use fit")
        return np.array([self.low, self.high])

    @property
    def varying(self) -> list[int]:
        """The columns that are not constant."""
        return np.flatnonzero(self.box[0] < self.box[1]).tolist()

    def _unit(self, obs: Array) -> list[Array]:
        """Each varying column, scaled so that its bounds are 0 and 1."""
        low, high = self.box.tolist()
        if obs.shape[-1] != len(low):
            raise SettingError(f"the features take {len(low)} columns, not {obs.shape[-1]}")
        return [(obs[..., j] - low[j]) / (high[j] - low[j]) for j in self.varying]


@dataclass(frozen=True)
class Linear(_Boxed):
    """A constant, and each column scaled to [−1, 1] over its bounds."""

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        obs = _as_float(obs)
        columns = [2 * unit - 1 for unit in self._unit(obs)]
        return jnp.stack([jnp.ones_like(obs[..., 0]), *columns], -1)

    def size(self, obs_dim: int) -> int:
        return 1 + len(self.varying)

    def __str__(self) -> str:
        return "linear"


@dataclass(frozen=True)
class RBF(_Boxed):
    """A grid of Gaussian bumps, normalised to sum to one. States are clipped to the bounds.

    Attributes:
        per_axis: Bumps along every column, or a count for each column.
        width: A bump's standard deviation, in grid spacings.

    >>> RBF(3, low=[0], high=[1])(jnp.array([0.5]))
    Array([0.106..., 0.786..., 0.106...], dtype=float32)
    """

    per_axis: int | Sequence[int] = 6
    width: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = np.asarray(self.per_axis)
        if counts.dtype.kind not in "iu" or counts.ndim > 1 or (counts < 1).any():
            raise SettingError(f"an RBF grid needs whole counts of 1 or more, not {self.per_axis}")
        if not 0 < self.width < math.inf:
            raise SettingError(f"the RBF width must be positive, not {self.width}")
        if counts.ndim and self.low is not None and len(counts) != len(self.low):
            raise SettingError(f"the RBF grid has {len(counts)} axes, for {len(self.low)} columns")
        object.__setattr__(self, "per_axis", tuple(counts.tolist()) if counts.ndim else int(counts))
        object.__setattr__(self, "width", float(self.width))

    @property
    def grid(self) -> list[int]:
        """The number of bumps along each varying column."""
        return np.broadcast_to(self.per_axis, self.box.shape[1])[self.varying].tolist()

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        obs = _as_float(obs)
        phi = jnp.ones_like(obs[..., :1])
        # The grid is separable, so a state costs the sum of the counts in exponentials.
        for unit, count in zip(self._unit(obs), self.grid, strict=True):
            at = jnp.clip(unit, 0, 1)[..., None] * (count - 1)
            centres = jax.lax.broadcasted_iota(obs.dtype, (*unit.shape, count), unit.ndim)
            # Measured from the nearest centre, so that narrow bumps cannot all underflow.
            bumps = jnp.exp(((at - at.round()) ** 2 - (at - centres) ** 2) / (2 * self.width**2))
            bumps /= bumps.sum(-1, keepdims=True)
            phi = phi[..., :, None] * bumps[..., None, :]
            phi = phi.reshape(*unit.shape, math.prod(phi.shape[-2:]))
        return phi

    def size(self, obs_dim: int) -> int:
        return math.prod(self.grid)

    def __str__(self) -> str:
        return "rbf" if self.low is None else f"rbf:{'x'.join(map(str, self.grid or [1]))}"


def _as_float(obs: Array) -> Array:
    obs = jnp.asarray(obs)
    return obs.astype(jnp.result_type(obs, float))

"""What feature maps share, and the two plainest."""

import abc
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.errors import SettingError
from gtdella_jax.features.survey import survey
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
class Boxed(FeatureMap):
    """A map over a box. A column whose bounds are equal is constant, and is ignored.

    A column with `knots`, rising from its low to its high, is stretched so that they are evenly
    spaced. That spreads a heavy-tailed column's states over the map.
    """

    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    knots: Sequence[Sequence[float] | None] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "knots", as_tuples(self.knots))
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
            low, high, *_ = survey(logs)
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

        def scaled(j: int) -> Array:
            if self.knots and (knots := self.knots[j]):
                even = jnp.linspace(0, 1, len(knots), dtype=obs.dtype)
                return jnp.interp(obs[..., j], jnp.array(knots, obs.dtype), even)
            return (obs[..., j] - low[j]) / (high[j] - low[j])

        return [scaled(j) for j in self.varying]

    def _clipped(self, obs: Array) -> Array:
        """`_unit` as one array, within the box."""
        obs = as_float(obs)
        columns = [unit[..., None] for unit in self._unit(obs)]
        return jnp.clip(jnp.concatenate([obs[..., :0], *columns], -1), 0, 1)


@dataclass(frozen=True)
class Linear(Boxed):
    """A constant, and each column scaled to [−1, 1] over its bounds."""

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        obs = as_float(obs)
        columns = [2 * unit - 1 for unit in self._unit(obs)]
        return jnp.stack([jnp.ones_like(obs[..., 0]), *columns], -1)

    def size(self, obs_dim: int) -> int:
        return 1 + len(self.varying)

    def __str__(self) -> str:
        return "linear"


def as_float(obs: Array) -> Array:
    """An array of floats, in the precision that it has."""
    obs = jnp.asarray(obs)
    return obs.astype(jnp.result_type(obs, float))


def as_tuples(value: Any) -> Any:
    """Nested lists as nested tuples, which can be hashed."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(as_tuples, value)) if isinstance(value, Sequence) else value


def outer(first: Array, second: Array) -> Array:
    """Every product of a feature from each."""
    products = first[..., :, None] * second[..., None, :]
    return products.reshape(*first.shape[:-1], first.shape[-1] * second.shape[-1])


def require_count(features: FeatureMap, name: str, most: int = 2048) -> None:
    """Refuse a field that is not a whole number in range."""
    value = getattr(features, name)
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise SettingError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
    object.__setattr__(features, name, int(value))

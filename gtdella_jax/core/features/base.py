"""What feature maps share, and the two plainest."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gtdella_jax.core.numerics import equal, nonzero
from gtdella_jax.errors import SettingError, require_whole


class FeatureMap(abc.ABC):
    """Maps observations [..., obs_dim] to features [..., d], in the observations' dtype.

    The fields named in `parameters` are the pytree's children. The others decide its shapes.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    @abc.abstractmethod
    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        """φ of an array of floats."""

    @abc.abstractmethod
    def size(self, obs_dim: int) -> int:
        """The number of features, d."""

    def with_spread(self, obs: Float[Array, "*rows obs_dim"]) -> tuple[Array, Array]:
        """φ, and how the returns' variance changes with the state, up to a task's own factor."""
        return self(obs), jnp.ones_like(obs[..., 0])

    def gram(
        self, obs: Float[Array, "rows obs_dim"], weight: Float[Array, " rows"]
    ) -> Array | None:
        """Σ weight · φφᵀ, if the map has a quicker way to it than the product."""
        return None

    def __call__(self, obs: ArrayLike) -> Float[Array, "*rows d"]:
        obs = jnp.asarray(obs)
        return self.apply(obs.astype(jnp.result_type(obs, float)))

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return equal(self, other)

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))

    def tree_flatten(self) -> tuple[list, tuple]:
        fixed = sorted(item for item in vars(self).items() if item[0] not in self.parameters)
        return [getattr(self, name) for name in self.parameters], tuple(fixed)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: list) -> Self:
        # JAX puts tracers and placeholders here, so the constructor's checks are skipped.
        made = object.__new__(cls)
        made._set(**dict(fixed), **dict(zip(cls.parameters, children, strict=True)))
        return made

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)

    def _require_count(self, name: str, most: int = 2048) -> None:
        value = getattr(self, name)
        require_whole(name, value, 1, most)
        self._set(**{name: int(value)})


@dataclass(frozen=True, eq=False)
class Identity(FeatureMap):
    """The observations are the features."""

    name = "identity"

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        return obs

    def size(self, obs_dim: int) -> int:
        return obs_dim


@dataclass(frozen=True, eq=False, kw_only=True)
class Boxed(FeatureMap):
    """A map over a box. A column whose bounds are equal is constant, and is ignored.

    A column with `knots`, rising from its low to its high, is stretched so that they are evenly
    spaced. That spreads a heavy-tailed column's states over the map. `used` follows from the
    bounds, unless they are traced: it lists the columns that are not constant.
    """

    parameters: ClassVar[tuple[str, ...]] = ("low", "high", "knots")
    low: Any = None
    high: Any = None
    knots: Any = None
    used: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self._set(knots=self.knots and tuple(map(as_parameter, self.knots)))
        if self.low is None and self.high is None:
            return
        if is_traced((self.low, self.high)):
            low, high = (jnp.ravel(jnp.asarray(x, float)) for x in (self.low, self.high))
            self._set(low=low, high=high, used=self.used or tuple(range(len(low))))
            return
        ends = [as_parameter(np.ravel(bound)) for bound in (self.low, self.high)]
        if len(ends[0]) != len(ends[1]) or not np.isfinite(ends).all() or np.greater(*ends).any():
            raise SettingError(
                f"low and high must be finite and equally long, with low ≤ high; "
                f"got {self.low} and {self.high}"
            )
        self._set(low=ends[0], high=ends[1], used=tuple(np.flatnonzero(np.less(*ends)).tolist()))

    @property
    def varying(self) -> tuple[int, ...]:
        """The columns that are not constant."""
        if self.used is None:
            raise SettingError("the features have no bounds yet; give low and high, or use fit")
        return self.used

    def _unit(self, obs: Array) -> list[Array]:
        """Each varying column, scaled so that its bounds are 0 and 1."""
        varying = self.varying
        if obs.shape[-1] != len(self.low):
            raise SettingError(f"the features take {len(self.low)} columns, not {obs.shape[-1]}")
        low, span = (jnp.asarray(x, obs.dtype) for x in (self.low, nonzero(self.high - self.low)))

        def scaled(j: int) -> Array:
            if self.knots and (knots := self.knots[j]) is not None:
                even = jnp.linspace(0, 1, len(knots), dtype=obs.dtype)
                return jnp.interp(obs[..., j], jnp.asarray(knots, obs.dtype), even)
            return (obs[..., j] - low[j]) / span[j]

        return [scaled(j) for j in varying]

    def _clipped(self, obs: Array) -> Array:
        """`_unit` as one array, within the box."""
        columns = [unit[..., None] for unit in self._unit(obs)]
        return jnp.clip(jnp.concatenate([obs[..., :0], *columns], -1), 0, 1)


@dataclass(frozen=True, eq=False)
class Linear(Boxed):
    """A constant, and each column scaled to [−1, 1] over its bounds."""

    name = "linear"

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        columns = [2 * unit - 1 for unit in self._unit(obs)]
        return jnp.stack([jnp.ones_like(obs[..., 0]), *columns], -1)

    def size(self, obs_dim: int) -> int:
        return 1 + len(self.varying)


@jax.jit
def apply(features: FeatureMap, obs: Array) -> Array:
    """`features(obs)`, compiled once for all maps of a kind and shape."""
    return features(obs)


def is_traced(tree: Any) -> bool:
    """Whether a JAX transformation is following any of these numbers, which hides their values."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_parameter(value: Any) -> Any:
    """Numbers as a read-only array of floats. None and traced numbers stay as they are."""
    if value is None or is_traced(value):
        return value
    array = np.array(value, float)
    array.flags.writeable = False
    return array


def outer(first: Array, second: Array) -> Array:
    """Every product of a feature from each."""
    products = first[..., :, None] * second[..., None, :]
    return products.reshape(*first.shape[:-1], first.shape[-1] * second.shape[-1])

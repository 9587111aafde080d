"""A grid of radial basis functions."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.core.features.base import Boxed, as_parameter, is_traced, outer
from gtdella_jax.core.numerics import precise
from gtdella_jax.errors import SettingError


@dataclass(frozen=True, eq=False)
class RBF(Boxed):
    """A grid of Gaussian bumps, normalised to sum to one. States are clipped to the bounds.

    Attributes:
        per_axis: Bumps along every column, or a count for each column.
        width: A bump's standard deviation, in grid spacings.

    >>> RBF(3, low=[0], high=[1])(jnp.array([0.5]))
    Array([0.106..., 0.786..., 0.106...], dtype=float32)
    """

    name = "rbf"
    parameters = (*Boxed.parameters, "width")
    per_axis: int | Sequence[int] = 6
    width: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = np.asarray(self.per_axis)
        if counts.dtype.kind not in "iu" or counts.ndim > 1 or (counts < 1).any():
            raise SettingError(f"an RBF grid needs whole counts of 1 or more, not {self.per_axis}")
        if not is_traced(self.width) and not 0 < self.width < math.inf:
            raise SettingError(f"the RBF width must be positive, not {self.width}")
        if counts.ndim and self.low is not None and len(counts) != len(self.low):
            raise SettingError(f"the RBF grid has {len(counts)} axes, for {len(self.low)} columns")
        self._set(per_axis=tuple(counts.tolist()) if counts.ndim else int(counts))
        self._set(width=as_parameter(self.width))

    @property
    def grid(self) -> list[int]:
        """The number of bumps along each varying column."""
        counts = self.per_axis
        return [counts if isinstance(counts, int) else counts[j] for j in self.varying]

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        # The grid is separable, so a state costs the sum of the counts in exponentials.
        return functools.reduce(outer, self._bumps(obs), jnp.ones_like(obs[..., :1]))

    @precise
    def gram(
        self, obs: Float[Array, "rows obs_dim"], weight: Float[Array, " rows"]
    ) -> Array | None:
        """The product of bumps i and j is a multiple of that of the two nearest their midpoint."""
        if len(self.grid) < 2:
            return None
        midpoints = [
            jnp.repeat(x, 2, 1)[:, :-1] * jnp.repeat(x, 2, 1)[:, 1:] for x in self._bumps(obs)
        ]
        found = functools.reduce(outer, midpoints[:-1], weight[:, None]).T @ midpoints[-1]
        cells = jnp.indices(self.grid).reshape(len(self.grid), -1, 1)
        found = found.reshape([2 * count - 1 for count in self.grid])[tuple(cells + cells.mT)]
        gaps = ((cells - cells.mT) ** 2 // 2).sum(0).astype(obs.dtype)
        return found * jnp.exp(-gaps * jnp.asarray(0.5 / self.width**2, obs.dtype))

    def _bumps(self, obs: Array) -> Iterator[Array]:
        sharpness = jnp.asarray(0.5 / self.width**2, obs.dtype)
        for unit, count in zip(self._unit(obs), self.grid, strict=True):
            at = jnp.clip(unit, 0, 1)[..., None] * (count - 1)
            centres = jax.lax.broadcasted_iota(obs.dtype, (*unit.shape, count), unit.ndim)
            # Measured from the nearest centre, so that narrow bumps cannot all underflow.
            bumps = jnp.exp(((at - at.round()) ** 2 - (at - centres) ** 2) * sharpness)
            yield bumps / bumps.sum(-1, keepdims=True)

    def size(self, obs_dim: int) -> int:
        return math.prod(self.grid)

    def __str__(self) -> str:
        return "rbf" if self.low is None else f"rbf:{'x'.join(map(str, self.grid or [1]))}"

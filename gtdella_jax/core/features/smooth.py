"""Maps whose features each span the whole box. States are clipped to it."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.core.features.base import Boxed, as_parameter
from gtdella_jax.errors import SettingError


@dataclass(frozen=True, eq=False)
class Polynomial(Boxed):
    """Products of Legendre polynomials, up to a total degree.

    Attributes:
        degree: The highest total degree.
        interactions: Whether a feature may involve several columns.
    """

    name = "polynomial"
    degree: int = 2
    interactions: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("degree")

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        x = 2 * self._clipped(obs) - 1
        n, one = x.shape[-1], jnp.ones((*x.shape[:-1], 1), x.dtype)
        powers = [jnp.ones_like(x), x]
        for p in range(1, self.degree):
            powers.append(((2 * p + 1) * x * powers[p] - p * powers[p - 1]) / (p + 1))
        table = jnp.concatenate([one, *powers[1:]], -1)
        if not self.interactions:
            return table
        terms = [
            [1 + (term.count(j) - 1) * n + j for j in set(term)]
            for total in range(self.degree + 1)
            for term in itertools.combinations_with_replacement(range(n), total)
        ]
        padded = np.array([term + [0] * (self.degree - len(term)) for term in terms])
        return table[..., padded].prod(-1)

    def size(self, obs_dim: int) -> int:
        n = len(self.varying)
        return math.comb(n + self.degree, n) if self.interactions else 1 + n * self.degree

    def __str__(self) -> str:
        return f"{'polynomial' if self.interactions else 'additive'}:{self.degree}"


@dataclass(frozen=True, eq=False)
class Fourier(Boxed):
    """cos(π c·x) for x in the unit box, and every c with whole entries from 0 to `order`."""

    name = "fourier"
    order: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("order")

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        x = self._clipped(obs)
        waves = list(itertools.product(range(self.order + 1), repeat=x.shape[-1]))
        return jnp.cos(jnp.pi * jnp.matmul(x, jnp.array(waves, x.dtype).T, precision="highest"))

    def size(self, obs_dim: int) -> int:
        return (self.order + 1) ** len(self.varying)

    def __str__(self) -> str:
        return f"fourier:{self.order}"


@dataclass(frozen=True, eq=False)
class RandomFourier(Boxed):
    """A constant and random cosines, which approximate a Gaussian kernel.

    Attributes:
        count: The number of features.
        scale: The kernel's width, as a share of the box's diagonal.
        seed: For drawing `waves`.
        waves: Each cosine's phase and frequencies. `fit` draws them, and the model keeps them.
    """

    name = "random-fourier"
    parameters = (*Boxed.parameters, "waves")
    count: int = 100
    scale: float = 0.25
    seed: int = 0
    waves: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("count", most=10**5)
        if not 0 < self.scale < math.inf:
            raise SettingError(f"scale must be positive, not {self.scale}")
        waves = self.waves
        if waves is None and self.low is not None:
            rng, n = np.random.default_rng(self.seed), len(self.varying)
            frequencies = rng.normal(0, 1 / self.scale / math.sqrt(n or 1), (self.count, n))
            waves = np.column_stack([rng.uniform(0, 2 * np.pi, self.count), frequencies])
            waves[0] = 0
        self._set(waves=as_parameter(waves))

    def tree_flatten(self) -> tuple[list, tuple]:
        # Once the waves are drawn, how they were drawn is no reason to compile again.
        children, fixed = super().tree_flatten()
        spent = () if self.used is None else ("scale", "seed")
        return children, tuple(item for item in fixed if item[0] not in spent)

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        x = self._clipped(obs)
        x = jnp.concatenate([jnp.ones((*x.shape[:-1], 1), x.dtype), x], -1)
        return jnp.cos(jnp.matmul(x, jnp.array(self.waves, x.dtype).T, precision="highest"))

    def size(self, obs_dim: int) -> int:
        return self.count

    def __str__(self) -> str:
        return f"random-fourier:{self.count}"

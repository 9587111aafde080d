"""The additive moments of transitions: all that J needs, in a size that never grows."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from gtdella_jax.core.numerics import add, nonzero, precise
from gtdella_jax.core.td.data import Transitions, feature_difference, require_axes, without_padding

S = TypeVar("S")


class Moments(NamedTuple):
    """Sums over rows, so chunks, revisits and devices all merge by addition.

    The properties `a`, `b` and `c` are the means A = E[φ(φ − γφ′)ᵀ], b = E[rφ] and C = E[φφᵀ].
    A and b are weighted by the importance ratio ρ. `sum_ratio` is Σρ and Σρ².
    """

    sum_a: Float[Array, "*tasks d d"]
    sum_b: Float[Array, "*tasks d"]
    sum_c: Float[Array, "*tasks d d"]
    sum_phi: Float[Array, "*tasks d"]
    sum_ratio: Float[Array, "*tasks 2"]
    rows: Float[Array, "*tasks"]

    @property
    def a(self) -> Float[Array, "*tasks d d"]:
        return self.sum_a / nonzero(self.rows)[..., None, None]

    @property
    def b(self) -> Float[Array, "*tasks d"]:
        return self.sum_b / nonzero(self.rows)[..., None]

    @property
    def c(self) -> Float[Array, "*tasks d d"]:
        return self.sum_c / nonzero(self.rows)[..., None, None]

    @property
    def mean_phi(self) -> Float[Array, "*tasks d"]:
        return self.sum_phi / nonzero(self.rows)[..., None]

    @property
    def effective_rows(self) -> Float[ArrayLike, "*tasks"]:
        """The effective sample size, (Σρ)² / Σρ². On-policy it is `rows`."""
        return self.sum_ratio[..., 0] ** 2 / nonzero(self.sum_ratio[..., 1])


@precise
def moments(rows: Transitions) -> Moments:
    """Sum one task's transitions.

    >>> from gtdella_jax import td
    >>> one = jnp.ones((4, 1))
    >>> td.moments(td.transitions(one, 1.0, one, 0.75)).a.tolist()
    [[0.25]]
    """
    require_axes(rows, 2, "moments")
    rows = without_padding(rows)
    weighted, ratio = rows.counts[:, None] * rows.phi, rows.counts * rows.ratio
    # XLA:CPU multiplies twice as fast if the transpose is really made.
    columns = jax.lax.optimization_barrier(weighted.T)
    eligible = columns if rows.trace is None else (rows.counts[:, None] * rows.trace).T
    return Moments(
        sum_a=eligible @ (rows.ratio[:, None] * feature_difference(rows)),
        sum_b=eligible @ (rows.ratio * rows.reward),
        sum_c=columns @ rows.phi,
        sum_phi=columns.sum(1),
        sum_ratio=jnp.stack([ratio.sum(), ratio @ ratio]),
        rows=rows.counts.sum(),
    )


def empty_moments(d: int, dtype: DTypeLike = float) -> Moments:
    """The moments of no rows."""
    square, vector = jnp.zeros((d, d), dtype), jnp.zeros(d, dtype)
    return Moments(square, vector, square, vector, jnp.zeros(2, dtype), jnp.zeros((), dtype))


def exact_moments(
    a: Float[Array, "d d"], b: Float[Array, " d"], c: Float[Array, "d d"], phi: Float[Array, " d"]
) -> Moments:
    """Moments with these means: A, b, C and E[φ]."""
    return Moments(a, b, c, phi, jnp.ones(2, b.dtype), jnp.ones((), b.dtype))


@precise
def mapped(sums: Moments, change: Float[Array, "new d"]) -> Moments:
    """The same rows' moments for the features change · φ."""
    a, c = (change @ x @ change.T for x in (sums.sum_a, sums.sum_c))
    return sums._replace(sum_a=a, sum_b=change @ sums.sum_b, sum_c=c, sum_phi=change @ sums.sum_phi)


def merge(first: S, second: S) -> S:
    """The sums of both sets of rows together. They may be any pytree of sums over rows."""
    return add(first, second)


def decay(sums: S, weight: ScalarLike) -> S:
    """The sums with every row's weight multiplied by `weight`; any pytree of them, as for `merge`.

    >>> from gtdella_jax import td
    >>> one = jnp.ones((4, 1))
    >>> faded = td.decay(td.moments(td.transitions(one, 1.0, one, 0.5)), 0.5)
    >>> float(faded.rows), float(faded.effective_rows)
    (2.0, 4.0)
    """

    def faded(part: Any) -> Any:
        if not isinstance(part, Moments):
            return weight * part
        linear = jax.tree.map(faded, part)
        # The weight joins each ρ, so Σρ² takes it twice.
        squared = np.array([0, 1], part.sum_ratio.dtype, ndmin=part.sum_ratio.ndim)
        return linear._replace(sum_ratio=linear.sum_ratio * (1 - squared + squared * weight))

    return jax.tree.map(faded, sums, is_leaf=lambda part: isinstance(part, Moments))

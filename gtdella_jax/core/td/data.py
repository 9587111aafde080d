"""Transitions in feature space."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from gtdella_jax.core.numerics import epsilon


class Steps(NamedTuple):
    """Transitions in the states' own columns, which a learner's `step` takes as [task, row].

    A row continues the one before it if its `obs` is that row's `next_obs`.

    Attributes:
        discount: γ, or 0 where the episode terminated.
        ratio: Importance ratios; None on-policy.
        mask: False on padding; None if there is none.
    """

    obs: Any
    reward: Any
    next_obs: Any
    discount: Any
    ratio: Any = None
    mask: Any = None

    def transitions(self, phi: ArrayLike, next_phi: ArrayLike) -> "Transitions":
        """One task's rows, from the features of their states."""
        optional = {"ratio": self.ratio, "mask": self.mask}
        given = {name: x for name, x in optional.items() if x is not None}
        return transitions(phi, self.reward, next_phi, self.discount, **given)


class Transitions(NamedTuple):
    """Rows of one task, padded to a common length.

    Attributes:
        phi: Features of the state.
        reward: The reward that followed.
        next_phi: Features of the next state.
        discount: γ, or 0 where the episode terminated. A time limit keeps γ.
        ratio: Importance ratio, target over behaviour probability; 1 on-policy.
        follows: True where a row continues the trajectory of the row before it. If it is None,
            a row does where it starts from the state that the one before it led to.
        mask: False on padding, whose other fields may hold anything, NaN included.
        trace: What stands for φ on the left of A and b, from `with_traces`; None for φ itself.
        weight: How much each row counts in sums, as when old ones fade; None for 1.
    """

    phi: Float[Array, "*rows d"]
    reward: Float[Array, "*rows"]
    next_phi: Float[Array, "*rows d"]
    discount: Float[Array, "*rows"]
    ratio: Float[Array, "*rows"]
    follows: Any
    mask: Bool[Array, "*rows"]
    trace: Float[Array, "*rows d"] | None = None
    weight: Float[Array, "*rows"] | None = None

    @property
    def counts(self) -> Float[Array, "*rows"]:
        """The weight, or else 1; 0 on padding."""
        return jnp.where(
            self.mask, jnp.ones_like(self.reward) if self.weight is None else self.weight, 0
        )

    @property
    def eligibility(self) -> Float[Array, "*rows d"]:
        """The trace, or else φ."""
        return self.phi if self.trace is None else self.trace


def transitions(
    phi: ArrayLike,
    reward: ArrayLike,
    next_phi: ArrayLike,
    discount: ArrayLike,
    *,
    ratio: ArrayLike = 1.0,
    follows: ArrayLike | None = None,
    mask: ArrayLike = True,
) -> Transitions:
    """Build `Transitions` in the dtype of `phi`, broadcasting scalars over the rows.

    >>> transitions(jnp.eye(2), -1.0, jnp.eye(2), 0.5).discount.tolist()
    [0.5, 0.5]
    """
    features = jnp.asarray(phi)
    features = features.astype(jnp.result_type(features, float))

    if jnp.shape(next_phi) != features.shape:
        raise ValueError(f"next_phi has shape {jnp.shape(next_phi)}, but phi has {features.shape}")

    def per_row(value: ArrayLike, dtype: jnp.dtype = features.dtype) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, dtype), features.shape[:-1])

    return Transitions(
        phi=features,
        reward=per_row(reward),
        next_phi=jnp.asarray(next_phi, features.dtype),
        discount=per_row(discount),
        ratio=per_row(ratio),
        follows=None if follows is None else per_row(follows, jnp.dtype(bool)),
        mask=per_row(mask, jnp.dtype(bool)),
    )


def require_axes(rows: Transitions, axes: int, function: str) -> None:
    """Refuse a batch where one row, or one task's rows, are expected."""
    if rows.phi.ndim != axes:
        wanted, other = (
            ("one row [d]", "`run` for rows in turn, or ") if axes == 1 else ("[row, d]", "")
        )
        raise ValueError(
            f"{function} takes {wanted}, but phi has shape {rows.phi.shape}; use {other}`jax.vmap` "
            f"for a batch"
        )


def starts_from(phi: Array, awaited: Array) -> Array:
    """Whether a row's features are, to rounding, those that the row before it led to."""
    return jnp.abs(phi - awaited).max(-1) <= epsilon(phi) ** 0.5 * jnp.abs(awaited).max(-1)


def linked(rows: Transitions) -> Transitions:
    """One task's rows with `follows`, found from their features if it was left out."""
    if rows.follows is not None:
        return rows
    return rows._replace(follows=jnp.append(False, starts_from(rows.phi[1:], rows.next_phi[:-1])))


def without_padding(rows: Transitions) -> Transitions:
    """Zero the padding and the successors of terminal rows, so that neither can leak."""
    continues = rows.mask & (rows.discount != 0)
    return Transitions(
        phi=jnp.where(rows.mask[..., None], rows.phi, 0),
        reward=jnp.where(rows.mask, rows.reward, 0),
        next_phi=jnp.where(continues[..., None], rows.next_phi, 0),
        discount=jnp.where(rows.mask, rows.discount, 0),
        ratio=jnp.where(rows.mask, rows.ratio, 0),
        follows=rows.follows,
        mask=rows.mask,
        trace=None if rows.trace is None else jnp.where(rows.mask[..., None], rows.trace, 0),
        weight=rows.weight,
    )


def ages(rows: Transitions) -> Float[Array, " rows"]:
    """How many of the rows come after each."""
    counted = rows.mask.astype(rows.phi.dtype)
    return counted.sum() - jnp.cumsum(counted)


def feature_difference(rows: Transitions) -> Float[Array, "*rows d"]:
    """φ − γφ′, so that the TD error is δ = r − (φ − γφ′)ᵀθ."""
    return rows.phi - rows.discount[..., None] * rows.next_phi

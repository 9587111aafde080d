"""Learned features: one small network that all the tasks share."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.core.features.base import FeatureMap, as_parameter
from gtdella_jax.core.features.discrete import indicators
from gtdella_jax.core.numerics import sin_cos

LAYERS = ("frequencies", "loudness", "first", "second", "head")
# Of a typical row's: no row counts as surer than this, for the variances are learned too.
_LEAST_SPREAD = 0.05


@dataclass(frozen=True, eq=False)
class Network(FeatureMap):
    """φ = (the shared value, a constant, basis functions). `fit(logs, "network")` trains one.

    A numeric column is clipped, standardised and passed through arcsinh, and may come with learned
    sines and cosines. Two SiLU layers follow, beside a path from the columns and their products.

    Attributes:
        levels: The values of each column of labels, and None for each numeric one.
        low, high, centre, scale: How the numeric columns are clipped and standardised.
        waved: Which of them come with waves.
        paired: Whether the products of each two of those reach the last layer.
        derived: How many of the last columns are averages of the past, which have neither.
        frequencies, loudness: [waved column, wave]: the waves, and the logs of their amplitudes.
        first, second, head: The layers' matrices, each with its bias as a last row.
        gains: The sizes of the first two features, which set how far a task may scale and shift
            the shared value.
        mean: The weights θ of a task with no rows.
        trace_decay: The λ of the traces with which a task's weights are found.
        rates, shares: A row of age n has the weight Σ share · exp(−rate · n).
        tasks: The number of tasks that it was trained on.
        usual_error: A typical task's mean squared TD error, relative to `spread`.
        usual_rows: How many of a task's own rows that counts as.
        variances: What held-out returns showed of a typical task: the multiples of the codes'
            posterior and of `spread` in a value's error, then that of `spread` in a return's noise.
        tails: The degrees of freedom of the Student's t that fitted those returns' errors.
        newcomer: The share of the codes' variance that counts for a task with no rows.
    """

    name = "network"
    # A row counts in a task's solve by this power of 1 / spread.
    weighting: ClassVar[int] = 0
    levels: Any
    low: Any
    high: Any
    centre: Any
    scale: Any
    waved: Any
    frequencies: Any
    loudness: Any
    first: Any
    second: Any
    head: Any
    gains: Any
    mean: Any
    trace_decay: Any
    rates: Any
    shares: Any
    tasks: Any = 1.0
    usual_error: Any = 1.0
    variances: Any = (1.0, 0.0, 1.0)
    tails: Any = 30.0
    usual_rows: Any = 20.0
    newcomer: Any = 1.0
    paired: bool = False
    derived: int = 0

    def __post_init__(self) -> None:
        self._set(**{name: as_parameter(getattr(self, name)) for name in self.parameters[1:]})
        self._set(levels=tuple(map(as_parameter, self.levels)))

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        return self.outputs(self.standardised(obs))[0]

    def with_spread(self, obs: Float[Array, "*rows obs_dim"]) -> tuple[Array, Array]:
        phi, log_spread = self.outputs(self.standardised(obs))
        return phi, jnp.exp(log_spread)

    def size(self, obs_dim: int) -> int:
        return len(self.mean)

    @property
    def numeric(self) -> list[int]:
        """The columns that are not labels."""
        return [j for j, values in enumerate(self.levels) if values is None]

    @property
    def widths(self) -> tuple[int, int, int]:
        """The numbers of waved columns, of `standardised` inputs, and of products."""
        inputs, waved = sum(1 if x is None else len(x) for x in self.levels), len(self.waved)
        return waved, inputs, self.paired * waved * (waved + 1) // 2

    def standardised(self, obs: Array) -> Array:
        """The numeric columns in standard units, then an indicator for each label."""
        numeric = self.numeric
        low, high, centre, scale = (
            jnp.broadcast_to(jnp.asarray(x, obs.dtype), (*obs.shape[:-1], len(numeric)))
            for x in (self.low, self.high, self.centre, self.scale)
        )
        numbers = (jnp.clip(obs[..., jnp.array(numeric, int)], low, high) - centre) / scale
        words = [
            indicators(obs[..., j], x, True) for j, x in enumerate(self.levels) if x is not None
        ]
        return jnp.concatenate([numbers, *words], -1)

    def outputs(self, inputs: Array, precision: str = "highest") -> tuple[Array, Array]:
        """φ and the log of `spread`, from `standardised` states."""
        rows, dtype = inputs.shape[:-1], inputs.dtype
        inputs = inputs.reshape(-1, inputs.shape[-1])
        frequencies, gains = jnp.asarray(self.frequencies, dtype), jnp.asarray(self.gains, dtype)

        def layer(weights: Array, *parts: Array) -> Array:
            weights, joined = jnp.asarray(weights, dtype), jnp.concatenate(parts, 1)
            return jnp.matmul(joined, weights[:-1], precision=precision) + weights[-1:]

        squashed = jnp.arcsinh(inputs)
        waved = jnp.asarray(self.waved).astype(int)
        phases = squashed[:, jnp.repeat(waved, frequencies.shape[1])] * frequencies.reshape(1, -1)
        loudness = jnp.exp(jnp.asarray(self.loudness, dtype)).reshape(1, -1)
        waves = (loudness * wave for wave in sin_cos(phases))
        hidden = jax.nn.silu(layer(self.second, jax.nn.silu(layer(self.first, squashed, *waves))))
        left, right = (inputs[:, waved[x]] for x in np.triu_indices(self.paired * len(waved)))
        out = layer(self.head, hidden, squashed, inputs, left * right)
        constant = jnp.broadcast_to(gains[1], (len(out), 1))
        phi = jnp.concatenate([gains[0] * out[:, :1], constant, out[:, 2:]], 1)
        return phi.reshape(*rows, out.shape[1]), out[:, 1].reshape(rows)


Network.parameters = tuple(x.name for x in fields(Network) if x.name not in ("paired", "derived"))


@dataclass(frozen=True, eq=False)
class Committee(Network):
    """The mean of a few networks, each of which was trained without its own part of the rows.

    The `LAYERS` have a leading axis of members. `spread` is the variance of one step's TD error.
    """

    name = "committee"
    weighting = 1

    def outputs(self, inputs: Array, precision: str = "highest") -> tuple[Array, Array]:
        phi, log_spread = self.each(inputs, precision)
        return phi.mean(0), jnp.log(jnp.exp(log_spread).mean(0) + _LEAST_SPREAD)

    def each(self, inputs: Array, precision: str = "highest") -> tuple[Array, Array]:
        """Every member's `outputs`."""

        def one(layers: dict) -> tuple[Array, Array]:
            return Network.outputs(replace(self, **layers), inputs, precision)

        return jax.vmap(one)({name: jnp.asarray(getattr(self, name)) for name in LAYERS})

    def departures(self, obs: Float[Array, "rows obs_dim"]) -> Float[Array, "members rows d"]:
        """How each member's φ differs from the mean, scaled so that squares sum to a variance.

        That is the jackknife's variance, for each member lacks one part of the rows.
        """
        phi, _ = self.each(self.standardised(obs))
        return (phi - phi.mean(0, keepdims=True)) * (1 - 1 / len(phi)) ** 0.5

    def __str__(self) -> str:
        return Network.name

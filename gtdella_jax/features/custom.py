"""Your own JAX function as the map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.errors import SettingError
from gtdella_jax.features.base import FeatureMap, as_float, as_tuples
from gtdella_jax.features.survey import sample_states
from gtdella_jax.logs import Logs

_PROBES = 16


@dataclass(frozen=True)
class Function(FeatureMap):
    """A function from one observation [obs_dim] to its features [d], such as a frozen network.

    Code is never saved. The model keeps the function's `outputs` at a few `probes`, so that the
    function given to `load_model` can be checked.
    """

    function: Callable[[Array], Array]
    probes: Sequence[Sequence[float]] = ()
    outputs: Sequence[Sequence[float]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "probes", as_tuples(self.probes))
        object.__setattr__(self, "outputs", as_tuples(self.outputs))

    # A network that holds arrays cannot be hashed, so functions are told apart by identity.
    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and other.function is self.function

    def __call__(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        obs = as_float(obs)
        one = jnp.vectorize(lambda x: jnp.ravel(self.function(x)), signature="(m)->(d)")
        return one(obs).astype(obs.dtype)

    def fitted(self, logs: Logs) -> Self:
        # Each column is shuffled on its own, so that the file holds no logged state.
        sample = np.quantile(sample_states(logs), np.linspace(0, 1, _PROBES), 0, method="nearest")
        probes = np.random.default_rng(0).permuted(sample, axis=0)
        return replace(self, probes=probes.tolist(), outputs=self._at(probes).tolist())

    def require_unchanged(self) -> None:
        """Refuse a function that does not give the stored outputs."""
        found, stored = self._at(np.array(self.probes)), np.array(self.outputs)
        slack = 1e-3 * np.abs(stored).max(0)  # a GPU's float32 products are this rough
        if found.shape != stored.shape or (np.abs(found - stored) > slack).any():
            raise SettingError("these features differ from those that the model was fitted with")

    def _at(self, probes: np.ndarray) -> np.ndarray:
        try:
            outputs = np.asarray(self(jnp.asarray(probes)), float)
        except (TypeError, ValueError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            raise SettingError(
                f"features must be a JAX function of one observation of {probes.shape[1]} "
                f"numbers, but it raised: {reason}"
            ) from error
        if not (outputs.size and np.isfinite(outputs).all()):
            raise SettingError("the feature function gives NaN, infinity or nothing")
        return outputs

    def size(self, obs_dim: int) -> int:
        return len(self.outputs[0])

    def __str__(self) -> str:
        return "custom"

"""Your own JAX function as the map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax.core.features.base import FeatureMap, as_parameter
from gtdella_jax.core.numerics import program
from gtdella_jax.errors import SettingError


@dataclass(frozen=True, eq=False)
class Function(FeatureMap):
    """A function from one observation [obs_dim] to its features [d], such as a frozen network.

    If the function is a pytree, as `jax.tree_util.Partial(f, weights)` is, its arrays are
    parameters of the map. Code is never saved. The model keeps the function's `outputs` at a few
    `probes`, so that the function given to `load_model` can be checked.
    """

    name = "custom"
    function: Callable[[Array], Array]
    probes: Any = None
    outputs: Any = None

    def __post_init__(self) -> None:
        self._set(probes=as_parameter(self.probes), outputs=as_parameter(self.outputs))

    def apply(self, obs: Float[Array, "*rows obs_dim"]) -> Float[Array, "*rows d"]:
        one = jnp.vectorize(lambda x: jnp.ravel(self.function(x)), signature="(m)->(d)")
        return one(obs).astype(obs.dtype)

    def size(self, obs_dim: int) -> int:
        return self.outputs.shape[1]

    def probed(self, probes: np.ndarray) -> "Function":
        """This map, with its outputs at these states."""
        try:
            outputs = np.asarray(self(probes), float)
        except (TypeError, ValueError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            raise SettingError(
                f"features must be a JAX function of one observation of {probes.shape[1]} "
                f"numbers, but it raised: {reason}"
            ) from error
        if not (outputs.size and np.isfinite(outputs).all()):
            raise SettingError("the feature function gives NaN, infinity or nothing")
        return Function(self.function, probes, outputs)

    def require_unchanged(self) -> None:
        """Refuse a function that does not give the stored outputs."""
        found = self.probed(self.probes).outputs
        slack = 1e-3 * np.abs(self.outputs).max(0)  # a GPU's float32 products are this rough
        if found.shape != self.outputs.shape or (np.abs(found - self.outputs) > slack).any():
            raise SettingError("these features differ from those that the model was fitted with")

    def contents(self) -> tuple:
        """What tells this function from another in any process: its program and its outputs."""
        found = program(self, self.probes)
        return found, self.outputs.astype(np.float32)  # processors differ in the last digits

    def tree_flatten(self) -> tuple[list, tuple]:
        leaves, structure = jax.tree.flatten(self.function)
        code = tuple(None if hasattr(leaf, "dtype") else _Code(leaf) for leaf in leaves)
        weights = [leaf for leaf in leaves if hasattr(leaf, "dtype")]
        return [weights, self.probes, self.outputs], (structure, code)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: list) -> Self:
        (structure, code), (weights, probes, outputs) = fixed, children
        weights = iter(weights)
        leaves = [next(weights) if part is None else part.value for part in code]
        made = object.__new__(cls)
        made._set(function=jax.tree.unflatten(structure, leaves), probes=probes, outputs=outputs)
        return made


class _Code:
    """A part of a function that is not an array. Not all can be hashed, so identity tells."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and other.value is self.value

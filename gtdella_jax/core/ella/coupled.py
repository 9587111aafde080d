"""TaDeLL's coupled dictionaries (Isele, Rostami and Eaton, IJCAI 2016).

A task's code s gives both its weights Ls and its descriptors Ds. That is ELLA on stacked vectors,
with the basis [L; D] and a block-diagonal metric, so `joined` tasks go through `online.stream`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax.core.ella.quadratic import Quadratic


def joined(tasks: Quadratic, descriptors: Quadratic) -> Quadratic:
    """The loss of both, on any leading axes."""
    return Quadratic(
        _blocks(tasks.metric, descriptors.metric),
        jnp.concatenate([tasks.target, descriptors.target], -1),
        tasks.offset + descriptors.offset,
    )


def _blocks(first: Array, second: Array) -> Array:
    return jnp.vectorize(jax.scipy.linalg.block_diag, signature="(a,a),(b,b)->(c,c)")(first, second)

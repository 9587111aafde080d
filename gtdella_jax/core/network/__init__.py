"""GTD-ELLA with a learned basis: the maths around `features.Network`.

A task's weights are the minimiser of the GTD objective under a prior (`solve`), from sums that add
and fade (`add_rows`). The network is trained through that solve (`loss`, `train`), and between
trainings the library goes on learning the prior (`contribution`, `prior`).
This folder is part of the pure core.
"""

from gtdella_jax.core.network.library import Prior, Tally, contribution, prior, stranger
from gtdella_jax.core.network.objective import Emphasis, loss
from gtdella_jax.core.network.task import (
    Solved,
    State,
    Sums,
    add_rows,
    blend,
    carried,
    from_moments,
    patience,
    projection,
    solve,
    sums,
)
from gtdella_jax.core.network.training import train
from gtdella_jax.core.network.windows import Batch

__all__ = [
    "Batch",
    "Emphasis",
    "Prior",
    "Solved",
    "State",
    "Sums",
    "Tally",
    "add_rows",
    "blend",
    "carried",
    "contribution",
    "from_moments",
    "loss",
    "patience",
    "prior",
    "projection",
    "solve",
    "stranger",
    "sums",
    "train",
]

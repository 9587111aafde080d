"""The estimator for given features: θ = m + Ls + r, with as much sharing as the data support.

It keeps ELLA's alternation. The task step (`estimate`) weighs a task's moments against a
`Prior`; the library step (`tally`, then `advance`) learns that prior from the tasks. `fit` runs
both on stacked tasks. Every function is pure, and works under `jit`, `vmap` and `scan`.
"""

from gtdella_jax.core.shrinkage.bounds import Reach, reach
from gtdella_jax.core.shrinkage.evidence import (
    Errors,
    Evidence,
    Noise,
    State,
    error_sums,
    evidence,
    noise_sums,
)
from gtdella_jax.core.shrinkage.library import advance, fit, learn, schedule, start
from gtdella_jax.core.shrinkage.prior import Pool, Prior, parts, pool
from gtdella_jax.core.shrinkage.tallies import Library, Tally, merge, tally
from gtdella_jax.core.shrinkage.task import Estimate, estimate, posterior, variances

__all__ = [
    "Errors",
    "Estimate",
    "Evidence",
    "Library",
    "Noise",
    "Pool",
    "Prior",
    "Reach",
    "State",
    "Tally",
    "advance",
    "error_sums",
    "estimate",
    "evidence",
    "fit",
    "learn",
    "merge",
    "noise_sums",
    "parts",
    "pool",
    "posterior",
    "reach",
    "schedule",
    "start",
    "tally",
    "variances",
]

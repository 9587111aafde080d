"""What sharing is compared with: LSTD for each task alone, and for all tasks pooled."""

import itertools
from typing import Any

import numpy as np

from gtdella_jax.core import td
from gtdella_jax.core.learners.method import Method
from gtdella_jax.core.numerics import nonzero, take
from gtdella_jax.driver.learn.passes import fold
from gtdella_jax.driver.logs import Logs, parts
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.runtime.batching import PADDING

_RIDGES = 10.0 ** np.arange(-8, 1)


def summed(model: Model, logs: Logs, edges: dict[str, Any]) -> dict[str, list]:
    """The moments of each task's rows between each two of its edges."""
    spans = {
        name: [
            parts.Span(f"{i}:{name}", *map(int, x)) for i, x in enumerate(itertools.pairwise(own))
        ]
        for name, own in edges.items()
    }
    names = [span.name for own in spans.values() for span in own]
    blank = model.tasks.summed(np.full(len(names), PADDING))._replace(state=None)
    with model.compute.scope():
        own = parts.select(logs, spans)
        sums = fold(model, own, names, "Scoring", Method.add_rows, blank).moments
    places = itertools.count()
    return {name: [take(sums, next(places)) for _ in own] for name, own in spans.items()}


def means(sums: td.Moments) -> list[np.ndarray]:
    """A, b and C."""
    return [np.asarray(x, float) / float(sums.rows) for x in (sums.sum_a, sums.sum_b, sums.sum_c)]


def ridge_for(c: np.ndarray) -> np.ndarray:
    """In proportion to the features' sizes, so that their units do not matter."""
    return np.diag(nonzero(np.diagonal(c)))


def solutions(own: Any, pool: Any, centre: Any = 0.0) -> list[np.ndarray]:
    """The pooled θ, then the task's own under each ridge toward the centre."""
    (a, b, _), (pool_a, pool_b, pool_c) = means(own), means(pool)
    ridge = ridge_for(pool_c)
    systems = [
        (pool_a + _RIDGES[0] * ridge, pool_b),
        *((a + w * ridge, b + w * ridge.diagonal() * centre) for w in _RIDGES),
    ]
    return [np.linalg.solve(*system) for system in systems]

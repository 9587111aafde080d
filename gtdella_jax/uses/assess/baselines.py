"""What sharing is compared with: a constant, LSTD for each task alone, and for all tasks pooled."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gtdella_jax.core import td
from gtdella_jax.core.learners.method import Method
from gtdella_jax.core.numerics import nonzero, take
from gtdella_jax.driver.learn.passes import fold
from gtdella_jax.driver.logs import Logs, parts
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.runtime.batching import PADDING

_RIDGES = 10.0 ** np.arange(-8, 1)
Spans = Mapping[str, tuple[int, int]]


class Baselines:
    """Those on a model's features, from the rows of the logs that it was fitted to."""

    def __init__(self, model: Model, logs: Logs, fitted: Spans) -> None:
        self._model, self._logs = model, logs
        self.sums = {name: own for name, [own] in self.summed(fitted).items()}
        self._pool = functools.reduce(td.merge, self.sums.values())
        self._totals = self._totalled(fitted)
        # A machine that has not ended has, on average, half a life left.
        self._usual = float(np.divide(*sum(self._totals.values()))) / 2  # type: ignore[misc]

    def give(self, spans: Spans) -> None:
        """Give some other tasks these rows, which stay out of the pool."""
        self.sums |= {name: own for name, [own] in self.summed(spans).items()}
        self._totals |= self._totalled(spans)

    def level(self, name: str) -> float:
        """The one value that suits a task's rows."""
        reward, ends = self._totals[name]
        return reward / ends if ends else self._usual

    def weights(self, name: str) -> np.ndarray:
        """The pooled θ, then the task's own under each ridge toward its `level`."""
        (a, b, _), (pool_a, pool_b, pool_c) = means(self.sums[name]), means(self._pool)
        # The weights of a value of 1 everywhere, or as near as these features come.
        one, ridge = np.linalg.lstsq(self._pool.sum_c, self._pool.sum_phi)[0], ridge_for(pool_c)
        systems = [(a + w * ridge, b + w * ridge @ one * self.level(name)) for w in _RIDGES]
        return np.array(
            [np.linalg.solve(*x) for x in [(pool_a + _RIDGES[0] * ridge, pool_b), *systems]]
        )

    def summed(self, edges: Mapping[str, Sequence[int] | np.ndarray]) -> dict[str, list]:
        """The moments of each task's rows between each two of its edges."""
        spans = {
            name: [
                parts.Span(f"{i}:{name}", *map(int, x))
                for i, x in enumerate(itertools.pairwise(own))
            ]
            for name, own in edges.items()
        }
        names, model = [span.name for own in spans.values() for span in own], self._model
        blank = model.tasks.summed(np.full(len(names), PADDING))._replace(state=None)
        with model.compute.scope():
            logs = parts.select(self._logs, spans)
            sums = fold(model, logs, names, "Scoring", Method.add_rows, blank).moments
        places = itertools.count()
        return {name: [take(sums, next(places)) for _ in own] for name, own in spans.items()}

    def _totalled(self, spans: Spans) -> dict[str, np.ndarray]:
        """Each task's rewards, and its chances of ending."""
        totals: dict[str, np.ndarray] = {}
        for chunk in parts.between(self._logs, spans):
            terms = chunk.rows.ratio * np.stack([chunk.rows.reward, 1 - chunk.rows.discount])
            for name, span in chunk.spans():
                totals[name] = totals.get(name, 0) + terms[:, span].sum(1)
        return totals


def means(sums: td.Moments) -> list[np.ndarray]:
    """A, b and C."""
    return [np.asarray(x, float) / float(sums.rows) for x in (sums.sum_a, sums.sum_b, sums.sum_c)]


def ridge_for(c: np.ndarray) -> np.ndarray:
    """In proportion to the features' sizes, so that their units do not matter."""
    return np.diag(nonzero(np.diagonal(c)))

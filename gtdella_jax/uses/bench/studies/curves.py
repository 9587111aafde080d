"""Learning curves across seeds."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import stats

from gtdella_jax.uses.bench.studies.paper import Result


class Curve(NamedTuple):
    """A method's mean loss at each budget, and a 95% confidence band for that mean."""

    method: str
    train_tasks: int
    transitions: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def label(self) -> str:
        """The method's name for people."""
        names = {"gtd0": "GTD(0), tuned", "lstd": "LSTD alone", "pooled": "Pooled LSTD"}
        name = names.get(self.method, "GTD-ELLA")
        return f"{name}, {self.train_tasks} tasks" if self.train_tasks else name


def band(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over the first axis, and its 95% interval. One sample gives it no width."""
    mean, count, factor = samples.mean(0), len(samples), 1.0
    if count > 1:
        # Student's interval on the log of the mean, since losses are positive and skewed.
        relative_error = samples.std(0, ddof=1) / count**0.5 / np.where(mean > 0, mean, 1)
        factor = np.exp(stats.t.ppf(0.975, count - 1) * relative_error)
    return mean, mean / factor, mean * factor


def curves(results: Iterable[Result]) -> list[Curve]:
    """A curve for each method and library size."""
    groups: dict[tuple[str, int], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        groups[result.method, result.train_tasks][result.transitions].append(result.loss)
    found = []
    for (method, train_tasks), by_budget in groups.items():
        losses = np.array(list(by_budget.values()))
        found.append(Curve(method, train_tasks, np.array(list(by_budget)), *band(losses.T)))
    order = ["gtd0", "lstd", "pooled", "gtd-ella"]
    return sorted(found, key=lambda curve: (order.index(curve.method), curve.train_tasks))

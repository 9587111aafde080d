"""What a study found: each method's runs, its chosen setting, and the measures of transfer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.uses.bench import grids
from gtdella_jax.uses.bench.cells import few
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.methods import METHODS
from gtdella_jax.uses.bench.study import Study

MEASURES = ("jumpstart", "area", "final", "backward", "forward", "metric_area")
OVERALL = "all"
_RESAMPLES = 2000


class Runs(NamedTuple):
    """Every array begins with [seed, setting].

    Attributes:
        scores: Then [checkpoint, metric], averaged over the new tasks.
        diverged: Then [checkpoint]: how many of them have.
        backward: The share of earlier tasks' error that learning the new ones removed.
        spread, start, noise: The errors of the best constant, of the start, and of the truth.
        forward: In a sequence, the share of tasks' error alone that the earlier ones removed.
        tasks: Then [checkpoint, task]: each task's error. Of a long curve of rows, a `few` are
            kept.
        alone: In a sequence, then [task]: each task's error when it is learned alone.
    """

    scores: np.ndarray
    diverged: np.ndarray
    backward: np.ndarray
    spread: np.ndarray
    start: np.ndarray
    noise: np.ndarray
    forward: np.ndarray
    tasks: np.ndarray
    alone: np.ndarray

    @classmethod
    def of(cls, cells: list[list[dict]]) -> "Runs":
        """From what `Runner.run` gave."""
        names = "scores", *cls._fields[2:]
        scores, *rest = (
            np.array([[x.get(name, np.nan) for x in own] for own in cells]) for name in names
        )
        return cls(scores[..., :-1], scores[..., -1].astype(int), *rest)

    def metric(self, name: str) -> np.ndarray:
        """[seed, setting, checkpoint]."""
        return self.scores[..., METRICS.index(name)]

    def along(self, study: Study) -> np.ndarray:
        """Each setting's mean along its curve: the geometric one, if that is spaced in logs."""
        curves = self.metric(study.metric).mean(0)[:, 1:]
        return curves.mean(1) if study.evenly else np.exp(np.log(curves.clip(1e-300)).mean(1))


def chosen(runs: Runs, study: Study) -> tuple[int, bool]:
    """The setting that is lowest `along` its curve, and whether all diverge.

    If all do, the lowest would only be the slowest to show it, so the middle one is chosen.
    """
    curves = runs.metric(study.metric).mean(0)[:, few(runs.scores.shape[2])]
    rises = np.diff(curves[:, -3:])
    growing = (curves[:, -1] > curves[:, 0]) & (rises[:, 0] > 0) & (rises[:, -1] > rises[:, 0])
    if (growing | runs.diverged[..., -1].any(0)).all() and runs.diverged.any():
        return len(curves) // 2, True
    return int(runs.along(study).argmin()), False


class Outcome(NamedTuple):
    """One method on one domain. `tuning` is None if there was nothing to choose."""

    study: Study
    domain: str
    method: str
    grid: grids.Axes
    tuning: Runs | None
    best: int
    unstable: bool
    runs: Runs

    @property
    def setting(self) -> Any:
        """The chosen one, in brief."""
        return grids.brief(grids.settings(self.grid)[self.best], self.grid)

    @property
    def note(self) -> str:
        """What to know of that choice."""
        if self.unstable:
            return "its error grows at every setting, so it is shown at the middle one"
        edges = grids.edges(grids.settings(self.grid)[self.best], self.grid)
        return f"best at the grid's edge: {' and '.join(edges)}" if edges else ""

    @property
    def counts(self) -> list[int]:
        """The checkpoints: a new task's rows, or the arrivals so far in a sequence."""
        arrivals = list(range(self.runs.scores.shape[2]))
        return arrivals if self.study.sequences else self.study.checkpoints

    @property
    def scale(self) -> float:
        """The error of the tasks' best constants. Where that is none, it is the start's."""
        spread, start = self.runs.spread.mean(), nonzero(self.runs.start.mean())
        return spread if spread > 1e-6 * start else start

    def measures(self) -> np.ndarray:
        """[measure, seed]. All but the last are from the true error. Some may not apply: NaN."""
        runs, curves = self.runs, self.runs.metric("error")[:, 0]
        jumpstart = (runs.start[:, 0] - curves[:, 0]) / nonzero(runs.start.mean())
        return np.array(
            [
                np.nan * jumpstart if self.study.sequences else jumpstart,
                curves[:, 1:].mean(1) / self.scale,
                curves[:, -1] / self.scale,
                runs.backward[:, 0],
                runs.forward[:, 0],
                runs.metric(self.study.metric)[:, 0, 1:].mean(1),
            ]
        )


class Interval(NamedTuple):
    """A figure, with its 95% bootstrap interval over seeds."""

    value: float
    low: float
    high: float


class Line(NamedTuple):
    """A method's measures: their mean on one domain, or their interquartile mean on "all"."""

    domain: str
    method: str
    jumpstart: Interval
    area: Interval
    final: Interval
    backward: Interval
    forward: Interval
    metric_area: Interval


class Rival(NamedTuple):
    """A method's area of the study's metric, over that of the best of the others on a domain."""

    domain: str
    rival: str
    ratio: Interval

    @property
    def verdict(self) -> str:
        return "win" if self.ratio.high < 1 else "loss" if self.ratio.low > 1 else "tie"


@dataclass(frozen=True)
class Results:
    """What `compare` returns."""

    study: Study
    outcomes: list[Outcome]

    @functools.cached_property
    def summary(self) -> list[Line]:
        """A line for each domain and method. With several domains, those for "all" follow."""
        lines = [
            Line(x.domain, x.method, *(bootstrap(own[None], _mean) for own in x.measures()))
            for x in self.outcomes
        ]
        for method in self.study.methods if len(self.study.cases) > 1 else ():
            measures = np.stack([x.measures() for x in self.outcomes if x.method == method], 1)
            measures[-1] = np.nan  # for each domain has its own units
            lines.append(
                Line(OVERALL, method, *(bootstrap(x, interquartile_mean) for x in measures))
            )
        return lines

    @property
    def subject(self) -> str:
        """The method that tables set against the rest: the user's own, or else ours."""
        names = list(self.study.methods)
        ranked = [x for x in names if x not in METHODS] + [
            x for x in ("default", "shrinkage") if x in names
        ]
        return (ranked or names)[0]

    def rivals(self, method: str) -> list[Rival]:
        """How a method does on each domain, with the seeds paired."""
        found = []
        for domain in self.study.cases:
            areas = {x.method: x.measures()[-1] for x in self.outcomes if x.domain == domain}
            own = areas.pop(method)
            if areas:
                rival = min(areas, key=lambda name: areas[name].mean())
                # As complex numbers, a seed's two areas are resampled together.
                pairs = (own + 1j * areas[rival])[None]
                found.append(
                    Rival(
                        domain,
                        rival,
                        bootstrap(pairs, lambda x: _mean(x.real) / nonzero(_mean(x.imag))),
                    )
                )
        return found


def bootstrap(scores: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Interval:
    """From [domain, seed], with each domain's seeds resampled apart (Agarwal et al., 2021).

    One seed gives no interval.
    """
    (domains, seeds), value = scores.shape, float(statistic(scores.ravel()))
    if seeds < 2:
        return Interval(value, np.nan, np.nan)
    picks = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, domains, seeds))
    resampled = np.take_along_axis(scores[None], picks, 2).reshape(_RESAMPLES, -1)
    return Interval(value, *np.quantile(statistic(resampled), [0.025, 0.975]).tolist())


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1)


def _mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(-1)

"""Learning what descriptors say of a task's weights, under the default method.

The library's tasks are regressed on their descriptors, in the few directions in which their values
differ most. Descriptors are added one at a time, while tasks that are left out clearly gain.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gtdella_jax._numerics import nonzero
from gtdella_jax.model.descriptors import Descriptors, Scale

_DIRECTIONS, _FEWEST_TASKS, _RIDGES = 8, 5, (0.01, 0.3, 3.0)
# A step must gain this many standard errors, so that noise is rarely taken for a descriptor.
_EVIDENCE = 2.0
# A regression on few tasks may fit them by luck, so this share of the variance is always left.
_LEAST_LEFT = 0.02


class _Fit(NamedTuple):
    descriptors: Descriptors
    effects: np.ndarray
    errors: np.ndarray  # of each task, when it is left out

    @property
    def squares(self) -> np.ndarray:
        return (self.errors**2).sum(1)


def regressed(
    descriptors: Descriptors, names: Sequence[str], theta: np.ndarray, gram: np.ndarray
) -> Descriptors:
    """From the tasks' weights without descriptors, and the mean φφᵀ at their states."""
    blank = Descriptors(descriptors.table, tasks=len(names))
    if len(names) < _FEWEST_TASKS:
        return blank
    values, vectors = np.linalg.eigh(gram)
    root, offsets = vectors * np.sqrt(values.clip(0)), theta - theta.mean(0)
    _, sizes, directions = np.linalg.svd(offsets @ root, full_matrices=False)
    count = min(_DIRECTIONS, len(names) // 3, int((sizes > 1e-6 * sizes[0]).sum()))
    axes = directions[:count] @ root.T
    scores, scales = offsets @ axes.T, blank.all_scales(names)

    best = _fitted(blank, names, scores, 1.0)
    while count:
        used = best.descriptors.scales
        options = [[*used, scale] for scale in scales if scale not in used]
        fits = [
            _fitted(_with_terms(blank, option, degree), names, scores, ridge)
            for option, degree, ridge in itertools.product(options, (1, 2, 3), _RIDGES)
        ]
        if not fits:
            break
        found = min(fits, key=lambda fit: fit.squares.sum())
        gains = np.sqrt(best.squares) - np.sqrt(found.squares)
        if gains.mean() <= _EVIDENCE * gains.std(ddof=1) / np.sqrt(len(gains)):
            break
        best = found
    if not best.descriptors.scales:
        return blank

    # The axes along which the errors, and the tasks themselves, are uncorrelated.
    errors = best.errors / sizes[:count]
    left, turn = np.linalg.eigh(errors.T @ errors)
    arrays = {
        "centre": best.descriptors.design(names).mean(0),
        "effects": best.effects @ np.linalg.lstsq(scores, offsets)[0],
        "axes": (turn.T / sizes[:count]) @ axes,
        "left": left.clip(_LEAST_LEFT, 1),
    }
    return replace(best.descriptors, arrays=arrays)


def _with_terms(blank: Descriptors, scales: list[Scale], degree: int) -> Descriptors:
    """Each number alone, with powers of the standard scores and products of two of them."""
    scored = [not scale.words for scale in scales for _ in scale.words or "1"]
    places = np.flatnonzero(scored).tolist()
    terms = [[i] for i in range(len(scored))]
    terms += [list(x) for x in itertools.combinations_with_replacement(places, 2) if degree > 1]
    terms += [[i] * 3 for i in places if degree > 2]
    return replace(blank, scales=scales, terms=terms)


def _fitted(
    descriptors: Descriptors, names: Sequence[str], scores: np.ndarray, ridge: float
) -> _Fit:
    x = descriptors.design(names)
    x = x - x.mean(0)
    solver = np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T)
    leverage = np.vecdot(x, solver.T) + 1 / len(x)
    effects = solver @ scores
    return _Fit(descriptors, effects, (scores - x @ effects) / nonzero(1 - leverage)[:, None])

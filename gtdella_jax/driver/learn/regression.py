"""Learning what descriptors say of a task's weights, under the default method.

The library's tasks are regressed on their descriptors. Each is judged by its values at its own
states, for its weights mean little elsewhere. Descriptors are added one at a time, while tasks
that are left out clearly gain.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.model.descriptors import Descriptors, Scale

_FEWEST_TASKS, _FOLDS, _RIDGES = 5, 10, (0.003, 0.1, 3.0)
# The most directions in which values may differ, numbers to fit, and axes to narrow the prior on.
_DIRECTIONS, _UNKNOWNS, _AXES = 24, 240, 8
# A step must gain this many standard errors, so that noise is rarely taken for a descriptor.
_EVIDENCE = 2.5
# A regression on few tasks may fit them by luck, so this share of the variance is always left.
_LEAST_LEFT = 0.02


class _Fit(NamedTuple):
    """`errors` are each task's when it is left out, and `sizes` their RMS at its own states."""

    descriptors: Descriptors
    effects: np.ndarray
    errors: np.ndarray
    sizes: np.ndarray


class _Tasks(NamedTuple):
    """The tasks' offsets from the library's mean, and their weighted mean φφᵀ, in one basis."""

    names: Sequence[str]
    scores: np.ndarray
    grams: np.ndarray

    def fitted(self, descriptors: Descriptors, ridge: float) -> _Fit:
        x = descriptors.design(self.names)
        count, terms = x.shape
        k = min(max(_UNKNOWNS // terms, 2), self.scores.shape[1])
        grams, targets = self.grams[:, :k, :k], np.matvec(self.grams, self.scores)[:, :k]
        folds = [np.s_[first::_FOLDS] for first in range(min(_FOLDS, count))]
        normals = np.array(
            [np.tensordot(x[f, :, None] * x[f, None], grams[f], (0, 0)) for f in folds]
        )
        normals = normals.swapaxes(2, 3).reshape(len(folds), terms * k, -1)
        rights = np.array([(x[fold].T @ targets[fold]).ravel() for fold in folds])
        # The sums without each fold in turn, and last with all.
        normals, rights = (y.sum(0) - np.concatenate([y, 0 * y[:1]]) for y in (normals, rights))
        found = np.linalg.solve(normals + ridge * np.eye(terms * k), rights[..., None])
        found = np.pad(found.reshape(-1, terms, k), ((0, 0), (0, 0), (0, self.scores.shape[1] - k)))
        errors = self.scores - np.vecmat(x, found[np.arange(count) % _FOLDS])
        return _Fit(descriptors, found[-1], errors, _sizes(errors, self.grams))


def regressed(
    descriptors: Descriptors,
    names: Sequence[str],
    theta: np.ndarray,
    mean: np.ndarray,
    grams: np.ndarray,
) -> Descriptors:
    """From the tasks' θ without descriptors, the library's mean, and each task's mean φφᵀ."""
    blank = Descriptors(descriptors.table)
    offsets = theta - mean
    squares = _sizes(theta, grams) ** 2
    values, vectors = np.linalg.eigh(grams.mean(0))
    root = vectors * np.sqrt(values.clip(0))
    mixes, sizes, directions = np.linalg.svd(offsets @ root, full_matrices=False)
    k = min(_DIRECTIONS, int((sizes > 1e-6 * sizes[0]).sum()))
    if len(names) < _FEWEST_TASKS or not k:
        return blank
    basis, axes = offsets.T @ mixes[:, :k] / sizes[:k], directions[:k] @ root.T
    scores, grams = offsets @ axes.T, basis.T @ grams @ basis
    # Errors count relative to a task's own values, or the largest tasks would settle everything.
    weights = 1 / (squares + np.median(squares) + 1e-9 * squares.max())
    tasks = _Tasks(names, scores, grams * (weights / weights.mean())[:, None, None])

    best, scales = tasks.fitted(_with_terms(blank, [], 1), _RIDGES[1]), blank.all_scales(names)
    # Two descriptors may tell only together, so the search goes on for a step that shows no gain.
    latest = best
    while len(latest.descriptors.scales) < len(best.descriptors.scales) + 2 and (
        fits := [
            tasks.fitted(_with_terms(blank, [*latest.descriptors.scales, scale], degree), ridge)
            for scale, degree, ridge in itertools.product(scales, (1, 2, 3), _RIDGES)
            if scale not in latest.descriptors.scales
        ]
    ):
        latest = min(fits, key=lambda fit: fit.sizes.mean())
        gains = best.sizes - latest.sizes
        if gains.mean() > _EVIDENCE * gains.std(ddof=1) / np.sqrt(len(gains)):
            best = latest
    if not best.descriptors.scales:
        return blank

    # The axes along which the errors, and the tasks themselves, are uncorrelated.
    top = np.s_[: min(_AXES, len(names) // 3, k)]
    errors = best.errors[:, top] / sizes[top]
    left, turn = np.linalg.eigh(errors.T @ errors)
    arrays = {
        "effects": best.effects @ basis.T,
        "axes": (turn.T / sizes[top]) @ axes[top],
        "left": left.clip(_LEAST_LEFT, 1),
    }
    return replace(best.descriptors, arrays=arrays)


def _sizes(offsets: np.ndarray, grams: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(offsets, np.matvec(grams, offsets)).clip(0))


def _with_terms(blank: Descriptors, scales: list[Scale], degree: int) -> Descriptors:
    """A constant, each number alone, and powers of the standard scores and products of two."""
    scored = [not scale.words for scale in scales for _ in range(scale.size)]
    places = np.flatnonzero(scored).tolist()
    terms = [[], *([i] for i in range(len(scored)))]
    terms += [list(x) for x in itertools.combinations_with_replacement(places, 2) if degree > 1]
    terms += [[i] * 3 for i in places if degree > 2]
    return replace(blank, scales=scales, terms=terms)

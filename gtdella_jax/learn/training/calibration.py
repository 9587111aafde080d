"""Sizing the intervals from the errors on held-out returns."""

import numpy as np
from scipy import special

from gtdella_jax.learn.training.survey import Findings

_LEVELS = np.array([0.5, 0.9, 0.99])
_TAILS = np.array([2.0, 2.5, 3, 4, 6, 10, 30, 100])
# Held-out returns show the features' share of their error only to about this, so it is never less.
_LEAST_SHARE = 0.06
_BY_HEART = 100
# Under drift the held-out rows are one stretch of time, which also chose the network. On real logs
# the stretches that followed had about this many times their squared error.
_UNDER_DRIFT = 1.5


def calibrate(findings: Findings, discounts: np.ndarray, drifts: bool) -> tuple[np.ndarray, float]:
    """The network's `variances` and `tails`.

    If values were exact, a return's error would be a discounted sum of independent TD errors. What
    its square has beyond that sum's is the features' own error.
    """
    if (found := findings.outcome) is None:
        # With no returns the two cannot be told apart, so all of the TD error may be the features'.
        misfit = findings.usual_error / max(1 - (discounts**2).mean(), 1e-3)
        # And a network can learn few rows by heart, so their errors are taken as the returns' own.
        misfit += min(_BY_HEART / len(discounts), 1) ** 2 / findings.usual_spread
        return np.array([findings.code_variance, misfit, 0]), _TAILS[-1]
    weights = found.weights / np.bincount(found.trial, found.weights)[found.trial]

    def quantile(values: np.ndarray, level: np.ndarray | float) -> np.ndarray:
        return np.quantile(values, level, weights=weights, method="inverted_cdf")

    squares, noise = (x / found.td_error / found.spread for x in (found.errors**2, found.noise))
    sizes, reach = (
        quantile(squares, _LEVELS) + 1e-12,
        special.stdtrit(_TAILS[:, None], 0.5 + _LEVELS / 2),
    )
    best = np.log(sizes / reach**2).std(1).argmin()
    # Every size is matched at the 90% level.
    doubt = findings.code_variance * special.ndtri(0.95) ** 2
    rest = max(quantile(squares - doubt * found.doubt / found.spread, 0.9), sizes[1] / 4)
    share = max(1 - weights @ noise / (weights @ squares + 1e-12), _LEAST_SHARE)
    variances = np.array([doubt, share * rest, (1 - share) * rest]) / reach[best, 1] ** 2
    return variances * (_UNDER_DRIFT if drifts else 1), _TAILS[best]

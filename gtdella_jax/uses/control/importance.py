"""A policy's mean value from importance ratios, beside the one from its learned values.

A trajectory starts at every row, and is weighted at each step by the product of its ratios so far.
Those weights are scaled to sum to one (Precup and others, 2000). The doubly robust estimate weights
the learned values' TD errors in place of the rewards (Thomas and Brunskill, 2016).
"""

from typing import NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs import Rows

GROUPS = 8
# Trajectories are followed until their weights are worth fewer than this many of them.
_FEWEST = 10
_LONGEST = 10_000


class Weighted(NamedTuple):
    """A discounted sum along the policy's trajectories, as far as the logs let them be followed.

    Attributes:
        sums: From all the starts, and then from all but each of the `GROUPS`.
        left: The share of the discounted weight that lay beyond.
    """

    sums: np.ndarray
    left: float

    @property
    def variance(self) -> float:
        """By the jackknife."""
        return float((GROUPS - 1) * self.sums[1:].var())


def ratios(
    logged: np.ndarray, drawn: np.ndarray, chance: np.ndarray, width: np.ndarray
) -> np.ndarray:
    """From the logged actions, the policy's [draw, row, column], and the former's `chance`.

    A column must match exactly if its `width` is 0. Otherwise it is smoothed with a Gaussian of
    that width (Kallus and Zhou, 2018), and the chance is a density.
    """
    gaps = (drawn - logged) / nonzero(width)
    near = np.exp(-(gaps**2) / 2) / (np.sqrt(2 * np.pi) * nonzero(width))
    return np.where(width > 0, near, gaps == 0).prod(2).mean(0) / chance


def followed(rows: Rows, counts: np.ndarray, terms: np.ndarray) -> Weighted:
    """The sum of each row's term, for tasks of these `counts` whose rows lie end to end."""
    at, goes_on = np.arange(len(terms)), rows.goes_on & (rows.discount > 0)
    lengths, firsts = (np.repeat(x, counts) for x in (counts, np.cumsum(counts) - counts))
    group, weight = GROUPS * (at - firsts) // lengths, 1 / lengths
    sums, left = np.zeros(1 + GROUPS), np.ones(1 + GROUPS)

    def totals(values: np.ndarray) -> np.ndarray:
        each = np.bincount(group, values, GROUPS)
        return each.sum() - np.append(0, each)

    for _ in range(_LONGEST):
        weight = weight * rows.ratio[at] / nonzero(weight.sum())
        if weight.sum() ** 2 <= _FEWEST * weight @ weight or left[0] < 1e-4:
            break
        whole = nonzero(totals(weight))
        sums += left * totals(weight * terms[at]) / whole
        left *= totals(weight := weight * rows.discount[at]) / whole
        kept = goes_on[at] & (weight > 0)
        at, group, weight = at[kept] + 1, group[kept], weight[kept]
    return Weighted(sums, float(left[0]))

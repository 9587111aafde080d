"""Is the learned policy better than the logged one? Held-out rows tell.

A policy's mean value is its estimate from the earlier rows, plus the held-out TD errors, each
weighted by how much that policy would visit its row. The correction removes the estimate's own
optimism, and its scatter gives the interval. This is the doubly robust estimator with linear
weights.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.features.base import apply
from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.logs import Logs, Rows, parts, repeats
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.model.query import estimate_of
from gtdella_jax.driver.runtime.batching import in_runs
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.assess import cuts
from gtdella_jax.uses.control.acting import greedy
from gtdella_jax.uses.control.lspi import adapt_policy, fit_policy, with_actions

# Rows of a trajectory are correlated, so their scatter is measured between this many blocks.
_BLOCKS = 8
# The other tasks' dynamics count as this many of a task's own rows for each feature.
_POOL_ROWS = 2
_MOST_TASKS = 1000


class TooFewRows(LogsError):
    """The logs are sound, but none of their rows can be held out."""


class Gain(NamedTuple):
    """Two policies' mean values at the held-out states, and a 90% interval for the difference."""

    task: str | None
    learned: float
    logged: float
    low: float
    high: float


class PolicyValue(NamedTuple):
    """What `evaluate_policy` found, in a sentence, for the mean task, and for each."""

    verdict: str
    overall: Gain
    tasks: list[Gain]


def evaluate_policy(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    model: Model | None = None,
    holdout: float = 0.25,
    **settings: Any,
) -> PolicyValue:
    """Learn policies without the last `holdout` of each task's rows, and value them on those.

    They are learned by `fit_policy`, or by `adapt_policy` if a `model` is given, with `settings`.

    Args:
        holdout: The share of each task's rows on which to value the policy.
    """
    paired, _ = with_actions(logs)
    lengths, fresh = cuts.lengths(logs), {}
    # Rows that the model has had cannot be held out, so only those after them are.
    if model and not settings.get("replace"):
        earlier = {x: model.tasks[x].visits for x in lengths if x in model.tasks}
        for name, scan in repeats.scan(paired, earlier).items():
            fresh[name] = sum(x.stop - x.start for x in scan.fresh(name) if x.stop == lengths[name])
    cut = cuts.Cut.holding_out(logs, holdout, _BLOCKS, fresh)
    if not (held := dict(list(cut.held.items())[:_MOST_TASKS])):
        raise TooFewRows(f"no task has enough new rows to hold out {_BLOCKS} of them")

    before = parts.between(logs, cut.earlier(lengths))
    with warnings.catch_warnings(action="ignore"):
        model = (
            adapt_policy(model, before, **settings)
            if model
            else fit_policy(before, features, **settings)
        )
    seen = parts.by_task(with_actions(before)[0]) | dict(model.kept)
    later = parts.by_task(parts.between(paired, held))
    with model.compute.scope():
        learned, logged = (_terms(model, seen, later, x) for x in (True, False))
    errors = np.array([_standard_error(x - y) for x, y in zip(learned, logged, strict=True)])
    means = np.array([[x.mean() for x in terms] for terms in (learned, logged)])
    # Satterthwaite's degrees of freedom, for a mean of tasks whose errors differ in size.
    freedom = (_BLOCKS - 1) * max((errors**2).sum() ** 2 / nonzero((errors**4).sum()), 1)
    overall = _gain(None, means.mean(1), np.linalg.norm(errors) / len(errors), freedom)
    tasks = [_gain(x, means[:, i], errors[i], _BLOCKS - 1) for i, x in enumerate(later)]
    return PolicyValue(_verdict(overall), overall, tasks)


def _terms(model: Model, seen: dict[str, Rows], later: dict[str, Rows], learned: bool) -> list:
    """For each task, a term for each held-out row, whose mean is the policy's value."""
    features: Any = model.features

    def followed(name: str, obs: np.ndarray) -> np.ndarray:
        """The features of what the policy does at these states."""
        if not learned:
            return in_runs(apply, features.rest, obs[:, :-1])
        return in_runs(
            apply, features, np.column_stack([obs[:, :-1], greedy(model, name, obs[:, :-1])])
        )

    def parts_of(name: str, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        phi = in_runs(apply, features, rows.obs) if learned else followed(name, rows.obs)
        return phi, phi - rows.discount[:, None] * followed(name, rows.next_obs)

    def sums(name: str) -> np.ndarray:
        phi, psi = parts_of(name, seen[name])
        return phi.T @ np.column_stack([psi, phi, seen[name].reward])

    pool, count = sum(map(sums, later)), sum(len(seen[name].reward) for name in later)
    found, d = [], np.shape(pool)[0]
    share = min(_POOL_ROWS * d / count, 1)
    for name, rows in later.items():
        a, c, b = np.split(
            (sums(name) + share * pool) / (len(seen[name].reward) + share * count), [d, 2 * d], 1
        )
        c = c + 1e-9 * np.diag(nonzero(c.diagonal()))
        # A⁻¹, damped where A is far nearer to singular than any policy's true dynamics are.
        projected, damping = np.linalg.solve(c, a), ((1 - seen[name].discount.mean()) / 30) ** 2
        inverse = np.linalg.solve(a.T @ projected + max(damping, 1e-12) * c, projected.T)
        theta = estimate_of(model, name).theta if learned else inverse @ b[:, 0]
        (phi, psi), here = parts_of(name, rows), followed(name, rows.obs)
        found.append(here @ theta + phi @ (here.mean(0) @ inverse) * (rows.reward - psi @ theta))
    return found


def _standard_error(terms: np.ndarray) -> float:
    return float(np.std([x.mean() for x in np.array_split(terms, _BLOCKS)], ddof=1) / _BLOCKS**0.5)


def _gain(task: str | None, means: np.ndarray, error: Any, freedom: float) -> Gain:
    learned, logged = means
    reach = special.stdtrit(freedom, 0.95) * error
    return Gain(
        task, *map(float, (learned, logged, learned - logged - reach, learned - logged + reach))
    )


def _verdict(found: Gain) -> str:
    beside = (
        "better than"
        if found.low > 0
        else "worse than"
        if found.high < 0
        else "not clearly different from"
    )
    return (
        f"On held-out rows the learned policy is worth {figure(found.learned)}, which is "
        f"{beside} the "
        f"logged one's {figure(found.logged)}. The 90% interval for its gain is "
        f"{figure(found.low)} to "
        f"{figure(found.high)}."
    )

"""Did sharing help? Methods are compared on the later part of each task's logs.

The squared TD error would not do: it rewards flat value functions. A held-out block of rows gives
e = b − Aθ₀ at any θ₀, whose mean is A(θ* − θ₀). So with a reference Ā, θ₀ + Ā⁻¹e estimates θ*. The
product of θ's gaps to two blocks' estimates is its squared error, for the blocks' noise cancels.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gtdella_jax.core import td
from gtdella_jax.core.features import FeatureMap, Network
from gtdella_jax.driver.learn import adapt, fit, histories
from gtdella_jax.driver.logs import Logs, parts, require_logs
from gtdella_jax.driver.model import Model, parameters
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.assess import cuts
from gtdella_jax.uses.assess.baselines import Baselines, means, ridge_for
from gtdella_jax.uses.assess.cuts import Cut, runs_to_failure
from gtdella_jax.uses.assess.scoring import differ

_BLOCKS = 4
# In a task's reference, the pool counts as this many rows a feature.
_POOL_ROWS = 10
_REFERENCE_RIDGE = 1e-4
_RESAMPLES = 2000
# Resampling fewer tasks than this cannot support a verdict.
FEWEST_TASKS = 6
# Errors that differ by under this share of the values are alike.
_NEGLIGIBLE = 1e-3


class Score(NamedTuple):
    """A method's estimated RMS error of values, and its mean squared error less the model's.

    Each comes with a 90% interval from resampling the tasks. `verdict` says whether the model is
    "better" than this method, "worse", or that it is "unclear".
    """

    method: str
    error: float
    error_low: float
    error_high: float
    excess: float
    excess_low: float
    excess_high: float
    verdict: str


class Evaluation(NamedTuple):
    """The scores of "shared", "alone" and "pooled", and what they rest on.

    Attributes:
        tasks: Those that were scored.
        theta: [task, method, d], the weights that were scored.
        too_short: The tasks with too few rows to hold any out.
    """

    scores: list[Score]
    tasks: list[str]
    theta: np.ndarray
    too_short: list[str]
    held_out_rows: int
    features: str


def evaluate(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    holdout: float = 0.25,
    **settings: Any,
) -> Evaluation:
    """Fit on the earlier rows of each task, and score on its last `holdout` share.

    "alone" is LSTD for each task, with the ridge that does best on the held-out rows. "pooled" is
    one LSTD solution for all. `features` and `settings` are as for `fit`.

    Args:
        holdout: The share of each task's rows to score on.
    """
    require_logs(logs)
    cuts.require_logged_policy(settings)
    cut = Cut.holding_out(logs, holdout, _BLOCKS)
    given, held, lengths = cut.earlier(cut.stops), cut.held, cuts.lengths(logs)
    if len(held) < 2:
        raise LogsError(f"evaluating needs two tasks with {_BLOCKS / holdout:.0f} rows or more")
    if runs_to_failure(logs):  # the endings must be learned from, so the first rows are held out
        given, held = (
            {x: (lengths[x] - b, lengths[x] - a) for x, (a, b) in y.items()} for y in (given, held)
        )
    if histories.wanted(logs, settings.pop("history", None)):  # which the baselines get too
        history = histories.chosen(parts.between(logs, given))
        logs = histories.extended(logs, {}, history, {}).logs
    past = parts.between(logs, given)
    model = _steady(fit(past, features, history=False, **settings), past)

    sound = {name: span for name, span in given.items() if not model.tasks[name].status.failed}
    names, others = [name for name in held if name in sound], Baselines(_scorer(model), logs, sound)
    later = others.summed({x: np.linspace(*held[x], _BLOCKS + 1).astype(int) for x in names})
    whole = {name: functools.reduce(td.merge, later[name], others.sums[name]) for name in names}
    pool = functools.reduce(td.merge, whole.values())
    judges = [_Judge(later[name], whole[name], pool) for name in names]
    ours = parameters(model, names).theta
    thetas = np.array([[x, *others.weights(name)] for name, x in zip(names, ours, strict=True)])

    # A wild estimate's score is noisy in both directions, so the ridge is chosen with caution.
    ridged = np.array([judge.apart(x[2:]) for judge, x in zip(judges, thetas, strict=True)])
    best = np.argmin(ridged.mean(0) + 2 * ridged.std(0) / np.sqrt(len(names)))
    thetas = thetas[:, [0, 2 + int(best), 1]]
    size = np.sqrt(np.vecdot(thetas[:, 0] @ means(pool)[2], thetas[:, 0]).mean())
    return Evaluation(
        _scores(
            np.array([judge.together(x) for judge, x in zip(judges, thetas, strict=True)]), size
        ),
        names,
        thetas,
        [name for name in lengths if name not in held],
        sum(lengths[name] - cut.stops[name] for name in names),
        str(model.features),
    )


def _steady(model: Model, past: Logs) -> Model:
    """The model with all its rows counting alike, as the baselines' do.

    Fading suits the near future, and may win or lose over the held-out rows whatever sharing does.
    """
    if not (model.has_prior and model.drifts):
        return model
    features = model.features
    if isinstance(features, Network):
        features = dataclasses.replace(features, rates=0 * features.rates)
    model = dataclasses.replace(model, features=features, fading=0.0, growth=None, memory=None)
    with warnings.catch_warnings(action="ignore"):  # the fit has given them
        return adapt(model, past, retain=0)


def _scorer(model: Model) -> Model:
    """The model with the traces of the fixed point that values are scored against."""
    # A network is trained toward λ-returns, which its features' TD(0) solution may be far from.
    # Importance ratios would make such long traces too noisy.
    on_policy = all(x.moments.effective_rows > 0.99 * x.moments.rows for x in model.tasks.values())
    learned = isinstance(model.features, Network) and model.has_prior and on_policy
    return dataclasses.replace(model, trace_decay=0.9 if learned else model.trace_decay)


class _Judge:
    """Estimates of the squared errors of one task's candidate weights."""

    def __init__(self, blocks: list, whole: Any, pool: Any) -> None:
        self._blocks, self._whole, self._pool = blocks, whole, pool

    def apart(self, thetas: np.ndarray) -> np.ndarray:
        """Each from its own e, so that a wild one does not disturb the others."""
        return self._squares(thetas, thetas).mean(0)

    def together(self, thetas: np.ndarray) -> np.ndarray:
        """[block, θ], from the e of their mean, so that most noise drops out of differences."""
        return self._squares(thetas, np.broadcast_to(thetas.mean(0), thetas.shape))

    def _squares(self, thetas: np.ndarray, at: np.ndarray) -> np.ndarray:
        # Ā has the held-out rows too, as they may visit new states.
        (a, _, c), (pool_a, _, pool_c) = means(self._whole), means(self._pool)
        weight = float(self._whole.rows) / (float(self._whole.rows) + _POOL_ROWS * len(a))
        reference = pool_a + weight * (a - pool_a) + _REFERENCE_RIDGE * ridge_for(pool_c)
        updates = [(x.sum_b[:, None] - x.sum_a @ at.T) / x.rows for x in self._blocks]
        gaps = (at - thetas).T + np.linalg.solve(reference, np.array(updates, float))
        products = np.einsum("iam,jam->ijm", gaps, (pool_c + weight * (c - pool_c)) @ gaps)
        pairs = products[~np.eye(_BLOCKS, dtype=bool)].reshape(_BLOCKS, _BLOCKS - 1, -1).mean(1)
        # The jackknife's pseudo-values, which scatter as independent scores of the blocks would.
        return pairs.mean(0) + (pairs - pairs.mean(0)) * 2 * (_BLOCKS - 1) / (_BLOCKS - 2)


def _common_luck(excess: np.ndarray) -> float:
    """What a 90% interval must allow for stretches of time that favour one method in every task.

    Resampling the tasks misses those. They show as more scatter among the blocks' means than the
    tasks' own scatter would give.
    """
    shared = excess.mean(0).var(ddof=1) - excess.var(1, ddof=1).mean() / len(excess)
    return special.stdtrit(_BLOCKS - 1, 0.95) * np.sqrt(max(shared, 0) / _BLOCKS)


def _scores(by_block: np.ndarray, size: float) -> list[Score]:
    """From the squared errors [task, block, method]."""
    rng, tasks, squares = np.random.default_rng(0), len(by_block), by_block.mean(1)
    resampled = np.array(
        [squares[rng.integers(tasks, size=tasks)].mean(0) for _ in range(_RESAMPLES)]
    )
    # Resampling understates the spread of few tasks, by this factor in variance.
    resampled = squares.mean(0) + (resampled - squares.mean(0)) * np.sqrt((tasks + 1) / (tasks - 1))
    scores: list[Score] = []
    for j, method in enumerate(("shared", "alone", "pooled")):
        errors = [squares[:, j].mean(), *np.quantile(resampled[:, j], [0.05, 0.95])]
        excess = float((squares[:, j] - squares[:, 0]).mean())
        ends = np.quantile(resampled[:, j] - resampled[:, 0], [0.05, 0.95])
        reach = np.hypot(ends - excess, _common_luck(by_block[..., j] - by_block[..., 0]))
        low, high = (excess + reach * [-1, 1]).tolist()
        verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
        error, error_low, error_high = np.sqrt(np.maximum(errors, 0)).tolist()
        ours = scores[0].error if scores else error
        clear = differ(error, ours) and abs(error - ours) > _NEGLIGIBLE * size
        verdict = "" if j == 0 else verdict if clear and tasks >= FEWEST_TASKS else "unclear"
        scores.append(Score(method, error, error_low, error_high, excess, low, high, verdict))
    return scores

"""From logs to a trained network, and whether it pays beside a fixed map."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gtdella_jax._numerics import nonzero
from gtdella_jax.errors import LogsError
from gtdella_jax.features import Network
from gtdella_jax.learn.training.calibration import calibrate
from gtdella_jax.learn.training.loop import Trainer
from gtdella_jax.learn.training.survey import Survey, scores
from gtdella_jax.learn.training.tape import Tape
from gtdella_jax.logs import Logs, Rows
from gtdella_jax.runtime.batching import in_runs
from gtdella_jax.runtime.compiling import compiled
from gtdella_jax.runtime.hosts import Team
from gtdella_jax.runtime.monitor import Monitor
from gtdella_jax.runtime.threads import serial_blas

# Fewer rows than this leave too few held out to show a gain, so the default does not try.
_FEWEST_ROWS = 2000
# A task whose rewards are this many times the median task's is corrupt, and is not trained on.
_GROSS = 1e3
# Sines are most of a step's work, and on a useless column they only help to learn noise.
_WAVED = 12
_RIDGES = np.geomspace(0.1, 1e4, 6)

Features = Callable[[np.ndarray], np.ndarray]


@serial_blas()
def learned(
    logs: Logs,
    bounds: np.ndarray,
    seed: int,
    monitor: Monitor,
    team: Team,
    rival: Features | None = None,
) -> Network | None:
    """A network for these logs, or None if held-out rows do not show that it beats the `rival`.

    In a team, each host trains on its own rows, and every choice is made on the mean over them.
    """
    if rival and logs.rows < _FEWEST_ROWS:
        return None
    tape = Tape.of(ordinary(logs.excerpt))
    if rival and not all(team.gather(tape.has_returns)):
        return None
    frame = framed(logs, tape, bounds)
    centre, scale = _pooled(team, frame.centre, frame.scale)
    frame = dataclasses.replace(frame, centre=centre, scale=scale, waved=team.first(frame.waved))
    # Without returns, the rewards times the horizon give their size.
    ending = nonzero(1 - tape.discount[tape.real].mean())
    returns = tape.returns(0 * tape.reward) / np.maximum(tape.observed, ending)
    level, scale = _pooled(team, returns[tape.real].mean(), returns[tape.real].std())
    # Equal returns, or very few, show no spread of their own.
    scale = max(scale, abs(level) * max(1e-3, 1 / team.total(tape.real.sum()))) or 1.0
    reward = tape.real * (tape.reward - level * (1 - tape.discount)) / scale
    inputs = in_runs(standardised, frame, tape.obs).astype(np.float32)
    # Adam's noise is far above float32's, so training uses that whatever the model does.
    with jax.enable_x64(False):
        trainer = Trainer(
            tape._replace(obs=inputs, reward=reward), level / scale, frame, seed, monitor, team
        )
        if rival and not trainer.survey.trials:
            return None
        findings = trainer.search()
    if rival:
        gains = _rival_scores(trainer.survey, rival(tape.obs), findings.values) - findings.scores
        if not team.mean(gains.mean()) > 0:
            return None
    with jax.enable_x64(False):
        network = trainer.settle()
    variances, tails = team.mean(calibrate(findings, tape.discount[tape.real], network.rates.any()))
    mean = scale * network.mean
    mean[1] = level / network.gains[1]
    return dataclasses.replace(
        network,
        mean=mean,
        tasks=sum(team.gather(len(tape.starts))),
        usual_error=scale**2 * network.usual_error,
        variances=scale**2 * variances,
        tails=tails,
    )


def _pooled(team: Team, mean: Any, deviation: Any) -> tuple[Any, Any]:
    common = team.mean(mean)
    return common, np.sqrt(team.mean(deviation**2 + (mean - common) ** 2))


def ordinary(tasks: list[Rows]) -> list[Rows]:
    """The tasks whose rewards are not grossly larger than the others'."""
    sizes = np.array([np.abs(rows.reward).max() for rows in tasks])
    limit = min(_GROSS * np.median(sizes[sizes > 0]) if sizes.any() else 0, 1e150)
    if not (kept := [rows for rows, size in zip(tasks, sizes, strict=True) if size <= limit]):
        raise LogsError("no task could be fitted; the rewards are too large to square")
    return kept


def framed(logs: Logs, tape: Tape, bounds: np.ndarray) -> Network:
    """A network with no weights yet, that knows how to standardise these logs' states."""
    numeric = [j for j in range(logs.obs_dim) if j not in logs.categories]
    low, high = bounds[:, numeric]
    states = np.clip(tape.obs[:, numeric], low, high)
    blank = dict.fromkeys(
        ("frequencies", "loudness", "first", "second", "head", "gains", "mean"), 0
    )
    return Network(
        levels=[None if j in numeric else x for j, x in enumerate(logs.census.levels)],
        # New tasks go beyond the first ones' range, but a glitch must not be followed far.
        low=low - (high - low),
        high=high + (high - low),
        centre=states.mean(0),
        scale=np.where(low < high, nonzero(states.std(0)), 1),
        waved=_telling(states, tape.returns(0 * tape.reward)),
        trace_decay=0,
        rates=0,
        shares=0,
        **blank,
    )


def _telling(states: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The `_WAVED` columns whose quantiles explain most of the returns."""

    def explained(column: np.ndarray) -> float:
        bins = np.searchsorted(np.quantile(column, np.linspace(0, 1, 32)), column)
        return (np.bincount(bins, returns - returns.mean()) ** 2 / nonzero(np.bincount(bins))).sum()

    if states.shape[1] <= _WAVED:
        return np.arange(states.shape[1])
    return np.sort(np.argsort([explained(column) for column in states.T])[-_WAVED:])


def _rival_scores(survey: Survey, phi: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The trials' scores under fixed features: LSTD shrunk to the pool, with the best ridge."""
    tape = survey.tape
    psi = tape.ratio[:, None] * (phi - tape.discount[:, None] * np.roll(phi, -1, 0))
    reward, returns = tape.ratio * tape.reward, tape.returns(values)
    ridge = np.diag(nonzero((phi**2).mean(0)))

    def fitted(steps: np.ndarray | slice, start: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        own = phi[steps].T
        a, b = own @ psi[steps], own @ (reward[steps] - psi[steps] @ start)
        return start + np.linalg.solve(a + sizes[:, None, None] * ridge, b[:, None])[..., 0]

    trained = np.flatnonzero(np.arange(len(phi)) < tape.cuts[tape.owners])
    [pooled], found = fitted(trained, np.zeros(len(ridge)), _RIDGES[:1]), []
    for trial in survey.trials:
        given = np.s_[max(survey.firsts[trial.first], tape.starts[trial.task]) : trial.asked[0]]
        errors = returns[trial.asked] - fitted(given, pooled, _RIDGES) @ phi[trial.asked].T
        found.append([scores(0 * trial.asked, x, survey.weights[trial.asked])[0] for x in errors])
    return np.array(found)[:, np.mean(found, 0).argmin()]


@compiled
def standardised(frame: Network, obs: jax.Array) -> jax.Array:
    """The network's inputs."""
    return frame.standardised(obs)

"""The training run: descend until held-out rows stop gaining, then settle on all the rows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from gtdella_jax import network as core
from gtdella_jax.features import Network
from gtdella_jax.learn.training import weights as parameters
from gtdella_jax.learn.training.survey import Findings, Survey
from gtdella_jax.learn.training.tape import Tape
from gtdella_jax.learn.training.windows import Windows
from gtdella_jax.runtime.compiling import compiled
from gtdella_jax.runtime.hosts import Team
from gtdella_jax.runtime.monitor import Monitor

_STEP_SIZE, _WARM_UP, _WEIGHT_DECAY = 5e-3, 20, 0.1
_CHECK_EVERY, _PATIENCE, _MOST_STEPS = 100, 200, 2000
# The weights that are judged and kept are an average over about the last 50 steps.
_AVERAGING = 0.98
# Hosts take this many steps on their own rows, and then average their weights.
_APART = 5
# The targets are λ-returns. They have less noise than the returns, and nearly the same mean.
_TARGET_DECAY = 0.9
# Steady tasks' errors are weighted nearly as in the plain squared error. Under drift a few windows
# have huge errors that nothing could foresee, and every window gets an equal say.
_STEADY_EMPHASIS = 0.75
# Without a discount, as with remaining life, the noise of far-off endings would drown the states
# near one. And a new task shows little until it has ended, so the shared value matters more.
_UNDISCOUNTED, _DISCOUNTED = (0.5, 4.0), (0.0, 1.0)

_OPTIMIZER = optax.chain(
    optax.zero_nans(),
    optax.clip_by_global_norm(1.0),
    optax.scale_by_adam(b2=0.99),
    optax.add_decayed_weights(
        _WEIGHT_DECAY, lambda tree: {x: x in parameters.MATRICES for x in tree}
    ),
)


class _State(NamedTuple):
    weights: parameters.Weights
    average: parameters.Weights
    optimizer: Any


@dataclasses.dataclass(frozen=True)
class _Run:
    """Training under one assumption, steady or drifting, at one of its checks."""

    frame: Network
    windows: Windows
    emphasis: core.Emphasis
    state: _State
    findings: Findings
    team: Team
    steps: int = 0
    score: float = np.inf

    def advanced(self, survey: Survey, stops: np.ndarray, sizes: np.ndarray) -> "_Run":
        """After a step of each of these relative sizes, on each task's rows before its stop."""
        # The first targets are the plain returns, as there are no values to lean on yet.
        targets = survey.tape.returns(self.findings.values, _TARGET_DECAY if self.steps else 1.0)
        state, frame = self.state, jax.device_put(self.frame)
        for step, size in enumerate(sizes, self.steps):
            pace = (
                _STEP_SIZE * size * min((step + 1) / _WARM_UP, 1),
                min(_AVERAGING, step / (step + 10)),
            )
            batch = jax.tree.map(
                lambda x: np.asarray(x, np.float32), self.windows.draw(targets, stops)
            )
            state = _step(state, frame, batch, np.array([*pace, *self.emphasis], np.float32))
            state = state if (step + 1) % _APART else self.team.mean(state)
        run = dataclasses.replace(self, state=state, steps=self.steps + len(sizes))
        found = survey.run(run.network)
        score, usual = self.team.mean(
            (np.nan_to_num(found.scores.mean(), nan=np.inf), found.usual_error)
        )
        return dataclasses.replace(
            run, findings=found._replace(usual_error=float(usual)), score=float(score)
        )

    @property
    def network(self) -> Network:
        found = jax.device_get(_network(self.frame, self.state.average))
        return dataclasses.replace(found, usual_error=self.findings.usual_error)


class Trainer:
    """Trains in two stages, so that the caller can give up after the first.

    Args:
        tape: Standardised states, and rewards in units of the returns' deviation.
        level: The returns' mean in those units, which has been taken out of the rewards.
        frame: A network whose inputs are set.
    """

    def __init__(
        self, tape: Tape, level: float, frame: Network, seed: int, monitor: Monitor, team: Team
    ) -> None:
        self.survey, self._monitor = Survey(tape), monitor
        facts = (
            bool(self.survey.trials),
            tape.moves,
            bool(tape.discount.max() == 1),
            int(tape.real.sum()),
        )
        judged, moves, undiscounted, rows = zip(*team.gather(facts), strict=True)
        self.survey.trials, self._rows = self.survey.trials * all(judged), sum(rows)
        numeric, nothing = len(frame.low), Findings(np.zeros(len(tape.real)), 1.0, None)
        weights = parameters.start(len(frame.waved), tape.obs.shape[1], seed)
        state = _State(weights, weights, jax.tree.map(np.asarray, _begin(weights)))
        # Where the states alone do not show drift, both assumptions race on the held-out rows.
        assumptions = [True] if any(moves) else [False, True] if self.survey.trials else [False]
        rest = _UNDISCOUNTED if any(undiscounted) else _DISCOUNTED
        self._runs = [
            _Run(
                dataclasses.replace(frame, rates=np.full(2, float(drifts))),
                Windows(tape, level, numeric, drifts, seed + team.index),
                core.Emphasis(0.0 if drifts else _STEADY_EMPHASIS, *rest),
                state,
                nothing,
                team,
            )
            for drifts in assumptions
        ]

    def search(self) -> Findings:
        """Train without the held-out rows until they stop gaining; return how they did at best."""
        self._monitor.start("Training the features", _MOST_STEPS)
        runs, tape = self._runs, self.survey.tape
        cuts = tape.cuts if self.survey.trials else tape.stops
        for _ in range(2):
            runs = [run.advanced(self.survey, cuts, np.ones(_CHECK_EVERY)) for run in runs]
        best = run = min(runs, key=lambda run: run.score)
        # With no returns to stop by, small logs get few steps, so as not to be learned by heart.
        most = _MOST_STEPS if self.survey.trials else min(_MOST_STEPS, self._rows // 4)
        while run.steps < min(most, best.steps + max(_PATIENCE, best.steps // 2)):
            self._monitor.reached(run.steps, None)
            run = run.advanced(self.survey, cuts, np.ones(_CHECK_EVERY))
            best = run if run.score <= best.score else best
        self._runs = [best]
        return best.findings

    def settle(self) -> Network:
        """Go on from the best step with all the rows, in ever smaller steps."""
        [run] = self._runs
        checks = max(2, run.steps // 2 // _CHECK_EVERY)
        self._monitor.start("Training the features on all the rows", checks)
        for done, sizes in enumerate(np.linspace(1, 0, checks * _CHECK_EVERY).reshape(checks, -1)):
            run = run.advanced(self.survey, self.survey.tape.stops, sizes)
            self._monitor.reached(done + 1, None)
        return run.network


@compiled
def _step(state: _State, frame: Network, batch: core.Batch, settings: jax.Array) -> _State:
    size, averaging, emphasis = settings[0], settings[1], core.Emphasis(*settings[2:])
    slopes = jax.grad(lambda x: core.loss(parameters.network(frame, x), batch, emphasis))(
        state.weights
    )
    changes, optimizer = _OPTIMIZER.update(slopes, state.optimizer, state.weights)
    weights = jax.tree.map(lambda weight, change: weight - size * change, state.weights, changes)
    return _State(
        weights, optax.incremental_update(weights, state.average, 1 - averaging), optimizer
    )


_begin, _network = compiled(_OPTIMIZER.init), compiled(parameters.network)

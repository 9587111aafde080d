"""Running a network over the whole tape: values for the targets, and errors on held-out rows."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax import network as core
from gtdella_jax._numerics import take
from gtdella_jax.features import Network
from gtdella_jax.learn.training.tape import BLOCK, Tape
from gtdella_jax.learn.training.windows import AHEAD
from gtdella_jax.network.objective import FLOOR, Blocks
from gtdella_jax.runtime.batching import joined, padded, runs, stacked
from gtdella_jax.runtime.compiling import compiled, compiled_over_rows

_BLOCKS_A_CALL, _WINDOWS_A_CALL = 128, 64
# The rows that a held-out task is given, in blocks; and all that it has, at these shares of it.
_GIVEN, _MOMENTS = (1, 3, 12, None), (0.3, 0.55, 0.8)
_MOST_TRIALS = 320


class Trial(NamedTuple):
    """A task's blocks from `first` up to `stop` are given, and the steps `asked` are predicted."""

    task: int
    first: int
    stop: int
    asked: np.ndarray


class Outcome(NamedTuple):
    """For every step of every trial, end to end.

    Attributes:
        trial: Its number.
        errors: The return that followed, less the value.
        noise: The part of that error's square that independent TD errors would give.
        weights: Near 1 where the return was seen to its end.
        spread, doubt: The network's variance of the return, and that of the code's posterior.
        td_error: The task's mean squared TD error over a typical task's.
    """

    trial: np.ndarray
    errors: np.ndarray
    noise: np.ndarray
    weights: np.ndarray
    spread: np.ndarray
    doubt: np.ndarray
    td_error: np.ndarray


class Findings(NamedTuple):
    """Each step's value given all its task's rows, the network's `usual_error`, and the trials."""

    values: np.ndarray
    usual_error: float
    outcome: Outcome | None
    code_variance: float = 0.0
    usual_spread: float = 1.0

    @property
    def scores(self) -> np.ndarray:
        """Each trial's score; lower is better."""
        found = self.outcome
        return np.zeros(1) if found is None else scores(found.trial, found.errors, found.weights)


class Survey:
    """Cuts the tape into blocks, so that a task's held-out steps begin at the edge of one."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self._owners = tape, tape.owners
        firsts = [
            np.arange(start - (start - cut) % BLOCK, stop, BLOCK)
            for start, stop, cut in zip(tape.starts, tape.stops, tape.cuts, strict=True)
        ]
        self._edges = np.cumsum([0, *map(len, firsts)])
        self.firsts = np.concatenate(firsts)
        self._tasks = np.repeat(np.arange(len(firsts)), np.diff(self._edges))
        self.weights = tape.real * tape.observed**4
        trials = (
            [x for x in self._trials() if self.weights[x.asked].sum() > 0]
            if tape.has_returns
            else []
        )
        self.trials = trials[:: -(-len(trials) // _MOST_TRIALS) or 1]

    def _trials(self) -> Iterator[Trial]:
        tape = self.tape
        for task, (start, cut, stop) in enumerate(
            zip(tape.starts, tape.cuts, tape.stops, strict=True)
        ):
            first, last = self._edges[task : task + 2]
            moments = [int(np.searchsorted(self.firsts[first:last], cut))]
            if cut == start:
                moments = sorted({int(share * (last - first)) for share in _MOMENTS})
            for at in (first + moment for moment in moments if first + moment < last):
                asked = np.arange(max(self.firsts[at], start), min(self.firsts[at] + AHEAD, stop))
                given = _GIVEN if cut == start else (_GIVEN[task % 3], None)
                for begin in sorted({max(at - n, first) if n else first for n in given}):
                    yield Trial(task, begin, at, asked)

    def run(self, network: Network) -> Findings:
        """How the network does."""
        tape, rates = self.tape, np.asarray(network.rates)
        phi, spread = np.zeros((len(tape.real), len(network.mean))), np.ones(len(tape.real))
        parts, counts = [], np.zeros(len(self.firsts))
        for run in runs(np.arange(len(self.firsts)), _BLOCKS_A_CALL):
            own, size = self._tasks[padded(run, _BLOCKS_A_CALL)], len(run)
            blocks, steps = tape.blocks(
                self.firsts[padded(run, _BLOCKS_A_CALL)], tape.starts[own], tape.stops[own]
            )
            sums, features, spreads = take(
                jax.device_get(_sum_blocks(network, blocks)), np.s_[:size]
            )
            phi[steps[:size]], spread[steps[:size]] = features, spreads
            counts[run] = np.asarray(blocks.weight[:size]).sum(1)
            parts.append(sums)
        by_block = joined(parts)

        def window(first: int, stop: int) -> core.Sums:
            ages = counts[first:stop].sum() - np.cumsum(counts[first:stop])
            weights = (network.shares * np.exp(-ages[:, None] * rates)).astype(np.float32)
            return jax.tree.map(lambda x: np.tensordot(weights, x[first:stop], 2), by_block)

        spans = [
            *zip(self._edges[:-1], self._edges[1:], strict=True),
            *((x.first, x.stop) for x in self.trials),
        ]
        windows = stacked(window(*span) for span in spans)
        solved = joined(
            take(
                jax.device_get(_solve(network, take(windows, padded(run, _WINDOWS_A_CALL)))),
                np.s_[: len(run)],
            )
            for run in runs(np.arange(len(spans)), _WINDOWS_A_CALL)
        )
        values = np.vecdot(phi, solved.theta[self._owners])
        errors = tape.ratio * (tape.reward + tape.discount * np.roll(values, -1) - values)
        by_task = np.add.reduceat(errors**2 / spread, tape.starts) / np.add.reduceat(
            tape.real, tape.starts
        )
        usual = float(np.median(by_task)) + 1e-6 * FLOOR / float(np.median(spread))
        whole = take(solved, np.s_[: len(tape.starts)])
        settled = (len(network.mean) - (whole.spread**2).sum((1, 2))).clip(0)
        variance = float(np.median((whole.code**2).sum(1) / (settled + 1e-6) / whole.error))
        if not self.trials:
            return Findings(values, usual, None, variance, float(np.median(spread[tape.real])))
        returns, outcomes = tape.returns(values), []
        noise = tape.onward(errors**2, tape.discount * np.minimum(tape.ratio, 1) ** 2)
        for i, trial in enumerate(self.trials):
            own, asked = take(solved, len(tape.starts) + i), trial.asked
            outcomes.append(
                Outcome(
                    trial=np.full(len(asked), i),
                    errors=returns[asked] - phi[asked] @ own.theta,
                    noise=noise[asked],
                    weights=self.weights[asked],
                    spread=spread[asked],
                    doubt=((phi[asked] @ own.spread.T) ** 2).sum(1),
                    td_error=np.full(len(asked), own.error),
                )
            )
        return Findings(values, usual, joined(outcomes), variance)


def scores(trial: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log of each trial's mean squared error."""
    return np.log(np.bincount(trial, weights * errors**2) / np.bincount(trial, weights) + FLOOR)


@compiled_over_rows
def _sum_blocks(network: Network, blocks: Blocks) -> tuple[core.Sums, Array, Array]:
    phi, log_spread = network.outputs(blocks.inputs)
    spread, d = jnp.exp(log_spread[:, :-1]), phi.shape[-1]

    def one(block: Blocks, phi: Array, spread: Array) -> core.Sums:
        shapes = core.Sums((d, d + 1), (d, d), (d + 1, d + 1), ())  # type: ignore[arg-type]
        blank = core.Sums(*(jnp.zeros((len(network.rates), *x), phi.dtype) for x in shapes))
        state = core.State(blank, jnp.zeros_like(phi[0]), jnp.zeros_like(phi[0]))
        return core.add_rows(network, state, block.transitions(phi), spread).sums

    return jax.vmap(one)(blocks, phi, spread), phi[:, :-1], spread


@compiled
def _solve(network: Network, windows: core.Sums) -> core.Solved:
    return jax.vmap(lambda task: core.solve(network, task, network.mean))(windows)

"""The default estimator's library step, over batches of tasks.

The prior is learned in rounds, and a round tallies every task of the library. To keep the cost
of an update from growing with the library, a round is spread over as many updates as it takes:
each tallies a fixed number of batches, and the prior advances whenever a round completes.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from gtdella_jax import shrinkage
from gtdella_jax._numerics import add, take
from gtdella_jax.lifelong.batching import stack
from gtdella_jax.lifelong.compute import Compute
from gtdella_jax.lifelong.hosts import Team
from gtdella_jax.lifelong.model import Task
from gtdella_jax.shrinkage.library import FIRST_ROUNDS, SECOND_ROUNDS

T = TypeVar("T")
Batches = Sequence[Sequence[Task]]

BATCH = 64
# A fit's early rounds use this many batches, and only its last rounds use them all.
_SAMPLE = 4
_FULL_ROUNDS = 3


class Library(NamedTuple):
    """The prior, and the round in progress.

    Batch j of a round is every `stride`-th member from the j-th on, and `tally` adds up the
    first `done` batches.
    """

    prior: shrinkage.Prior
    tally: shrinkage.Tally
    stride: Any
    done: Any


def evidence(task: Task) -> shrinkage.Evidence:
    """A task as the core takes it."""
    gamma = task.moments.rows.dtype.type(task.gamma)
    return shrinkage.Evidence(task.moments, task.state.errors, task.state.noise, gamma)


def deal(members: Sequence[T]) -> list[Sequence[T]]:
    """Batches dealt like cards. Unlike a run of neighbours, each is a fair sample."""
    stride = math.ceil(len(members) / BATCH)
    return [members[first::stride] for first in range(stride)]


@dataclass(frozen=True)
class Rounds:
    """Rounds on these devices. In a team, the batches of other hosts are given as empty."""

    compute: Compute
    team: Team | None = None

    def begin(self, empty: Library, batches: Batches) -> Library:
        """A first prior, good enough to measure the noise at."""
        pools = self._each(_pool, None, batches[:_SAMPLE])
        pooled = self._total(functools.reduce(add, pools, empty.tally.pool))
        if not pooled.tasks:
            return empty
        return self._whole(empty._replace(prior=_start(pooled)), batches[:_SAMPLE], FIRST_ROUNDS)

    def finish(self, library: Library, batches: Batches) -> Library:
        """The rounds after the noise is measured."""
        library = self._whole(library, batches[:_SAMPLE], SECOND_ROUNDS - _FULL_ROUNDS)
        return self._whole(library, batches, _FULL_ROUNDS)

    def sweep(self, library: Library, members: Sequence[Task], steps: int) -> Library:
        """Tally this many batches, and advance the prior at the end of each round."""
        while steps:
            stride, done = int(library.stride) or math.ceil(len(members) / BATCH), int(library.done)
            until = min(done + steps, stride)
            batches = [members[first::stride][:BATCH] for first in range(done, until)]
            tally, steps = self._tally(library, batches), steps - len(batches)
            library = Library(library.prior, tally, np.int64(stride), np.int64(until))
            if until == stride:
                library = _advanced(library.prior, tally)
        return library

    def _whole(self, library: Library, batches: Batches, rounds: int) -> Library:
        monitor = self.compute.monitor
        if resumed := monitor.start("Learning the library", rounds):
            library = monitor.restore(library)
        for done in range(resumed, rounds):
            library = _advanced(library.prior, self._total(self._tally(library, batches)))
            monitor.reached(done + 1, library)
        return library

    def _tally(self, library: Library, batches: Batches) -> shrinkage.Tally:
        tallies = self._each(shrinkage.tally, library.prior, batches)
        tally = functools.reduce(shrinkage.merge, tallies, library.tally)
        # The sample for sparsity is the last batch's, which may be another host's.
        return tally if batches and batches[-1] else shrinkage.merge(tally, _zeroed(tally))

    def _each(self, function: Callable[..., T], shared: Any, batches: Batches) -> Iterator[T]:
        """`function(shared, stacked tasks)` for each batch. A device takes a whole batch."""
        mapped, devices = self.compute.over_tasks(function), self.compute.devices
        own = [batch for batch in batches if batch]

        def call(first: int) -> list[T]:
            group = own[first : first + devices]
            stacked = [stack([t.contribution or evidence(t) for t in run], BATCH) for run in group]
            tasks = take(stacked[0], None) if devices == 1 else stack(stacked, devices)
            found = jax.device_get(mapped(shared, tasks, np.arange(devices) < len(group)))
            return [take(found, i) for i in range(len(group))]

        for results in self.compute.run(call, range(0, len(own), devices)):
            yield from results

    def _total(self, sums: T) -> T:
        return sums if self.team is None else self.team.total(sums)


def _advanced(prior: shrinkage.Prior, tally: shrinkage.Tally) -> Library:
    return Library(jax.device_get(_advance(prior, tally)), _zeroed(tally), np.int64(0), np.int64(0))


def _zeroed(tally: shrinkage.Tally) -> shrinkage.Tally:
    return jax.tree.map(np.zeros_like, tally)


def _pool(_: None, tasks: shrinkage.Evidence) -> shrinkage.Pool:
    return shrinkage.pool(tasks)


def _start(pooled: shrinkage.Pool) -> shrinkage.Prior:
    return jax.device_get(_jitted_start(pooled))


_jitted_start = jax.jit(shrinkage.start)
_advance = jax.jit(shrinkage.advance)

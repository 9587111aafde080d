"""The default estimator's rounds, over batches of a store's tasks.

The prior is learned in rounds, and a round tallies every task of the library. To keep the cost
of an update from growing with the library, a round is spread over as many updates as it takes:
each tallies a fixed number of batches, and the prior advances whenever a round completes.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from gtdella_jax.core import shrinkage
from gtdella_jax.core.numerics import add, nonzero, take
from gtdella_jax.core.shrinkage import Library
from gtdella_jax.core.shrinkage.tallies import BATCH
from gtdella_jax.driver.learn.coverage import covered
from gtdella_jax.driver.learn.method import SUMS, Lesson
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Store, Task
from gtdella_jax.driver.runtime.batching import PADDING, assign, padded
from gtdella_jax.driver.runtime.compiling import compiled

T = TypeVar("T")
Batches = Sequence[np.ndarray]

# Where a sample of the tasks will do, it is this many batches.
_SAMPLE = 4


def evidence(task: Task) -> shrinkage.Evidence:
    """A task as the core takes it."""
    gamma = task.gamma.astype(task.moments.rows.dtype)
    return shrinkage.Evidence(task.moments, task.state.errors, task.state.noise, gamma)


def deal(members: Any) -> list[Any]:
    """Batches dealt like cards. Unlike a run of neighbours, each is a fair sample."""
    stride = math.ceil(len(members) / BATCH)
    return [members[first::stride] for first in range(stride)]


@dataclass(frozen=True)
class Rounds:
    """Rounds over a model's members. Where tasks were dealt, other hosts' batches are empty."""

    model: Model
    lesson: Lesson

    def start(self) -> Library:
        """A first prior, around the pooled solution."""
        empty, (pooled, reach) = self.model.emptied.library, self._pooled()
        return (
            empty._replace(prior=jax.device_get(_start(pooled, reach))) if pooled.tasks else empty
        )

    def bounded(self) -> Library:
        """A library from a file that had no bounds, with them."""
        (pooled, reach), old = self._pooled(), self.model.library.prior
        prior = old._replace(
            mean=jax.device_get(_bounded_mean(old.mean, pooled, reach)),
            reach=reach,
            level_error=pooled.level_error / nonzero(pooled.weight),
        )
        return self.model.library._replace(prior=prior)

    def _pooled(self) -> tuple[shrinkage.Pool, shrinkage.Reach]:
        reach, nothing = covered(self.model), self.model.emptied.library.tally.pool
        pools = self._each(shrinkage.pool, reach, self._batches()[:_SAMPLE])
        return self.lesson.team.total(functools.reduce(add, pools, nothing)), reach

    def whole(self, library: Library, rounds: int, sample: bool) -> Library:
        """The library after this many rounds."""
        monitor, batches = self.lesson.monitor, self._batches()[: _SAMPLE if sample else None]
        if resumed := monitor.start("Learning the library", rounds):
            library = monitor.restore(library)
        for done in range(resumed, rounds):
            library = _advanced(
                library.prior, self.lesson.team.total(self._tally(library, batches))
            )
            monitor.reached(done + 1, library)
        return library

    def sweep(self, steps: int) -> Library:
        """Tally this many batches, and advance the prior at the end of each round."""
        library, members = self.model.library, np.flatnonzero(self.model.tasks.columns.member)
        while steps:
            stride, done = int(library.stride) or math.ceil(len(members) / BATCH), int(library.done)
            until = min(done + steps, stride)
            batches = [members[first::stride][:BATCH] for first in range(done, until)]
            tally, steps = self._tally(library, batches), steps - len(batches)
            library = Library(library.prior, tally, np.int64(stride), np.int64(until))
            if until == stride:
                library = _advanced(library.prior, tally)
        return library

    def _batches(self) -> Batches:
        store, logs = self.model.tasks, self.lesson.logs
        if not self.lesson.dealt or logs is None:
            return deal(np.flatnonzero(store.columns.member))
        own = (store.rows(x for x in run if x in store) for run in deal(list(logs.census.tasks)))
        return [rows[store.columns.member[rows]] for rows in own]

    def _tally(self, library: Library, batches: Batches) -> shrinkage.Tally:
        tallies = self._each(shrinkage.tally, library.prior, batches)
        tally = functools.reduce(shrinkage.merge, tallies, library.tally)
        # The sample for sparsity is the last batch's, which may be another host's.
        team = self.lesson.team
        have = team.gather(bool(batches and len(batches[-1])))
        is_last = have[team.index] and not any(have[team.index + 1 :])
        return tally if is_last else shrinkage.merge(tally, _zeroed(tally))

    def _each(self, function: Callable[..., T], shared: Any, batches: Batches) -> Iterator[T]:
        """`function(shared, stacked tasks)` for each batch. A device takes a whole batch."""
        compute = self.model.compute
        mapped, devices = compute.over_tasks(function), compute.devices
        own = [padded(batch, BATCH) for batch in batches if len(batch)]

        def call(first: int) -> list[T]:
            group = own[first : first + devices]
            tasks = _held(self.model.tasks, padded(np.concatenate(group), devices * BATCH))
            tasks = jax.tree.map(lambda x: x.reshape(devices, BATCH, *x.shape[1:]), tasks)
            found = jax.device_get(mapped(shared, tasks, np.arange(devices) < len(group)))
            return [take(found, i) for i in range(len(group))]

        for results in compute.run(call, range(0, len(own), devices)):
            yield from results


def _held(store: Store, rows: np.ndarray) -> shrinkage.Evidence:
    """What the library holds of these tasks, which leaves out rows that were only adapted."""
    tasks, earlier = evidence(store.take(rows, *SUMS)), store.columns.contribution
    adapted = np.flatnonzero((rows != PADDING) & earlier.written[rows])
    assign(tasks, adapted, earlier.take(rows[adapted]))
    return tasks


def _advanced(prior: shrinkage.Prior, tally: shrinkage.Tally) -> Library:
    return Library(jax.device_get(_advance(prior, tally)), _zeroed(tally), np.int64(0), np.int64(0))


def _zeroed(tally: shrinkage.Tally) -> shrinkage.Tally:
    return jax.tree.map(np.zeros_like, tally)


_start = compiled(shrinkage.start)
_bounded_mean = compiled(shrinkage.library.bounded_mean)
_advance = compiled(shrinkage.advance)

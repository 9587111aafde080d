"""On given features the prior is learned in rounds, and a round tallies every task of the library.

To keep the cost of an update from growing with the library, a round is spread over as many updates
as it takes: each tallies a fixed number of batches, and the prior advances when a round completes.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np

from gtdella_jax.core import shrinkage
from gtdella_jax.core.learners.method import Run
from gtdella_jax.core.learners.shrinkage import LARGEST, Shrinkage, evidence
from gtdella_jax.core.numerics import add, take
from gtdella_jax.core.shrinkage import Library
from gtdella_jax.core.shrinkage.library import SECOND_ROUNDS
from gtdella_jax.core.shrinkage.tallies import BATCH
from gtdella_jax.core.status import Status
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.learn.libraries.coverage import covered
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Store
from gtdella_jax.driver.runtime import hosts, progress
from gtdella_jax.driver.runtime.batching import PADDING, assign, padded
from gtdella_jax.driver.runtime.compiling import compiled

T = TypeVar("T")
Batches = Sequence[np.ndarray]

# Where a sample of the tasks will do, it is this many batches.
_SAMPLE = 4
# A library this small is refitted from scratch at every update.
_SMALL = 16


def learn(model: Model, lesson: Lesson) -> Model:
    """See `libraries.learn`."""
    rows, columns = lesson.sound(model), model.tasks.columns
    if not lesson.teaches:  # so the library goes on holding these members as they were
        held = rows[columns.member[rows] & ~columns.contribution.written[rows]]
        return model.put(held, contribution=evidence(lesson.before.summed(held)))
    model = model.put(rows, member=True, contribution=None)
    given, members = np.sum(hosts.gather((len(rows), int(model.tasks.columns.member.sum()))), 0)
    if lesson.logs and not given:
        return model

    def rounds(library: Library, model: Model, count: int, sample: bool) -> Library:
        return _whole(library, model, _batches(model, lesson)[: _SAMPLE if sample else None], count)

    if not lesson.logs or members <= max(_SMALL, 2 * given):
        measured = functools.partial(_with_noise, lesson)
        library, model = shrinkage.schedule(_begun(model, lesson), model, rounds, measured)
        return estimates.moved(replace(model, library=library))

    # There is as much work for each new task as in a fit, and more while a round is one batch.
    model = _with_noise(lesson, model.library, model)
    if hosts.count() > 1:  # which cannot keep a round half done between them
        library = model.emptied.library._replace(prior=model.library.prior)
        library = rounds(library, model, math.ceil(SECOND_ROUNDS * given / members), False)
    else:
        library = _swept(model, math.ceil(SECOND_ROUNDS * given / BATCH) + int(members <= BATCH))
    swept = replace(model, library=library)
    return swept if library.prior is model.library.prior else estimates.moved(swept)


def deal(members: Any) -> list[Any]:
    """Batches dealt like cards. Unlike a run of neighbours, each is a fair sample."""
    stride = math.ceil(len(members) / BATCH)
    return [members[first::stride] for first in range(stride)]


def _batches(model: Model, lesson: Lesson) -> Batches:
    """Of the members. Where tasks were dealt, other hosts' batches are empty."""
    store, logs = model.tasks, lesson.logs
    if not lesson.dealt or logs is None:
        return deal(np.flatnonzero(store.columns.member))
    own = (store.rows(x for x in run if x in store) for run in deal(list(logs.census.tasks)))
    return [rows[store.columns.member[rows]] for rows in own]


def with_bounds(model: Model) -> Model:
    """A model from a file that had no bounds, with them."""
    (pooled, reach), old = _pooled(model, Lesson(model.tasks)), model.library.prior
    mean, error = jax.device_get(_bounded_mean(old.mean, pooled, reach)), pooled.means.level_error
    prior = old._replace(mean=mean, reach=reach, level_error=error)
    return replace(model, library=model.library._replace(prior=prior))


def _pooled(model: Model, lesson: Lesson) -> tuple[shrinkage.Pool, shrinkage.Reach]:
    reach, nothing = covered(model), model.emptied.library.tally.pool
    pools = _each(model, shrinkage.pool, reach, _batches(model, lesson)[:_SAMPLE])
    return hosts.total(functools.reduce(add, pools, nothing)), reach


def _begun(model: Model, lesson: Lesson) -> Library:
    """A first prior, around the pooled solution."""
    (pooled, reach), empty = _pooled(model, lesson), model.emptied.library
    return empty._replace(prior=jax.device_get(_start(pooled, reach))) if pooled.tasks else empty


def _whole(library: Library, model: Model, batches: Batches, rounds: int) -> Library:
    """The library after this many rounds."""

    def work(library: Library, resumed: int) -> Iterator[tuple[int, Library]]:
        for done in range(resumed, rounds):
            library = _advanced(library.prior, hosts.total(_tally(library, model, batches)))
            yield done + 1, library

    return progress.stage("Learning the library", rounds, library, work)


def _swept(model: Model, steps: int) -> Library:
    """Tally this many batches, and advance the prior at the end of each round."""
    library, members = model.library, np.flatnonzero(model.tasks.columns.member)
    while steps:
        stride, done = int(library.stride) or math.ceil(len(members) / BATCH), int(library.done)
        until = min(done + steps, stride)
        batches = [members[first::stride][:BATCH] for first in range(done, until)]
        tally, steps = _tally(library, model, batches), steps - len(batches)
        library = Library(library.prior, tally, np.int64(stride), np.int64(until))
        if until == stride:
            library = _advanced(library.prior, tally)
    return library


def _with_noise(lesson: Lesson, library: Library, model: Model) -> Model:
    """The second pass: add the new rows' noise, at each task's estimate."""
    rows, columns = lesson.sound(model), model.tasks.columns
    if not len(rows):
        return model
    thetas = estimates.each(model, Shrinkage.estimate, library.prior, rows).theta
    state, lengths = columns.state.take(rows), columns.moments.take(rows, lambda x: x.rows)
    start = state.noise, thetas, lengths, np.zeros((len(rows), model.d + 3), thetas.dtype)
    noise, *_ = lesson.read(model, "Measuring noise", _add_noise, start)
    status = np.where(noise.fourth < LARGEST[model.compute.dtype], Status.OK, Status.NOT_FINITE)
    return lesson.judged(model.put(rows, state=state._replace(noise=noise)), status)


def _add_noise(carry: tuple, run: Run) -> tuple:
    noise, theta, length, trace = carry
    more, trace = shrinkage.noise_sums(run.rows, theta, length, trace)
    return run.added(noise, more), theta, length, trace


def _tally(library: Library, model: Model, batches: Batches) -> shrinkage.Tally:
    tallies = _each(model, shrinkage.tally, library.prior, batches)
    tally = functools.reduce(shrinkage.merge, tallies, library.tally)
    # The sample for sparsity is the last batch's, which may be another host's.
    have = hosts.gather(bool(batches and len(batches[-1])))
    is_last = have[hosts.index()] and not any(have[hosts.index() + 1 :])
    return tally if is_last else shrinkage.merge(tally, _zeroed(tally))


def _each(model: Model, function: Callable[..., T], shared: Any, batches: Batches) -> Iterator[T]:
    """`function(shared, stacked tasks)` for each batch. A device takes a whole batch."""
    mapped, devices = model.compute.over_tasks(function), model.compute.devices
    own = [padded(batch, BATCH) for batch in batches if len(batch)]

    def call(first: int) -> list[T]:
        group = own[first : first + devices]
        tasks = _held(model.tasks, padded(np.concatenate(group), devices * BATCH))
        tasks = jax.tree.map(lambda x: x.reshape(devices, BATCH, *x.shape[1:]), tasks)
        found = jax.device_get(mapped(shared, tasks, np.arange(devices) < len(group)))
        return [take(found, i) for i in range(len(group))]

    for results in model.compute.run(call, range(0, len(own), devices)):
        yield from results


def _held(store: Store, rows: np.ndarray) -> shrinkage.Evidence:
    """What the library holds of these tasks, which leaves out rows that were only adapted."""
    tasks, earlier = evidence(store.summed(rows)), store.columns.contribution
    adapted = np.flatnonzero((rows != PADDING) & earlier.written[rows])
    assign(tasks, adapted, earlier.take(rows[adapted]))
    return tasks


def _advanced(prior: shrinkage.Prior, tally: shrinkage.Tally) -> Library:
    return Library(jax.device_get(_advance(prior, tally)), _zeroed(tally), np.int64(0), np.int64(0))


def _zeroed(tally: shrinkage.Tally) -> shrinkage.Tally:
    return jax.tree.map(np.zeros_like, tally)


_start, _advance = compiled(shrinkage.start), compiled(shrinkage.advance)
_bounded_mean = compiled(shrinkage.library.bounded_mean)

"""The paper's library takes the tasks in order of arrival, and may then go over them all."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from gtdella_jax.core import ella, td
from gtdella_jax.core.ella.online import Library
from gtdella_jax.core.learners import paper
from gtdella_jax.core.learners.method import Run, Summed
from gtdella_jax.core.learners.solvers import GTD0, Exact, Solver
from gtdella_jax.core.numerics import add, take
from gtdella_jax.core.status import usable
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime import hosts, progress
from gtdella_jax.driver.runtime.batching import assign, padded, power_of_two, runs
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.errors import SettingError

# `revisit` goes over all the tasks when the library has grown by this factor, so that an update's
# cost does not grow with it on average.
_GROWTH = 1.5


def learn(model: Model, lesson: Lesson) -> Model:
    """See `libraries.learn`."""
    if lesson.logs is None:
        return estimates.moved(_improved(rebuilt(model), 0))
    model = _solved(model, lesson)
    if not (lesson.teaches and hosts.anywhere(len(lesson.sound(model)))):
        return model
    # The stream is sequential, so the library goes from host to host.
    for turn in (host == hosts.index() for host in range(hosts.count())):
        model = _streamed(model, lesson) if turn else model
        model = replace(model, library=hosts.total((model if turn else model.emptied).library))
    model = rebuilt(model) if _drifted(model.library) else model
    return estimates.moved(_improved(model, lesson.before.columns.member.sum()))


def rebuilt(model: Model) -> Model:
    """The model with its library made from its members' terms, with no subtraction."""
    columns, size = model.tasks.columns, model.compute.capacity(model.d)
    members = runs(np.flatnonzero(columns.member), size)
    parts = (_sum_terms(columns.contribution.take(padded(run, size))) for run in members)
    sums = functools.reduce(add, parts, model.emptied.library.sums)
    return replace(model, library=_holding(hosts.total(sums), model.method.lam))


def _solved(model: Model, lesson: Lesson) -> Model:
    """The tasks with their new α, unless it is exact and the gradient term cancels it."""
    rows, solver, columns = lesson.sound(model), model.method.solver, model.tasks.columns
    if not len(rows) or (model.method.gradient_term and isinstance(solver, Exact)):
        return model
    state = columns.state.take(rows)
    if isinstance(solver, GTD0):
        if model.trace_decay:
            raise SettingError("the solver 'gtd0' has no traces; use another, or no trace_decay")
        sizes = estimates.each(model, _step_sizes, solver, rows)
        state, _ = lesson.read(model, "Running GTD(0)", _run_gtd0, (state, sizes))
        model = model.put(rows, state=state)
    alpha, _, status = estimates.each(model, _solve, solver, rows)
    return lesson.judged(model.put(rows, state=state._replace(theta=alpha)), status)


def _streamed(model: Model, lesson: Lesson) -> Model:
    """The model after equations 4 and 5 for each of the lesson's tasks."""
    rows, method = lesson.sound(model), model.method
    size = model.compute.batch(model.compute.capacity(model.d), len(rows)) if rows[1:].size else 1

    def work(state: tuple, resumed: int) -> Iterator[tuple[int, tuple]]:
        library, terms, status = state
        for run in runs(np.arange(resumed, len(rows)), size):
            tasks, slots = model.tasks.summed(padded(rows[run], size)), padded(run - run[0], size)
            previous, settings = take(terms, padded(run, size)), method.traced
            library, new, info = _arrive(library, tasks, previous, slots, *settings)
            assign((terms, status), run, (new, info.status))
            yield int(run[-1]) + 1, (library, terms, status)

    start = model.library, model.tasks.columns.contribution.take(rows), np.zeros(len(rows), "i4")
    library, terms, status = progress.stage("Learning the library", len(rows), start, work)
    model = replace(model, library=library).put(rows, member=True, contribution=terms)
    return lesson.judged(model, status)


def _improved(model: Model, before: int) -> Model:
    """What follows the online pass, in a library that had this many tasks before it."""
    members, method = np.flatnonzero(model.tasks.columns.member), model.method
    if not (len(members) and method.needs_all_tasks):
        return model
    if not (is_due(before, len(members)) or isinstance(method, paper.Batch)):
        return model
    terms = model.tasks.columns.contribution.take(padded(members, power_of_two(len(members))))
    library, penalties = model.library, (method.mu, method.lam)
    if method.revisit:
        library, terms = _revisit(library, terms, *penalties)
    if isinstance(method, paper.Batch):
        # The online pass starts the alternation, which can then only improve on it.
        found = _alternate(library.basis, terms.task, terms.weight > 0, *penalties)
        if usable(found.status):
            library, terms = ella.online.holding(found.basis, _sum_terms(found.terms)), found.terms
    terms = take(jax.device_get(terms), np.s_[: len(members)])
    return replace(model, library=library).put(members, contribution=terms)


def is_due(before: int, now: int) -> bool:
    """Whether `revisit` goes over a library that has grown from one size to the other."""
    earlier, later = np.floor(np.log([max(before, 1), now]) / np.log(_GROWTH))
    return not before or later != earlier


def _step_sizes(solver: GTD0, task: Summed) -> Array:
    return solver.step_sizes(task.moments)


def _run_gtd0(carry: Any, run: Run) -> Any:
    state, step_sizes = carry
    return td.gtd0.run(state, run.rows, *step_sizes), step_sizes


def _solve(solver: Solver, task: Summed) -> td.Solution:
    return solver.solve(task.moments, task.state.theta)


@compiled
def _holding(sums: ella.Sums, lam: float | None) -> Library:
    return ella.online.holding(ella.solve_basis(sums, ella.penalties(sums, lam=lam)[1]).basis, sums)


_arrive = compiled(paper.arrive)
_revisit = compiled(ella.online.revisit)
_drifted = compiled(ella.online.drifted)
_alternate = compiled(ella.batch.alternate)
_sum_terms = compiled(ella.sum_terms)

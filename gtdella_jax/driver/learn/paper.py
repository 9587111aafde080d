"""The paper's method, online and in batch, over a model's tasks."""

import functools
import math
import numbers
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gtdella_jax.core import ella, td
from gtdella_jax.core.ella.codes import lasso
from gtdella_jax.core.ella.online import Library
from gtdella_jax.core.learners.paper import quadratic
from gtdella_jax.core.numerics import add, map_present, precise, select, take
from gtdella_jax.core.status import usable
from gtdella_jax.driver.learn import estimates, solvers
from gtdella_jax.driver.learn.method import SUMS, Lesson, Method
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.model.store import Estimate, Task
from gtdella_jax.driver.runtime.batching import assign, joined, padded, power_of_two, runs
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.driver.runtime.hosts import Team
from gtdella_jax.errors import SettingError

# `revisit` goes over all the tasks when the library has grown by this factor, so that an update's
# cost does not grow with it on average.
_GROWTH = 1.5


class _Coding(NamedTuple):
    """What equation 4 needs besides the task. `clue` is the descriptors' loss in the code."""

    basis: Array
    mu: Array
    gradient_term: bool
    clue: tuple = (0.0, 0.0)


@dataclass(frozen=True)
class Paper(Method):
    """Equations 4 and 5, in one pass in order of arrival. `fit` documents the settings.

    A task's state is its solver's iterate, whose `theta` is α. Its contribution is its term as
    last put in the sums.
    """

    name = "paper"
    k: int = 5
    mu: float | None = None
    lam: float | None = None
    solver: solvers.Solver = field(default_factory=solvers.Exact)
    gradient_term: bool = True
    revisit: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.k, numbers.Integral) or self.k < 1:
            raise SettingError(f"k must be a whole number of 1 or more, not {self.k!r}")
        for name, value in (("mu", self.mu), ("lam", self.lam)):
            if value is not None:
                if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                    raise SettingError(f"{name} must be a number of 0 or more, not {value!r}")
                object.__setattr__(self, name, float(value))
        object.__setattr__(self, "k", int(self.k))
        for name in ("gradient_term", "revisit"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        object.__setattr__(self, "solver", solvers.choose(self.solver))

    def prior(self, model: Model) -> _Coding:
        library = model.library
        return _Coding(library.basis, ella.penalties(library.sums, self.mu)[0], self.gradient_term)

    @staticmethod
    def parts(prior: _Coding) -> tuple[Array, Array, Array]:
        return jnp.zeros_like(prior.basis[:, 0]), prior.basis, jnp.ones_like(prior.basis[0], bool)

    @staticmethod
    @precise
    def estimate(prior: _Coding, task: Task) -> Estimate:
        own, basis, (gram, target) = _expansion(prior.gradient_term, task), prior.basis, prior.clue
        found = lasso(basis.T @ own.metric @ basis + gram, own.target @ basis + target, prior.mu)
        theta = basis @ found.code
        unknown = jnp.full_like(prior.mu, jnp.nan)
        return Estimate(theta, found.code, None, unknown, unknown, unknown, found.status)

    @staticmethod
    def informed(prior: _Coding, clue: tuple) -> _Coding:
        return prior._replace(clue=clue)

    def learn(self, model: Model, lesson: Lesson) -> Model:
        if lesson.logs is None:
            return estimates.moved(self._improved(self.rebuilt(model), 0))
        model, team = self._solved(model, lesson), lesson.team
        if not (lesson.teaches and (team.size > 1 or len(lesson.sound(model)[1]))):
            return model
        # The stream is sequential, so in a team the library goes from host to host.
        for turn in range(team.size):
            model = self._streamed(model, lesson) if turn == team.index else model
            library = (model if turn == team.index else model.emptied).library
            model = replace(model, library=team.total(library))
        model = self.rebuilt(model, team) if _drifted(model.library) else model
        return estimates.moved(self._improved(model, lesson.before.columns.member.sum()))

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        blocks = 5 * self.k * (self.k + 1) // 2 + 12 * model.compute.capacity(model.d)
        blocks += 4 * power_of_two(tasks) * self.needs_all_tasks
        return 3 * tasks * model.d**2, blocks * model.d**2

    def _solved(self, model: Model, lesson: Lesson) -> Model:
        """The tasks with their new α, unless it is exact and the gradient term cancels it."""
        if not len(rows := lesson.sound(model)[1]):
            return model
        model = self.solver.read(model, lesson)
        needless = self.gradient_term and isinstance(self.solver, solvers.Exact)
        alpha, status = joined(
            estimates.each(model, _alpha, None if needless else self.solver, rows)
        )
        state = model.tasks.columns.state.take(rows)._replace(theta=alpha)
        return lesson.judged(model.put(rows, state=state), status)

    def _streamed(self, model: Model, lesson: Lesson) -> Model:
        """The model after equations 4 and 5 for each of the lesson's tasks."""
        (_, rows), monitor, library = lesson.sound(model), lesson.monitor, model.library
        terms, status = model.tasks.columns.contribution.take(rows), np.zeros(len(rows), np.int32)
        if resumed := monitor.start("Learning the library", len(rows)):
            library, terms, status = monitor.restore((library, terms, status))
        size = 1 if len(rows) == 1 else model.compute.capacity(model.d)
        for run in runs(np.arange(resumed, len(rows)), size):
            tasks, slots = (
                model.tasks.take(padded(rows[run], size), *SUMS),
                padded(run - run[0], size),
            )
            previous = take(terms, padded(run, size))
            library, new, info = _stream(
                self.gradient_term, library, tasks, previous, slots, self.mu, self.lam
            )
            assign((terms, status), run, (new, info.status))
            monitor.reached(int(run[-1]) + 1, (library, terms, status))
        model = replace(model, library=library).put(rows, member=True, contribution=terms)
        return lesson.judged(model, status)

    def rebuilt(self, model: Model, team: Team | None = None) -> Model:
        """The model with its library made from its members' terms, with no subtraction."""
        columns, size = model.tasks.columns, model.compute.capacity(model.d)
        members = runs(np.flatnonzero(columns.member), size)
        parts = (_sum_terms(columns.contribution.take(padded(run, size))) for run in members)
        sums = functools.reduce(add, parts, model.emptied.library.sums)
        return replace(model, library=_holding((team or Team()).total(sums), self.lam))

    @property
    def needs_all_tasks(self) -> bool:
        return self.revisit

    def _improved(self, model: Model, before: int) -> Model:
        """What follows the online pass, in a library that had this many tasks before it."""
        members = np.flatnonzero(model.tasks.columns.member)
        if not (len(members) and self._is_due(before, len(members))):
            return model
        terms = model.tasks.columns.contribution.take(padded(members, power_of_two(len(members))))
        library, terms = self._over_all(model.library, terms)
        terms = take(jax.device_get(terms), np.s_[: len(members)])
        return replace(model, library=library).put(members, contribution=terms)

    def _is_due(self, before: int, now: int) -> bool:
        return self.revisit and (
            not before or int(math.log(now, _GROWTH)) > int(math.log(before, _GROWTH))
        )

    def _over_all(self, library: Library, terms: ella.Term) -> tuple[Library, ella.Term]:
        return _revisit(library, terms, self.mu, self.lam)


@dataclass(frozen=True)
class Batch(Paper):
    """Alternation on equation 3. Every update goes over all the library's tasks again."""

    name = "batch"

    @property
    def needs_all_tasks(self) -> bool:
        return True

    def _is_due(self, before: int, now: int) -> bool:
        return True

    def _over_all(self, library: Library, terms: ella.Term) -> tuple[Library, ella.Term]:
        if self.revisit:
            library, terms = super()._over_all(library, terms)
        # The online pass starts the alternation, which can then only improve on it.
        result = _alternate(library.basis, terms.task, terms.weight > 0, self.mu, self.lam)
        if not usable(result.status):
            return library, terms
        return ella.online.holding(result.basis, _sum_terms(result.terms)), result.terms


def _expansion(gradient_term: bool, task: Task) -> ella.Quadratic:
    """`quadratic`, for a choice that is traced, so that both share their compiled programs."""
    exact = quadratic(task.moments, task.state.theta)
    return select(gradient_term, exact, ella.around(task.state.theta, exact.metric))


def _alpha(solver: solvers.Solver | None, task: Task) -> tuple[Array, Array]:
    if solver is None:
        return task.state.theta, td.screen(task.moments)
    found = solver.solve(task.moments, task.state.theta)
    return found.theta, found.status


@compiled
def _stream(
    gradient_term: bool,
    library: Library,
    tasks: Task,
    terms: ella.Term,
    slots: Array,
    *penalties: float | None,
) -> tuple[Library, ella.Term, ella.online.Info]:
    arrivals = map_present(functools.partial(_expansion, gradient_term), tasks, slots >= 0)
    return ella.online.stream(library, arrivals, terms, slots, *penalties)


@compiled
def _holding(sums: ella.Sums, lam: float | None) -> Library:
    return ella.online.holding(ella.solve_basis(sums, ella.penalties(sums, lam=lam)[1]).basis, sums)


_revisit = compiled(ella.online.revisit)
_drifted = compiled(ella.online.drifted)
_alternate = compiled(ella.batch.alternate)
_sum_terms = compiled(ella.sum_terms)

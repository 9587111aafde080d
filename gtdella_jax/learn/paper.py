"""The paper's method, online and in batch, over a model's tasks."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax import ella, td
from gtdella_jax._numerics import add, map_present, precise, select, take
from gtdella_jax.ella.codes import lasso
from gtdella_jax.ella.online import Library
from gtdella_jax.errors import SettingError
from gtdella_jax.learn import estimates, solvers
from gtdella_jax.learn.method import SUMS, Lesson, Method
from gtdella_jax.model.model import Model
from gtdella_jax.model.store import Estimate, Task
from gtdella_jax.runtime.batching import assign, joined, padded, power_of_two, runs
from gtdella_jax.runtime.hosts import Team
from gtdella_jax.status import usable


class _Coding(NamedTuple):
    """What equation 4 needs besides the task. `clue` is the descriptors' loss in the code."""

    basis: Array
    mu: Array
    gradient_term: bool
    clue: tuple = (0.0, 0.0)


def quadratic(
    moments: td.Moments, alpha: Float[Array, " d"], gradient_term: bool = True
) -> ella.Quadratic:
    """J's second-order Taylor expansion around α.

    With its gradient term the expansion is J itself, wherever it is taken. Without, it is the
    paper's ‖α − θ‖²_Γ, which is J only if α is a minimiser.
    """
    metric = td.half_hessian(alpha, moments)
    if not gradient_term:
        return ella.around(alpha, metric)
    # h = Γα − ½∇J(α) for every α, and at zero nothing cancels.
    zero = jnp.zeros_like(alpha)
    return ella.Quadratic(metric, -td.gradient(zero, moments) / 2, td.loss(zero, moments))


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

    def __post_init__(self) -> None:
        if not isinstance(self.k, numbers.Integral) or self.k < 1:
            raise SettingError(f"k must be a whole number of 1 or more, not {self.k!r}")
        for name, value in (("mu", self.mu), ("lam", self.lam)):
            if value is not None:
                if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                    raise SettingError(f"{name} must be a number of 0 or more, not {value!r}")
                object.__setattr__(self, name, float(value))
        object.__setattr__(self, "k", int(self.k))
        object.__setattr__(self, "gradient_term", bool(self.gradient_term))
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
            return estimates.moved(self._improved(self.rebuilt(model)))
        model, team = self._solved(model, lesson), lesson.team
        if not (lesson.teaches and (team.size > 1 or len(lesson.sound(model)[1]))):
            return model
        # The stream is sequential, so in a team the library goes from host to host.
        for turn in range(team.size):
            model = self._streamed(model, lesson) if turn == team.index else model
            library = (model if turn == team.index else model.emptied).library
            model = replace(model, library=team.total(library))
        return estimates.moved(self._improved(model))

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        blocks = 5 * self.k * (self.k + 1) // 2 + 12 * model.compute.capacity(model.d)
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
        model = lesson.judged(model, status)
        return self.rebuilt(model) if _drifted(library) else model

    def rebuilt(self, model: Model) -> Model:
        """The model with its library made from its members' terms, with no subtraction."""
        columns, size = model.tasks.columns, model.compute.capacity(model.d)
        members = runs(np.flatnonzero(columns.member), size)
        parts = (_sum_terms(columns.contribution.take(padded(run, size))) for run in members)
        sums = functools.reduce(add, parts, model.emptied.library.sums)
        return replace(model, library=_holding(sums, self.lam))

    def _improved(self, model: Model) -> Model:
        """What follows the online pass."""
        return model


@dataclass(frozen=True)
class Batch(Paper):
    """Alternation on equation 3. Every update goes over all the library's tasks again."""

    name = "batch"

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        kept, working = super().footprint(model, tasks)
        return kept, working + 4 * power_of_two(tasks) * model.d**2

    def share(self, names: Sequence[str], team: Team) -> Sequence[str]:
        raise SettingError("method 'batch' needs all its tasks on one host; use another method")

    def _improved(self, model: Model) -> Model:
        # The online pass starts the alternation, which can then only improve on it.
        if not len(members := np.flatnonzero(model.tasks.columns.member)):
            return model
        terms = model.tasks.columns.contribution.take(padded(members, power_of_two(len(members))))
        result = _alternate(model.library.basis, terms.task, terms.weight > 0, self.mu, self.lam)
        if not usable(result.status):
            return model
        library = ella.online.holding(result.basis, _sum_terms(result.terms))
        terms = take(jax.device_get(result.terms), np.s_[: len(members)])
        return replace(model, library=library).put(members, contribution=terms)


def _expansion(gradient_term: bool, task: Task) -> ella.Quadratic:
    """`quadratic`, for a choice that is traced, so that both share their compiled programs."""
    exact = quadratic(task.moments, task.state.theta)
    return select(gradient_term, exact, ella.around(task.state.theta, exact.metric))


def _alpha(solver: solvers.Solver | None, task: Task) -> tuple[Array, Array]:
    if solver is None:
        return task.state.theta, td.screen(task.moments)
    found = solver.solve(task.moments, task.state.theta)
    return found.theta, found.status


@jax.jit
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


@jax.jit
def _holding(sums: ella.Sums, lam: float | None) -> Library:
    return ella.online.holding(ella.solve_basis(sums, ella.penalties(sums, lam=lam)[1]).basis, sums)


_drifted = jax.jit(ella.online.drifted)
_alternate = jax.jit(ella.batch.alternate)
_sum_terms = jax.jit(ella.sum_terms)

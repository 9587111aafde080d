"""The paper's method, online and in batch, over a model's tasks."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax import ella, td
from gtdella_jax._numerics import add
from gtdella_jax.ella.online import Library
from gtdella_jax.errors import SettingError
from gtdella_jax.lifelong import solvers
from gtdella_jax.lifelong.batching import (
    batches,
    frozen,
    map_tasks,
    power_of_two,
    stack,
    unstack,
    zeros,
)
from gtdella_jax.lifelong.model import Estimates, Method, Model, Task
from gtdella_jax.logs import Logs
from gtdella_jax.status import Status

# Equation 5 is a dense system of this many unknowns at most: 0.5 GB for each copy.
MAX_UNKNOWNS = 8192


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

    def check_size(self, d: int) -> None:
        """Refuse a number of features that equation 5 could not be solved for."""
        if d * self.k > MAX_UNKNOWNS:
            raise SettingError(
                f"{d} features times k = {self.k} is past the limit of {MAX_UNKNOWNS:,}; "
                f"reduce either"
            )

    def empty(self, d: int) -> tuple[Library, td.gtd0.State, ella.Term]:
        self.check_size(d)
        return _empty(d, self.k)

    def absorb(
        self, model: Model, logs: Logs, visited: dict[str, Task], learn: bool
    ) -> tuple[Library, dict[str, Task]]:
        solved = self._solve(model, logs, visited)
        sound = {name: task for name, task in solved.items() if not task.status.failed}
        if not (learn and sound):
            return model.library, solved
        library, learned = self._learn(model, sound)
        return library, solved | learned

    def relearn(self, model: Model) -> tuple[Library, dict[str, Task]]:
        return self._rebuild(model, {}), {}

    def estimate(self, library: Library, tasks: Sequence[Task]) -> Estimates:
        recode = functools.partial(_recode, library, self.mu, self.gradient_term)
        code = map_tasks(recode, [_moments_and_alpha(task) for task in tasks], len(library.basis))
        basis, codes, status = (
            np.array(library.basis),
            np.asarray(code.code),
            np.asarray(code.status),
        )
        theta, unknown = codes @ basis.T, np.full(len(tasks), np.nan)
        return Estimates(np.zeros(len(basis)), basis, codes, 0 * theta, theta, unknown, status)

    def _solve(self, model: Model, logs: Logs, visited: dict[str, Task]) -> dict[str, Task]:
        """The tasks with their new α."""
        iterates = self.solver.read(
            logs,
            model.features,
            {name: task.state for name, task in visited.items()},
            {name: task.moments for name, task in visited.items()},
        )
        inputs = [(task.moments, iterates[name].theta) for name, task in visited.items()]
        found = map_tasks(functools.partial(solvers.solve_all, self.solver), inputs, model.d)
        return {
            name: task._replace(
                status=Status(int(status)), state=iterates[name]._replace(theta=frozen(alpha))
            )
            for (name, task), alpha, _, status in zip(visited.items(), *found, strict=True)
        }

    def _learn(self, model: Model, tasks: dict[str, Task]) -> tuple[Library, dict[str, Task]]:
        library, learned, absent = model.library, {}, self.empty(model.d)[2]
        for names, size in batches(list(tasks), model.d):
            run = [tasks[name] for name in names]
            slots = np.where(np.arange(size) < len(run), np.arange(size), -1)
            previous = stack([task.contribution or absent for task in run], size)
            inputs = stack([_moments_and_alpha(task) for task in run], size)
            arrivals = _quadratics(inputs, self.gradient_term)
            library, terms, info = _stream(library, arrivals, previous, slots, self.mu, self.lam)
            outcomes = unstack((terms, info.status), len(run))
            for name, (term, status) in zip(names, outcomes, strict=True):
                learned[name] = _contributed(tasks[name], term, Status(int(status)))
        return self._rebuild(model, learned) if _drifted(library) else library, learned

    def _rebuild(self, model: Model, changed: dict[str, Task]) -> Library:
        """The library from its members' terms, with no subtraction."""
        terms = [task.contribution for task in _members(model, changed).values()]
        parts = (_sum_terms(stack(run, size)) for run, size in batches(terms, model.d))
        return _solved(functools.reduce(add, parts, self.empty(model.d)[0].sums), self.lam)


@dataclass(frozen=True)
class Batch(Paper):
    """Alternation on equation 3. Every update goes over all the library's tasks again."""

    name = "batch"

    def relearn(self, model: Model) -> tuple[Library, dict[str, Task]]:
        return self._alternate(model, *super().relearn(model))

    def _learn(self, model: Model, tasks: dict[str, Task]) -> tuple[Library, dict[str, Task]]:
        # The online pass starts the alternation, which can then only improve on it.
        return self._alternate(model, *super()._learn(model, tasks))

    def _alternate(
        self, model: Model, library: Library, changed: dict[str, Task]
    ) -> tuple[Library, dict[str, Task]]:
        if not (members := _members(model, changed)):
            return library, changed
        terms = stack([task.contribution for task in members.values()], power_of_two(len(members)))
        result = _alternate(library.basis, terms.task, terms.weight > 0, self.mu, self.lam)
        if Status(int(result.status)).failed:
            return library, changed
        pairs = zip(members.items(), unstack(result.terms, len(members)), strict=True)
        recoded = {name: _contributed(task, term, Status.OK) for (name, task), term in pairs}
        turnover = jnp.zeros_like(library.turnover)
        return Library(result.basis, _sum_terms(result.terms), turnover), changed | recoded


def _moments_and_alpha(task: Task) -> tuple[td.Moments, Array]:
    return task.moments, task.state.theta


def _contributed(task: Task, term: ella.Term, status: Status) -> Task:
    if status.failed:
        return task._replace(status=status)
    return task._replace(status=max(task.status, status), member=True, contribution=term)


def _members(model: Model, changed: dict[str, Task]) -> dict[str, Task]:
    return {name: task for name, task in {**model.tasks, **changed}.items() if task.member}


_stream = jax.jit(ella.online.stream)
_drifted = jax.jit(ella.online.drifted)
_alternate = jax.jit(ella.batch.alternate)
_sum_terms = jax.jit(ella.sum_terms)


@functools.cache
def _empty(d: int, k: int) -> tuple[Library, td.gtd0.State, ella.Term]:
    def shapes() -> tuple[Library, td.gtd0.State, ella.Term]:
        return ella.online.init(d, k), td.gtd0.init(jnp.zeros(d)), ella.empty_term(d, k)

    return zeros(jax.eval_shape(shapes))


@functools.partial(jax.jit, static_argnums=1)
def _quadratics(tasks: tuple[td.Moments, Array], gradient_term: bool) -> ella.Quadratic:
    return jax.vmap(functools.partial(quadratic, gradient_term=gradient_term))(*tasks)


@functools.partial(jax.jit, static_argnums=2)
def _recode(
    library: Library, mu: float | None, gradient_term: bool, tasks: tuple[td.Moments, Array]
) -> ella.Code:
    penalty, _ = ella.penalties(library.sums, mu)
    solve = jax.vmap(ella.solve_code, (None, 0, None))
    return solve(library.basis, _quadratics(tasks, gradient_term), penalty)


@jax.jit
def _solved(sums: ella.Sums, lam: float | None) -> Library:
    basis, _ = ella.solve_basis(sums, ella.penalties(sums, lam=lam)[1])
    return Library(basis, sums, jnp.zeros(3, basis.dtype))

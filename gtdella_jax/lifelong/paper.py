"""The paper's method, online and in batch, over a model's tasks."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax import ella, td
from gtdella_jax._numerics import add, map_present
from gtdella_jax.ella.online import Library
from gtdella_jax.errors import SettingError
from gtdella_jax.lifelong import solvers
from gtdella_jax.lifelong.batching import (
    frozen,
    power_of_two,
    stack,
    unstack,
    zeros,
)
from gtdella_jax.lifelong.hosts import Team
from gtdella_jax.lifelong.model import Estimates, Method, Model, Task
from gtdella_jax.logs import Logs
from gtdella_jax.status import Status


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

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        gram = self.k * (self.k + 1) // 2
        return 3 * tasks * model.d**2, (
            5 * gram + 12 * model.compute.capacity(model.d)
        ) * model.d**2

    def empty(self, d: int, dtype: str) -> tuple[Library, td.gtd0.State, ella.Term]:
        return _empty(d, self.k, dtype)

    def absorb(
        self, model: Model, logs: Logs, visited: dict[str, Task], learn: bool
    ) -> tuple[Library, dict[str, Task]]:
        solved = self._solve(model, logs, visited)
        sound = {name: task for name, task in solved.items() if not task.status.failed}
        if not (learn and sound):
            return model.library, solved
        library, learned = self._learn(model, sound)
        return library, solved | learned

    def share(self, team: Team) -> Sequence[str]:
        each = math.ceil(len(team.roster) / team.size)
        return team.roster[team.index * each : (team.index + 1) * each]

    def absorb_as(
        self, team: Team, model: Model, logs: Logs, visited: dict[str, Task]
    ) -> tuple[Library, dict[str, Task]]:
        # The stream is sequential, so the library goes from host to host.
        changed = self._solve(model, logs, visited) if visited else {}
        sound = {name: task for name, task in changed.items() if not task.status.failed}
        for turn in range(team.size):
            library = model.empty[0]
            if turn == team.index:
                library, learned = self._learn(model, sound)
                changed |= learned
            model = model.changed(team.total(library), {})
        return model.library, changed

    def relearn(self, model: Model) -> tuple[Library, dict[str, Task]]:
        return self._rebuild(model, {}), {}

    def estimate(self, model: Model, tasks: Sequence[Task], variance: bool = False) -> Estimates:
        basis = np.array(model.library.basis)
        mu = np.asarray(ella.penalties(model.library.sums, self.mu)[0])
        code = _each(model, _recode, self.gradient_term, (basis, mu), tasks)
        theta, unknown = code.code @ basis.T, np.full(len(tasks), np.nan)
        mean = np.zeros(len(basis))
        return Estimates(mean, basis, code.code, 0 * theta, theta, unknown, None, code.status)

    def _solve(self, model: Model, logs: Logs, visited: dict[str, Task]) -> dict[str, Task]:
        """The tasks with their new α, unless it is exact and the gradient term cancels it."""
        iterates = self.solver.read(
            model,
            logs,
            {name: task.state for name, task in visited.items()},
            {name: task.moments for name, task in visited.items()},
        )
        tasks = [task._replace(state=iterates[name]) for name, task in visited.items()]
        needless = self.gradient_term and isinstance(self.solver, solvers.Exact)
        found = _each(model, _alpha, None if needless else self.solver, None, tasks)
        return {
            name: task._replace(
                status=Status(int(status)), state=task.state._replace(theta=frozen(alpha))
            )
            for name, task, alpha, status in zip(visited, tasks, *found, strict=True)
        }

    def _learn(self, model: Model, tasks: dict[str, Task]) -> tuple[Library, dict[str, Task]]:
        library, absent, queue = model.library, model.empty[2], list(tasks.values())
        monitor, outcomes = model.compute.monitor, list[Any]()
        if resumed := monitor.start("Learning the library", len(queue)):
            library, outcomes = monitor.restore((library, [(absent, 0)] * resumed))
        size = 1 if len(queue) == 1 else model.compute.capacity(model.d)
        for first in range(resumed, len(queue), size):
            run = queue[first : first + size]
            slots = np.where(np.arange(size) < len(run), np.arange(size), -1)
            previous = stack([task.contribution or absent for task in run], size)
            inputs = stack([_moments_and_alpha(task) for task in run], size)
            library, terms, info = _stream(
                self.gradient_term, library, inputs, previous, slots, self.mu, self.lam
            )
            outcomes += unstack((terms, info.status), len(run))
            monitor.reached(len(outcomes), (library, outcomes))
        learned = {
            name: _contributed(task, term, Status(int(status)))
            for (name, task), (term, status) in zip(tasks.items(), outcomes, strict=True)
        }
        return self._rebuild(model, learned) if _drifted(library) else library, learned

    def _rebuild(self, model: Model, changed: dict[str, Task]) -> Library:
        """The library from its members' terms, with no subtraction."""
        terms = [task.contribution for task in _members(model, changed).values()]
        size = model.compute.capacity(model.d)
        parts = (_sum_terms(stack(terms[i : i + size], size)) for i in range(0, len(terms), size))
        return _solved(functools.reduce(add, parts, model.empty[0].sums), self.lam)


@dataclass(frozen=True)
class Batch(Paper):
    """Alternation on equation 3. Every update goes over all the library's tasks again."""

    name = "batch"

    def footprint(self, model: Model, tasks: int) -> tuple[int, int]:
        kept, working = super().footprint(model, tasks)
        return kept, working + 4 * power_of_two(tasks) * model.d**2

    def share(self, team: Team) -> Sequence[str]:
        raise SettingError("method 'batch' needs all its tasks on one host; use another method")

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
        return ella.online.holding(result.basis, _sum_terms(result.terms)), changed | recoded


def _moments_and_alpha(task: Task) -> tuple[td.Moments, Array]:
    return task.moments, task.state.theta


def _contributed(task: Task, term: ella.Term, status: Status) -> Task:
    if status.failed:
        return task._replace(status=status)
    return task._replace(status=max(task.status, status), member=True, contribution=term)


def _members(model: Model, changed: dict[str, Task]) -> dict[str, Task]:
    return {name: task for name, task in {**model.tasks, **changed}.items() if task.member}


def _each(model: Model, function: Callable, static: Any, shared: Any, tasks: Sequence[Task]) -> Any:
    records = [_moments_and_alpha(task) for task in tasks]
    return model.compute.each(function, static, shared=shared, records=records, d=model.d)


def _alpha(
    solver: solvers.Solver | None, _: None, task: tuple[td.Moments, Array]
) -> tuple[Array, Array]:
    if solver is None:
        return task[1], td.screen(task[0])
    alpha, _loss, status = solver.solve(*task)
    return alpha, status


def _recode(
    gradient_term: bool, shared: tuple[Array, Array], task: tuple[td.Moments, Array]
) -> ella.Code:
    basis, mu = shared
    return ella.solve_code(basis, quadratic(*task, gradient_term), mu)


@functools.partial(jax.jit, static_argnums=0)
def _stream(gradient_term: bool, library: Library, tasks: tuple, *rest: Any) -> tuple:
    present = rest[1] >= 0
    arrivals = map_present(lambda task: quadratic(task[0], task[1], gradient_term), tasks, present)
    return ella.online.stream(library, arrivals, *rest)


_drifted = jax.jit(ella.online.drifted)
_alternate = jax.jit(ella.batch.alternate)
_sum_terms = jax.jit(ella.sum_terms)


@functools.cache
def _empty(d: int, k: int, dtype: str) -> tuple[Library, td.gtd0.State, ella.Term]:
    return zeros(
        lambda: (
            ella.online.init(d, k, dtype),
            td.gtd0.init(jnp.zeros(d, dtype)),
            ella.empty_term(d, k, dtype),
        )
    )


@jax.jit
def _solved(sums: ella.Sums, lam: float | None) -> Library:
    return ella.online.holding(ella.solve_basis(sums, ella.penalties(sums, lam=lam)[1]).basis, sums)

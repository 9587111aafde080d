"""The paper's method, online and in batch, over a model's tasks."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtdella_jax import ella, td
from gtdella_jax._numerics import add
from gtdella_jax.ella.online import Library
from gtdella_jax.errors import SettingError
from gtdella_jax.lifelong import solvers
from gtdella_jax.lifelong.batching import batches, frozen, map_tasks, power_of_two, stack, unstack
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


class PaperState(NamedTuple):
    """A task's solver iterate, whose `theta` is α, and its term as last put in the sums."""

    iterate: td.gtd0.State
    term: ella.Term


@dataclass(frozen=True)
class Paper(Method):
    """Equations 4 and 5, in one pass in order of arrival. `fit` documents the settings."""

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

    def empty(self, d: int) -> tuple[Library, PaperState]:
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

    def estimate(self, library: Library, tasks: Sequence[Task]) -> Estimates:
        recode = functools.partial(_recode, library, self.mu, self.gradient_term)
        code = map_tasks(recode, [_moments_and_alpha(task) for task in tasks], len(library.basis))
        basis, codes = np.array(library.basis), np.asarray(code.code)
        return Estimates(basis, codes, codes @ basis.T, np.asarray(code.status))

    def _solve(self, model: Model, logs: Logs, visited: dict[str, Task]) -> dict[str, Task]:
        """The tasks with their new α."""
        iterates = self.solver.read(
            logs,
            model.features,
            {name: task.state.iterate for name, task in visited.items()},
            {name: task.moments for name, task in visited.items()},
        )
        inputs = [(task.moments, iterates[name].theta) for name, task in visited.items()]
        found = map_tasks(functools.partial(solvers.solve_all, self.solver), inputs, model.d)
        return {
            name: task._replace(
                status=Status(int(status)),
                state=task.state._replace(iterate=iterates[name]._replace(theta=frozen(alpha))),
            )
            for (name, task), alpha, _, status in zip(visited.items(), *found, strict=True)
        }

    def _expand(self, tasks: Sequence[Task], size: int) -> ella.Quadratic:
        return _quadratics(stack([_moments_and_alpha(t) for t in tasks], size), self.gradient_term)

    def _learn(self, model: Model, tasks: dict[str, Task]) -> tuple[Library, dict[str, Task]]:
        library, learned = model.library, {}
        for names, size in batches(list(tasks), model.d):
            run = [tasks[name] for name in names]
            slots = np.where(np.arange(size) < len(run), np.arange(size), -1)
            previous = stack([task.state.term for task in run], size)
            arrivals = self._expand(run, size)
            library, terms, info = _stream(library, arrivals, previous, slots, self.mu, self.lam)
            for name, (term, status) in zip(
                names, unstack((terms, info.status), len(run)), strict=True
            ):
                learned[name] = _contributed(tasks[name], term, Status(int(status)))
        if _drifted(library):
            terms_now = [task.state.term for task in {**model.tasks, **learned}.values()]
            parts = (_sum_terms(stack(run, size)) for run, size in batches(terms_now, model.d))
            library = _rebuilt(functools.reduce(add, parts), self.lam)
        return library, learned


@dataclass(frozen=True)
class Batch(Paper):
    """Alternation on equation 3. Every update goes over all the library's tasks again."""

    name = "batch"

    def _learn(self, model: Model, tasks: dict[str, Task]) -> tuple[Library, dict[str, Task]]:
        # The online pass starts the alternation, which can then only improve on it.
        library, learned = super()._learn(model, tasks)
        learned = {name: task for name, task in learned.items() if not task.status.failed}
        everyone = {**model.tasks, **learned}
        members = {name: task for name, task in everyone.items() if task.state.term.weight}
        changed = {name: task._replace(status=Status.NOT_FINITE) for name, task in tasks.items()}
        if not members:
            return library, changed
        terms = stack([task.state.term for task in members.values()], power_of_two(len(members)))
        result = _alternate(library.basis, terms.task, terms.weight > 0, self.mu, self.lam)
        if Status(int(result.status)).failed:
            return library, changed | learned
        for (name, task), term in zip(
            members.items(), unstack(result.terms, len(members)), strict=True
        ):
            changed[name] = _contributed(task, term, Status.OK)
        turnover = jnp.zeros_like(library.turnover)
        return Library(result.basis, _sum_terms(result.terms), turnover), changed


def _moments_and_alpha(task: Task) -> tuple[td.Moments, Array]:
    return task.moments, task.state.iterate.theta


def _contributed(task: Task, term: ella.Term, status: Status) -> Task:
    return task._replace(status=max(task.status, status), state=task.state._replace(term=term))


_stream = jax.jit(ella.online.stream)
_drifted = jax.jit(ella.online.drifted)
_alternate = jax.jit(ella.batch.alternate)
_sum_terms = jax.jit(ella.sum_terms)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _empty(d: int, k: int) -> tuple[Library, PaperState]:
    return ella.online.init(d, k), PaperState(td.gtd0.init(jnp.zeros(d)), ella.empty_term(d, k))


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
def _rebuilt(sums: ella.Sums, lam: float | None) -> Library:
    basis, _ = ella.solve_basis(sums, ella.penalties(sums, lam=lam)[1])
    return Library(basis, sums, jnp.zeros(3, basis.dtype))

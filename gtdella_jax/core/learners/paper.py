"""The paper's method."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gtdella_jax.core import ella, td
from gtdella_jax.core.ella.codes import lasso
from gtdella_jax.core.ella.online import Library
from gtdella_jax.core.learners import solvers
from gtdella_jax.core.learners.method import Estimate, Method, Summed
from gtdella_jax.core.learners.slots import Info, Learner
from gtdella_jax.core.numerics import map_present, precise, select, take
from gtdella_jax.core.status import usable
from gtdella_jax.core.td import Steps
from gtdella_jax.errors import SettingError, require_whole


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


def arrive(
    library: Library,
    tasks: Summed,
    terms: ella.Term,
    slots: Array,
    gradient_term: Any,
    mu: Any,
    lam: Any,
) -> tuple[Library, ella.Term, ella.online.Info]:
    """The library step: equations 4 and 5 for each task in turn, as in `ella.online.stream`."""
    arrivals = map_present(functools.partial(_expansion, gradient_term), tasks, slots >= 0)
    return ella.online.stream(library, arrivals, terms, slots, mu, lam)


def _expansion(gradient_term: bool, task: Summed) -> ella.Quadratic:
    """`quadratic`, for a choice that is traced, so that both share their compiled programs."""
    exact = quadratic(task.moments, task.state.theta)
    return select(gradient_term, exact, ella.around(task.state.theta, exact.metric))


class _Coding(NamedTuple):
    """What equation 4 needs besides the task. `clue` is the descriptors' loss in the code."""

    basis: Array
    mu: Array
    gradient_term: bool
    clue: tuple = (0.0, 0.0)


@dataclass(frozen=True)
class Paper(Method):
    """Equations 4 and 5, in order of arrival. A task's state is its solver's iterate.

    Attributes:
        k: The number of basis columns.
        mu: The weight of the codes' L1 norm; by default, in proportion to the data's scale.
        lam: The weight of the basis's norm; by default, likewise.
        solver: How each task's own solution is found: "exact" (the default), "gtd0" or "descent".
            It may also be an Optax optimiser, `GTD0(...)` or `Descent(...)`.
        gradient_term: Keep the gradient in J's expansion (the default), or drop it as in the paper.
        revisit: Code the earlier tasks again whenever the library has grown by half.
    """

    name = "paper"
    additive = ("moments",)
    k: int = 5
    mu: float | None = None
    lam: float | None = None
    solver: solvers.Solver = field(default_factory=solvers.Exact)
    gradient_term: bool = True
    revisit: bool = False

    def __post_init__(self) -> None:
        require_whole("k", self.k)
        for name, value in (("mu", self.mu), ("lam", self.lam)):
            if value is not None:
                if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                    raise SettingError(f"{name} must be a number of 0 or more, not {value!r}")
                object.__setattr__(self, name, float(value))
        object.__setattr__(self, "k", int(self.k))
        for name in ("gradient_term", "revisit"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        object.__setattr__(self, "solver", solvers.choose(self.solver))

    @property
    def needs_all_tasks(self) -> bool:
        return self.revisit

    @property
    def traced(self) -> tuple:
        """The settings that `arrive` takes."""
        return self.gradient_term, self.mu, self.lam

    @staticmethod
    def screen(task: Summed) -> Array:
        return td.screen(task.moments)

    def prior(self, features: Any, library: Library) -> _Coding:
        return _Coding(library.basis, ella.penalties(library.sums, self.mu)[0], self.gradient_term)

    @staticmethod
    def parts(prior: _Coding) -> tuple[Array, Array, Array]:
        return jnp.zeros_like(prior.basis[:, 0]), prior.basis, jnp.ones_like(prior.basis[0], bool)

    @staticmethod
    @precise
    def estimate(prior: _Coding, task: Summed) -> Estimate:
        own, basis, (gram, target) = _expansion(prior.gradient_term, task), prior.basis, prior.clue
        found = lasso(basis.T @ own.metric @ basis + gram, own.target @ basis + target, prior.mu)
        theta = basis @ found.code
        unknown = jnp.full_like(prior.mu, jnp.nan)
        return Estimate(theta, found.code, None, unknown, unknown, unknown, found.status)

    @staticmethod
    def informed(prior: _Coding, clue: tuple) -> _Coding:
        return prior._replace(clue=clue)

    def footprint(self, tasks: int, batch: int, threads: int) -> tuple[int, int]:
        return 3 * tasks, 5 * self.k * (
            self.k + 1
        ) // 2 + 12 * batch + 8 * tasks * self.needs_all_tasks


@dataclass(frozen=True)
class Batch(Paper):
    """Alternation on equation 3. Every update goes over all the library's tasks again."""

    name = "batch"

    @property
    def needs_all_tasks(self) -> bool:
        return True


class State(NamedTuple):
    """The basis, each slot's sums, and its term as the basis last saw it."""

    library: Library
    tasks: Summed
    terms: ella.Term


@dataclass(frozen=True, eq=False)
class Ella(Learner):
    """`Paper` on a fixed number of tasks."""

    features: Callable[[Array], Array]
    obs_size: int
    tasks: int
    k: int = Paper.k
    mu: Any = None
    lam: Any = None
    method = Paper()

    def init(self, key: Array) -> State:
        d = jax.eval_shape(self.features, jnp.zeros((1, self.obs_size))).shape[-1]
        blank = Summed(jnp.zeros(()), td.empty_moments(d), td.gtd0.init(jnp.zeros(d)))
        terms = ella.empty_term(d, self.k, tasks=(self.tasks,))
        return State(ella.online.init(d, self.k), self.stacked(blank), terms)

    def step(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        (library, tasks, terms), info = self.adapt(state, task, steps)
        own = take(tasks, jnp.asarray(task))
        slots = jnp.where(usable(info.status) & (own.moments.rows > 0), jnp.asarray(task), -1)
        library, terms, found = arrive(library, own, terms, slots, True, self.mu, self.lam)
        status = jnp.maximum(info.status, found.status)
        return State(library, tasks, terms), Info(status, info.changed, (slots >= 0).any())

    def prior(self, state: State) -> _Coding:
        return _Coding(state.library.basis, ella.penalties(state.library.sums, self.mu)[0], True)

"""The paper's method, as pure functions over one state."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gtdella_jax.core import ella, td
from gtdella_jax.core.learners.base import Info, Learner, each_task, looked_up, sound
from gtdella_jax.core.numerics import precise, take
from gtdella_jax.core.status import usable
from gtdella_jax.core.td import Steps
from gtdella_jax.errors import SettingError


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


class State(NamedTuple):
    """The basis, each slot's sums, and its term as the basis last saw it."""

    library: ella.online.Library
    tasks: td.Moments
    terms: ella.Term


@dataclasses.dataclass(frozen=True, eq=False)
class Ella(Learner):
    """Equations 4 and 5 for each task that arrives, on given features."""

    features: Callable[[Array], Array]
    obs_size: int
    tasks: int
    k: int = 5
    mu: Any = None
    lam: Any = None

    def init(self, key: Array) -> State:
        d = jax.eval_shape(self.features, jnp.zeros((1, self.obs_size))).shape[-1]
        terms = ella.empty_term(d, self.k, tasks=(self.tasks,))
        return State(ella.online.init(d, self.k), self.stacked(td.empty_moments(d)), terms)

    def step(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        state, info = self.adapt(state, task, steps)
        own = take(state.tasks, jnp.asarray(task))
        slots = jnp.where(usable(info.status) & (own.rows > 0), jnp.asarray(task), -1)
        arrivals = jax.vmap(quadratic)(own, own.sum_b)
        library, terms, found = ella.online.stream(
            state.library, arrivals, state.terms, slots, self.mu, self.lam
        )
        status = jnp.maximum(info.status, found.status)
        return State(library, state.tasks, terms), Info(status, info.changed, (slots >= 0).any())

    def adapt(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        def added(old: td.Moments, steps: Steps) -> tuple[td.Moments, Info]:
            rows = steps.transitions(self.features(steps.obs), self.features(steps.next_obs))
            new = td.merge(old, td.moments(rows))
            return sound(old, new, jax.tree.map(jnp.square, new))

        tasks, info = each_task(added, state.tasks, task, self.checked(task, steps))
        return state._replace(tasks=tasks), info

    @precise
    def value(self, state: State, task: Any, obs: Any) -> Array:
        own, (basis, sums, *_) = looked_up(state.tasks, task), state.library
        known = jax.tree.map(jnp.nan_to_num, own)
        code = ella.solve_code(
            basis, quadratic(known, known.sum_b), ella.penalties(sums, self.mu)[0]
        ).code
        return self.features(self.states(obs)) @ (basis @ code) + 0 * own.rows

    def moments(self, state: State, task: Any, obs: Array) -> tuple[Array, Array, Array, Any]:
        raise SettingError("method 'paper' gives no intervals; use the default method")

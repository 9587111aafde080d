"""The one `init` and `step` of the three learners, over a fixed number of slots for tasks."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from gtdella_jax.core.learners.method import Estimate, Method, Run, Summed
from gtdella_jax.core.numerics import precise, select, square_root, take
from gtdella_jax.core.status import Status, flag, usable
from gtdella_jax.core.td import Steps, Transitions
from gtdella_jax.errors import SettingError, require_whole

T = TypeVar("T")
# Beyond this many degrees of freedom, errors count as normal.
_NORMAL = 100


class Info(NamedTuple):
    """What a step did.

    Attributes:
        status: A `Status` for each task given. One that failed keeps what it had, and so does a
            slot that there is not, which is marked `NOT_FINITE`.
        changed: Whether each was found to have changed, so that its earlier rows faded.
        trained: Whether the library moved.
    """

    status: Array
    changed: Array
    trained: Array


class Learner(abc.ABC):
    """Sizes and settings. All that is learned is in the state, a pytree of arrays."""

    obs_size: int
    tasks: int
    method: Method
    features: Callable[[Array], Array]

    def __post_init__(self) -> None:
        for name in ("obs_size", "tasks"):
            require_whole(name, getattr(self, name))

    @abc.abstractmethod
    def init(self, key: Array) -> Any:
        """The state before any rows, in JAX's default float."""

    @abc.abstractmethod
    def step(self, state: Any, task: Any, steps: Steps) -> tuple[Any, Info]:
        """Add rows [batch, row] of the tasks in the slots [batch], and let the library learn."""

    @abc.abstractmethod
    def prior(self, state: Any) -> Any:
        """What the method's task step needs of the state."""

    def adapt(self, state: Any, task: Any, steps: Steps) -> tuple[Any, Info]:
        """Add rows as `step` does, with the library and the other tasks left as they are."""

        def added(old: Summed, steps: Steps) -> tuple[Summed, Info]:
            new = self.method.add_rows(old, Run(self.rows(steps)))
            new = new._replace(gamma=jnp.maximum(old.gamma, steps.discount.max()))
            return sound(old, new, self.method.screen(new))

        tasks, info = each_task(added, state.tasks, task, self.checked(task, steps))
        return state._replace(tasks=tasks), info

    def value(self, state: Any, task: Any, obs: Any) -> Array:
        """One task's values [n] at the states [n, obs_size]. A slot that there is not gets NaN."""
        phi, _, _ = self.at(state, self.states(obs))
        return jnp.matmul(phi, self._estimate(state, task).theta, precision="highest")

    @precise
    def interval(
        self, state: Any, task: Any, obs: Any, level: Any = 0.9, *, of: str = "value"
    ) -> tuple[Array, Array, Array]:
        """The values, and the ends of their intervals, `of` the true "value" or of the "return"."""
        if of not in ("value", "return"):
            raise SettingError(f"of must be 'value' or 'return', not {of!r}")
        if (found := self._estimate(state, task)).covariance is None:
            raise SettingError("method 'paper' gives no intervals; use the default method")
        phi, spread, tails = self.at(state, self.states(obs))
        variance = jnp.vecdot(phi @ found.covariance, phi)
        variance += (found.misfit + found.noise * (of == "return")) * spread
        value, reach = phi @ found.theta, _student(level, tails) * square_root(variance)
        return value, value - reach, value + reach

    def at(self, state: Any, obs: Array) -> tuple[Array, Any, Any]:
        """The states' features and `spread`, and the degrees of freedom of the values' errors."""
        return self.features(obs), 1, _NORMAL + 1

    def summed(self, state: Any) -> Summed:
        """Every slot's sums."""
        return state.tasks

    def rows(self, steps: Steps) -> Transitions:
        """One task's rows in the given features."""
        return steps.transitions(self.features(steps.obs), self.features(steps.next_obs))

    def _estimate(self, state: Any, task: Any) -> Estimate:
        if jnp.ndim(task):
            raise SettingError("task must be one slot; use jax.vmap for several")
        own = jax.tree.map(lambda x: jnp.asarray(x)[task], self.summed(state))
        found = self.method.estimate(self.prior(state), own)
        return found._replace(
            theta=jnp.where((task >= 0) & (task < self.tasks), found.theta, jnp.nan)
        )

    def stacked(self, blank: T) -> T:
        """A copy of one task's pytree for each slot."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.tasks, *x.shape)), blank)

    def checked(self, task: Any, steps: Steps) -> Steps:
        """With every field as an array of its full shape, and zeros for what is not used."""
        obs, after = self.states(steps.obs), self.states(steps.next_obs)
        if obs.ndim != 3 or after.shape != obs.shape or jnp.shape(task) != obs.shape[:1]:
            raise SettingError(
                f"a step takes task [batch], and obs and next_obs [batch, row, {self.obs_size}]; "
                f"these are {jnp.shape(task)}, {obs.shape} and {after.shape}"
            )

        def per_row(name: str, dtype: Any = obs.dtype) -> Array:
            given = jnp.asarray(1 if (x := getattr(steps, name)) is None else x, dtype)
            if given.shape not in ((), obs.shape[:2]):
                raise SettingError(f"{name} has shape {given.shape}, but obs has {obs.shape}")
            return jnp.broadcast_to(given, obs.shape[:2])

        mask = per_row("mask", bool)
        reward, discount, ratio = (
            jnp.where(mask, per_row(x), 0) for x in ("reward", "discount", "ratio")
        )
        obs = jnp.where(mask[..., None], obs, 0)
        after = jnp.where((discount == 0)[..., None] & ~jnp.isfinite(after), obs, after)
        return Steps(obs, reward, after, discount, ratio, mask)

    def states(self, obs: Any) -> Array:
        """As an array of floats."""
        obs = jnp.asarray(obs, float)
        if obs.shape[-1:] != (self.obs_size,):
            raise SettingError(f"states must have {self.obs_size} columns, not shape {obs.shape}")
        return obs


def each_task(
    add: Callable[[T, Steps], tuple[T, Info]], stacked: T, task: Any, steps: Steps
) -> tuple[T, Info]:
    """`add` on each task of a batch at once. If a slot comes again, its rows are added in turn."""
    task, slots = jnp.asarray(task), len(jax.tree.leaves(stacked)[0])
    known = (task >= 0) & (task < slots)
    turns = jnp.tril(task[:, None] == task[None], -1).sum(1)

    def turn(number: Array, carry: tuple[T, Info]) -> tuple[T, Info]:
        now = known & (turns == number)
        new, info = jax.vmap(add)(take(carry[0], task), steps)
        places = jnp.where(now, task, slots)
        written = jax.tree.map(lambda old, x: old.at[places].set(x, mode="drop"), carry[0], new)
        return written, select(now, info, carry[1])

    none = jnp.zeros_like(known)
    stacked, info = jax.lax.fori_loop(
        0, turns.max() + 1, turn, (stacked, Info(flag(~known, Status.NOT_FINITE), none, none))
    )
    return stacked, info._replace(trained=jnp.bool_(False))


def sound(old: T, new: T, status: Array, changed: Any = False) -> tuple[T, Info]:
    """The new task, or the old one if the new one's `Status` is a failure."""
    kept = usable(status)
    return select(kept, new, old), Info(
        jnp.where(kept, 0, status), kept & changed, jnp.bool_(False)
    )


def _student(level: Any, freedom: Any) -> Array:
    """The reach of Student's t that holds this share, by bisection."""
    level, freedom = jax.lax.stop_gradient((jnp.asarray(level, float), jnp.asarray(freedom, float)))

    def halved(i: Array, log: Array) -> Array:
        outside = special.betainc(freedom / 2, 0.5, freedom / (freedom + jnp.exp(2 * log)))
        return log + jnp.sign(outside - 1 + level) * 8 * 0.5 ** i.astype(log.dtype)

    found = jnp.exp(jax.lax.fori_loop(np.int32(0), np.int32(24), halved, 0 * level))
    return jnp.where(freedom > _NORMAL, special.ndtri(0.5 + level / 2), found)

"""The paper's experiment: a library learned on some mountain cars, tried on unseen ones.

It does not run as cells of `compare`, which would read every row again for each of GTD(0)'s 78
settings and for each budget. Here all the settings share one pass.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import ella, td
from gtdella_jax.core.envs import mountain_car
from gtdella_jax.core.features import RBF
from gtdella_jax.core.numerics import select, take
from gtdella_jax.core.status import usable
from gtdella_jax.driver.learn import GTD0, Paper, quadratic
from gtdella_jax.driver.runtime.progress import Monitor
from gtdella_jax.errors import SettingError, require_whole
from gtdella_jax.uses.bench.methods import ours

_BUDGETS = (20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
_MAX_NUMBERS = 2 * 10**8
# GTD(0) gets the best of these (α, β) for each seed and budget, judged on the test tasks.
STEP_SIZES = tuple(itertools.product(2.0 ** np.arange(-1, 12), 4.0 ** -np.arange(1, 7)))


@dataclass(frozen=True)
class Settings:
    """The experiment; the defaults are our reading of what the paper leaves open.

    Attributes:
        seeds: How many independent repeats.
        seed: The first one's seed.
        grid: The RBFs by position and velocity, such as 3x2 for six in all.
        width: The RBFs' width, in grid spacings.
        gamma: The discount.
        slopes: The range of the valleys' slopes.
        train_tasks: The libraries' sizes.
        test_tasks: The number of unseen tasks.
        train_rows: The transitions of each training task.
        test_rows: The most transitions of each unseen task.
        fresh_rows: The transitions that measure J.
    """

    method: Paper = field(default_factory=Paper)
    seeds: int = 5
    seed: int = 0
    grid: tuple[int, ...] = (6, 6)
    width: float = RBF.width
    gamma: float = 0.99
    slopes: tuple[float, float] = mountain_car.SLOPES
    train_tasks: tuple[int, ...] = (10, 30, 50)
    test_tasks: int = 25
    train_rows: int = 2000
    test_rows: int = 20_000
    fresh_rows: int = 40_000

    def __post_init__(self) -> None:
        vars(self).update(train_tasks=tuple(sorted(set(self.train_tasks))))
        require_whole("seeds", self.seeds, 1, 10**4)
        require_whole("seed", self.seed, 0, 2**31)
        require_whole("each of train_tasks", self.train_tasks[0])
        for name in ("test_tasks", "train_rows", "test_rows", "fresh_rows"):
            require_whole(name, getattr(self, name))
        if not 0 <= self.gamma <= 1:
            raise SettingError(f"gamma must be between 0 and 1, not {self.gamma}")
        if not 0 < self.slopes[0] <= self.slopes[1] < np.inf:
            raise SettingError(f"slopes must be a positive range, low then high, not {self.slopes}")
        d = self.features.size(2)
        if (d * self.method.k) ** 2 > _MAX_NUMBERS:
            raise SettingError(f"(features × k)² is past the limit of {_MAX_NUMBERS:,}; reduce one")
        rows = (self.test_tasks * self.test_rows, max(self.train_tasks) * self.train_rows)
        if d * max(*rows, self.fresh_rows, self.test_tasks * len(self.budgets) * d) > _MAX_NUMBERS:
            raise SettingError(
                f"tasks × transitions × features is past the limit of {_MAX_NUMBERS:,}; reduce one"
            )

    @property
    def features(self) -> RBF:
        counts = self.grid if self.grid[1:] else self.grid[0]
        return RBF(counts, self.width, low=mountain_car.LOW, high=mountain_car.HIGH)

    @property
    def budgets(self) -> tuple[int, ...]:
        """The numbers of a new task's transitions at which the loss is measured."""
        return (*(n for n in _BUDGETS if n < self.test_rows), self.test_rows)


class Result(NamedTuple):
    """J on fresh transitions, averaged over the unseen tasks."""

    method: str
    train_tasks: int
    transitions: int
    seed: int
    loss: float


def run(settings: Settings, monitor: Monitor) -> list[Result]:
    """Every seed's results."""
    results: list[Result] = []
    monitor.start("Running the seeds", settings.seeds)
    for done in range(settings.seeds):
        results += run_seed(settings, settings.seed + done)
        monitor.reached(done + 1, None)
    return results


def run_seed(settings: Settings, seed: int) -> list[Result]:
    """Draw tasks and transitions from one seed, and score every method on the same ones."""
    train, test, fresh = draw(settings, jax.random.key(seed))
    seen = _moments_by_budget(test, settings.budgets)
    gtd0_thetas, best = _tuned_gtd0(test, fresh, settings.budgets)
    nearest = np.abs(np.log(np.array(settings.budgets) / settings.train_rows)).argmin()
    trained, arrivals, new = _expand(settings.method, train, seen, gtd0_thetas, best[nearest])

    def estimates() -> Iterator[tuple[str, int, Array]]:
        yield "gtd0", 0, gtd0_thetas
        yield "lstd", 0, _lstd(seen)
        for count in settings.train_tasks:
            yield "pooled", count, jnp.broadcast_to(_pooled(trained, count), gtd0_thetas.shape)
            yield "gtd-ella", count, _transfer(settings.method, arrivals, new, count)

    return [
        Result(method, count, budget, seed, float(loss))
        for method, count, thetas in estimates()
        for budget, loss in zip(settings.budgets, _scores(thetas, fresh), strict=True)
    ]


@functools.partial(jax.jit, static_argnums=0)
def draw(settings: Settings, key: Array) -> tuple[td.Transitions, td.Transitions, td.Moments]:
    """Rows of the training tasks, rows of the test tasks, and fresh moments of the test tasks."""
    old_key, new_key, *row_keys = jax.random.split(key, 5)
    old = jax.random.uniform(old_key, (max(settings.train_tasks),), float, *settings.slopes)
    new = jax.random.uniform(new_key, (settings.test_tasks,), float, *settings.slopes)

    def rows(count: int, task: tuple[Array, Array]) -> td.Transitions:
        obs, reward, next_obs, terminated = mountain_car.sample(*task, count)
        discount = jnp.where(terminated, 0, settings.gamma)
        return td.transitions(settings.features(obs), reward, settings.features(next_obs), discount)

    train, test, fresh = (
        (jax.random.split(key, len(slopes)), slopes)
        for key, slopes in zip(row_keys, (old, new, new), strict=True)
    )
    return (
        jax.vmap(functools.partial(rows, settings.train_rows))(train),
        jax.vmap(functools.partial(rows, settings.test_rows))(test),
        jax.lax.map(lambda task: td.moments(rows(settings.fresh_rows, task)), fresh),
    )


@functools.partial(jax.jit, static_argnums=1)
def _moments_by_budget(test: td.Transitions, budgets: tuple[int, ...]) -> td.Moments:
    """[budget, task] moments of each task's first rows."""
    spans = (np.s_[:, start:stop] for start, stop in itertools.pairwise((0, *budgets)))
    parts = (jax.vmap(td.moments)(take(test, span)) for span in spans)
    return jax.tree.map(lambda *leaves: jnp.cumsum(jnp.stack(leaves), 0), *parts)


def mean_loss(thetas: Array, fresh: td.Moments) -> Array:
    """J, averaged over the tasks."""
    return jax.vmap(td.loss)(thetas, fresh).mean()


_scores = jax.jit(jax.vmap(mean_loss, (0, None)))


@functools.partial(jax.jit, static_argnums=2)
def _tuned_gtd0(
    test: td.Transitions, fresh: td.Moments, budgets: tuple[int, ...]
) -> tuple[Array, Array]:
    """GTD(0)'s [budget, task] weights under each budget's best step sizes, and those sizes."""
    grid = jnp.array(STEP_SIZES)
    step = jax.vmap(td.gtd0.step, (0, None, 0, 0))

    def one_task(rows: td.Transitions) -> Array:
        def advance(i: Array, state: td.gtd0.State) -> td.gtd0.State:
            return step(state, take(rows, i), *grid.T)[0]

        def until(state: td.gtd0.State, span: Array) -> tuple[td.gtd0.State, Array]:
            state = jax.lax.fori_loop(span[0], span[1], advance, state)
            return state, state.theta

        start = jax.vmap(td.gtd0.init)(jnp.zeros((len(grid), rows.phi.shape[-1])))
        return jax.lax.scan(until, start, jnp.array(list(itertools.pairwise((0, *budgets)))))[1]

    # A few tasks at a time keep their states in the cache.
    thetas = jnp.moveaxis(jax.lax.map(one_task, test, batch_size=5), 0, 2)
    losses = jax.vmap(jax.vmap(mean_loss, (0, None)), (0, None))(thetas, fresh)
    best = jnp.nanargmin(losses, 1)
    return thetas[jnp.arange(len(budgets)), best], grid[best]


@jax.jit
def _lstd(seen: td.Moments) -> Array:
    return jax.lax.map(jax.vmap(td.solve_exact), seen).theta


@jax.jit
def _pooled(trained: td.Moments, count: int) -> Array:
    members = (jnp.arange(len(trained.rows)) < count).astype(float)
    return td.solve_exact(jax.tree.map(lambda leaf: jnp.tensordot(members, leaf, 1), trained)).theta


@functools.partial(jax.jit, static_argnums=0)
def _expand(
    method: Paper, train: td.Transitions, seen: td.Moments, gtd0_thetas: Array, step_sizes: Array
) -> tuple[td.Moments, ella.Quadratic, ella.Quadratic]:
    """The training tasks' moments and quadratics, and the new tasks' [budget, task] quadratics."""
    trained = jax.vmap(td.moments)(train)
    old, new = jnp.zeros_like(trained.sum_b), jnp.zeros_like(gtd0_thetas)
    if isinstance(method.solver, GTD0):
        old = jax.vmap(lambda at, rows: td.gtd0.run(td.gtd0.init(at), rows, *step_sizes))(
            old, train
        ).theta
        new = gtd0_thetas

    @jax.vmap
    def expand(moments: td.Moments, iterate: Array) -> ella.Quadratic:
        alpha, _, status = method.solver.solve(moments, iterate)
        # Where the solver diverged, the task keeps its starting point.
        return quadratic(
            moments, select(usable(status), alpha, 0 * moments.b), method.gradient_term
        )

    return trained, expand(trained, old), jax.lax.map(lambda x: expand(*x), (seen, new))


@functools.partial(jax.jit, static_argnums=0)
def _transfer(method: Paper, arrivals: ella.Quadratic, new: ella.Quadratic, count: int) -> Array:
    """The new tasks' [budget, task] θ, in a library that is learned from the first `count`."""
    order = jnp.arange(len(arrivals.offset))
    slots = jnp.where(order < count, order, -1)
    library = ours.arrived(None, arrivals, method.k, method.mu, method.lam, slots)
    return jax.vmap(jax.vmap(lambda task: ours.coded(library, task, method.mu)))(new)

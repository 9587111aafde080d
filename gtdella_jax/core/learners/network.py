"""The default learner: a network that all the tasks share, and a code for each."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.features import Network
from gtdella_jax.core.learners.method import Estimate, Method, Run, Summed
from gtdella_jax.core.learners.slots import Info, Learner, each_task, sound
from gtdella_jax.core.network import descent, framing, library, training, weights
from gtdella_jax.core.network import task as tasks
from gtdella_jax.core.network.tape import laid_out, ordinary
from gtdella_jax.core.numerics import all_finite, nonzero, precise, select, take
from gtdella_jax.core.status import Status, flag
from gtdella_jax.core.td import Steps, changes
from gtdella_jax.errors import require_whole

_Shared = tuple[Network, library.Prior]


@dataclasses.dataclass(frozen=True)
class Learned(Method):
    """Each task's weights from the GTD objective, under the network's own prior."""

    name, label = "learned", "shrinkage"

    @staticmethod
    def add_rows(task: Summed, run: Run) -> Summed:
        state = tasks.add_rows(run.features, task.state, run.rows, run.spread)
        return Method.add_rows(task, run)._replace(state=state)

    @staticmethod
    def screen(task: Summed) -> Array:
        return flag(~all_finite(jax.tree.map(jnp.square, task.state)), Status.NOT_FINITE)

    def prior(self, features: Network, tally: library.Tally) -> _Shared:
        return features, library.prior(features, tally)

    @staticmethod
    def parts(prior: _Shared) -> tuple[Array, Array, Array]:
        network, codes = prior
        return codes.mean, jnp.sqrt(network.variances[0]) * codes.root, codes.used

    @staticmethod
    @precise
    def estimate(prior: _Shared, task: Summed) -> Estimate:
        network, codes = prior
        sums = tasks.blend(network, task.state.sums)
        found = tasks.solve(network, sums, codes.mean, codes.root)
        doubt, misfit, noise = found.error * network.variances
        doubt *= jnp.where(sums.rows > 0, 1, network.newcomer)
        root = codes.root @ found.spread.T
        return Estimate(
            theta=found.theta,
            code=found.code / jnp.sqrt(network.variances[0]),
            covariance=doubt * root @ root.T,
            misfit=misfit,
            noise=noise,
            stranger=library.stranger(codes, found),
            status=flag(~all_finite(found), Status.NOT_FINITE),
        )

    @staticmethod
    def informed(prior: _Shared, clue: Array) -> _Shared:
        return prior[0], prior[1]._replace(mean=prior[1].mean + clue)

    @staticmethod
    def step_noise(prior: _Shared, task: Summed, theta: Array) -> Array:
        network, _ = prior
        error = tasks.relative_error(network, tasks.blend(network, task.state.sums), theta)
        return error * network.usual_error

    def footprint(self, tasks: int, batch: int, threads: int) -> tuple[int, int]:
        return 11 * tasks, 40 * batch


def contribution(network: Network, task: Summed) -> library.Tally:
    """The task's part in the library."""
    return library.contribution(network, tasks.blend(network, task.state.sums))


class Task(NamedTuple):
    """One task, or all of them stacked.

    Attributes:
        memory: Its latest rows, in a ring. Their mask marks those that count.
        rows, worth: How many it has had, and how many those are worth since it last changed.
        sums: Those of all its rows, under the present network.
    """

    memory: Steps
    rows: Array
    worth: Array
    sums: tasks.State
    watch: changes.Watch


class State(NamedTuple):
    """`gained` rows have come since the network was trained on `trained_on` of them."""

    network: Network
    training: training.Training
    tasks: Task
    gained: Array
    trained_on: Array
    key: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Lifelong(Learner):
    """`Learned` on a fixed number of tasks, with a network that trains as its memory grows."""

    obs_size: int
    tasks: int
    memory: int = 2048
    categories: Mapping[int, int] = dataclasses.field(default_factory=dict)
    step_size: Any = descent.STEP_SIZE
    method = Learned()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("memory", self.memory)

    def init(self, key: Array) -> State:
        counts = (self.categories.get(j) for j in range(self.obs_size))
        frame = framing.blank([count and np.arange(count) for count in counts])
        start = training.untrained(frame)
        network = jax.tree.map(
            lambda x: jnp.asarray(x, float), weights.network(frame, start.weights)
        )
        states, numbers = jnp.zeros((self.memory, self.obs_size)), jnp.zeros(self.memory)
        memory, none = Steps(states, numbers, states, numbers, numbers, numbers > 0), numbers[0]
        blank = Task(memory, jnp.int32(0), none, tasks.empty(network), changes.init())
        return State(network, start, self.stacked(blank), none, none, key)

    def step(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        state, info = self.adapt(state, task, steps)
        due = training.is_due(state.gained, state.trained_on)
        # Under `vmap` a `cond` would always train, but a loop runs only if some member needs it.
        trained = jax.lax.while_loop(
            lambda now: training.is_due(now.gained, now.trained_on), self._trained, state
        )
        return trained, info._replace(trained=due)

    def adapt(self, state: State, task: Any, steps: Steps) -> tuple[State, Info]:
        steps = self.checked(task, steps)
        stacked, info = each_task(
            functools.partial(_added, state.network), state.tasks, task, steps
        )
        gained = state.gained + (stacked.rows - state.tasks.rows).sum()
        return state._replace(tasks=stacked, gained=gained), info

    def prior(self, state: State) -> _Shared:
        mean = state.network.mean
        eye = jnp.eye(len(mean), dtype=mean.dtype)
        return state.network, library.Prior(
            mean, eye, jnp.ones_like(mean, bool), eye[0, 1], eye[0, 0]
        )

    def at(self, state: State, obs: Array) -> tuple[Array, Any, Any]:
        return *state.network.with_spread(obs), state.network.tails

    def summed(self, state: State) -> Summed:
        return Summed(None, None, state.tasks.sums)

    def _trained(self, state: State) -> State:
        """With a network trained on the memory, and every task's sums made again under it."""
        key, own = jax.random.split(state.key)
        memory = jax.vmap(_in_order)(state.tasks)
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), memory)
        owner = jnp.repeat(jnp.arange(self.tasks, dtype=jnp.int32), self.memory)
        tape = laid_out(ordinary(flat, owner, self.tasks), owner, self.tasks, 2 * len(owner))
        old = state.network
        new, progress = training.train(old, state.training, tape, own, self.step_size)
        states = framing.sampled(tape, tape.obs)
        change = tasks.projection(old(states), new(states))

        def again(given: tuple[Task, Steps]) -> tasks.State:
            own, rows = given
            rest = jax.tree.map(jnp.subtract, own.sums, _summed(old, tasks.empty(old), rows))
            rest = tasks.carried(new, rest, change, new.usual_error / old.usual_error)
            return _summed(new, select(own.worth > rows.mask.sum(), rest, tasks.empty(new)), rows)

        sums = jax.lax.map(again, (state.tasks, memory), batch_size=8)
        kept = memory.mask.sum(dtype=state.gained.dtype)
        return State(new, progress, state.tasks._replace(sums=sums), 0 * kept, kept, key)


def _in_order(own: Task) -> Steps:
    """The ring from its oldest row."""
    size = len(own.memory.mask)
    return take(own.memory, (own.rows + jnp.arange(size, dtype=own.rows.dtype)) % size)


def _summed(network: Network, sums: tasks.State, steps: Steps) -> tasks.State:
    phi, spread = network.with_spread(steps.obs)
    added = tasks.add_rows(network, sums, steps.transitions(phi, network(steps.next_obs)), spread)
    return select(steps.mask.any(), added, sums)


@precise
def _added(network: Network, own: Task, steps: Steps) -> tuple[Task, Info]:
    """One task with these rows in its memory and its sums. If it has changed, the earlier fade."""
    size, count = len(own.memory.mask), steps.mask.sum(dtype=own.rows.dtype)
    later = count - jnp.cumsum(steps.mask)
    places = jnp.where(steps.mask & (later < size), (own.rows + count - 1 - later) % size, size)
    memory = jax.tree.map(lambda ring, x: ring.at[places].set(x, mode="drop"), own.memory, steps)

    blended, (phi, spread) = tasks.blend(network, own.sums.sums), network.with_spread(steps.obs)
    found = tasks.solve(network, blended, network.mean)
    values = phi @ found.theta
    after = jnp.where(steps.discount > 0, network(steps.next_obs) @ found.theta, 0)
    errors = steps.ratio * (steps.reward + steps.discount * after - values) / jnp.sqrt(spread)
    watch = changes.step(
        own.watch, errors, values, steps.mask, found.error * network.usual_error, own.worth
    )
    change = changes.verdict(watch, tasks.patience(network))
    new = Task(
        memory, own.rows + count, own.worth + count, _summed(network, own.sums, steps), watch
    )

    def restarted(new: Task) -> Task:
        """The memory keeps the rows since the change, and they are summed after the faded rest."""
        ages = (new.rows - 1 - jnp.arange(size, dtype=new.rows.dtype)) % size
        new = new._replace(memory=memory._replace(mask=memory.mask & (ages < change.since)))
        worth = jnp.minimum(change.worth, own.worth)
        sums = _summed(network, td.decay(own.sums, worth / nonzero(own.worth)), _in_order(new))
        return new._replace(worth=worth + new.memory.mask.sum(), sums=sums, watch=changes.init())

    new = jax.lax.while_loop(
        lambda new: changes.verdict(new.watch, tasks.patience(network)).found, restarted, new
    )
    return sound(own, new, Learned.screen(Summed(None, None, new.sums)), change.found)

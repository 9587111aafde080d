"""The default learner, as pure functions over one state that never leaves the device."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core import td
from gtdella_jax.core.features import Network
from gtdella_jax.core.learners.base import Info, Learner, each_task, looked_up, sound
from gtdella_jax.core.network import descent, framing, training, weights
from gtdella_jax.core.network import task as tasks
from gtdella_jax.core.network.tape import laid_out, ordinary
from gtdella_jax.core.numerics import nonzero, precise, select, take
from gtdella_jax.core.td import Steps, changes
from gtdella_jax.errors import SettingError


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
    """A network that all the tasks share, which is trained again as its memory grows."""

    obs_size: int
    tasks: int
    memory: int = 2048
    categories: Mapping[int, int] = dataclasses.field(default_factory=dict)
    step_size: Any = descent.STEP_SIZE

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.memory, numbers.Integral) and self.memory > 0):
            raise SettingError(f"memory must be a whole number of 1 or more, not {self.memory!r}")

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

    @precise
    def moments(self, state: State, task: Any, obs: Array) -> tuple[Array, Array, Array, Any]:
        network, own = state.network, looked_up(state.tasks.sums.sums, task)
        found = tasks.solve(network, tasks.blend(network, own), network.mean)
        phi, spread = network.with_spread(obs)
        doubt, misfit, noise = found.error * network.variances
        variance = doubt * ((phi @ found.spread.T) ** 2).sum(-1) + misfit * spread
        return phi @ found.theta, variance, noise * spread, network.tails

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
    return sound(own, new, (new.sums, jax.tree.map(jnp.square, new.sums)), change.found)

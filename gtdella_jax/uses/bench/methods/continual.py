"""The usual rivals in lifelong learning: one network that is trained on each task as it arrives.

Each is told which task it has, as our methods are, and keeps a few numbers for it: an embedding
among the inputs, or a head. A new task's numbers start from the mean of the earlier ones'.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gtdella_jax.core.numerics import add, nonzero, select, take
from gtdella_jax.uses.bench.methods import neural
from gtdella_jax.uses.bench.protocol import Method, Task

_BATCH = 64


class _Kept(NamedTuple):
    """The network; each slot's own numbers and count of rows; and what guards against forgetting.

    Attributes:
        memory: For replay, each slot's latest examples.
        fisher: For EWC, each shared weight's summed importance to the earlier tasks.
    """

    library: neural.Library
    own: Array
    counts: Array
    memory: neural.Examples | None
    fisher: list | None


def _blank(tasks: Task, slots: int, heads: bool, replay: bool, ewc: bool) -> _Kept:
    library = neural.untrained(tasks, 0 if heads else neural.EMBEDDING)
    library = library._replace(embedding=jnp.zeros(neural.WIDTH + 1, "f4")) if heads else library
    examples = neural.examples_of(library, take(tasks, 0))
    memory = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), examples)
    fisher = jax.tree.map(jnp.zeros_like, library.layers)
    own, counts = jnp.tile(library.embedding, (slots, 1)), jnp.zeros(slots, int)
    return _Kept(library, own, counts, memory if replay else None, fisher if ewc else None)


def _arrive(steps: Any, step_size: Any, strength: Any, kept: _Kept, task: Task) -> tuple:
    library, slot, count = kept.library, task.slot, task.rows.mask.sum()
    examples, key = neural.examples_of(library, task), jax.random.key(task.seed)
    own = kept.own.at[slot].set(select(kept.counts[slot] > 0, kept.own[slot], library.embedding))
    counts, memory = kept.counts.at[slot].add(count), kept.memory
    if memory is not None:
        room, places = memory.weight.shape[1], jnp.arange(len(task.obs))
        places = jnp.where(task.rows.mask, (kept.counts[slot] + places) % room, room)
        memory = jax.tree.map(
            lambda x, new: x.at[slot, places].set(new, mode="drop"), memory, examples
        )

    def loss(weights: tuple, key: Array) -> Array:
        owners, batch = jnp.full(_BATCH, slot), take(examples, neural.drawn(key, count, _BATCH))
        if memory is not None:  # As many rows again come from all the tasks so far.
            for_tasks, for_rows = jax.random.split(jax.random.fold_in(key, 1))
            seen = jnp.flatnonzero(counts, size=len(counts))
            others = seen[neural.drawn(for_tasks, (counts > 0).sum(), _BATCH)]
            rows = neural.drawn(for_rows, jnp.minimum(counts, room)[others], _BATCH)
            old = others, take(memory, (others, rows))
            owners, batch = jax.tree.map(lambda *x: jnp.concatenate(x), (owners, batch), old)
        error = neural.squared_error(weights[0], weights[1][owners], batch)
        if kept.fisher is None:
            return error
        layers = zip(kept.fisher, weights[0], library.layers, strict=True)
        pull = sum((importance * (new - old) ** 2).sum() for importance, new, old in layers)
        return error + jnp.asarray(strength, "f4") * pull / 2

    layers, own = neural.descend(
        jax.grad(loss), (library.layers, own), optax.scale_by_adam(), step_size, key, steps
    )
    inputs = examples.inputs[neural.drawn(key, count, 4 * _BATCH)]
    fisher = None if kept.fisher is None else add(kept.fisher, _fisher(layers, own[slot], inputs))
    mean = (counts > 0).astype("f4") @ own / nonzero((counts > 0).sum(dtype="f4"))
    return _Kept(library._replace(layers=layers, embedding=mean), own, counts, memory, fisher), None


def _fisher(layers: list, own: Array, inputs: Array) -> list:
    """The Fisher information's diagonal under Gaussian errors (Kirkpatrick et al., 2017)."""
    slope = jax.grad(lambda layers, x: neural.forward(layers, own, x[None])[0])
    return jax.tree.map(lambda x: (x**2).mean(0), jax.vmap(slope, (None, 0))(layers, inputs))


@jax.jit
def _values(kept: _Kept, task: Task, tuning_step_size: Any) -> Array:
    """A task that has arrived has its own numbers. Any other tunes them, as in `embedding`."""
    seen = kept.counts[task.slot] > 0
    library = kept.library
    library = library._replace(embedding=select(seen, kept.own[task.slot], library.embedding))
    return neural.fine_tuned(library, task, tuning_step_size, neural.TUNING_STEPS * ~seen)


def _method(heads: bool = False, replay: bool = False, **grid: list) -> Method:
    def learn(
        kept: _Kept | None,
        tasks: Task,
        slots: int,
        steps: Any,
        step_size: Any,
        strength: Any = None,
    ) -> _Kept:
        kept = kept or _blank(tasks, slots, heads, replay, strength is not None)
        arrive = functools.partial(_arrive, jnp.asarray(steps).astype(int), step_size, strength)
        return jax.lax.scan(arrive, kept, tasks)[0]

    return Method(_values, jax.jit(learn), _GRID | grid)


_GRID: dict[str, list] = {
    "steps": [100.0, 500.0, 2500.0],
    "step_size": [0.0005, 0.003, 0.02],
    "tuning_step_size": [0.019, 0.12, 0.6],
}
METHODS = {
    "finetune": _method(),
    "replay": _method(replay=True),
    "ewc": _method(strength=[0.03, 1.0, 30.0]),
    "heads": _method(heads=True, replay=True, tuning_step_size=[0.003, 0.019, 0.12]),
}

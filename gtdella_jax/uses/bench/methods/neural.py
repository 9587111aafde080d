"""Baselines with one network on the raw states: task embeddings, and a meta-learned start.

Both descend the squared error against n-step returns, in float32.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gtdella_jax.core.numerics import nonzero, take
from gtdella_jax.uses.bench.protocol import Method, Task

WIDTH, EMBEDDING, _AHEAD = 64, 8, 16
_BATCH, TUNING_STEPS, _TUNING_BATCH = 128, 60, 32
_META_STEPS, _META_TASKS, _INNER_STEPS, _INNER_STEP_SIZE = 300, 4, 4, 0.03
# Fine-tuning on this many rows takes half the step, as few rows call for an early stop.
_HALF_STEP_ROWS = 100


class Library(NamedTuple):
    """The scales of states and values, the layers, and a new task's embedding, if any."""

    centre: Array
    width: Array
    level: Array
    size: Array
    layers: list
    embedding: Array


class Examples(NamedTuple):
    """The target of a state is `earned + discount · V(later)`."""

    inputs: Array
    earned: Array
    discount: Array
    later: Array
    weight: Array


def inputs_of(library: Library, obs: Array) -> Array:
    return jnp.arcsinh(jax.vmap(lambda x: (x - library.centre) / library.width)(obs)).astype("f4")


def examples_of(library: Library, task: Task) -> Examples:
    """A return goes on while the rows follow, and while their actions are the target policy's."""
    rows, places = task.rows, jnp.arange(len(task.obs))
    reward = (rows.reward - library.level * (1 - rows.discount)) / library.size
    onward = jnp.append((rows.follows & (rows.ratio == 1))[1:], False)

    def further(_: int, carry: tuple) -> tuple:
        earned, discount, last = carry
        going = onward[last]
        last += going
        earned += going * discount * reward[last]
        return earned, jnp.where(going, discount * rows.discount[last], discount), last

    earned, discount, last = jax.lax.fori_loop(1, _AHEAD, further, (reward, rows.discount, places))
    later = inputs_of(library, task.next_obs[last])
    found = Examples(inputs_of(library, task.obs), earned, discount, later, rows.ratio)
    return jax.tree.map(lambda x: x.astype("f4"), found)


def forward(layers: list, embedding: Array, inputs: Array) -> Array:
    """A task's own numbers join the inputs if the first layer has room, or else add to the last."""
    own = jnp.broadcast_to(embedding, (len(inputs), embedding.shape[-1]))
    is_head = len(layers[0]) < inputs.shape[1] + own.shape[1] + 1
    x = inputs if is_head else jnp.hstack([inputs, own])
    for layer in layers[:-1]:
        x = jax.nn.silu(x @ layer[:-1] + layer[-1:])
    shared = (x @ layers[-1][:-1] + layers[-1][-1:])[:, 0]
    return shared + (jnp.vecdot(x, own[:, :-1]) + own[:, -1] if is_head else 0)


def squared_error(layers: list, embedding: Array, batch: Examples) -> Array:
    ahead = jax.lax.stop_gradient(forward(layers, embedding, batch.later))
    errors = batch.earned + batch.discount * ahead - forward(layers, embedding, batch.inputs)
    return (batch.weight * errors**2).mean() / 2


def descend(slope: Callable, start: Any, optimizer: Any, size: Any, key: Array, steps: Any) -> Any:
    """Follow `slope(weights, key)`, in steps that shrink to nothing."""
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optimizer)

    def advance(i: Array, carry: tuple) -> tuple:
        changes, state = optimizer.update(slope(carry[0], jax.random.fold_in(key, i)), carry[1])
        pace = jnp.asarray(size * (1 - i / steps), "f4")
        return jax.tree.map(lambda x, change: x - pace * change, carry[0], changes), state

    return jax.lax.fori_loop(0, steps, advance, (start, optimizer.init(start)))[0]


def drawn(key: Array, lengths: Array, count: int) -> Array:
    return (jax.random.uniform(key, (count,), "f4") * lengths).astype(int)


def untrained(tasks: Task, embedding: int) -> Library:
    rows, real = tasks.rows, tasks.rows.mask[..., None]
    ending = nonzero((1 - rows.discount).mean(where=rows.mask))
    level = rows.reward.mean(where=rows.mask) / ending
    errors = (rows.reward - level * (1 - rows.discount)).std(where=rows.mask)
    sizes = itertools.pairwise([tasks.obs.shape[-1] + embedding, WIDTH, WIDTH, 1])
    layers = [
        jax.random.normal(key, (fan + 1, out), "f4") * min(2 / fan, out / fan / 4) ** 0.5
        for key, (fan, out) in zip(
            jax.random.split(jax.random.key(tasks.seed[0]), 3), sizes, strict=True
        )
    ]
    centre, width = tasks.obs.mean((0, 1), where=real), tasks.obs.std((0, 1), where=real)
    size = nonzero(errors / ending**0.5)
    return Library(centre, nonzero(width), level, size, layers, jnp.zeros(embedding, "f4"))


def _train(
    library: Library | None, tasks: Task, steps: Any, step_size: Any, embedding: int = EMBEDDING
) -> Library:
    """Train on all the tasks at once. Later tasks go on from there, without the earlier rows."""
    steps = jnp.asarray(steps if library is None else steps / 4).astype(int)
    library = untrained(tasks, embedding) if library is None else library
    examples = jax.vmap(functools.partial(examples_of, library))(tasks)
    lengths = tasks.rows.mask.sum(1)

    def loss(weights: tuple, key: Array) -> Array:
        owners = (jnp.arange(_BATCH) + jax.random.randint(key, (), 0, len(lengths))) % len(lengths)
        batch = take(examples, (owners, drawn(key, lengths[owners], _BATCH)))
        return squared_error(weights[0], weights[1][owners], batch)

    start = (library.layers, jnp.tile(library.embedding, (len(lengths), 1)))
    key = jax.random.key(tasks.seed[0])
    layers, found = descend(jax.grad(loss), start, optax.scale_by_adam(), step_size, key, steps)
    return library._replace(layers=layers, embedding=found.mean(0))


def _meta_train(library: Library | None, tasks: Task, steps: Any, step_size: Any) -> Library:
    """First-order MAML (Finn, Abbeel and Levine, 2017), from a network for the pooled tasks."""
    library = _train(None, tasks, steps, step_size, 0) if library is None else library
    examples = jax.vmap(functools.partial(examples_of, library))(tasks)
    lengths = tasks.rows.mask.sum(1)

    def after_tuning(layers: list, key: Array) -> list:
        task = jax.random.randint(key, (), 0, len(lengths))

        def slope(layers: list, key: Array) -> list:
            batch = take(examples, (task, drawn(key, lengths[task], _TUNING_BATCH)))
            return jax.grad(squared_error)(layers, library.embedding, batch)

        return slope(
            descend(slope, layers, optax.identity(), _INNER_STEP_SIZE, key, _INNER_STEPS), key
        )

    def slope(layers: list, key: Array) -> list:
        slopes = jax.vmap(after_tuning, (None, 0))(layers, jax.random.split(key, _META_TASKS))
        return jax.tree.map(lambda x: x.mean(0), slopes)

    key, adam = jax.random.key(tasks.seed[0] + 1), optax.scale_by_adam()
    return library._replace(
        layers=descend(
            slope,
            library.layers,
            adam,
            step_size / 10,
            key,
            jnp.minimum(steps / 4, _META_STEPS).astype(int),
        )
    )


def fine_tuned(
    library: Library, task: Task, tuning_step_size: Any, tuning_steps: Any = TUNING_STEPS
) -> Array:
    """The values after tuning the embedding, or all the layers of a network that has none."""
    examples, count = examples_of(library, task), task.rows.mask.sum()
    part, optimizer = (
        ("embedding", optax.scale_by_adam())
        if library.embedding.size
        else ("layers", optax.identity())
    )

    def loss(weights: Any, key: Array) -> Array:
        tuned = library._replace(**{part: weights})
        return squared_error(
            tuned.layers, tuned.embedding, take(examples, drawn(key, count, _TUNING_BATCH))
        )

    size, key = tuning_step_size * count / (count + _HALF_STEP_ROWS), jax.random.key(task.seed)
    found = descend(jax.grad(loss), getattr(library, part), optimizer, size, key, tuning_steps)
    tuned = library._replace(**{part: found})
    return library.level + library.size * forward(
        tuned.layers, tuned.embedding, inputs_of(library, task.asked)
    )


# Few steps are an early stop, which small or noisy logs need. The best of both settings differs so
# much between domains that a share of the usual budget would be too coarse.
_GRID: dict[str, Any] = {
    "tuning_step_size": [0.0005, 0.003, 0.019, 0.12, 0.6],
    "steps": [250.0, 1080.0, 4640.0, 20_000.0],
    "step_size": [0.01],
}
METHODS = {
    "embedding": Method(jax.jit(fine_tuned), jax.jit(_train), _GRID, 16),
    "meta": Method(jax.jit(fine_tuned), jax.jit(_meta_train), _GRID),
}

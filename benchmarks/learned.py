"""The speed workloads on learned features, which `benchmarks.speed` runs."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import gtdella_jax as gj
from benchmarks import peers
from benchmarks.common import GAMMA, Row, as_logs, gap, installed, resident, versus
from benchmarks.timing import timed
from gtdella_jax import network as core
from gtdella_jax.core.features.base import apply
from gtdella_jax.core.numerics import take
from gtdella_jax.driver.learn.training import frame_for, padded_steps, taped
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.driver.runtime.threads import serial_blas
from gtdella_jax.network import descent, framing, weights, windows
from gtdella_jax.uses.bench.domains import DOMAINS
from gtdella_jax.uses.bench.domains.trial import Sizes
from gtdella_jax.uses.bench.methods import neural, ours


def drifting(tasks: int, rows: int, columns: int) -> tuple:
    """Trajectories of a slow process, in whose first two columns each task's reward is curved."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(tasks, rows + 1, columns))
    for i in range(rows):
        states[:, i + 1] = 0.8 * states[:, i] + 0.6 * states[:, i + 1]
    obs, price = states[:, :-1], rng.uniform(1, 2, (tasks, 1))
    return obs, price * obs[..., 0] ** 2 + np.sin(obs[..., 1]), states[:, 1:]


def adapt() -> Iterator[Row]:
    data = drifting(10_200, 100, 4)
    old, (obs, reward, next_obs) = take(data, np.s_[:200]), take(data, np.s_[200:])
    model, logs = gj.fit(as_logs(*old), "network"), as_logs(obs, reward, next_obs, first=200)
    found = timed(lambda: gj.parameters(gj.adapt(model, logs), range(200, 10_200)).theta, 2)
    row = versus("`adapt` and reading θ, 10,000 × 100 rows, on a network", found)

    def features(first: int) -> list[np.ndarray]:
        parts = (x[first : first + 20].reshape(-1, 4) for x in (obs, next_obs))
        return [peers.network_features(model.features, x).reshape(20, 100, -1) for x in parts]

    def lstd() -> None:
        for first in range(0, 10_000, 20):  # a few tasks at a time stay in the cache
            phi, after = features(first)
            peers.lstd(phi, reward[first : first + 20], after, GAMMA)

    yield row(
        "Batched NumPy LSTD, with the forward pass",
        timed(lstd, 2),
        gap(model.features(obs[0]), features(0)[0][0]),
    )
    phi, after = (np.concatenate(x) for x in zip(*map(features, range(0, 10_000, 20)), strict=True))
    yield row(
        "The same, given the features", timed(lambda: peers.lstd(phi, reward, after, GAMMA)), ""
    )


def newcomer() -> Iterator[Row]:
    """The network's settings and its steps are those that do best on these very tasks."""
    trial = DOMAINS["pendulum"].draw(Sizes(30, 2000, 20, 100, 64), 0, False, False)

    def error(values: np.ndarray) -> float:
        return trial.truth.scores(np.asarray(values)[None], trial.new)[0, 0]

    method = neural.METHODS["embedding"]
    library = method.learn(None, trial.old, 20_000.0, 0.01)
    tune = jax.jit(jax.vmap(functools.partial(neural.fine_tuned, library), (0, None, None)))
    tried = {
        (size, 2**n): error(tune(trial.new, size, 2**n))
        for size in (0.01, 0.03, 0.1, 0.3)
        for n in range(2, 11)
    }
    # The fewest steps that come within 1% of its best error.
    size, steps = min(
        (x for x in tried if tried[x] <= 1.01 * min(tried.values())), key=lambda x: x[1]
    )
    many, model = (
        take(trial.new, np.arange(1000) % 20),
        ours.METHODS["default"].learn(None, trial.old),
    )
    many = many._replace(slot=100 + np.arange(1000))
    logs, tasks = ours.as_logs(many), np.repeat(many.slot, many.asked.shape[1])
    found = timed(lambda: gj.predict(gj.adapt(model, logs), tasks, np.concatenate(many.asked)), 3)
    theirs = timed(
        resident(lambda task: neural.fine_tuned(library, task, size, steps), many, 100), 3
    )
    agreement = (
        f"error {error(found.result.reshape(1000, -1)[:20]) / tried[size, steps]:.2f} of the peer's"
    )
    row = versus("256 values of each of 1,000 new pendulums, from 100 rows", found)
    yield row(f"Fine-tuning an embedding in JAX, {steps} steps", theirs, agreement)


def training() -> Iterator[Row]:
    logs = as_logs(*drifting(30, 2000, 4))
    rows, key = padded_steps(list(logs.excerpt.values())), jax.random.key(0)
    emphasis = core.Emphasis(certain=0.25, robust=0.0, newcomer=1.0)

    def prepared(rows: tuple) -> tuple:
        frame, tape, _ = framing.framed(frame_for(logs), taped(*rows), framing.Hosts())
        targets = tape.returns(0 * tape.reward)

        def batch(key: jax.Array) -> core.Batch:
            blocks, at = windows.draw(tape, key, tape.stops, jnp.bool_(True))
            return core.Batch(blocks, tape.obs[at], targets[at], 1.0 * tape.real[at])

        frame = dataclasses.replace(frame, rates=jnp.ones(2))
        return frame, weights.start(frame, key), jax.vmap(batch)(jax.random.split(key, 100))

    def train(frame: gj.features.Network, start: dict, batches: core.Batch) -> tuple:
        def step(now: descent.Descent, batch: core.Batch) -> tuple:
            loss, slopes = jax.value_and_grad(
                lambda own: core.loss(weights.network(frame, own), batch, emphasis)
            )(now.weights)
            return descent.step(now, slopes, descent.STEP_SIZE, 0.1), loss

        return jax.lax.scan(step, descent.init(start), batches)

    with jax.enable_x64(False), serial_blas():  # as in `fit`
        frame, start, batches = jax.jit(prepared)(rows)
        found = timed(functools.partial(compiled(train), frame, start, batches))
        starts = jax.vmap(weights.start, (None, 0))(frame, jax.random.split(key, 16))
        seeds = timed(
            functools.partial(gj.batched(lambda x: train(frame, x, batches)[1]), starts), 2
        )
    row, first = versus("Training the network, 100 steps, float32", found), found.result[1][0]
    if installed("torch"):
        import torch

        from benchmarks.torch_peer import Trainer

        start, batches = jax.device_get((start, batches))
        tensors = [jax.tree.map(torch.tensor, take(batches, i)) for i in range(100)]
        theirs = timed(lambda: list(map(Trainer(start).step, tensors)))
        yield row("PyTorch, eager", theirs, f"first losses {gap(first, theirs.result[0])}")
        starts = jax.device_get(starts)
        theirs = timed(
            lambda: [list(map(Trainer(take(starts, i)).step, tensors)) for i in range(16)], 1
        )
        agreement = f"first losses {gap(seeds.result[:, 0], np.array(theirs.result)[:, 0])}"
        row = versus("The same for 16 seeds, through `gj.batched`", seeds)
        yield row("PyTorch, one after another", theirs, agreement)


def predict(features: str) -> Iterator[Row]:
    data, rng = drifting(10_000, 30, 2), np.random.default_rng(0)
    model = gj.fit(as_logs(*take(data, np.s_[:200])), features)
    model = gj.adapt(model, as_logs(*take(data, np.s_[200:]), first=200))
    tasks, obs = rng.integers(10_000, size=10**6), rng.uniform(-2, 2, (10**6, 2))
    row = versus(
        f"`predict`, 10⁶ states of 10,000 tasks, `{features}`",
        timed(lambda: gj.predict(model, tasks, obs)),
    )
    parts = jnp.split(jnp.asarray(obs), 125)
    ways = [
        lambda: apply(model.features, obs),
        lambda: [x.block_until_ready() is None for x in (apply(model.features, y) for y in parts)],
    ]
    yield row(
        "The features alone, whole or in runs", min(map(timed, ways), key=lambda x: x.seconds), ""
    )

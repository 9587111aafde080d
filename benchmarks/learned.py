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
from gtdella_jax._numerics import take
from gtdella_jax.bench.domains import DOMAINS
from gtdella_jax.bench.domains.trial import Sizes
from gtdella_jax.bench.methods import neural, ours
from gtdella_jax.features.base import apply
from gtdella_jax.learn.features import bounds
from gtdella_jax.learn.training import choice, loop, weights
from gtdella_jax.learn.training.tape import Tape
from gtdella_jax.learn.training.windows import Windows
from gtdella_jax.runtime.threads import serial_blas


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
    logs, tasks = ours.as_logs(many, 100), np.repeat(100 + np.arange(1000), many.asked.shape[1])
    found = timed(lambda: gj.predict(gj.adapt(model, logs), tasks, np.concatenate(many.asked)), 3)
    theirs = timed(
        resident(lambda task: neural.fine_tuned(library, task, size, steps), many, 100), 3
    )
    agreement = (
        f"error {error(found.result.reshape(1000, -1)[:20]) / tried[size, steps]:.2f} of the peer's"
    )
    row = versus("256 values of each of 1,000 new pendulums, from 100 rows", found)
    yield row(f"Fine-tuning an embedding in JAX, {steps} steps", theirs, agreement)


@serial_blas()
def training() -> Iterator[Row]:
    logs = as_logs(*drifting(30, 2000, 4))
    tape = Tape.of(logs.excerpt)
    frame = dataclasses.replace(choice.framed(logs, tape, np.array(bounds(logs))), rates=np.ones(2))
    windows, targets = Windows(tape, 0.0, 4, True, 0), tape.returns(0 * tape.reward)
    batches = [jax.tree.map(np.float32, windows.draw(targets, tape.stops)) for _ in range(100)]
    start, settings = weights.start(4, 4, 0), np.float32([5e-3, 0.98, 0, 0, 1])

    def train() -> object:
        state = loop._State(start, start, loop._begin(start))
        return functools.reduce(
            lambda now, batch: loop._step(now, frame, batch, settings), batches, state
        )

    with jax.enable_x64(False):
        frame = jax.device_put(frame)
        row = versus("Training the network, 100 steps, float32", timed(train))
        first = jax.jit(core.loss)(
            weights.network(frame, start), batches[0], core.Emphasis(*settings[2:])
        )
    if installed("torch"):
        import torch

        from benchmarks.torch_peer import Trainer

        tensors = jax.tree.map(torch.tensor, batches)
        theirs = timed(lambda: list(map(Trainer(start).step, tensors)))
        yield row("PyTorch, eager", theirs, f"first losses {gap(first, theirs.result[0])}")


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

"""What the speed workloads share: their data, and a row of the table."""

import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import gtdella_jax as gj
from benchmarks.timing import Timed, peak_gb
from gtdella_jax.core.numerics import map_present, take
from gtdella_jax.driver.runtime.batching import joined
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.driver.runtime.compute import Compute

GAMMA = 0.9


class Row(NamedTuple):
    """One comparison. `speed_up` is the peer's time over ours, and the peak includes the data."""

    work: str
    peer: str
    seconds: float
    peer_seconds: float
    speed_up: float
    compile_seconds: float
    peak_gb: float
    agreement: str


def versus(work: str, ours: Timed) -> Callable[[str, Timed, str], Row]:
    """Rows for our time. Call it before the peers run, so that the peak memory is ours."""
    peak = peak_gb()

    def row(peer: str, theirs: Timed, agreement: str) -> Row:
        times = ours.seconds, theirs.seconds, theirs.seconds / ours.seconds, ours.first_extra
        return Row(work, peer, *times, peak, agreement)

    return row


def gap(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"differ by {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.0e}"


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def as_logs(obs: np.ndarray, reward: np.ndarray, next_obs: np.ndarray, first: int = 0) -> gj.Logs:
    """Logs of [task, row, …] arrays."""
    task, d = np.repeat(first + np.arange(len(obs)), obs.shape[1]), obs.shape[2]
    flat = {"obs": obs.reshape(-1, d), "next_obs": next_obs.reshape(-1, d)}
    return gj.from_arrays(task=task, reward=reward.ravel(), gamma=GAMMA, **flat)


def planted(tasks: int, rows: int, d: int, k: int) -> tuple[np.ndarray, tuple]:
    """Weights with half-sparse codes in a basis of rank k, and noisy rows for them."""
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(k, d)) / np.sqrt(k)
    theta = (rng.normal(size=(tasks, k)) * (rng.random((tasks, k)) < 0.5)) @ basis
    phi, next_phi = rng.normal(0, d**-0.5, (2, tasks, rows, d))
    reward = np.matvec(phi, theta) - GAMMA * np.matvec(next_phi, theta)
    return theta, (phi, reward + rng.normal(0, 0.05, reward.shape), next_phi)


def in_parts(function: Callable, tasks: object, size: int) -> Callable:
    """A function of stacked tasks on the device. A CPU's cores each take `size` at a time."""
    compute, count, program = Compute(), len(jax.tree.leaves(tasks)[0]), compiled(function)
    size = size if compute.chosen[0].platform == "cpu" else count
    parts = [jax.device_put(take(tasks, np.s_[i : i + size])) for i in range(0, count, size)]
    return lambda: joined(compute.run(lambda part: np.asarray(program(part)), parts))


def resident(function: Callable, tasks: object, size: int) -> Callable:
    """The same for a function of one task, mapped as `fit` maps it."""

    def mapped(part: object) -> jax.Array:
        return map_present(function, part, jnp.ones(len(jax.tree.leaves(part)[0]), bool))

    return in_parts(mapped, tasks, size)

"""Speed against what a user would otherwise write, timed in the same run and in float64.

    python -m benchmarks.speed [--out DIR] [WORKLOAD ...]

It runs on JAX's default device, and skips peers that are not installed.
"""

import argparse
import csv
import functools
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import gtdella_jax as gj
from benchmarks import peers
from benchmarks.timing import Timed, alone, machine, peak_gb, timed
from gtdella_jax import ella, td
from gtdella_jax._numerics import take
from gtdella_jax.learn import Paper
from gtdella_jax.learn.passes import Pass, fold
from gtdella_jax.model.columns import Columns
from gtdella_jax.runtime.batching import PADDING, joined
from gtdella_jax.runtime.compute import Compute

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


def resident(function: Callable, tasks: object, size: int, block: int | None = None) -> Callable:
    """The function over tasks that are already on the device, mapped as `fit` maps it."""
    compute, count = Compute(), len(jax.tree.leaves(tasks)[0])
    size = size if compute.chosen[0].platform == "cpu" else count
    parts = [jax.device_put(take(tasks, np.s_[i : i + size])) for i in range(0, count, size)]
    mapped, present = compute.over_tasks(function, block=block), np.ones(size, bool)
    return lambda: joined(compute.run(lambda x: np.asarray(mapped(None, x, present)), parts))


def moments(per_axis: int) -> Iterator[Row]:
    rng, d = np.random.default_rng(0), per_axis**2
    (obs, next_obs), reward = rng.random((2, 512, 2000, 2)), rng.random((512, 2000))
    logs, features = (
        as_logs(obs, reward, next_obs),
        gj.features.RBF(per_axis, low=(0, 0), high=(1, 1)),
    )
    model = gj.Model.empty(features, Columns.of(logs), Paper(), Compute(), 0.0)
    names, how = list(logs.census.tasks), Pass("", Paper.add_rows)
    blank = functools.partial(model.tasks.take, np.full(512, PADDING), "moments")
    ours = timed(lambda: fold(model, logs, names, blank(), how, gj.Monitor()), 3)
    row = versus(f"States → RBF → moments, 512 × 2,000, d = {d}", ours)

    def per_task(features: Callable) -> list:
        found = []
        for x, r, y in zip(obs, reward, next_obs, strict=True):
            phi = features(x, per_axis)
            found.append((*peers.moments(phi, r, features(y, per_axis), GAMMA), phi.T @ phi))
        return found[-1][0]

    for name, function in (
        (", broadcast", peers.grid_features),
        (", separable", peers.separable_features),
    ):
        theirs = timed(functools.partial(per_task, function), 1)
        yield row(f"NumPy per task{name}", theirs, gap(ours.result.moments.a[-1], theirs.result))
    x, y = rng.random((2, 2000, d))
    floor = timed(lambda: [((x.T @ y)[0, 0], (x.T @ x)[0, 0]) for _ in range(512)], 2)
    yield row("The products for A and C alone", floor, "")


def gtd0() -> Iterator[Row]:
    _, data = planted(512, 1000, 36, 5)

    def learn(_: None, rows: td.Transitions) -> jax.Array:
        return td.gtd0.run(td.gtd0.init(jnp.zeros(36)), rows, 0.1, 0.1).theta

    ours = timed(resident(learn, td.transitions(*data, GAMMA), 64, td.gtd0.BLOCK), 10)
    row = versus("GTD(0), 512 × 1,000 steps, d = 36", ours)
    theirs = timed(lambda: peers.gtd0_loop(*data, 0.1), 1)
    yield row("Python loop", theirs, gap(ours.result, theirs.result))
    if installed("numba"):
        theirs = timed(functools.partial(peers.gtd0_numba(), *data, 0.1), 10)
        yield row("Numba, all cores", theirs, gap(ours.result, theirs.result))


def codes(k: int) -> Iterator[Row]:
    rng, mu = np.random.default_rng(0), 0.05
    x = (rng.normal(size=(10_000, 64, k)) + rng.normal(size=(10_000, 64, 1))) / 8
    truth = rng.normal(size=(10_000, k)) * (rng.random((10_000, k)) < 0.35)
    y = np.matvec(x, truth) + rng.normal(0, 0.02, (10_000, 64))

    def solve(_: None, task: tuple[jax.Array, jax.Array]) -> jax.Array:
        return ella.lasso(task[0].T @ task[0], task[1] @ task[0], mu).code

    ours = timed(resident(solve, (x, y), 500))
    row = versus(f"Sparse codes, 10,000 tasks, k = {k}", ours)
    if installed("sklearn"):
        theirs = timed(lambda: np.array([peers.lasso(*z, mu) for z in zip(x, y, strict=True)]), 1)
        yield row("scikit-learn per task", theirs, gap(ours.result, theirs.result))


def _quadratics(data: tuple) -> tuple[ella.Quadratic, float, float]:
    """The tasks, and the default μ and λ for them."""
    a, b = peers.moments(*data, GAMMA)
    tasks = ella.Quadratic(*map(jnp.asarray, (a.mT @ a, np.vecmat(b, a), (b**2).sum(1))))
    ones = jnp.ones(len(b))
    return tasks, *map(float, ella.penalties(ella.sum_terms(ella.Term(tasks, ones[:, None], ones))))


def online() -> Iterator[Row]:
    theta, data = planted(400, 200, 100, 10)
    (tasks, mu, lam), logs = _quadratics(data), as_logs(*data)
    stream = jax.jit(
        lambda tasks: ella.online.stream(ella.online.init(100, 10), tasks, mu=mu, lam=lam)
    )
    ours = timed(lambda: stream(tasks))
    row = versus("Online ELLA, 400 tasks, d = 100, k = 10", ours)
    whole = timed(lambda: gj.fit(logs, "identity", method="paper", k=10, mu=mu, lam=lam))
    whole_row = versus('`fit(method="paper")`, 400 × 200 rows, d = 100, k = 10', whole)
    if not installed("sklearn"):
        return
    summed = timed(lambda: peers.moments(*data, GAMMA))
    theirs = timed(lambda: peers.online_ella(*summed.result, 10, mu, lam), 1)
    library, terms, _ = ours.result
    found = (library.basis, terms.code), map(jnp.asarray, theirs.result)
    first, second = (ella.objective(*each, tasks, mu, lam) for each in found)
    yield row("NumPy with a dense inverse", theirs, f"objective {first / second - 1:+.3%}")
    error = np.linalg.norm(gj.parameters(whole.result).theta - theta) / np.linalg.norm(theta)
    theirs = theirs._replace(seconds=theirs.seconds + summed.seconds)
    yield whole_row("The same, with its moments", theirs, f"planted θ within {error:.1%}")


def rerun() -> Iterator[Row]:
    tasks, mu, lam = _quadratics(planted(200, 200, 100, 10)[1])
    stream = jax.jit(
        lambda tasks: ella.online.stream(ella.online.init(100, 10), tasks, mu=mu, lam=lam)
    )
    ours = timed(lambda: stream(tasks)[0].basis)
    row = versus("Online ELLA, 200 arrivals, d = 100, k = 10", ours)
    alternate = jax.jit(functools.partial(ella.batch.alternate, mu=mu, lam=lam))
    recode = jax.vmap(ella.solve_code, (None, 0, None))
    value = ella.objective(ours.result, recode(ours.result, tasks, mu).code, tasks, mu, lam)
    padded = {size: take(tasks, np.s_[:size]) for size in range(25, 201, 25)}

    def at_each_arrival(arrivals: range = range(1, 201), warm: bool = True) -> jax.Array:
        basis = jnp.zeros((100, 10))
        for count in arrivals:
            size = -(-count // 25) * 25
            result = alternate(basis * warm, padded[size], np.arange(size) < count)
            basis = result.basis
        return result.objective

    at_each_arrival(range(25, 201, 25))  # compiles each size
    theirs = timed(at_each_arrival, 0)
    agreement = f"objective {value / theirs.result - 1:+.1%}"
    yield row("Batch at each arrival, from the last basis", theirs, agreement)
    # Every tenth arrival stands for ten, or this alone would take minutes.
    sample = timed(lambda: at_each_arrival(range(5, 201, 10), warm=False), 0)
    agreement = f"objective {value / at_each_arrival(range(200, 201), warm=False) - 1:+.1%}"
    theirs = sample._replace(seconds=10 * sample.seconds)
    yield row("Batch from scratch (every tenth, × 10)", theirs, agreement)


def adapt() -> Iterator[Row]:
    theta, data = planted(10_200, 100, 36, 5)
    old, new = take(data, np.s_[:200]), take(data, np.s_[200:])
    model, logs = gj.fit(as_logs(*old), "identity"), as_logs(*new, first=200)
    ours = timed(lambda: gj.adapt(model, logs), 2)
    row = versus("Default `adapt`, 10,000 × 100 rows, d = 36", ours)
    read = timed(lambda: gj.parameters(ours.result, range(200, 10_200)).theta, 2)
    both = Timed(ours.seconds + read.seconds, ours.first_extra, None)
    both_row = versus("The same, and reading every θ", both)

    def lstd() -> np.ndarray:
        a, b = peers.moments(*new, GAMMA)
        return np.linalg.solve(a, b[..., None])[..., 0]

    theirs = timed(lstd)
    first, second = (
        np.median(np.linalg.norm(x.result - theta[200:], axis=1)) for x in (read, theirs)
    )
    yield row("Batched NumPy LSTD", theirs, "")
    yield both_row("Batched NumPy LSTD", theirs, f"median error {first / second:.2f} of the peer's")


WORKLOADS: dict[str, Callable[[], Iterator[Row]]] = {
    "moments36": functools.partial(moments, 6),
    "moments256": functools.partial(moments, 16),
    "gtd0": gtd0,
    "codes5": functools.partial(codes, 5),
    "codes32": functools.partial(codes, 32),
    "online": online,
    "rerun": rerun,
    "adapt": adapt,
}


def measure(name: str) -> list[tuple]:
    with Compute().scope():
        return [tuple(row) for row in WORKLOADS[name]()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    print(hardware := alone(machine))
    print("| Work | Peer | Ours, s | Peer, s | Speed-up | Compile, s | Peak GB | Agreement |")
    rows = []
    for name in args.workloads:
        for row in alone(measure, name):
            rows.append([*row, hardware])
            cells = "| {} | {} | {:.3g} | {:.3g} | {:.3g}× | {:.1f} | {:.1f} | {} |"
            print(cells.format(*row), flush=True)
    with (args.out / "speed.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[*Row._fields, "machine"], *rows])


if __name__ == "__main__":
    main()

"""Speed against what a user would otherwise write, timed in the same run and in float64.

    python -m benchmarks.speed [--out DIR] [WORKLOAD ...]

It runs on JAX's default device, and skips peers that are not installed.
"""

import argparse
import csv
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import gtdella_jax as gj
from benchmarks import learned, peers
from benchmarks.common import (
    GAMMA,
    Row,
    as_logs,
    gap,
    in_parts,
    installed,
    planted,
    resident,
    versus,
)
from benchmarks.timing import alone, machine, timed
from gtdella_jax import ella, td
from gtdella_jax.core.numerics import take
from gtdella_jax.driver.learn import Paper
from gtdella_jax.driver.learn.libraries.paper import is_due
from gtdella_jax.driver.learn.passes import fold
from gtdella_jax.driver.model.columns import Columns
from gtdella_jax.driver.runtime.batching import PADDING
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.driver.runtime.compute import Compute


def moments(per_axis: int) -> Iterator[Row]:
    rng, d = np.random.default_rng(0), per_axis**2
    (obs, next_obs), reward = rng.random((2, 512, 2000, 2)), rng.random((512, 2000))
    logs, features = (
        as_logs(obs, reward, next_obs),
        gj.features.RBF(per_axis, low=(0, 0), high=(1, 1)),
    )
    model = gj.Model.empty(features, Columns.of(logs), Paper(), Compute(), 0.0)
    names = list(logs.census.tasks)
    blank = functools.partial(model.tasks.summed, np.full(512, PADDING))
    ours = timed(lambda: fold(model, logs, names, "", Paper.add_rows, blank()), 3)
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

    def learn(rows: td.Transitions) -> jax.Array:
        start = td.gtd0.State(*jnp.zeros((2, len(rows.phi), 36)))
        return td.gtd0.run_many(start, rows, 0.1, 0.1).theta

    ours = timed(in_parts(learn, td.transitions(*data, GAMMA), 128), 20)
    row = versus("GTD(0) on given features, 512 × 1,000 steps, d = 36", ours)
    if installed("numba"):
        theirs = timed(functools.partial(peers.gtd0_numba(), *data, 0.1), 20)
        yield row("Numba, all cores", theirs, gap(ours.result, theirs.result))


def gtd0_raw() -> Iterator[Row]:
    rng, features = np.random.default_rng(0), gj.features.RBF(6, low=(0, 0), high=(1, 1))
    (obs, next_obs), reward = rng.random((2, 512, 1000, 2)), rng.random((512, 1000))

    def learn(task: tuple) -> jax.Array:
        rows = td.transitions(features(task[0]), task[1], features(task[2]), GAMMA)
        return td.gtd0.run(td.gtd0.init(jnp.zeros(36)), rows, 0.1, 0.1).theta

    ours = timed(resident(learn, (obs, reward, next_obs), 128), 20)
    row = versus("GTD(0) from raw states, the same", ours)
    if installed("numba"):
        theirs = timed(functools.partial(peers.gtd0_numba_raw(), obs, reward, next_obs, 0.1), 20)
        yield row("Numba, all cores, separable RBFs", theirs, gap(ours.result, theirs.result))


def codes(k: int) -> Iterator[Row]:
    rng, mu = np.random.default_rng(0), 0.05
    x = (rng.normal(size=(10_000, 64, k)) + rng.normal(size=(10_000, 64, 1))) / 8
    truth = rng.normal(size=(10_000, k)) * (rng.random((10_000, k)) < 0.35)
    y = np.matvec(x, truth) + rng.normal(0, 0.02, (10_000, 64))

    def solve(task: tuple[jax.Array, jax.Array]) -> jax.Array:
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
    stream, revisit, alternate = (
        compiled(functools.partial(x, mu=mu, lam=lam))
        for x in (ella.online.stream, ella.online.revisit, ella.batch.alternate)
    )

    def online(revisits: bool) -> jax.Array:
        """Tasks come 10 at a time, and are revisited when `revisit=True` would."""
        library, terms = ella.online.init(100, 10), ella.empty_term(100, 10, tasks=(200,))
        for first in range(0, 200, 10):
            library, terms, _ = stream(
                library, take(tasks, np.s_[first : first + 10]), terms, first + np.arange(10)
            )
            if revisits and is_due(first, first + 10):
                library, terms = revisit(library, terms)
        return library.basis

    padded = {size: take(tasks, np.s_[:size]) for size in range(25, 201, 25)}

    def at_each_arrival(arrivals: range = range(1, 201)) -> jax.Array:
        basis = jnp.zeros((100, 10))
        for count in arrivals:
            size = -(-count // 25) * 25
            basis, _, value, *_ = alternate(basis, padded[size], np.arange(size) < count)
        return value

    at_each_arrival(range(25, 201, 25))  # compiles each size
    theirs, recode = timed(at_each_arrival, 0), jax.vmap(ella.solve_code, (None, 0, None))
    for revisits, work in (
        (False, "Online ELLA, 200 arrivals, d = 100, k = 10"),
        (True, "The same with `revisit`"),
    ):
        ours = timed(functools.partial(online, revisits), 3)
        value = ella.objective(ours.result, recode(ours.result, tasks, mu).code, tasks, mu, lam)
        agreement = f"objective {value / theirs.result - 1:+.1%}"
        yield versus(work, ours)("Batch at each arrival, from the last basis", theirs, agreement)


def adapt() -> Iterator[Row]:
    theta, data = planted(10_200, 100, 36, 5)
    old, new = take(data, np.s_[:200]), take(data, np.s_[200:])
    model, logs = gj.fit(as_logs(*old), "identity"), as_logs(*new, first=200)
    ours = timed(lambda: gj.parameters(gj.adapt(model, logs), range(200, 10_200)).theta, 1)
    row = versus("`adapt` and reading θ, 10,000 × 100 rows, given features, d = 36", ours)
    theirs = timed(lambda: peers.lstd(*new, GAMMA))
    first, second = (
        np.median(np.linalg.norm(x.result - theta[200:], axis=1)) for x in (ours, theirs)
    )
    yield row("Batched NumPy LSTD", theirs, f"median error {first / second:.2f} of the peer's")


WORKLOADS: dict[str, Callable[[], Iterator[Row]]] = {
    "moments36": functools.partial(moments, 6),
    "moments256": functools.partial(moments, 16),
    "gtd0": gtd0,
    "gtd0-raw": gtd0_raw,
    "codes5": functools.partial(codes, 5),
    "codes32": functools.partial(codes, 32),
    "online": online,
    "rerun": rerun,
    "adapt": adapt,
    "adapt-network": learned.adapt,
    "newcomer": learned.newcomer,
    "training": learned.training,
    "predict-rbf": functools.partial(learned.predict, "rbf:6"),
    "predict-network": functools.partial(learned.predict, "network"),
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

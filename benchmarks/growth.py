"""How time and memory grow with the job, and what float32 costs.

python -m benchmarks.growth [CASE ...]
"""

import argparse
import functools
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import gtdella_jax as gj
from benchmarks import transfer
from benchmarks.common import as_logs, planted
from benchmarks.families import SCENARIOS
from benchmarks.learned import drifting
from benchmarks.timing import alone, machine, peak_gb, timed


def wide() -> str:
    def source() -> Iterator[dict]:
        rng = np.random.default_rng(0)
        basis = rng.normal(size=(16, 512)) / 4
        for first in range(0, 500, 10):
            phi, next_phi = rng.normal(0, 512**-0.5, (2, 10, 1000, 512))
            reward = np.matvec(phi - 0.9 * next_phi, rng.normal(size=(10, 16)) @ basis).ravel()
            flat = {"obs": phi.reshape(-1, 512), "next_obs": next_phi.reshape(-1, 512)}
            yield {"task": np.repeat(first + np.arange(10), 1000), "reward": reward, **flat}

    run = timed(
        lambda: gj.fit(gj.from_chunks(source, gamma=0.9), "identity", method="paper", k=16), 0
    )
    worst = max(task.status for task in run.result.tasks.values())
    return (
        f"The paper's method, d = 512, k = 16, 500 tasks × 1,000 rows | "
        f"{peak_gb():.1f} GB, {run.seconds:.0f} s, status {worst.label}"
    )


def many(method: str) -> str:
    _, data = planted(10_000, 100, 16, 3)
    one, cells = as_logs(*(part[:1] for part in data), first=-1), []
    for count in (1000, 10_000):
        logs = as_logs(*(part[:count] for part in data))
        fit = timed(functools.partial(gj.fit, logs, "identity", method=method), 1)
        update = timed(functools.partial(gj.update, fit.result, one), 20)
        cells.append(
            f"{1e3 * fit.seconds / count:.2f} ms a task, update {1e3 * update.seconds:.1f} ms"
        )
    return f"`{method}`, d = 16: fit of 1,000 tasks; of 10,000 | {'; '.join(cells)}"


def daily() -> str:
    """An update of 24 rows for each of 20 tasks, which is too little to train the network."""
    data, cells = drifting(10_000, 74, 4), []
    day = as_logs(*(part[:20, 50:] for part in data))
    for count in (1000, 10_000):
        model = gj.fit(as_logs(*(part[:count, :50] for part in data)), "network")
        update = timed(functools.partial(gj.update, model, day), 20)
        tracemalloc.start()
        gj.update(model, day)
        cells.append(
            f"{1e3 * update.seconds:.0f} ms, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
        )
        tracemalloc.stop()
    return f"A day's update of 20 tasks on a network, among 1,000; 10,000 | {'; '.join(cells)}"


def long(rows: int) -> str:
    def source() -> Iterator[dict]:
        rng = np.random.default_rng(0)
        for _ in range(rows // 250_000):
            obs = rng.random((250_000, 2))
            yield {"task": np.arange(250_000) // 5000, "obs": obs, "reward": obs[:, 0]}

    run = timed(lambda: gj.fit(gj.from_chunks(source, gamma=0.9), "network"), 0)
    return f"Fit of a network, {rows:,} rows streamed | {peak_gb():.2f} GB, {run.seconds:.0f} s"


def reading(rows: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path, numbers = Path(folder, "logs.csv"), np.random.default_rng(0).normal(size=(10**5, 3))
        block = "".join(
            f"u{i % 50},{x:.4f},{y:.4f},{r:.4f}\n" for i, (x, y, r) in enumerate(numbers)
        )
        with path.open("w") as file:
            file.writelines(["task,obs_0,obs_1,reward\n", *[block] * (rows // 10**5)])
        run = timed(lambda: gj.read_logs(path, gamma=0.9).rows, 1)
    return f"Reading a CSV of {rows:,} rows, 4 columns | {peak_gb():.2f} GB, {run.seconds:.1f} s"


def float32(name: str) -> str:
    rng, cells = np.random.default_rng(0), []
    family, logs, new = SCENARIOS[name].set_up(rng)
    rows = family.draw(rng, new, 400, SCENARIOS[name].walk)
    for method in ("shrinkage", "paper"):
        models = [gj.fit(logs, "identity", method=method, dtype=x) for x in ("float32", "float64")]
        single, double = (transfer.adapted_error(model, family, new, rows) for model in models)
        thetas = [gj.parameters(gj.adapt(m, family.logs(new, rows)), new).theta for m in models]
        values = [np.matvec(family.probes[new], theta) for theta in thetas]
        gap = np.linalg.norm(values[0] - values[1]) / np.linalg.norm(values[1])
        cells.append(f"`{method}` values differ by {gap:.0e}, error {single / double:.2f}×")
    return f"Float32 against float64, {name}, 400 rows | {'; '.join(cells)}"


CASES: dict[str, list[Callable[[], str]]] = {
    "wide": [wide],
    "many": [functools.partial(many, method) for method in ("shrinkage", "paper")],
    "daily": [daily],
    "long": [functools.partial(long, rows) for rows in (10**7, 10**8)],
    "reading": [functools.partial(reading, rows) for rows in (10**6, 10**7)],
    "float32": [functools.partial(float32, name) for name in ("sparse", "mountain car")],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    cases = parser.parse_args().cases
    print(alone(machine))
    for name in cases:
        for case in CASES[name]:
            print(f"| {alone(case)} |", flush=True)


if __name__ == "__main__":
    main()

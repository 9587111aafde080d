"""The GPU checks: agreement with the CPU, then times. With no GPU, it counts what one would do.

    python -m benchmarks.gpu [--most-tasks N] [--minutes M] [--device cpu]

`--device cpu` rehearses the checks there.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import gtdella_jax as gj
from benchmarks import counting
from benchmarks.common import as_logs, planted
from benchmarks.learned import drifting
from benchmarks.timing import machine, timed
from gtdella_jax import td
from gtdella_jax.core.numerics import map_present
from gtdella_jax.driver.learn.training import trained
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.driver.runtime.compute import Compute

ROWS, D, SLAB = 1000, 36, 1000
# The largest relative difference in θ from the CPU's float64.
TOLERANCES = {"float64": 1e-6, "float32": 2e-2}


def agrees(device: str) -> bool:
    """Whether fits and adaptations on the device match the CPU's."""
    _, data = planted(150, 200, D, 5)
    old, new = as_logs(*(x[:100] for x in data)), as_logs(*(x[100:] for x in data), first=100)

    def theta(**settings: str) -> np.ndarray:
        return gj.parameters(gj.adapt(gj.fit(old, "identity", **settings), new)).theta

    passed = True
    for method in ("shrinkage", "paper"):
        expected = theta(method=method, device="cpu")
        for dtype, tolerance in TOLERANCES.items():
            found = theta(method=method, device=device, dtype=dtype)
            gap = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            print(f"{method}, {dtype}: differs from the CPU by {gap:.1e} (at most {tolerance:.0e})")
            passed &= bool(gap <= tolerance)

    # Training amplifies rounding, so networks are compared by their values, and loosely.
    obs, reward, next_obs = drifting(30, 200, 4)
    logs, tasks = as_logs(obs, reward, next_obs), np.arange(6000) // 200
    found, expected = (
        gj.predict(gj.fit(logs, "network", device=x), tasks, np.concatenate(obs))
        for x in (device, "cpu")
    )
    gap = np.std(found - expected) / np.std(expected)
    print(f"network: differs from the CPU by {gap:.1e} (at most 0.3)")
    return passed and bool(gap <= 0.3)


def peaks() -> tuple[float, float]:
    """The device's measured bytes and operations a second."""
    square, long = jnp.ones((4096, 4096)), jnp.ones(2**27)
    product = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    bandwidth = 2 * long.nbytes / timed(functools.partial(jax.jit(jnp.negative), long)).seconds
    return bandwidth, 2 * 4096**3 / timed(lambda: product(square, square), 2).seconds


@jax.jit
def moments(states: jax.Array) -> td.Moments:
    """From [task, row, 5]: the state, the reward, and the next state."""
    features = gj.features.RBF(6, low=(0, 0), high=(1, 1))

    def one(x: jax.Array) -> td.Moments:
        return td.moments(td.transitions(features(x[:, :2]), x[:, 2], features(x[:, 3:]), 0.9))

    return map_present(one, states, jnp.ones(len(states), bool))


def time_moments(counts: list[int]) -> None:
    """States on the device to moments, against the larger of the two floors."""
    bandwidth, operations = peaks()
    for tasks in counts:
        keys = jax.random.split(jax.random.key(0), -(-tasks // SLAB))
        slabs = [jax.random.uniform(key, (SLAB, ROWS, 5)) for key in keys]
        run, rows = timed(lambda x=slabs: [moments(slab) for slab in x], 2), len(keys) * SLAB * ROWS
        moved = sum(leaf.nbytes for leaf in jax.tree.leaves((slabs, run.result)))
        floors = {"bandwidth": moved / bandwidth, "arithmetic": 4 * rows * D**2 / operations}
        kind = max(floors, key=floors.__getitem__)
        print(
            f"moments, {tasks:,} tasks, {slabs[0].dtype}: {rows / run.seconds:.2e} transitions/s, "
            f"{floors[kind] / run.seconds:.0%} of the {kind} floor"
        )


def workloads(device: str | None) -> dict[str, Callable[[], object]]:
    """Whole calls, from data on the host."""
    data, (_, given) = drifting(1030, 200, 4), planted(1000, 200, D, 5)
    old, new = as_logs(*(x[:30] for x in data)), as_logs(*(x[30:] for x in data), first=30)
    network = functools.cache(lambda: gj.fit(old, "network", device=device))
    tasks, obs, linear = np.arange(10**6) % 30, np.resize(data[0], (10**6, 4)), as_logs(*given)
    learner = td.learners.tdrc(0.05)
    learn = compiled(
        jax.vmap(lambda *x: learner.run(learner.init(x[0][0]), td.transitions(*x, 0.9)).theta)
    )

    def learners() -> object:
        with Compute(device).scope():
            return np.asarray(learn(*given))

    def training() -> object:
        with Compute(device).scope():
            return trained(old, None, 0)

    one = as_logs(*(x[30:31, :30] for x in data), first=30)
    sizes = {"seeds": 4, "tuning_seeds": 4, "rows": 500, "train_rows": 500}
    return {
        "Training a network, 30 tasks of 200 rows": training,
        "The whole `fit` of those": lambda: (network.cache_clear(), network()),
        "`adapt` on it, one task of 30 rows": lambda: gj.adapt(network(), one),
        "`adapt` on it, 1,000 tasks": lambda: gj.adapt(network(), new),
        "`predict` on it, 10⁶ states": lambda: gj.predict(network(), tasks, obs),
        "`fit` on given features, 1,000 tasks": lambda: gj.fit(linear, "identity", device=device),
        "The paper's method, 1,000 tasks": lambda: gj.fit(
            linear, "identity", method="paper", device=device
        ),
        "TDRC, 1,000 tasks of 200 rows": learners,
        "`compare`, 3 methods, 8 seeds": lambda: gj.compare(
            "random-mdp", "tdrc,lstd-pool,paper", device=device, **sizes
        ),
    }


def time_calls(device: str, deadline: float) -> None:
    """Each against the host's own CPU."""
    for (name, ours), host in zip(
        workloads(device).items(), workloads("cpu").values(), strict=True
    ):
        if time.monotonic() > deadline:
            print(f"{name}: skipped, for the time is up")
            continue
        first, second = timed(ours, 1), timed(host, 1)
        speed = f"{second.seconds / first.seconds:.1f}× the host's CPU"
        print(
            f"{name}: {first.seconds:.2f} s and {first.first_extra:.0f} s to compile, {speed}",
            flush=True,
        )


def count_calls() -> None:
    print("| Work | Programs run | MB sent | MB returned | Steps of fixed loops | Open loops |")
    with counting.as_on_a_gpu():
        for name, work in workloads("cpu").items():
            print(
                f"| {name} |",
                *(f"{x:,.{int(x % 1 > 0 and x < 10)}f} |" for x in counting.counted(work)),
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--most-tasks", type=int, default=100_000)
    parser.add_argument("--minutes", type=float, default=8, help="No new work starts after this.")
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    gj.tune_xla()
    try:
        Compute(args.device)
    except gj.SettingError as error:
        print(f"Counting only: {error}")
        return count_calls()

    print(machine())
    passed = agrees(args.device)
    time_calls(args.device, deadline)
    for dtype in (x for x in TOLERANCES if time.monotonic() < deadline):
        with Compute(args.device, dtype=dtype).scope():
            time_moments([count for count in (1000, 10_000, 100_000) if count <= args.most_tasks])
    sys.exit(not passed)


if __name__ == "__main__":
    main()

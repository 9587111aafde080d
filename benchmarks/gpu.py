"""The GPU checks: agreement with the CPU in float64, then timing up to 100,000 tasks.

    python -m benchmarks.gpu [--most-tasks N] [--device cpu]

Without a GPU it skips. `--device cpu` rehearses it there.
"""

import argparse
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import gtdella_jax as gj
from benchmarks.common import as_logs, planted
from benchmarks.timing import machine, timed
from gtdella_jax import td
from gtdella_jax._numerics import map_present
from gtdella_jax.runtime.compute import Compute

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
    return passed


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


def time_fits(device: str, counts: list[int]) -> None:
    """A whole default fit, from logs on the host."""
    for tasks in counts:
        obs, next_obs = np.random.default_rng(0).random((2, tasks, 100, 2))
        fit = functools.partial(gj.fit, as_logs(obs, obs[..., 0], next_obs), "rbf:6")
        repeats = int(tasks == counts[0])  # later sizes reuse its compilations
        ours, host = (
            timed(functools.partial(fit, device=x), repeats).seconds for x in (device, "cpu")
        )
        print(f"fit, {tasks:,} tasks × 100 rows: {ours:.1f} s, {host / ours:.1f}× the host's CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--most-tasks", type=int, default=100_000)
    args = parser.parse_args()
    try:
        Compute(args.device)
    except gj.SettingError as error:
        print(f"Skipped: {error}")
        return
    print(machine())
    passed = agrees(args.device)
    counts = [count for count in (1000, 10_000, 100_000) if count <= args.most_tasks]
    for dtype in TOLERANCES:
        with Compute(args.device, dtype=dtype).scope():
            time_moments(counts)
    time_fits(args.device, counts)
    sys.exit(not passed)


if __name__ == "__main__":
    main()

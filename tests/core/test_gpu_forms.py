"""The code that is chosen only on a GPU, run on this machine's CPU."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from benchmarks.counting import as_on_a_gpu
from gtdella_jax import compare, td  # which loads every module that is to be patched
from gtdella_jax.core import lapack
from gtdella_jax.driver.learn.training import padded_steps
from tests.reference import random_rows, related_logs


def results():
    """Through batched tasks, runs, scans and cells, and padding that is made on the device."""
    rng, found = np.random.default_rng(0), []
    old, new = related_logs(rng, range(20), noise=0.5), related_logs(rng, range(20, 25), n=8)
    for method in ("shrinkage", "paper"):
        found.append(gj.parameters(gj.adapt(gj.fit(old, "identity", method=method), new)).theta)
    found += jax.tree.leaves(padded_steps(list(new.excerpt.values()))[:2])
    found.append(gj.batched(jax.numpy.cumsum)(np.arange(6.0).reshape(3, 2)))
    rows = jax.vmap(td.transitions)(
        *map(np.stack, zip(*[random_rows(rng, 9) for _ in range(6)], strict=True))
    )
    found.append(td.gtd0.run_many(jax.vmap(td.gtd0.init)(rows.phi[:, 0]), rows, 0.1, 0.1).theta)
    sizes = {"seeds": 2, "rows": 20, "train_rows": 20, "train_tasks": 2, "test_tasks": 2}
    [outcome] = compare("boyan", "td", grids={"td": {"step_size": [0.1]}}, **sizes).outcomes
    return np.concatenate([np.ravel(x) for x in (*found, outcome.runs.scores)])


@pytest.mark.slow
def test_a_gpus_forms_of_loops_and_sizes_of_batches_give_the_same_results(tmp_path):
    # In a process of its own, for JAX would hand these traces to the other tests.
    command = [sys.executable, "-m", __name__, str(tmp_path / "found.npy")]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    assert_allclose(np.load(tmp_path / "found.npy"), results(), 1e-5, 1e-7)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda m: lapack.solve(m, m[0]), lambda m: np.linalg.solve(m, m[0])),
        (lambda m: lapack.solve_positive(m, m[0] ** 2), lambda m: np.linalg.solve(m, m[0] ** 2)),
        (lapack.inverse_factor, lambda m: np.linalg.inv(np.linalg.cholesky(m))),
        (lambda m: lapack.eigh(m).values, np.linalg.eigvalsh),
        (lambda m: lapack.svd(m)[1], np.linalg.svdvals),
        (lambda m: abs(lapack.orthonormal(m)), lambda m: abs(np.linalg.qr(m)[0])),
    ],
)
def test_batched_factorisations_match_numpy(ours, numpys, monkeypatch, x64):
    """One at a time, for several at once can hang a CPU. No other test has this shape."""
    chosen = []
    monkeypatch.setattr(
        jax.lax, "platform_dependent", lambda *x, cpu, default: chosen.append(1) or default(*x)
    )
    halves = np.random.default_rng(0).normal(size=(3, 13, 20))
    matrices = halves @ halves.mT
    assert_allclose(jax.vmap(ours)(matrices), [numpys(m) for m in matrices], atol=1e-9)
    assert chosen


if __name__ == "__main__":
    with as_on_a_gpu():
        np.save(sys.argv[1], results())

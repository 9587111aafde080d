"""Devices, hosts, precision and memory."""

import ipaddress
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from benchmarks import gpu
from gtdella_jax.cli import main
from gtdella_jax.features import Identity

from .reference import a_and_b, assert_trees_close, related_logs, related_rows, select_rows

HAS_GPU = jax.default_backend() == "gpu"
FIT = "fit logs.csv --gamma 0.9 --features identity --device cpu"


@pytest.fixture
def rows():
    """Three batches of tasks, also written to logs.csv."""
    rows = related_rows(np.random.default_rng(0), range(150), n=20, noise=0.5)
    columns = {f"{name}_{j}": rows[name][:, j] for name in ("obs", "next_obs") for j in range(4)}
    pd.DataFrame(columns | {name: rows[name] for name in ("task", "reward")}).to_csv("logs.csv")
    return rows


def together(*commands):
    processes = [
        subprocess.Popen([sys.executable, "-m", "gtdella_jax", *c.split()]) for c in commands
    ]
    try:
        assert [process.wait(240) for process in processes] == [0] * len(commands)
    finally:
        for process in processes:
            process.kill()


def assert_like_one_device(model, rows, method):
    expected = gj.fit(gj.from_arrays(**rows), "identity", method=method, device="cpu")
    assert_allclose(*(gj.parameters(m, range(150)).theta for m in (model, expected)), atol=1e-8)


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
@pytest.mark.slow
def test_two_devices_give_what_one_does(rows, method):
    together(f"{FIT} --method {method} --devices 2 -o model.npz")
    assert_like_one_device(gj.load_model("model.npz"), rows, method)


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
@pytest.mark.slow
def test_two_hosts_give_what_one_does(rows, method):
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip(
            "JAX's CPU collectives listen at the host name's address, which is not loopback"
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        team = f"--coordinator 127.0.0.1:{probe.getsockname()[1]} --hosts 2"
    together(*(f"{FIT} --method {method} {team} --host {i} -o {i}.npz" for i in (0, 1)))
    assert all(0 < len(gj.load_model(f"{i}.npz").tasks) < 150 for i in (0, 1))
    with pytest.raises(SystemExit, match="0"):
        main(["join", "0.npz", "1.npz", "-o", "model.npz"])
    assert_like_one_device(gj.load_model("model.npz"), rows, method)


def test_only_models_with_one_library_and_no_clash_are_joined():
    rng = np.random.default_rng(0)
    model = gj.fit(related_logs(rng, range(4)), "identity")
    first, second, clash = (gj.adapt(model, related_logs(rng, [task])) for task in (7, 8, 8))
    assert list(gj.join([first, second]).tasks) == list("012378")
    with pytest.raises(gj.TaskError, match="different rows for task '8'"):
        gj.join([second, clash])
    with pytest.raises(gj.InputError, match="different libraries"):
        gj.join([model, gj.update(model, related_logs(rng, [9]))])


@pytest.mark.parametrize("settings", [{}, {"method": "paper", "k": 2}])
def test_float32_is_close_and_stays_float32_in_the_file(rows, settings):
    logs = gj.from_arrays(**rows)
    gj.save_model(gj.fit(logs, "identity", dtype="float32", **settings), "model.npz")
    single = gj.load_model("model.npz")
    assert single.tasks["0"].moments.sum_a.dtype == np.float32
    assert gj.predict(single, 0, np.eye(4)).dtype == np.float64
    more = related_logs(np.random.default_rng(1), [0, 200])
    models = single, gj.fit(logs, "identity", **settings)
    found, expected = (gj.parameters(gj.update(model, more)).theta for model in models)
    assert np.linalg.norm(found - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_a_missing_device_is_an_error(rows, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(f"{FIT} --device gpu -o model.npz".split())
    assert "finds no gpu" in capsys.readouterr().err
    assert not Path("model.npz").exists()
    with pytest.raises(gj.SettingError, match="9 devices were asked for"):
        gj.fit(gj.from_arrays(**rows), devices=9)


@pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
def test_the_gpu_agrees_with_the_cpu():
    assert gpu.agrees("gpu")


def test_a_job_too_large_for_memory_is_refused_before_any_work():
    tasks = np.arange(200_000)
    logs = gj.from_arrays(task=tasks, obs=tasks, reward=tasks, next_obs=tasks, gamma=0.5)
    with pytest.raises(gj.SettingError, match=r"200,000 tasks of 1,000 .* 8,\d{3}\.\d GB.*fewer"):
        gj.fit(logs, "rbf:1000")


def test_a_long_task_is_cut_into_runs_and_pads_no_other():
    shapes = set()

    class Watched(Identity):
        def __call__(self, obs):
            shapes.add(obs.shape[-2])
            return obs

    rows = related_rows(np.random.default_rng(0), [0], n=20_000)
    rows["task"][:60] = np.arange(60) // 20 + 1
    model = gj.fit(gj.from_arrays(**rows), Watched(), method="paper")
    assert shapes == {32, 4096, 8192}
    long = select_rows(rows, np.s_[60:])
    expected = a_and_b(long["obs"], long["reward"], long["next_obs"], np.full(19_940, 0.9))
    a, b, *_, count = model.tasks["0"].moments
    assert_trees_close((a / count, b / count), expected)

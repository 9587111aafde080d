"""Devices, hosts, precision and memory."""

import ipaddress
import os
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
from gtdella_jax.features import Identity
from gtdella_jax.uses.cli import main
from gtdella_jax.uses.cli.process import join_hosts
from tests.reference import a_and_b, assert_trees_close, related_logs, related_rows, select_rows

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


def team():
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip(
            "JAX's CPU collectives listen at the host name's address, which is not loopback"
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


HOST = """
import sys, jax, numpy as np, gtdella_jax as gj
host = int(sys.argv[2])
jax.distributed.initialize(sys.argv[1], 2, host, coordinator_bind_address=sys.argv[1])
read = lambda name: gj.read_logs(f"{name}.csv", gamma=0.9)
fit = lambda name, *args, **settings: gj.fit(read(name), *args, across_hosts=True, **settings)
gj.save_model(fit("logs", "identity"), f"dealt{host}.npz")
model = fit(f"own{host}", "identity")
gj.save_model(gj.update(model, read("more"), across_hosts=True), f"identity{host}.npz")

# Each host sees one half of the states.
x, task = np.random.default_rng(host).uniform(host - 1, host, 1200), np.arange(1200) // 200
half = lambda first: gj.from_arrays(task=first + task, obs=x, reward=abs(x), next_obs=x, gamma=0)
gj.network.rounds._STEPS, gj.network.training._LONGEST = 15, 2
trained = gj.fit(half(6 * host), "network", across_hosts=True)
gj.save_model(gj.update(trained, half(20 + 6 * host), across_hosts=True), f"network{host}.npz")
try:
    gj.update(model, read(f"own{1 - host}"), across_hosts=True)
except gj.LogsError as error:
    sys.exit("give its rows to that host" not in str(error))
sys.exit(1)
"""


@pytest.fixture
def shares(rows):
    """Each host's own tasks, and later rows of some known and some new ones."""
    table = pd.read_csv("logs.csv")
    table.query("task < 70").to_csv("own0.csv")
    table.query("task >= 70").to_csv("own1.csv")
    more = table.query("task < 20")
    more.assign(task=9 * more.task + 1).to_csv("more.csv")


def joined(name):
    return gj.join(gj.load_model(f"{name}{host}.npz") for host in (0, 1))


def alone(*args, **settings):
    first, more = (gj.read_logs(f"{x}.csv", gamma=0.9) for x in ("logs", "more"))
    return gj.update(gj.fit(first, *args, **settings), more, allow_repeats=True)


def distance(model, other):
    assert {x.task: x.rows for x in gj.summary(model)} == {
        x.task: x.rows for x in gj.summary(other)
    }
    tasks, obs = np.repeat(list(other.tasks), 4), np.tile(np.eye(4), (len(other.tasks), 1))
    found, expected = (gj.predict(x, tasks, obs) for x in (model, other))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.experiment
@pytest.mark.long
def test_two_hosts_fit_train_and_update(rows, shares):
    address = team()
    hosts = [subprocess.Popen([sys.executable, "-c", HOST, address, x]) for x in "01"]
    try:
        assert [host.wait(240) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert_like_one_device(joined("dealt"), rows, "shrinkage")
    assert distance(joined("identity"), alone("identity")) < 0.02
    network = joined("network")
    assert len(network.tasks) == network.library.tasks == 24
    assert_allclose(gj.predict(network, [0, 6], [-0.7, 0.7]), 0.7, atol=0.05)
    # The shared value has been trained on both halves.
    assert_allclose(gj.predict(network, "new", [-0.7, 0.7], allow_new=True), 0.7, atol=0.2)


@pytest.mark.slow
def test_two_hosts_share_out_the_files_of_one_command(rows, shares):
    fit = FIT.replace("logs.csv", "own0.csv own1.csv --method paper")
    for command in (f"{fit} -o part{{0}}.npz", "update part{0}.npz more.csv -o part{0}.npz"):
        hosts = f"--coordinator {team()} --hosts 2 --host"
        together(*(f"{command.format(i)} {hosts} {i}" for i in (0, 1)))
    assert [len(gj.load_model(f"part{i}.npz").tasks) for i in (0, 1)] in ([71, 82], [72, 81])
    assert distance(joined("part"), alone("identity", method="paper")) < 0.01


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_LOCALID": "1"}, [2, 3]),
        ({"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "2,3"}, [0, 1]),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "0", "JAX_LOCAL_DEVICE_IDS": "4,5"}, None),
    ],
)
def test_a_scheduled_process_asks_for_all_its_devices(monkeypatch, environment, expected):
    asked = []
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **_: asked.append(args[3]))
    join_hosts("127.0.0.1:1", 2, 1, devices=2)
    assert asked == [expected]


@pytest.mark.parametrize(
    "given", ["", "--xla_dump_to=x", "--xla_backend_extra_options=a=1 --xla_dump_to=x"]
)
def test_our_xla_flag_is_added_to_the_users(monkeypatch, given):
    monkeypatch.setenv("XLA_FLAGS", given)
    gj.tune_xla(), gj.tune_xla()
    flags = os.environ["XLA_FLAGS"]
    assert (flags.count("small_while_loop"), flags.count("extra_options")) == (1, 1)
    assert all(part in flags for part in given.split("options="))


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
@pytest.mark.slow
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
    tasks = np.arange(20_000)
    logs = gj.from_arrays(task=tasks, obs=tasks, reward=tasks, next_obs=tasks, gamma=0.5)
    with pytest.raises(gj.SettingError, match=r"20,000 tasks of 1,000 .* 8\d\d\.\d GB.*fewer"):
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

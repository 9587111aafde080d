"""A→B (r = 1), B→end (r = 2), in every layout that people store it in."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj

A, B, END, _ = np.eye(4)
OURS = {"obs": [A, B], "reward": [1, 2], "terminated": [0, 1]}
FRAME = (
    pd.DataFrame([A, B])
    .add_prefix("obs_")
    .assign(task="007", reward=[1, 2], terminated=[False, True])
)


def solved(logs):
    """V(A) and V(B) by LSTD in NumPy."""
    obs, reward, next_obs, _, discount, *_ = map(
        np.concatenate, zip(*(c.rows[:5] for c in logs), strict=True)
    )
    return np.linalg.lstsq(obs.T @ (obs - discount[:, None] * next_obs), reward @ obs)[0][:2]


def stored(kind, arrays):
    if kind == "npz":
        np.savez("robot.npz", **arrays)
    else:
        with pytest.importorskip("h5py").File("robot.h5", "w") as file:
            file.update(arrays)
    return f"robot.{kind}"


def twice(rows):
    """The same rows from two environments."""
    return np.stack([rows, rows], 1)


@pytest.mark.parametrize("kind", ["npz", "h5"])
@pytest.mark.parametrize(
    ("arrays", "layout", "dropped"),
    [
        (OURS, None, {}),
        # D4RL: the row after a timeout is another episode.
        (
            {"observations": [A, A, B], "rewards": [[9], [1], [2]]}
            | {"terminals": [0, 0, 1], "timeouts": [1, 0, 0]},
            None,
            {"no successor": 1},
        ),
        (
            {"observations": [A, B], "next_observations": [B, END], "rewards": [1, 2]}
            | {"terminals": [0, 1], "timeouts": [1, 0]},
            None,
            {},
        ),
        # d3rlpy: a truncated episode has no final observation.
        (
            {"observations_0": [A, B], "rewards_0": [[1], [9]], "terminated_0": False}
            | {"observations_1": [B], "rewards_1": [[2]], "terminated_1": True, "num_episodes": 2},
            None,
            {"no successor": 1},
        ),
        # Stable-Baselines3: `dones` is also set at a time limit.
        (
            {"observations": twice([A, B]), "next_observations": twice([B, END])}
            | {"rewards": twice([1, 2]), "dones": twice([1, 1]), "timeouts": twice([1, 0])},
            None,
            {},
        ),
        (
            {"obs": twice([A, B, B, END]), "reward": twice([1, 0, 2, 0])}
            | {"terminated": twice([0, 0, 1, 0]), "truncated": twice([1, 0, 0, 0])},
            "gymnasium-vector",
            {"reset step": 4},
        ),
        (
            {"state": [A, A, B], "reward": [9, 1, 2], "done": [1, 0, 1], "terminal": [1, 0, 0]},
            "scope-rl",
            {"no successor": 1},
        ),
    ],
)
def test_arrays(kind, arrays, layout, dropped):
    logs = gj.read_logs(stored(kind, arrays), gamma=0.5, layout=layout)
    assert_allclose(solved(logs), [2, 2])
    assert (next(iter(logs)).tasks, logs.dropped) == (["robot"], dropped)


@pytest.mark.parametrize("frame", [FRAME, FRAME.iloc[:, 4:].assign(obs=[A, B])])
def test_frames_and_parquet(frame):
    pytest.importorskip("pyarrow")
    frame.to_parquet("logs.parquet")
    for source in (frame, frame.set_index("task"), "logs.parquet"):
        logs = gj.read_logs(source, gamma=0.5)
        assert_allclose(solved(logs), [2, 2])
        assert next(iter(logs)).tasks == ["007"]


class Chain(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (4,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, price=1):
        self.price = price

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.state = 0, A.copy()
        return self.state, {}

    def step(self, action):
        self.steps += 1
        self.state = np.roll(self.state, 1)
        return self.state, self.price * self.steps, self.steps == 2, False, {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_datasets_written_by_minari(storage, monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(Chain(), data_format=storage)
    for episode in range(12):
        collector.unwrapped.price = 1 + (episode - 5.5) / 10
        collector.reset(seed=episode)
        for action in (0, 1):
            collector.step(action)
    dataset = collector.create_dataset("chain-v0")
    for source in (dataset, "chain-v0", *Path().glob("chain-v0/data/main_data.hdf5")):
        logs = gj.read_logs(source, gamma=0.5, action="action")
        [chunk] = logs
        assert_allclose(solved(logs), [2, 2])
        assert (chunk.tasks, chunk.action[:2].tolist()) == (["chain-v0"], [0, 1])
        assert (np.diff(chunk.rows.reward[::2]) > 0).all()  # episode 10 comes after episode 9

    metadata = Path("chain-v0/data/metadata.json")
    metadata.write_text(json.dumps({"env_spec": "code to run"}))
    with pytest.raises(gj.LogsError, match="does not state its spaces"):
        gj.read_logs("chain-v0", gamma=0.5)


def test_a_real_vector_environment():
    envs = gymnasium.vector.SyncVectorEnv([Chain] * 3)
    obs, steps = envs.reset()[0], []
    for _ in range(8):
        next_obs, *outcome, _ = envs.step([0] * 3)
        steps.append((obs, next_obs, *outcome))
        obs = next_obs
    names = "obs", "next_obs", "reward", "terminated", "truncated"
    arrays = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    arrays["task"] = np.array(["x", "y", "y"])
    logs = gj.read_logs(arrays, gamma=0.5, layout="gymnasium-vector")
    assert_allclose(solved(logs), [2, 2])
    assert (next(iter(logs)).counts.tolist(), logs.dropped) == ([6, 12], {"reset step": 6})
    with pytest.raises(gj.LogsError, match="give the layout"):
        gj.read_logs(arrays, gamma=0.5)


def test_the_collector_runs_each_tasks_environment():
    logs = gj.collect(Chain, {"a": {"price": 1}, 7: {"price": 3}}, lambda _: 1, steps=6, gamma=0.5)
    model = gj.fit(logs, "identity", method="paper", mu=0, lam=1e-12)
    assert_allclose([gj.predict(model, t, [A, B]) for t in ("a", 7)], [[2, 2], [6, 6]], 1e-6)


def test_a_folder_has_a_task_for_each_file_and_no_successor_crosses_files():
    Path("logs").mkdir()
    for name in ("r10.csv", "r2.tsv.gz", "notes.txt"):
        FRAME.drop(columns="task").to_csv(f"logs/{name}", index=False)
    with pytest.warns(gj.TaskWarning, match=r"not read as logs: notes\.txt"):
        logs = gj.read_logs("logs", gamma=0.5)
    assert [chunk.tasks for chunk in logs] == [["r2"], ["r10"]]
    assert gj.read_logs([FRAME[:1], FRAME[1:]], gamma=0.5).dropped == {"no successor": 1}
    timed = FRAME.assign(time=[1, 2])
    assert_allclose(solved(gj.read_logs([timed[1:], timed[:1]], gamma=0.5)), [2, 2])
    with pytest.raises(gj.LogsError, match="given twice"):
        gj.read_logs(["logs/r10.csv", "./logs/r10.csv"], gamma=0.5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": [A], "reward": [1], "done": [1]}, "'done' could mean"),
        ({"obs": [A], "reward": [1], "terminal": [1]}, "'terminal' could mean"),
        (OURS | {"terminated": [1]}, "terminated has 1 rows"),
        (OURS | {"reward": [1, np.inf]}, r"robot\.npz, row 1, task 'robot': reward is inf"),
        (OURS | {"task": np.array(["a", {}], object)}, "allow_pickle=False"),
        ({"observations_0": [A], "rewards_0": [1]}, "lacks the array 'terminated_0'"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    with pytest.raises(gj.LogsError, match=message):
        gj.read_logs(stored("npz", arrays), gamma=0.5)


@pytest.mark.parametrize("name", ["x.npz", "x.h5", "x.parquet", "x.pkl"])
def test_a_file_that_is_not_what_it_says(name):
    Path(name).write_text("task,obs,reward")
    with pytest.raises(gj.LogsError, match=name):
        gj.read_logs(name, gamma=0.5)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(gj.LogsError, match=r'pip install "\.\[hdf5\]"'):
        gj.read_logs("logs.h5", gamma=0.5)

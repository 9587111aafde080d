"""What other libraries write themselves: in `written/`, or afresh with `.[libraries]` installed."""

from collections import OrderedDict
from importlib.util import find_spec
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from tests.libraries import WRITTEN, Counter, dump_dataset, replay_buffer
from tests.reference import transitions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_true(logs, rows):
    found = np.concatenate(list(transitions(logs).values()))
    obs, reward, next_obs, discount = found[:, :4].T
    assert len(found) == rows
    assert_allclose(reward, obs + 1)
    assert_allclose(next_obs[discount > 0], obs[discount > 0] + 1)
    assert set(obs[discount == 0]) == {2}


@pytest.mark.parametrize(
    ("mode", "layout", "finals", "rows"),
    [
        ("NextStep", "gymnasium-vector", False, 2 * 11),
        ("SameStep", "gymnasium-vector", True, 2 * 14),
        # Without the final observations, a step at a time limit has no successor.
        ("SameStep", "gymnasium-vector", False, 2 * 12),
        ("SameStep", "gymnasium-same-step", False, 2 * 12),
    ],
)
def test_gymnasiums_vector_environments(mode, layout, finals, rows):
    pytest.importorskip("gymnasium", "1.1")
    envs = gymnasium.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode)
    obs, steps, last = envs.reset()[0], [], []
    for _ in range(14):
        next_obs, *outcome, info = envs.step([0, 0])
        steps.append((obs, obs := next_obs, *outcome))
        last.append(np.stack(info.get("final_obs", next_obs)))
    names = "obs", "next_obs", "reward", "terminated", "truncated"
    arrays = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    np.savez("logs.npz", **arrays | ({"final_obs": last} if finals else {}))
    assert_true(gj.read_logs("logs.npz", gamma=0.5, layout=layout), rows)


@pytest.mark.parametrize("kind", ["box", "dict"])
@pytest.mark.parametrize(("size", "rows"), [(1000, 100), (30, 30)])
def test_stable_baselines3s_replay_buffers(size, rows, kind):
    saved = dict(np.load(path := WRITTEN / f"sb3-{size}-{kind}.npz"))
    for name in ("observations", "next_observations") if kind == "dict" else ():
        saved[name] = {"count": saved.pop(f"{name}/count")}
    assert_true(gj.read_logs(SimpleNamespace(**saved), gamma=0.5), rows)
    if kind == "box":
        assert_true(gj.read_logs(path, gamma=0.5), rows)
    if find_spec("stable_baselines3"):
        assert_true(gj.read_logs(replay_buffer(size, kind == "dict"), gamma=0.5), rows)


def test_d3rlpys_datasets():
    assert_true(gj.read_logs(WRITTEN / "d3rlpy.h5", gamma=0.5), 36)
    if find_spec("d3rlpy"):
        dump_dataset("logs.h5")
        assert_true(gj.read_logs("logs.h5", gamma=0.5), 36)


def test_a_wrappers_reward_on_reset_steps_does_not_hide_them():
    envs = gymnasium.vector.SyncVectorEnv([Counter] * 2)
    envs = gymnasium.wrappers.vector.TransformReward(envs, lambda reward: reward - 0.1)
    obs, steps = envs.reset()[0], []
    for _ in range(14):
        next_obs, *outcome, _ = envs.step([0, 0])
        steps.append((obs, obs := next_obs, *outcome))
    names = "obs", "next_obs", "reward", "terminated", "truncated"
    arrays = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    with pytest.warns(gj.Notice, match="6 reset steps were dropped"):
        logs = gj.read_logs(arrays, gamma=0.5, layout="gymnasium-vector")
    assert (logs.rows, logs.dropped) == (22, {"reset step": 6})


def test_a_buffer_that_cannot_note_time_limits_is_refused_until_the_user_says_which():
    steps = np.arange(12.0)[:, None]
    arrays = {
        "observations": steps,
        "rewards": steps,
        "dones": steps % 4 == 3,
        "timeouts": 0 * steps,
    }
    for more in ({}, {"next_observations": steps + 1, "handle_timeout_termination": False}):
        with pytest.raises(gj.LogsError, match="time limit"):
            gj.read_logs(arrays | more, gamma=0.5)
    assert gj.read_logs(arrays, gamma=0.5, truncated="dones").rows == 9


class Shuffled(gymnasium.Env):
    """A state's number says nothing of its reward, and the parts are not in order of name."""

    prizes = np.random.default_rng(0).permutation(80)
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Dict(
        OrderedDict(room=gymnasium.spaces.Discrete(80), heat=gymnasium.spaces.Box(0, 999, (1,)))
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(80))
        return OrderedDict(room=self.room, heat=np.float32([500])), {}

    def step(self, action):
        prize = float(self.prizes[self.room])
        return self.reset()[0], prize, False, self.room == 0, {}


def test_discrete_states_are_categories_and_dicts_have_one_order(monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(Shuffled())
    collector.reset(seed=0)
    while not collector.step(0)[3]:
        pass
    recorded = gj.read_logs(collector.create_dataset("rooms-v0"), gamma=0)
    collected = gj.collect(Shuffled, {"a": {}}, steps=900, gamma=0)
    for logs in (recorded, collected):
        assert (logs.census.low[0], logs.census.high[0], logs.categories) == (500, 500, (1,))
    model = gj.fit(collected, method="paper", k=1, mu=0, lam=1e-12)
    assert_allclose(
        gj.predict(model, "a", np.c_[[500] * 80, range(80)]), Shuffled.prizes, atol=1e-3
    )

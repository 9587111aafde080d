from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from gtdella_jax.experiments import control as driving


def corridor(tasks, rng, n=200):
    """Two rooms. Action 7 stays and 3 moves; odd tasks pay in room 1, and even ones in room 0."""
    task = np.repeat(tasks, n)
    room, action = rng.integers(2, size=len(task)), rng.choice([3, 7], len(task))
    after = np.where(action == 7, room, 1 - room)
    rooms = {"obs": np.eye(2)[room], "next_obs": np.eye(2)[after]}
    return gj.from_arrays(task=task, action=action, reward=room == task % 2, gamma=0.5, **rooms)


def test_policies_and_action_values_from_logs_alone():
    rng = np.random.default_rng(0)
    gj.save_model(gj.control.fit_policy(corridor(range(6), rng), "identity"), "model.npz")
    model = gj.control.adapt_policy(gj.load_model("model.npz"), corridor([1, 11], rng))
    actions = [gj.control.act(model, task, np.eye(2)).tolist() for task in (0, 1, 11)]
    assert actions == [[7, 3], [3, 7], [3, 7]]
    pairs = [[0, 1, 7], [0, 1, 3], [1, 0, 3], [1, 0, 7]]
    assert gj.predict(model, 11, pairs) == pytest.approx([2, 1.5, 1, 0.5], abs=0.01)
    assert [x.rows for x in gj.summary(model, [1, 11])] == [200, 200]  # no earlier policy's rows


def test_logs_without_actions_and_models_of_states_are_refused():
    logs = gj.from_arrays(task=0, obs=np.eye(4), reward=[0] * 4, gamma=0.5)
    with pytest.raises(gj.LogsError, match="needs the logs' action"):
        gj.control.fit_policy(logs)
    with pytest.raises(gj.InputError, match="from fit_policy"):
        gj.control.act(gj.fit(logs, "identity"), 0, np.eye(4))


@pytest.mark.experiment
def test_the_model_free_policy_drives_gymnasiums_mountain_car(x64):
    env = pytest.importorskip("gymnasium").make("MountainCar-v0")
    states, actions = driving.draw(jax.random.key(0), 7, 3000)
    slopes = np.r_[np.linspace(*driving.SLOPES, 6), 3]
    old, new = (
        driving.logged(np.arange(7)[x], slopes[x], states[x], actions[x]) for x in np.s_[:6, 6:]
    )
    model = gj.control.adapt_policy(gj.control.fit_policy(old, driving.LOGGER.features), new)
    obs, ended, cut = env.reset(seed=0)[0], False, False
    while not (ended or cut):
        obs, _, ended, cut, _ = env.step(gj.control.act(model, 6, [obs])[0] + 1)
    assert ended


@pytest.mark.experiment
def test_control_beats_the_pushing_policy(run):
    assert run("control --train-tasks 8 --test-tasks 6 --train-rows 2000 --budgets 2000")[0] == 0
    table = pd.read_csv("control/results.csv")
    assert list(table) == ["method", "task", "slope", "transitions", "steps"]
    assert table.method.value_counts().to_dict() == {"gtd-ella": 6, "alone": 6, "pooled": 6}
    assert table.query("method == 'gtd-ella'").steps.mean() < 119
    assert Path("control/control.png").stat().st_size

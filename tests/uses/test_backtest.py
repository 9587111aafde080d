"""Backtests against returns with closed forms, and the tasks that `update` names."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.uses.assess.cuts import Cut
from tests.reference import related_logs

EYE = np.eye(4)


def cycling(sizes, n=200, noise=0.1, seed=0):
    """Four states in turn, of which the first pays the task's size."""
    steps = np.tile(np.arange(n), len(sizes))
    reward = np.repeat(sizes, n) * (steps % 4 == 0) + np.random.default_rng(seed).normal(
        0, noise, len(steps)
    )
    task = np.repeat(np.arange(len(sizes)), n)
    return {"task": task, "obs": EYE[steps % 4], "reward": reward, "time": steps, "gamma": 0.5}


def test_the_error_is_the_returns_own_noise_and_the_intervals_hold():
    found = gj.backtest(gj.from_arrays(**cycling(np.linspace(1, 3, 12))), "identity", new_rows=[8])
    assert [score.rows for score in found.scores] == ["known", 8, "all"]
    known = found.scores[0]
    assert known.error == pytest.approx(0.1 / np.sqrt(1 - 0.5**2), rel=0.1)
    assert abs(known.bias) < 0.02
    assert 0.85 < known.coverage < 0.95
    assert known.alone < known.pooled < known.constant
    assert f"{known.error:.2f}" in found.verdict


def test_nothing_after_a_moment_is_learned_and_the_task_that_broke_is_the_worst():
    rows = cycling(np.linspace(1, 3, 6))
    broken = rows["reward"] + 5 * (rows["task"] == 4) * (rows["time"] >= 160)
    before, after = (
        gj.backtest(gj.from_arrays(**rows | {"reward": x}), "identity", moments=1)
        for x in (rows["reward"], broken)
    )
    for first, second in zip(before.cases, after.cases, strict=True):
        assert_allclose(first.value, second.value)
    assert max(after.tasks, key=lambda score: score.error).task == "4"


def test_returns_stop_at_endings_and_follow_the_ratios():
    flags = {"terminated": [0, 0, 1], "ratio": [1, 2, 1]}
    logs = gj.from_arrays(task=0, obs=range(3), reward=range(1, 4), gamma=0.5, **flags)
    future = Cut(logs, {"0": 0}).futures(["0"])["0"]
    assert (future.returns.tolist(), future.on_policy) == ([1 + 0.5 * 7, 2 * (2 + 1.5), 3], False)


def test_an_episode_that_is_cut_short_goes_on_from_a_like_state_of_another():
    flags = {"terminated": [0, 0, 0, 1, 0], "truncated": [0, 0, 0, 0, 1], "gamma": 0.5}
    states = {"obs": [0, 1, 2, 3, 7], "next_obs": [1, 2, 3, 4, 1.1]}
    logs = gj.from_arrays(task=0, reward=[1, 2, 4, 8, 5], **states, **flags)
    assert Cut(logs, {"0": 0}).futures(["0"])["0"].returns.tolist() == [4, 6, 8, 8, 5 + 6 / 2]


@pytest.mark.parametrize("gamma", [0.98, 1])
def test_episodes_that_end_count_for_no_more_than_those_that_run_out_of_time(gamma):
    """A step pays 1, and ends the episode with a chance of 1 in 30. The limit is 30 steps."""
    rng, tasks, n = np.random.default_rng(0), 40, 3000
    ended, late, age = rng.random((tasks, n)) < 1 / 30, np.zeros((tasks, n), bool), 0
    for t in range(n):
        late[:, t] = (age == 29) & ~ended[:, t]
        age = np.where(ended[:, t] | late[:, t], 0, age + 1)
    obs, next_obs = np.eye(4)[rng.integers(4, size=(2, tasks * n))]
    next_obs[:-1] = obs[1:]
    flags = {"terminated": ended.ravel(), "truncated": late.ravel(), "gamma": gamma}
    task = np.repeat(range(tasks), n)
    logs = gj.from_arrays(task=task, obs=obs, next_obs=next_obs, reward=task * 0 + 1, **flags)
    found = gj.backtest(logs, "identity", moments=1, new_rows=[])
    returns = np.concatenate([case.returns for case in found.cases])
    # The episodes that end would give about half of this, or less.
    assert returns.mean() == pytest.approx(1 / (1 - gamma * 29 / 30), rel=0.15)


def test_lone_transitions_are_pointed_to_evaluate():
    with pytest.raises(gj.LogsError, match="use evaluate"):
        gj.backtest(related_logs(np.random.default_rng(0), range(6)), "identity")


def test_machines_that_each_end_once_can_be_backtested_and_evaluated():
    left = np.concatenate([np.arange(life, 0, -1) for life in range(40, 100, 10)])
    obs = np.column_stack([left, np.random.default_rng(0).normal(size=(len(left), 3))])
    task = np.repeat(range(6), range(40, 100, 10))
    logs = gj.from_arrays(task=task, obs=obs, reward=0 * left + 1, terminated=left == 1, gamma=1)
    score = gj.backtest(logs, "identity").scores[-1]
    assert score.error < 0.01 * score.constant
    # All three methods are exact here, so none is better.
    assert [score.verdict for score in gj.evaluate(logs, "identity").scores] == [
        "",
        "unclear",
        "unclear",
    ]


def test_update_names_only_the_tasks_that_changed():
    sizes = np.linspace(1, 3, 30)
    model = gj.fit(gj.from_arrays(**cycling(sizes)), "identity")
    later = cycling(sizes * np.where(np.arange(30) == 7, 1.5, 1), seed=1)
    with pytest.warns(gj.Notice, match=r"contradict their earlier values: '7'\."):
        model = gj.update(model, gj.from_arrays(**later | {"time": later["time"] + 200}))
    assert [line.task for line in gj.summary(model) if line.concern == "changed"] == ["7"]


def test_the_commands_give_a_verdict(run):
    rows = cycling(np.linspace(1, 3, 4))
    table = pd.DataFrame(rows.pop("obs")).add_prefix("obs_").assign(**rows)
    table.to_csv("logs.csv", index=False)
    brief = run("fit logs.csv --gamma 0.5 --features identity -o m.npz")[1]
    assert brief.split("\n")[0].split()[:6] == ["task", "rows", "value", "now", "90%", "interval"]
    assert "basis: " in run("fit logs.csv --gamma 0.5 --features identity -o m.npz --details")[1]
    assert "Worst tasks" in run("backtest logs.csv --like m.npz")[1]
    assert "too few tasks" in run("evaluate logs.csv --like m.npz")[1]
    verdict = json.loads(run("report m.npz logs.csv --json")[1])["verdict"]
    assert verdict == json.loads(run("backtest logs.csv --like m.npz --json")[1])["verdict"]
    with open("report.html", encoding="utf-8") as page:
        assert page.read().count("<polyline") == 2 * 4

"""The values of a policy that was not logged."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.driver.logs import Rows
from gtdella_jax.uses.control import importance

GAMMA, ROOMS = 0.5, np.arange(3.0)[:, None]
LONG = pytest.mark.experiment, pytest.mark.long


def ring(tasks, rows, rng, chances=(0.7, 0.3)):
    """Three rooms. Action 1 moves on and 0 stays. The reward is the room times 1 + task / 10."""
    action = rng.choice(2, (len(tasks), rows), p=chances)
    room = (np.cumsum(action, 1) - action) % 3
    return {
        "task": np.repeat(tasks, rows),
        "obs": room.ravel(),
        "action": action.ravel(),
        "reward": (room * (1 + np.array(tasks)[:, None] / 10)).ravel()
        + rng.normal(0, 0.1, room.size),
        "time": np.tile(np.arange(rows), len(tasks)),
    }


def exact(task, moving):
    """For the chance of moving on in each room."""
    moves = np.diag(1 - np.array(moving)) + np.roll(np.diag(moving), 1, 1)
    return np.linalg.solve(np.eye(3) - GAMMA * moves, np.arange(3) * (1 + task / 10))


def to_the_top(task, obs):
    return obs[:, 0] < 2


@pytest.fixture(scope="module")
def columns():
    return ring(range(6), 300, np.random.default_rng(0))


@pytest.fixture(scope="module")
def model(columns):
    return gj.fit(gj.from_arrays(**columns, gamma=GAMMA), policy=to_the_top)


def test_the_values_are_those_of_the_policy_for_known_and_new_tasks(model, columns):
    more = gj.from_arrays(**ring([7], 100, np.random.default_rng(1)), gamma=GAMMA)
    for found, task in ((model, 2), (gj.adapt(model, more), 7), (gj.update(model, more), 7)):
        value, low, high = gj.interval(found, task, ROOMS)
        assert_allclose(value, exact(task, [1, 1, 0]), atol=0.1)
        assert_allclose(gj.predict(found, task, ROOMS), value)
        assert ((high - low > 0) & (high - low < 0.4)).all()
    visited = exact(2, [1, 1, 0])[columns["obs"][columns["task"] == 2]].mean()
    assert gj.summary(model, 2)[0].mean_value == pytest.approx(visited, abs=0.05)
    assert np.isnan(gj.predict(model, [2, 3], [[np.nan], [1]])).tolist() == [True, False]
    assert gj.control.untried(model, 2, ROOMS).max() < 0.1


def test_a_random_policy_is_averaged_over_and_gets_each_tasks_id(columns):
    rng = np.random.default_rng(1)

    def policy(task, obs):
        return rng.random(len(obs)) < (0.8 if task == "5" else 0.1)

    model = gj.fit(logs := gj.from_arrays(**columns, gamma=GAMMA), policy=policy)
    for task, chance in ((5, 0.8), (4, 0.1)):
        means = gj.predict(model, task, np.repeat(ROOMS, 20, 0)).reshape(3, -1).mean(1)
        assert_allclose(means, exact(task, [chance] * 3), atol=0.2)
    with pytest.warns(gj.TaskWarning, match="in the model already"):
        assert gj.update(model, logs).tasks["0"].transitions == 299


def test_columns_may_hold_the_policys_action_and_updates_go_on_from_the_last_row(model, columns):
    table = pd.DataFrame(columns).assign(planned=lambda x: x.obs < 2).astype({"planned": int})
    reading = {"obs": "obs,planned", "action": "action", "gamma": GAMMA}
    found = gj.fit(gj.read_logs(table[table.time < 280], **reading), policy="planned")
    found = gj.update(found, gj.read_logs(table[table.time >= 280], like=found))
    assert found.tasks["2"].transitions == 299
    assert_allclose(found.tasks["2"].moments.sum_b, model.tasks["2"].moments.sum_b)
    values = gj.predict(found, 2, [[0, 1], [1, 1], [2, 0]])
    assert_allclose(values, exact(2, [1, 1, 0]), atol=0.1)


@pytest.mark.parametrize("features", ["fixed", pytest.param(None, marks=LONG)])
def test_an_untried_action_is_named_and_widens_the_states_that_lead_to_it(features):
    rng = np.random.default_rng(0)
    room = rng.integers(3, size=1800)
    action = np.where(room == 2, 1, rng.integers(2, size=1800))
    rows = {"obs": room, "action": action, "next_obs": (room + action) % 3}
    reward = room + rng.normal(0, 0.1, 1800)
    logs = gj.from_arrays(task=np.arange(1800) // 300, reward=reward, gamma=GAMMA, **rows)
    with pytest.warns(gj.Notice, match="barely tried at [12].% .* mostly where column 0 is above"):
        found = gj.fit(logs, features, policy=to_the_top)
    steps = gj.control.untried(found, 0, ROOMS)
    assert 0.2 < steps[0] < steps[1] < 1 <= steps[2]
    _, low, high = gj.interval(found, 0, ROOMS)
    assert ((low < exact(0, [1, 1, 0])) & (exact(0, [1, 1, 0]) < high)).all()


def test_a_saved_model_takes_its_policy_again_and_no_other(model):
    gj.save_model(model, "model.npz")
    loaded = gj.load_model("model.npz", policy=to_the_top)
    assert_allclose(gj.interval(loaded, 1, ROOMS), gj.interval(model, 1, ROOMS))
    with pytest.raises(gj.SettingError, match="give that function again"):
        gj.predict(gj.load_model("model.npz"), 1, ROOMS)
    with pytest.raises(gj.SettingError, match="takes other actions"):
        gj.load_model("model.npz", policy=lambda task, obs: obs[:, 0] > 0)
    rest = gj.forget(loaded, 0)
    assert rest.target.probes is None
    assert_allclose(gj.predict(rest, 1, ROOMS), exact(1, [1, 1, 0]), atol=0.1)


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        (lambda task, obs: 1, r"shape \(\) for"),
        (lambda task, obs: np.ones((len(obs), 2)), "each logged action is 1 number"),
        (lambda task, obs: np.where(obs[:, 0] == 2, np.nan, 1), r"not a finite .* \[2.0\]"),
        (lambda task, obs: ["up"] * len(obs), "gave no actions"),
        ("planned", "must be among the obs"),
        (3, "a policy is a function"),
    ],
)
def test_a_faulty_policy_is_refused(columns, policy, problem):
    logs = gj.from_arrays(**columns, gamma=GAMMA)
    for call in (
        lambda: gj.fit(logs, policy=policy),
        lambda: gj.control.rank_policies(logs, {"a": policy}),
    ):
        with pytest.raises(gj.SettingError, match=problem):
            call()


def test_a_policy_needs_actions_and_cannot_be_backtested(columns):
    with pytest.raises(gj.LogsError, match="need the logs' action"):
        gj.fit(gj.from_arrays(**columns | {"action": None}, gamma=GAMMA), policy=to_the_top)
    for call in (gj.backtest, gj.evaluate):
        with pytest.raises(gj.SettingError, match="rank_policies"):
            call(gj.from_arrays(**columns, gamma=GAMMA), policy=to_the_top)


def test_importance_sampling_finds_a_policys_value_from_the_ratios():
    found = ring([0], 20_000, np.random.default_rng(0))
    rows: Rows = next(iter(gj.from_arrays(**found, gamma=GAMMA))).rows
    action, chosen = found["action"][:-1, None], to_the_top("0", rows.obs)[None, :, None] * 1
    ratio = importance.ratios(action, chosen, np.where(action[:, 0], 0.3, 0.7), np.zeros(1))
    total = importance.followed(rows._replace(ratio=ratio), np.array([len(ratio)]), rows.reward)
    true = exact(0, [1, 1, 0])[found["obs"]].mean()
    assert abs(total.sums[0] - true) < 3 * total.variance**0.5 + 4 * total.left < 0.1


def test_smoothed_ratios_of_continuous_actions_have_a_mean_of_one():
    logged = np.random.default_rng(0).uniform(-1, 1, (20_000, 2))
    ratio = importance.ratios(logged, np.full((1, 1, 2), 0.2), 1 / 4, np.array([0.1, 0.2]))
    assert ratio.mean() == pytest.approx(1, abs=0.07)
    assert_allclose(ratio @ logged / ratio.sum(), 0.2, atol=0.02)


@pytest.mark.experiment
@pytest.mark.long
def test_the_commands_rank_policies_and_fit_update_and_predict_with_one(run, columns):
    table = pd.DataFrame(columns).assign(chance=lambda x: np.where(x.action, 0.3, 0.7), stay=0)
    table[table.time < 280].to_csv("logs.csv", index=False)
    table[table.time >= 280].to_csv("more.csv", index=False)
    Path("rules.py").write_text("def top(task, obs):\n    return obs[:, 0] < 2\n")
    common = f"logs.csv --gamma {GAMMA} --policy rules.py:top"
    found = json.loads(run(f"rank {common} --obs obs --policy stay --behaviour chance --json")[1])
    best = found["policies"][0]
    assert best["name"] == "rules.py:top"
    assert "clearly better than every other" in found["verdict"]
    early = table[table.time < 279]
    true = {
        name: np.mean([exact(t, moving)[x.obs].mean() for t, x in early.groupby("task")])
        for name, moving in (("top", [1, 1, 0]), ("stay", [0] * 3), ("logged", [0.3] * 3))
    }
    for kind in ("value", "weighted", "doubly_robust"):
        assert best[kind]["value"] == pytest.approx(true["top"], abs=0.15)
        assert best[kind]["low"] < true["top"] < best[kind]["high"]
    for name in ("stay", "logged"):
        assert best["leads"][name]["low"] < true["top"] - true[name] < best["leads"][name]["high"]

    assert "of the given policy" in run(f"fit {common} -o model.npz")[1]
    assert "give that function again" in run("update model.npz more.csv")[2]
    assert run("update model.npz more.csv --policy rules:top")[0] == 0
    assert run("predict model.npz more.csv --policy rules:top -o values.csv")[0] == 0
    values = pd.read_csv("values.csv").query("task == 3")
    assert_allclose(values.value, exact(3, [1, 1, 0])[values.obs.astype(int)], atol=0.1)
    assert values.untried_steps.max() < 0.1
    assert "cannot load" in run("predict model.npz more.csv --policy rules:bottom")[2]


@pytest.mark.experiment
@pytest.mark.long
def test_a_network_finds_the_closed_form_of_a_linear_system_with_two_continuous_actions():
    rng = np.random.default_rng(0)

    def logs(tasks, rows):
        task, (x, u, v) = np.repeat(tasks, rows), rng.normal(size=(3, len(tasks) * rows))
        after = 0.5 * x + 0.5 * u + rng.normal(0, 0.3, len(x))
        reward = (1 + task / 10) * x - v**2 + rng.normal(0, 0.3, len(x))
        return gj.from_arrays(
            task=task, obs=x, action=np.c_[u, v], reward=reward, next_obs=after, gamma=0.8
        )

    def policy(task, obs):
        return np.column_stack([-0.5 * obs[:, 0], rng.normal(0, 0.5, len(obs))])

    model = gj.adapt(gj.fit(logs(range(10), 600), policy=policy), logs([10], 100))
    gj.save_model(gj.update(model, logs([11, 12, 13], 600)), "model.npz")
    updated, x = gj.load_model("model.npz", policy=policy), np.linspace(-1.5, 1.5, 30)
    assert updated.features != model.features
    for found, task in ((model, 3), (model, 10), (updated, 12)):
        value, low, high = gj.interval(found, task, x)
        true = (1 + task / 10) * x / (1 - 0.8 * 0.25) - 0.25 / (1 - 0.8)
        assert np.abs(value - true).mean() < 0.3
        assert np.mean((low < true) & (true < high)) >= 0.8


@pytest.mark.parametrize("named", ["left,right", ["left", "right"], "*t"])
def test_an_action_may_be_read_from_several_columns(named):
    Path("logs.csv").write_text("task,obs,left,right,reward\na,0,1,2,1\na,1,3,4,1\na,2,5,6,1\n")
    [chunk] = gj.read_logs("logs.csv", action=named, gamma=GAMMA)
    assert chunk.action.tolist() == [[1, 2], [3, 4]]

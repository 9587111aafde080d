import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from gtdella_jax.driver.learn.training import for_actions
from gtdella_jax.uses.bench.studies import driving
from gtdella_jax.uses.control.lspi import with_actions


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
    assert [x.rows for x in gj.summary(model, [1, 11])] == [400, 200]


def only(action, room, reward, task=0):
    """Rows of one action that all end in room 0."""
    rooms = {"obs": np.eye(2)[room], "next_obs": np.eye(2)[0 * room]}
    return dict(
        task=np.full(len(room), task), action=np.full(len(room), action), reward=reward, **rooms
    )


def joined(*parts):
    return gj.from_arrays(
        gamma=0.5, **{x: np.concatenate([part[x] for part in parts]) for x in parts[0]}
    )


def test_an_update_is_a_fit_on_all_the_rows_and_skips_those_that_it_has_had():
    rng, room = np.random.default_rng(0), np.arange(100) % 2
    poor, other, good = (
        only(a, room, r + rng.normal(0, 0.01, 100)) for a, r in ((3, 1), (7, 0), (7, 4))
    )
    gj.save_model(gj.control.fit_policy(joined(poor, other), "identity"), "model.npz")
    model = gj.control.adapt_policy(gj.load_model("model.npz"), joined(good))
    # Action 7 now pays 2 on average, and action 3's old rows must follow it too.
    assert gj.predict(model, 0, [[1, 0, 3], [1, 0, 7]]) == pytest.approx([3, 4], rel=0.1)
    with pytest.warns(gj.TaskWarning, match="200 rows of task '0' are in the model already"):
        assert gj.control.adapt_policy(model, joined(poor, other)) is model
    assert gj.summary(gj.control.adapt_policy(model, joined(good), replace=True))[0].rows == 100
    without = gj.forget(gj.control.adapt_policy(model, corridor([5], rng)), 5)
    assert list(without.memory.tasks) == ["0"]


def test_a_policys_rows_are_in_its_memory_file_and_it_acts_and_updates_without_them():
    rng, room = np.random.default_rng(0), np.arange(100) % 2
    poor, other = (only(a, room, r + rng.normal(0, 0.01, 100)) for a, r in ((3, 1), (7, 0)))
    gj.save_model(gj.control.fit_policy(joined(poor, other), "identity"), "model.npz")
    reward = poor["reward"][50].tobytes()
    assert reward in Path("model.npz.memory").read_bytes()
    assert reward not in Path("model.npz").read_bytes()
    Path("model.npz.memory").unlink()
    model = gj.load_model("model.npz")
    assert gj.control.act(model, 0, np.eye(2)).tolist() == [3, 3]
    model = gj.control.adapt_policy(model, joined(only(7, room, rng.normal(9, 0.01, 100))))
    assert gj.control.act(model, 0, np.eye(2)).tolist() == [7, 7]


def test_a_masked_action_is_never_taken_nor_counted_on():
    def allowed(task, obs):  # no staying in room 1
        return np.column_stack([np.ones(len(obs)), obs[:, 0]])

    logs = corridor([1, 3, 5], np.random.default_rng(0))
    gj.save_model(gj.control.fit_policy(logs, "identity", allowed=allowed), "model.npz")
    model = gj.load_model("model.npz", allowed=allowed)
    assert gj.control.act(model, 1, np.eye(2)).tolist() == [3, 3]
    # It goes back and forth, and so is paid at every other step.
    assert gj.predict(model, 1, [[0, 1, 3]]) == pytest.approx(1 / (1 - 0.5**2), abs=0.02)
    assert gj.control.act(model, 1, np.eye(2), allowed=[False, True]).tolist() == [7, 7]
    assert gj.control.act(model, 1, np.eye(2), allowed=np.eye(8)[[7, 3]]).tolist() == [7, 3]
    for mask, problem in (([0, 0], "none of the logged"), ([1, 1, 1], r"3 columns.*\[3, 7\]")):
        with pytest.raises(gj.SettingError, match=problem):
            gj.control.act(model, 1, np.eye(2), allowed=mask)
    with pytest.raises(gj.SettingError, match="give that function again"):
        gj.control.act(gj.load_model("model.npz"), 1, np.eye(2))


def test_a_lucky_action_that_was_barely_tried_is_not_chosen():
    rng, room = np.random.default_rng(0), np.arange(200) % 2
    usual, tried = (
        only(3, room, rng.normal(1, 1, 200)),
        only(7, np.ones(50, int), rng.normal(2, 1, 50)),
    )
    model = gj.control.fit_policy(
        joined(usual, tried, only(7, np.zeros(2, int), [3, 4])), "identity"
    )
    assert np.diff(gj.predict(model, 0, [[1, 0, 3], [1, 0, 7]])) > 0
    assert gj.control.act(model, 0, np.eye(2)).tolist() == [3, 7]


def test_a_few_lucky_rows_do_not_change_the_librarys_policy_but_many_do():
    rng, room = np.random.default_rng(0), np.arange(200) % 2

    def logs(task, gains, n):
        rewards = [rng.normal(gain, 1, n) for gain in gains]
        return [only(a, room[:n], r, task) for a, r in zip((3, 7), rewards, strict=True)]

    tasks = [part for task in range(12) for part in logs(task, rng.normal([0.5, 0], 0.3), 200)]
    model = gj.control.fit_policy(joined(*tasks), "identity")
    few = [part for task in range(100, 140) for part in logs(task, (0.4, 0.3), 20)]
    model = gj.control.adapt_policy(model, joined(*few, *logs(99, (0, 1), 200)))
    chosen = [gj.control.act(model, task, np.eye(2)).tolist() for task in range(99, 140)]
    assert chosen == [[7, 7]] + [[3, 3]] * 40
    values = (gj.predict(model, task, [[1, 0, 3], [1, 0, 7]]) for task in range(100, 140))
    assert any(np.diff(x) > 0 for x in values)


@pytest.mark.slow
def test_the_commands_value_a_policy_update_it_and_act(run):
    rng = np.random.default_rng(0)
    for name, tasks in (("logs", range(6)), ("more", [1, 11])):
        [chunk] = corridor(tasks, rng)
        columns = (
            np.repeat(chunk.tasks, 200),
            *chunk.rows.obs.T,
            *chunk.rows.next_obs.T,
            chunk.action,
            chunk.rows.reward,
        )
        table = dict(
            zip(
                ("task", "obs_0", "obs_1", "next_obs_0", "next_obs_1", "door", "reward"),
                columns,
                strict=True,
            )
        )
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
    out = run("fit-policy logs.csv --action door --gamma 0.5 --features identity -o p.npz --json")[
        1
    ]
    found = json.loads(out)["value"]["overall"]
    # The best policy is worth 2 in the paying room and 1 in the other. A random one, ½ less.
    assert (found["learned"], found["logged"]) == pytest.approx((1.5, 1), abs=0.1)
    assert 0.3 < found["low"] < 0.5 < found["high"] < 0.7
    found = json.loads(run("update-policy p.npz more.csv --json")[1])["value"]["overall"]
    assert found["learned"] == pytest.approx(1.5, abs=0.1)
    assert found["low"] < 0.5 < found["high"]
    Path("states.csv").write_text("task,obs_0,obs_1\n0,1,0\n11,1,0\n11,,0\n")
    assert [x.split(",")[-1] for x in run("act p.npz states.csv")[1].split()] == [
        "best_action",
        "7",
        "3",
        "",
    ]


@pytest.mark.experiment
@pytest.mark.long
def test_features_trained_for_action_values_can_tell_the_best_action(monkeypatch):
    monkeypatch.setattr("gtdella_jax.core.network.actions._STEPS", 400)
    rng = np.random.default_rng(0)
    x, action = rng.uniform(-1, 1, 2000), rng.choice([-1, 1], 2000)
    logs = gj.from_arrays(
        task=0, obs=x, next_obs=x, action=action, reward=action * np.sin(9 * x), gamma=0
    )
    phi = np.asarray(for_actions(logs, *with_actions(logs), 0)(x[:, None]))
    gain = phi @ np.linalg.lstsq(phi, np.sin(9 * x))[0]
    assert np.std(gain - np.sin(9 * x)) < 0.02


@pytest.mark.slow
def test_a_planner_walks_each_task_to_its_own_goal():
    def step(goal, state, action):  # four rooms in a ring
        after = jnp.roll(state, action.astype(int))
        return after, after[goal], jnp.bool_(False)

    planner, rooms = (
        gj.control.Planner(step, (-1.0, 0.0, 1.0), gj.features.Identity(), 0.5, 1),
        np.eye(4),
    )
    model = planner.fit([0, 1, 3], np.array([0, 1, 3]), np.tile(rooms, (3, 25, 1)), rounds=3)
    model = planner.adapt(model, [2], np.array([2]), np.tile(rooms, (1, 25, 1)))
    assert gj.predict(model, 2, rooms) == pytest.approx([1, 2, 2, 2], abs=0.05)


@pytest.mark.experiment
@pytest.mark.long
def test_held_out_rows_show_no_gain_where_actions_are_only_noise():
    found = []
    for seed in range(10):
        rng, task = np.random.default_rng(seed), np.repeat(range(6), 200)
        rooms = dict(
            zip(("obs", "next_obs"), np.eye(2)[rng.integers(2, size=(2, 1200))], strict=True)
        )
        logs = gj.from_arrays(
            task=task,
            action=rng.integers(2, size=1200),
            reward=rng.normal(size=1200),
            gamma=0.5,
            **rooms,
        )
        found += gj.control.evaluate_policy(logs, "identity").tasks
    assert np.mean([x.low <= 0 <= x.high for x in found]) >= 0.8


def test_logs_without_actions_and_models_of_states_are_refused():
    logs = gj.from_arrays(task=0, obs=np.eye(4), reward=[0] * 4, gamma=0.5)
    with pytest.raises(gj.LogsError, match="needs the logs' action"):
        gj.control.fit_policy(logs)
    with pytest.raises(gj.InputError, match="from fit_policy"):
        gj.control.act(gj.fit(logs, "identity"), 0, np.eye(4))


@pytest.mark.experiment
@pytest.mark.long
def test_a_policy_from_careless_trajectories_has_possible_values_and_balances_the_pole():
    env = pytest.importorskip("gymnasium").make("CartPole-v1")
    rng, rows = np.random.default_rng(0), []
    obs = env.reset(seed=0)[0]
    for step in range(12_000):
        action = rng.integers(2) if rng.random() < 0.6 else int(obs[2] + obs[3] / 2 > 0)
        after, reward, ended, late, _ = env.step(action)
        rows.append((step // 2000, obs, action, reward, after, ended, late))
        obs = env.reset()[0] if ended or late else after
    names = "task", "obs", "action", "reward", "next_obs", "terminated", "truncated"
    rows = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    model = gj.control.fit_policy(gj.from_arrays(**rows, gamma=0.99))
    values = gj.predict(model, rows["task"], np.c_[rows["obs"], rows["action"]])
    assert np.mean(np.abs(values - 50) > 55) < 0.02
    obs = env.reset(seed=1)[0]
    for _ in range(300):
        obs, _, ended, *_ = env.step(gj.control.act(model, 0, [obs])[0])
        assert not ended


@pytest.mark.experiment
@pytest.mark.long
def test_the_model_free_policy_drives_gymnasiums_mountain_car(x64):
    env = pytest.importorskip("gymnasium").make("MountainCar-v0")
    states, actions = driving.draw(jax.random.key(0), 7, 3000)
    slopes = np.r_[np.linspace(*driving.SLOPES, 6), 3]
    old, new = (
        driving.logged(np.arange(7)[x], slopes[x], states[x], actions[x]) for x in np.s_[:6, 6:]
    )
    model = gj.control.adapt_policy(gj.control.fit_policy(old), new)
    obs, ended, steps = env.reset(seed=0)[0], False, 0
    while not ended:
        obs, _, ended, *_ = env.step(gj.control.act(model, 6, [obs])[0] + 1)
        assert (steps := steps + 1) < 130


@pytest.mark.experiment
@pytest.mark.long
def test_control_beats_the_pushing_policy(run):
    assert run("control --train-tasks 8 --test-tasks 6 --train-rows 2000 --budgets 2000")[0] == 0
    table = pd.read_csv("control/results.csv")
    assert list(table) == ["method", "task", "slope", "transitions", "steps"]
    assert table.method.value_counts().to_dict() == {"gtd-ella": 6, "alone": 6, "pooled": 6}
    assert table.query("method == 'gtd-ella'").steps.mean() < 119
    assert Path("control/control.png").stat().st_size

"""Learned features. Tests that need a well trained network are marked as experiments."""

import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax import network as core
from gtdella_jax.core.network import framing
from gtdella_jax.core.network.tape import laid_out
from gtdella_jax.driver.learn.growth import chosen
from gtdella_jax.driver.model.memory import Growth
from gtdella_jax.envs import finite
from tests.reference import assert_trees_close, related_logs, rms, select_rows

GAMMA, STATES = 0.8, np.column_stack([np.arange(24), np.zeros(24)])


def daily(rng, sizes, n, first=0):
    """Rows of tasks whose cost follows the hour too sharply for a grid, beside a useless column."""
    hours = (rng.integers(24, size=(len(sizes), 1)) + np.arange(n)) % 24
    reward = sizes[:, None] * (hours % 6 == 0) + rng.normal(0, 0.3, hours.shape)
    return {
        "task": np.repeat(first + np.arange(len(sizes)), n),
        "obs": np.column_stack([hours.ravel(), rng.normal(size=hours.size)]),
        "reward": reward.ravel(),
        "gamma": GAMMA,
    }


def true_values(size, hours=STATES[:, 0]):
    return size * GAMMA ** (-hours % 6) / (1 - GAMMA**6)


@pytest.fixture
def rows():
    return daily(np.random.default_rng(0), np.linspace(1, 3, 8), 100)


@pytest.fixture
def model(brief, rows):
    return gj.fit(gj.from_arrays(**rows), "network")


def test_errors_that_follow_each_episodes_course_are_not_drift():
    rng, (task, step) = np.random.default_rng(0), np.divmod(np.arange(12 * 500), 500)
    obs, ones = rng.normal(size=(len(task), 1)), np.ones(len(task))
    after = np.where(((step % 200 == 199) | (step == 499))[:, None], 9.0, np.roll(obs, -1, 0))

    @jax.jit
    def found(errors):
        rows = gj.Steps(obs, errors, after, 0.9 * ones, ones, ones > 0), task
        tape = laid_out(*jax.tree.map(jax.numpy.asarray, rows), 12, 6100)
        level, frame = tape.reward[-1], framing.blank([None])
        return framing.drift(tape, tape.reward, level, frame, framing.Hosts()).found

    assert not found(step % 200 / 200)
    assert found(step / 500)


def test_the_seed_decides_the_model_and_the_file_keeps_it_without_any_row(model, rows):
    logs = gj.from_arrays(**rows)
    same, other = (gj.fit(logs, "network", seed=seed) for seed in (0, 1))
    gj.save_model(same, "model.npz")
    expected = gj.interval(model, 3, STATES, of="return")
    assert_array_equal(gj.interval(gj.load_model("model.npz"), 3, STATES, of="return"), expected)
    assert not np.allclose(gj.predict(other, 3, STATES), expected.value)
    with np.load("model.npz") as file:
        numbers = np.concatenate([file[name].ravel() for name in file])
    assert not np.isin(numbers, [rows["reward"], rows["obs"][:, 1]]).any()


def test_the_weights_minimise_the_gtd_objective_under_the_prior(model, rows, x64):
    network, own = model.features, select_rows(rows, rows["task"] == 2)
    network = dataclasses.replace(network, rates=np.zeros(2))
    fitted = gj.fit(gj.from_arrays(**own), network)
    phi, trace, a, b = np.asarray(network(own["obs"])), 0, 0, 0
    for here, there, reward in zip(phi[:-1], phi[1:], own["reward"], strict=False):
        trace = GAMMA * network.trace_decay * trace + here
        a, b = a + np.outer(trace, here - GAMMA * there), b + trace * reward
    metric = np.linalg.inv(phi[:-1].T @ phi[:-1] + np.eye(len(b)))
    code = np.linalg.solve(a.T @ metric @ a + np.eye(len(b)), a.T @ metric @ (b - a @ network.mean))
    sums = core.blend(network, fitted.tasks["2"].state.sums)
    assert_allclose(
        core.solve(network, sums, jax.numpy.asarray(network.mean)).code, code, atol=1e-8
    )
    found = gj.parameters(model)
    assert_allclose(found.mean + found.codes @ found.basis.T + found.residuals, found.theta)


def test_fading_does_not_depend_on_how_rows_are_cut_into_updates(model):
    network = dataclasses.replace(model.features, rates=np.array([0.1, 0.01]))
    start = dataclasses.replace(model, features=network)
    rows = daily(np.random.default_rng(1), np.ones(1), 101, first=50)
    rows = select_rows(rows, np.s_[:-1]) | {"next_obs": rows["obs"][1:]}
    whole, pieces = gj.adapt(start, gj.from_arrays(**rows)), start
    for span in np.s_[:17, 17:18, 18:]:
        pieces = gj.adapt(pieces, gj.from_arrays(**select_rows(rows, span)))
    assert_trees_close(pieces.tasks["50"].state, whole.tasks["50"].state)
    assert whole.tasks["50"].state.sums.rows[0] == pytest.approx(1 / -np.expm1(-0.1), rel=1e-3)
    assert gj.summary(pieces, 50)[0].rows == 100


@pytest.mark.parametrize("n", [2, 9])
def test_tiny_logs_give_the_rewards_level_and_claim_little(brief, rows, n):
    tiny = select_rows(rows, np.s_[:n]) | {"reward": np.ones(n)}
    value, low, high = gj.interval(gj.fit(gj.from_arrays(**tiny), "network"), 0, tiny["obs"][:1])
    assert value == pytest.approx(5, rel=0.1)
    assert high - low > 0.5


def test_forget_says_what_a_network_with_no_memory_still_holds(model):
    gj.save_model(model, "model.npz")
    with pytest.warns(gj.TaskWarning, match="no memory to train.* fit a new model"):
        assert "3" not in gj.forget(gj.load_model("model.npz", memory=False), 3).tasks


@pytest.mark.filterwarnings("always::gtdella_jax.TaskWarning")
def test_the_command_line_trains_evaluates_and_gives_both_intervals(brief, rows, run):
    columns = {"hour": rows["obs"][:, 0], "noise": rows["obs"][:, 1]}
    pd.DataFrame(columns | {name: rows[name] for name in ("task", "reward")}).to_csv("logs.csv")
    fit = f"fit logs.csv --obs hour,noise --gamma {GAMMA} --features network --seed 4 -o model.npz"
    assert json.loads(run(f"{fit} --json")[1])["features"] == "network"
    assert run("predict model.npz logs.csv -o values.csv")[0] == 0
    found = pd.read_csv("values.csv")[["return_low", "low", "value", "high", "return_high"]]
    assert (np.diff(found) > 0).all()
    assert "Features: network" in run("evaluate logs.csv --like model.npz")[1]
    assert run("forget model.npz 3")[0] == 0
    assert sorted(gj.load_model("model.npz").memory.tasks) == list("0124567")


@pytest.mark.parametrize("settings", [{"seed": -1}, {"seed": 0.5}, {"trace_decay": 0.5}])
def test_bad_settings_are_refused(rows, settings):
    with pytest.raises(gj.SettingError, match=next(iter(settings))):
        gj.fit(gj.from_arrays(**rows), "network", **settings)


def test_the_default_trains_nothing_on_few_rows_lone_transitions_or_pure_categories(rows):
    rng = np.random.default_rng(0)
    many = daily(rng, np.ones(8), 400)
    cases = rows, many | {"obs": many["obs"][:, 0]}
    for logs in (*(gj.from_arrays(**x) for x in cases), related_logs(rng, range(8), n=400)):
        assert not isinstance(chosen(logs, Growth(False, 0, 0), None)[0], gj.features.Network)


@pytest.mark.experiment
def test_the_default_learns_what_a_grid_cannot_and_its_intervals_hold():
    rng = np.random.default_rng(0)
    logs, sizes = gj.from_arrays(**daily(rng, rng.uniform(1, 3, 20), 500)), rng.uniform(1, 3, 20)
    model, new = gj.fit(logs), gj.from_arrays(**daily(rng, sizes, 100, first=100))
    assert str(model.features) == "network"
    assert not np.any(model.features.rates)  # the tasks are steady
    adapted, truth = gj.adapt(model, new), np.array([true_values(size) for size in sizes])
    value, low, high = np.swapaxes([gj.interval(adapted, 100 + t, STATES) for t in range(20)], 0, 1)
    assert rms(value - truth) < 0.3 * truth.std(1).mean()
    assert np.mean((low <= truth) & (truth <= high)) > 0.8
    returns = truth + rng.normal(0, 0.3 / np.sqrt(1 - GAMMA**2), truth.shape)
    _, low, high = np.swapaxes(
        [gj.interval(adapted, 100 + t, STATES, of="return") for t in range(20)], 0, 1
    )
    assert 0.8 < np.mean((low <= returns) & (returns <= high)) < 0.98

    paper = gj.fit(logs, model.features, method="paper", k=2)
    found = [gj.predict(gj.adapt(paper, new), 100 + t, STATES) for t in range(20)]
    assert rms(found - truth) < 0.5 * truth.std(1).mean()


def fleet(rng, count):
    """Machines whose wear speeds up until they fail, seen through noisy sensors."""
    lives = rng.integers(130, 300, count)
    left = np.concatenate([np.arange(life, 0, -1) for life in lives])
    wear = np.exp(-left / np.repeat(rng.uniform(35, 55, count), lives))
    sensors = wear[:, None] * [1, -0.7, 0.5, 0.9, 0] + rng.normal(0, 0.08, (len(left), 5))
    age = np.repeat(lives, lives) - left
    return np.repeat(np.arange(count), lives), np.column_stack([age, sensors]), left


@pytest.mark.experiment
@pytest.mark.long
def test_remaining_life_beats_a_linear_regression():
    rng = np.random.default_rng(0)
    (task, obs, left), (_, new_obs, new_left) = fleet(rng, 60), fleet(rng, 40)
    logs = gj.from_arrays(task=task, obs=obs, reward=0 * left + 1, terminated=left == 1, gamma=1)
    found = gj.predict(gj.fit(logs), "new", new_obs, allow_new=True)
    line = np.linalg.lstsq(np.column_stack([obs, 0 * left + 1]), left)[0]
    assert rms(found - new_left) < 0.95 * rms(new_obs @ line[:-1] + line[-1] - new_left)
    assert found[new_left == 5].mean() == pytest.approx(5, abs=3)


@pytest.mark.experiment
@pytest.mark.long
def test_it_evaluates_another_policy_over_categories():
    mdp, words = finite.random_walk(), np.array(list("abcde"))
    path = jax.device_get(finite.sample(jax.random.key(0), mdp, 20_000))
    table = pd.DataFrame({name: getattr(path, name) for name in ("reward", "terminated", "ratio")})
    table = table.assign(task=np.arange(20_000) // 5000, obs=words[path.obs.argmax(1)])
    model = gj.fit(gj.read_logs(table, gamma=1), "network")
    assert_allclose(gj.predict(model, 0, words[:, None]), finite.values(mdp), atol=0.06)

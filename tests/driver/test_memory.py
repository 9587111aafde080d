"""A model whose features go on learning, and the memory that they learn from."""

import os
import shutil
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax.driver.model import memory as memories
from tests.reference import assert_trees_close

pytestmark = pytest.mark.slow

GAMMA, STATES = 0.8, np.random.default_rng(9).normal(size=(20, 2))
MODELS = Path(__file__).parents[1] / "models"


def table(tasks, n, seed=0):
    """Trajectories of x′ = x/2 + noise, with the reward (1 + task/10)·(1 + x₀) and some noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(tasks), n, 2))
    for i in range(1, n):
        x[:, i] = 0.5 * x[:, i - 1] + 0.75**0.5 * x[:, i]
    task, (a, b) = np.repeat(tasks, n), x.reshape(-1, 2).T
    reward = (1 + task / 10) * (1 + a) + rng.normal(0, 0.1, len(a))
    time = np.tile(np.arange(n), len(tasks))
    return pd.DataFrame({"task": task, "time": time, "obs_0": a, "obs_1": b, "reward": reward})


def logs(rows):
    return gj.read_logs(rows, gamma=GAMMA)


def values(model, task=1):
    return gj.predict(model, task, STATES)


@pytest.fixture
def rows():
    return table(range(8), 200)


@pytest.fixture
def model(brief, rows):
    return gj.fit(logs(rows[rows.time < 100]), "network")


@pytest.fixture
def small(rows):
    """The default on too few rows for a network."""
    return gj.fit(logs(rows[rows.time < 100]))


def same_features(first, second):
    return np.array_equal(first.features.head, second.features.head)


def test_only_an_update_that_brings_enough_rows_trains(model, rows):
    assert same_features(gj.update(model, logs(rows[rows.time.between(100, 105)])), model)
    later = logs(rows[rows.time >= 100])
    assert same_features(gj.adapt(model, later), model)
    grown = gj.update(model, later)
    assert not same_features(grown, model)
    # Every row is summed again under the new features, and only once.
    assert_trees_close(grown.tasks["1"].state, gj.fit(logs(rows), grown.features).tasks["1"].state)


def test_a_model_begun_on_a_fixed_map_grows_into_a_network(brief):
    rows = table(range(8), 300)
    model = gj.fit(logs(rows[(rows.task < 2) & (rows.time < 20)]))
    assert not isinstance(model.features, gj.features.Network)
    grown = gj.update(model, logs(rows[(rows.task >= 2) | (rows.time >= 20)]))
    assert isinstance(grown.features, gj.features.Network)
    assert [x.rows for x in gj.summary(grown)] == [299] * 8


def test_a_fixed_default_learns_wider_ranges_and_new_words(rows):
    rows = rows.assign(
        obs_0=rows.obs_0 + 9 * (rows.task > 1), obs_1=np.array([*"aabbccdd"])[rows.task]
    )
    rows = rows[rows.time < 100]
    grown = gj.update(gj.fit(logs(rows[rows.task < 2])), logs(rows[rows.task >= 2]))
    asked = [[9.5, "d"], [8.0, "d"]]
    with warnings.catch_warnings(action="error"):
        found = gj.predict(grown, 7, asked)
    assert_allclose(found, gj.predict(gj.fit(logs(rows)), 7, asked), rtol=0.03)


def test_the_memory_is_bounded_and_the_rows_that_left_it_still_count(brief, rows, monkeypatch):
    monkeypatch.setattr(memories, "capacity", lambda columns: 600)
    monkeypatch.setattr(memories, "TASKS", 6)
    model = gj.fit(logs(rows[rows.time < 100]), "network")
    grown = gj.update(model, logs(rows[rows.time >= 100]))
    assert (len(grown.memory.tasks), grown.memory.size) == (6, 600)
    assert not same_features(grown, model)
    whole = gj.fit(logs(rows), grown.features)
    for task in range(8):
        assert grown.tasks[str(task)].state.sums.rows == pytest.approx(199)
        assert_allclose(values(grown, task), values(whole, task), atol=0.3)


def test_the_memory_is_a_private_file_that_carries_the_training_on(model, rows):
    gj.save_model(model, "model.npz")
    assert stat.S_IMODE(os.stat("model.npz.memory").st_mode) == 0o600
    later = logs(rows[rows.time.between(100, 170)])
    expected = values(gj.update(model, later))
    assert_allclose(values(gj.update(gj.load_model("model.npz"), later)), expected)


@pytest.mark.parametrize("fate", ["missing", "foreign", "cut"])
def test_without_its_memory_a_model_works_and_starts_a_new_one(model, small, rows, fate):
    gj.save_model(model, "model.npz")
    gj.save_model(small, "other.npz")
    whole = Path("model.npz.memory").read_bytes()
    os.remove("model.npz.memory")
    if fate == "foreign":
        shutil.copy("other.npz.memory", "model.npz.memory")
    if fate == "cut":
        Path("model.npz.memory").write_bytes(whole[:5000])
    alone = gj.load_model("model.npz")
    assert alone.memory is None
    assert_array_equal(values(alone), values(model))
    grown = gj.update(alone, logs(rows[rows.time >= 100]))
    assert not same_features(grown, model)
    assert grown.tasks["1"].state.sums.rows == pytest.approx(199)
    gj.save_model(grown, "model.npz")
    assert gj.load_model("model.npz").memory.size == 800


@pytest.mark.parametrize("renames", range(3))
def test_a_save_that_is_killed_leaves_a_matching_pair(small, rows, monkeypatch, renames):
    gj.save_model(small, "model.npz")
    later, replace, left = gj.adapt(small, logs(rows[rows.time >= 100])), os.replace, [renames]

    def dying(*paths):
        if not left[0]:
            raise KeyboardInterrupt
        left[0] -= 1
        replace(*paths)

    for _ in range(2):  # a second kill finds what the first one left
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            with pytest.raises(KeyboardInterrupt):
                gj.save_model(later, "model.npz")
        found, left[0] = gj.load_model("model.npz"), renames
        assert found.memory.size == sum(x.rows for x in gj.summary(found))


def test_saves_at_the_same_time_leave_a_matching_pair(small, rows):
    models = [gj.adapt(small, logs(rows[rows.time.between(100, 110 + i)])) for i in range(4)]

    def save_and_load(model):
        gj.save_model(model, "model.npz")
        found = gj.load_model("model.npz")
        return found.memory.size - sum(x.rows for x in gj.summary(found))

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(save_and_load, 3 * models))


def test_a_file_that_is_not_a_memory_is_kept_and_a_stale_memory_is_not(small, rows):
    Path("model.npz.memory").write_text("my notes")
    with pytest.raises(gj.ModelFileError, match="not a memory"):
        gj.save_model(small, "model.npz")
    assert Path("model.npz.memory").read_text() == "my notes"
    gj.save_model(small, "other.npz")
    gj.save_model(gj.fit(logs(rows), "linear"), "other.npz")
    assert not Path("other.npz.memory").exists()


@pytest.mark.parametrize("kind", ["small", "model"])
def test_a_corrected_row_replaces_the_earlier_one(request, rows, kind):
    model, right = request.getfixturevalue(kind), rows[rows.time < 100].copy()
    at = (right.task == 1) & (right.time == 40)
    right.loc[at, ["obs_0", "reward"]] += 0.5
    with pytest.warns(gj.Notice, match="1 rows of task '1' were corrected"):
        corrected = gj.update(model, logs(right[at]))
    expected = gj.fit(logs(right), model.features)
    assert_trees_close(corrected.tasks["1"].moments, expected.tasks["1"].moments)
    assert_allclose(values(corrected), values(expected), atol=0.02)


def test_a_correction_that_the_memory_cannot_take_is_reported(small, rows):
    gj.save_model(small, "model.npz")
    alone, again = gj.load_model("model.npz", memory=False), rows[:50].assign(reward=9.0)
    with pytest.warns(gj.TaskWarning, match="cannot replace 49 of them.* not applied"):
        assert_array_equal(values(gj.update(alone, logs(again)), 0), values(small, 0))


@pytest.mark.parametrize("features", ["network", None])
def test_forget_leaves_the_model_that_never_had_the_task(brief, rows, features):
    rows = rows[rows.time < 100]
    with warnings.catch_warnings(action="error"):
        forgotten = gj.forget(gj.fit(logs(rows), features), 3)
    assert "3" not in forgotten.memory.tasks
    assert_allclose(values(forgotten), values(gj.fit(logs(rows[rows.task != 3]), features)), 1e-3)


def test_parts_are_joined_with_their_memories_unless_one_has_trained(model):
    first, second = (logs(table([task], 700)) for task in (20, 21))
    joined = gj.join([gj.adapt(model, first), gj.adapt(model, second)])
    assert joined.memory.size == model.memory.size + 2 * 699
    with pytest.raises(gj.InputError, match="update one of them with the other's logs"):
        gj.join([gj.update(model, first), gj.adapt(model, second)])


def test_a_change_is_noticed_across_small_updates():
    rows = table(range(4), 320)
    rows.loc[(rows.task == 1) & (rows.time >= 200), "reward"] *= 3
    model, flagged = gj.fit(logs(rows[rows.time < 200]), "linear"), set()
    for _, day in rows[rows.time >= 200].groupby(rows.time // 8):
        model = gj.update(model, logs(day))
        flagged |= {x.task for x in gj.summary(model) if x.changed}
    assert flagged == {"1"}
    truth = 3.3 * (1 / (1 - GAMMA) + STATES[:, 0] / (1 - GAMMA / 2))
    # With all its rows counting alike, its values would be 0.58 of the truth.
    assert values(model).mean() == pytest.approx(truth.mean(), rel=0.25)


def test_a_released_network_starts_a_memory_and_is_trained_again(brief):
    model, rng = gj.load_model(MODELS / "v3-network.npz"), np.random.default_rng(0)
    first, n, gamma = "t0", model.growth.rows, gj.summary(model)[0].gamma
    new = pd.DataFrame({0: rng.normal(size=n), 1: rng.choice(["eco", "boost"], n)})
    # New tasks whose true values are the old ones', and a word that is new.
    like = np.array(list(model.tasks))[np.arange(n) * len(model.tasks) // n]
    value = gj.predict(model, like, new.to_numpy())
    new.loc[::50, 1], new.columns = "turbo", list(model.columns.names)
    new = new.assign(task=np.char.add("like ", like), reward=value - gamma * np.roll(value, -1))
    grown = gj.update(model, gj.read_logs(new, obs=list(model.columns.names), gamma=gamma))
    assert not same_features(grown, model)
    assert len(grown.features.levels[1]) == 3
    # The old task's rows are nowhere, so its values rest on its sums alone.
    asked = [[-1, "eco"], [0.5, "boost"], [0, "eco"]]
    assert_allclose(gj.predict(grown, first, asked), gj.predict(model, first, asked), atol=0.4)

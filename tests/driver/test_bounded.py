"""No logs give an absurd value, and old rows fade only where tasks drift."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from tests.reference import related_rows, select_rows

GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 9)] * 2), -1).reshape(-1, 2)


def creeping(rng, tasks, n):
    """Each task drifts along its own short line in the unit square, with rewards in [0, 1]."""
    starts, ways = rng.random((2, len(tasks), 1, 2))
    obs = starts + 0.3 * (ways - starts) * np.linspace(0, 1, n)[:, None]
    obs = np.clip(obs + 10 ** rng.uniform(-4, -1.5) * rng.normal(size=obs.shape), 0, 1)
    reward = rng.random((len(tasks), n)) ** 3 * rng.random((len(tasks), 1))
    task = np.repeat(tasks, n)
    return gj.from_arrays(task=task, obs=obs.reshape(-1, 2), reward=reward.ravel(), gamma=0.9)


@pytest.mark.parametrize("seed", range(12))
def test_thin_trajectories_give_values_near_the_range_of_returns_at_every_state(seed):
    rng, features = np.random.default_rng(seed), gj.features.RBF(2, low=(0, 0), high=(1, 1))
    model = gj.fit(creeping(rng, range(rng.integers(1, 9)), 100), features)
    model = gj.update(model, creeping(rng, [0, 20], 25))
    model = gj.adapt(model, creeping(rng, range(30, 36), rng.integers(2, 30)))
    values = np.array([gj.predict(model, task, GRID) for task in model.tasks])
    assert np.abs(values - 5).max() < 15  # returns lie between 0 and 10


def test_a_category_that_is_seen_once_has_an_ordinary_value():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"task": np.arange(600) // 100, "obs": rng.choice(list("NES"), 600)})
    table = table.assign(reward=rng.gamma(2, 25, 600))
    table.loc[[98, 99], "obs"] = "W"  # it is only ever seen to lead to itself
    model = gj.fit(gj.read_logs(table, gamma=0.9))
    values = np.array([gj.predict(model, task, [[x] for x in "NESW"]) for task in range(6)])
    assert 0 < values.min() < values.max() < 10 * table.reward.max()


def drifting(rng, pace, n=500):
    """Rows whose weights walk at this pace, and the weights at each task's end."""
    rows = related_rows(rng, range(20), n=n, noise=0.5)
    walk = pace * rng.normal(size=(20, n, 4)).cumsum(1)
    rows["reward"] += ((rows["obs"] - 0.9 * rows["next_obs"]) * walk.reshape(-1, 4)).sum(1)
    return rows, walk[:, -1]


def test_old_rows_fade_only_under_drift_however_they_are_cut_into_updates():
    steady, _ = drifting(np.random.default_rng(0), 0)
    rows, moved = drifting(np.random.default_rng(0), 0.03)
    base, model = (gj.fit(gj.from_arrays(**x), "identity") for x in (steady, rows))
    assert base.fading == 0 < model.fading
    truth = gj.parameters(base).theta + moved
    plain = gj.parameters(gj.update(base, gj.from_arrays(**rows), retain=0)).theta
    assert np.linalg.norm(gj.parameters(model).theta - truth) < 0.7 * np.linalg.norm(plain - truth)
    assert {line.rows for line in gj.summary(model)} == {500}

    new = select_rows(rows, np.s_[:120]) | {"task": 99}
    whole, pieces = gj.adapt(model, gj.from_arrays(**new)), model
    for span in np.s_[:50, 50:]:
        pieces = gj.adapt(pieces, gj.from_arrays(**select_rows(new, span)))
    assert_allclose(pieces.tasks["99"].moments.sum_a, whole.tasks["99"].moments.sum_a)
    assert_allclose(*(gj.parameters(x, [99]).theta for x in (pieces, whole)), atol=0.02)

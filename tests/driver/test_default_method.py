"""The default estimator through the high-level calls, against LSTD in NumPy and known weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from benchmarks import coverage, families, transfer
from gtdella_jax.driver.model.store import Store
from tests.reference import lstd, related_logs, related_rows, select_rows, true_weights

EYE = np.eye(4)
A, B = EYE[:2]


def fit(rows):
    return gj.fit(rows if isinstance(rows, gj.Logs) else gj.from_arrays(**rows), "identity")


def error(model, tasks):
    return np.linalg.norm(gj.parameters(model, tasks).theta - true_weights(tasks), axis=1).mean()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def model():
    return fit(related_logs(np.random.default_rng(1), range(40), n=200, noise=0.5))


@pytest.mark.parametrize("n", [6, 40, 2000])
def test_one_task_is_lstd(rng, n):
    rows = related_rows(rng, [0], n=n, noise=1.0)
    assert_allclose(gj.predict(fit(rows), 0, EYE), lstd(rows), rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "states", "values"),
    [
        ({"obs": [A, A], "reward": [1, 1], "next_obs": [A, A], "truncated": [0, 1]}, [A], [10]),
        ({"obs": [A, B], "reward": [1, 2], "truncated": [1, 0], "terminated": [0, 1]}, [B], [2]),
        ({"obs": [A, B], "reward": [1, 2], "terminated": [0, 1], "gamma": 0.5}, [A, B], [2, 2]),
        ({"obs": [A], "reward": [3], "terminated": [1]}, [A], [3]),
        ({"obs": [A + B], "reward": [2], "terminated": [1]}, [A + B], [2]),
        ({"obs": [A, A], "reward": [1, 0], "terminated": [1, 1], "ratio": [1.8, 0.2]}, [A], [0.9]),
        ({"obs": [A, B], "reward": [0, 0], "next_obs": [B, A]}, [A, B], [0, 0]),
        (
            {"obs": [A + x * B for x in (1000, 1001, 1002)], "reward": [0, 1, 2]}
            | {"terminated": [1, 1, 1]},
            [A + x * B for x in (1000, 1001, 1002)],
            [0, 1, 2],
        ),
    ],
)
def test_small_logs_with_known_answers(rows, states, values):
    model = fit({"task": 0, "gamma": 0.9, **rows})
    assert_allclose(gj.predict(model, 0, states), values, atol=1e-6)
    assert gj.summary(model)[0].status == gj.Status.RANK_DEFICIENT


def test_the_parts_add_up_and_their_shares_are_reported(model):
    found = gj.parameters(model)
    assert_allclose(found.mean + found.codes @ found.basis.T + found.residuals, found.theta)
    assert found.basis.shape == (4, 1)  # the family's weights lie on a line
    shares = np.array([line.shares for line in gj.summary(model)])
    assert_allclose(shares.sum(1), 1)
    assert shares[:, 2].mean() < 0.02 < shares[:, 1].mean()


def test_units_do_not_matter(rng):
    rows, units = related_rows(rng, range(20), noise=0.5), np.array([1e-4, 1, 30, 1e5])
    scaled = {name: rows[name] * units for name in ("obs", "next_obs")}
    other = fit(rows | scaled | {"reward": rows["reward"] * 1e-6})
    assert_allclose(gj.parameters(other).theta * units * 1e6, gj.parameters(fit(rows)).theta, 1e-5)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_with_ample_rows_even_a_stranger_reaches_its_own_lstd(model, rng, noise):
    rows = related_rows(rng, [50], n=20_000, noise=noise)
    rows["reward"] += (rows["obs"] - 0.9 * rows["next_obs"]) @ [3, -3, 1, 2]
    adapted = gj.adapt(model, gj.from_arrays(**rows))
    assert_allclose(gj.predict(adapted, 50, EYE), lstd(rows), atol=1e-3)
    assert [line.task for line in gj.summary(adapted) if line.poorly_explained] == ["50"]


def test_a_task_may_visit_states_that_the_library_never_saw():
    known = {"task": np.repeat(range(6), 2), "obs": np.tile([A, B], (6, 1)), "gamma": 0.5}
    model = fit(known | {"reward": np.tile([1, 2], 6), "terminated": np.tile([0, 1], 6)})
    new = gj.from_arrays(task="n", obs=EYE[2:], reward=[5, 8], terminated=[0, 1], gamma=0.5)
    for call in (gj.adapt, gj.update):
        assert_allclose(gj.predict(call(model, new), "n", EYE[2:]), [9, 8], rtol=0.02)


def test_sharing_improves_the_training_tasks_themselves(rng):
    rows, tasks = related_rows(rng, range(60), n=20, noise=1.0), range(60)
    alone = [lstd(select_rows(rows, rows["task"] == t)) for t in tasks]
    typical = np.median(np.linalg.norm(alone - true_weights(tasks), axis=1))
    assert error(fit(rows), tasks) < 0.6 * typical


def test_one_task_at_a_time_is_nearly_as_good_as_one_fit(rng):
    rows = related_rows(rng, range(90), n=50, noise=1.0)
    online = fit(select_rows(rows, rows["task"] == 0))
    for task in range(1, 90):
        online = gj.update(online, gj.from_arrays(**select_rows(rows, rows["task"] == task)))
    new = related_logs(rng, range(100, 400), n=8, noise=1.0)
    errors = [error(gj.adapt(model, new), range(100, 400)) for model in (online, fit(rows))]
    assert errors[0] < 1.1 * errors[1]


def test_an_update_reads_no_more_tasks_as_the_library_grows(rng, monkeypatch):
    models = [fit(related_logs(rng, range(count), n=5)) for count in (320, 1280)]
    read, take = [], Store.take
    monkeypatch.setattr(Store, "take", lambda *args: read.extend(args[1]) or take(*args))
    counts = []
    for model in models:
        for task in range(-20, 0):  # enough for each library to advance
            model = gj.update(model, related_logs(rng, [task]))
        counts.append(len(read) - sum(counts))
    assert counts[1] <= 1.5 * counts[0]


@pytest.mark.parametrize("spoil", [lambda r: 1e4 * r, lambda r: -r, lambda r: r + 999 * (r > 2)])
def test_a_few_corrupt_tasks_cost_little(rng, spoil):
    rows = related_rows(rng, range(50), n=200, noise=0.5)
    bad = rows | {"reward": np.where(rows["task"] < 3, spoil(rows["reward"]), rows["reward"])}
    new = related_logs(rng, range(100, 300), n=8, noise=0.5)
    clean, dirty = (error(gj.adapt(fit(x), new), range(100, 300)) for x in (rows, bad))
    assert dirty < 1.15 * clean


def test_forgetting_a_task_is_like_never_having_seen_it(rng):
    rows = related_rows(rng, range(8), n=100)
    rows["reward"][rows["task"] >= 5] += 3 * rows["obs"][rows["task"] >= 5, 0]
    forgotten = gj.forget(fit(rows), [5, 6, 7])
    never = fit(select_rows(rows, rows["task"] < 5))
    assert list(forgotten.tasks) == list(never.tasks)
    newcomers = [gj.predict(m, "new", EYE, allow_new=True) for m in (forgotten, never)]
    assert_allclose(*newcomers, atol=0.01)
    with pytest.raises(gj.TaskError, match="no task '5'"):
        gj.forget(forgotten, 5)
    with pytest.raises(gj.TaskError, match="no task; fit a new model"):
        gj.forget(forgotten, range(5))


def test_a_revisit_can_discount_older_rows():
    def visit(reward):
        return gj.from_arrays(task=0, obs=[A] * 9, reward=[reward] * 9, terminated=[1] * 9, gamma=0)

    first = fit(visit(0))
    values = [gj.predict(gj.update(first, visit(6), retain=r), 0, [A])[0] for r in (1, 0.5, 0)]
    assert_allclose(values, [3, 4, 6])
    with pytest.raises(gj.SettingError, match="retain must be"):
        gj.update(first, visit(6), retain=2)


def test_adapted_rows_join_the_library_only_at_their_tasks_next_update(model, rng):
    drifted = related_rows(rng, [1], n=500)
    adapted = gj.adapt(model, gj.from_arrays(**drifted | {"reward": drifted["reward"] + 1}))
    more = related_logs(rng, [60])
    assert_array_equal(*(gj.predict(gj.update(m, more), 0, EYE) for m in (model, adapted)))


def test_a_task_with_no_rows_gets_the_mean_only_on_request(model):
    truth = true_weights(range(40))
    value, low, high = gj.interval(model, "new", EYE, allow_new=True)
    assert_allclose(value, truth.mean(0), atol=0.03)
    assert ((low <= truth) & (truth <= high)).mean() > 0.85
    with pytest.raises(gj.TaskError, match="no task 'new'"):
        gj.predict(model, "new", EYE)


def test_one_tasks_interval_is_the_textbook_one_for_a_mean(rng):
    rewards = rng.normal(3, 2, 400)
    rows = {"task": 0, "obs": [A] * 400, "reward": rewards, "terminated": [1] * 400, "gamma": 0}
    value, low, high = gj.average_value(fit(rows), 0, level=0.95)
    assert_allclose([value, high - low], [rewards.mean(), 2 * 1.96 * rewards.std() / 20], 0.03)
    with pytest.raises(gj.SettingError, match="level must be"):
        gj.interval(fit(rows), 0, EYE, level=90)


def test_a_lone_task_with_no_rows_to_spare_does_not_claim_to_be_sure():
    _, low, high = gj.interval(
        fit({"task": 0, "obs": [A], "reward": [3], "terminated": [1], "gamma": 0}), 0, [A]
    )
    assert low == 0 < 6 < high


@pytest.mark.experiment
@pytest.mark.long
@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize("family", [families.graded, families.unrelated, families.machines])
def test_90_percent_intervals_cover(family, walk):
    scenario = families.Scenario(family, walk=walk)
    shares = [coverage.coverage(scenario, seed, (100, 400))[:, 0] for seed in range(4)]
    assert 0.85 < np.mean(shares) < 0.95


@pytest.mark.experiment
@pytest.mark.parametrize(
    ("name", "bar"), [("sparse", 0.7), ("unrelated", 1.1), ("alike", 1.15), ("all short", 0.8)]
)
def test_it_holds_its_own_against_tuned_baselines(rng, name, bar):
    family, logs, new = families.SCENARIOS[name].set_up(rng)
    rows = family.draw(rng, new, 100, walk=False)
    ours = transfer.adapted_error(fit(logs), family, new, rows)
    assert ours < bar * min(transfer.baseline_errors(family, logs, new, rows))


def test_tasks_with_no_ending_yet_or_unlucky_ones_keep_the_librarys_value():
    """Each step ends with a chance of 0.1, and an ending pays 1 with a chance of 0.8."""
    rng = np.random.default_rng(0)

    def logs(tasks, rows):
        obs = np.eye(4)[rng.integers(4, size=(2, len(tasks) * rows))]
        ended, paid = rng.random((2, len(obs[0]))) < [[0.1], [0.8]]
        columns = {"obs": obs[0], "next_obs": obs[1], "reward": ended & paid, "terminated": ended}
        return gj.from_arrays(task=np.repeat(tasks, rows), gamma=1, **columns)

    new = logs(range(30, 230), 25)
    assert sum(not task.endings for task in new.census.tasks.values()) > 5
    model = gj.adapt(gj.fit(logs(range(30), 1000), "identity"), new)
    errors = np.abs(gj.parameters(model).theta - 0.8).max(1)
    assert errors[30:][[not task.endings for task in new.census.tasks.values()]].max() < 0.03
    assert np.quantile(errors, 0.98) < 0.2

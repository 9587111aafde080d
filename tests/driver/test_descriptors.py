"""Descriptors and suggestions, on tasks whose weights are linear in sin(id)."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax.core.learners.method import Estimate
from gtdella_jax.driver.model.descriptors import Descriptors, Scale
from tests.reference import related_logs, related_rows, true_weights

EYE, OLD, NEW = np.eye(4), range(30), range(100, 120)


def table(tasks):
    noise = np.random.default_rng(len(tasks)).normal(size=len(tasks))
    return pd.DataFrame({"size": np.sin(tasks), "noise": noise}, tasks)


def logs(tasks=OLD, n=200, seed=0):
    return related_logs(np.random.default_rng(seed), tasks, n=n, noise=0.5)


def error(model, tasks=NEW, **options):
    found = [gj.predict(model, task, EYE, **options) for task in tasks]
    return np.sqrt(np.mean((found - true_weights(tasks)) ** 2))


@pytest.fixture(scope="module")
def plain():
    return gj.fit(logs(), "identity")


@pytest.fixture(scope="module")
def model():
    return gj.describe(gj.fit(logs(), "identity", descriptors=table(OLD)), table(NEW))


def test_tasks_with_no_rows_get_values_and_intervals_and_keep_them_in_the_file(plain, model):
    assert [scale.name for scale in model.descriptors.scales] == ["size"]
    assert error(model) < 0.1 * error(plain, allow_new=True)
    gj.save_model(model, "model.npz")
    loaded = gj.load_model("model.npz")
    _, low, high = np.swapaxes([gj.interval(loaded, task, EYE) for task in NEW], 0, 1)
    assert ((low <= true_weights(NEW)) & (true_weights(NEW) <= high)).mean() > 0.85
    _, wide_low, wide_high = gj.interval(plain, "new", EYE, allow_new=True)
    assert (high - low).mean() < 0.4 * (wide_high - wide_low).mean()
    assert_array_equal(gj.predict(loaded, 100, EYE), gj.predict(model, 100, EYE))
    assert "100" not in gj.forget(model, 100).descriptors.table


def test_they_help_with_few_rows_and_give_way_to_many(plain, model):
    few = logs(NEW, n=3, seed=1)
    assert error(gj.adapt(model, few)) < 0.6 * error(gj.adapt(plain, few))
    misled = gj.describe(model, {100: {"size": -np.sin(100)}})
    assert error(gj.update(misled, logs([100], n=2000, seed=1)), [100]) < 0.03


def test_noise_changes_nothing_and_words_and_blanks_work(plain):
    noisy = gj.describe(plain, table(OLD)[["noise"]])
    assert_allclose(gj.parameters(noisy).theta, gj.parameters(plain).theta)
    words = {t: {"kind": "High" if np.sin(t) > 0 else "low"} for t in [*OLD, *NEW]}
    described = gj.describe(plain, words | {3: {"kind": None}, "blank": {"kind": np.nan}})
    assert error(described) < 0.6 * error(plain, allow_new=True)
    assert_allclose(
        gj.interval(described, "blank", EYE), gj.interval(plain, "x", EYE, allow_new=True)
    )
    with pytest.raises(gj.InputError, match="mixes numbers and words"):
        gj.describe(described, {0: {"kind": 2}})
    with pytest.raises(gj.InputError, match="none of the logs' tasks"):
        gj.fit(logs(), "identity", descriptors={"other": {"size": 1}})


def test_narrowing_is_bayes_rule_under_the_narrower_prior():
    arrays = {
        "effects": np.array([[2.0]]),
        "axes": np.eye(1),
        "left": np.array([0.25]),
    }
    known = Descriptors({"a": {"x": 1.0}}, [Scale("x", [])], [[0]], 1, arrays)

    def normal(mean, variance, stacked=()):
        return Estimate(
            np.full((*stacked, 1), mean), 0, np.full((*stacked, 1, 1), variance), 0, 0, 0, 0
        )

    # One observation of 5 with a variance of 1, under N(2, 4) and then under N(2, 1).
    found = known.narrowed(["a"], normal(4.4, 0.8, (1,)), normal(0.0, 4.0))
    assert (found.theta.item(), found.covariance.item()) == pytest.approx((3.5, 0.5))


def test_the_papers_method_couples_a_dictionary_for_them(plain):
    model = gj.fit(logs(), "identity", method="paper", k=2, descriptors=table(OLD)[["size"]])
    model = gj.update(gj.describe(model, table(NEW)[["size"]]), logs([0], seed=2))
    assert error(model) < 0.15 * error(plain, allow_new=True)


def test_suggestions_put_unsure_and_unlike_tasks_first_and_spread_out(plain, model):
    odd = related_rows(np.random.default_rng(1), [50, 51], n=400)
    odd["reward"] = (odd["obs"] - 0.9 * odd["next_obs"]) @ [9, -9, 9, 0]
    glimpsed = gj.adapt(gj.adapt(plain, gj.from_arrays(**odd)), logs([60], n=1))
    first, *rest = gj.suggest(glimpsed, n=3)
    assert first.task in ("50", "51")
    assert "no well-logged task is like it" in first.reason
    assert rest[0].score < first.score / 5  # its twin now adds little
    assert "60" in [line.task for line in rest]
    assert gj.suggest(model, {"far": {"size": 3}, "near": {"size": 0.1}})[0].task == "far"


def test_the_commands_take_columns_or_a_table(run):
    rows = related_rows(np.random.default_rng(0), OLD, n=100)
    columns = {f"{name}_{j}": rows[name][:, j] for name in ("obs", "next_obs") for j in range(4)}
    frame = pd.DataFrame(columns | {x: rows[x] for x in ("task", "reward")})
    frame.assign(size=np.sin(frame.task)).to_csv("logs.csv", index=False)
    table(NEW).rename_axis("task").to_csv("planned.csv")
    fit = "fit logs.csv --gamma 0.9 --features identity -o m.npz --descriptors"
    assert "must be the same in all" in run(f"{fit} reward")[2]
    assert "Descriptors in use: size" in run(f"{fit} size")[1]
    assert run("describe m.npz planned.csv")[0] == 0
    assert error(gj.load_model("m.npz")) < 0.05
    assert len(json.loads(run("suggest m.npz 100 101 3 -n 2 --json")[1])["suggestions"]) == 2

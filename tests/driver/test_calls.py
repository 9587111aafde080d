"""What every method promises."""

import copy
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax.features import Identity
from tests.reference import (
    assert_trees_close,
    related_logs,
    related_rows,
    select_rows,
    true_weights,
)

EYE = np.eye(4)
SETTINGS = {"shrinkage": {}, "paper": {"k": 2}, "batch": {"k": 2}}


@pytest.fixture(params=SETTINGS)
def fit(request):
    settings = {"method": request.param, **SETTINGS[request.param]}
    return lambda logs, features="identity": gj.fit(logs, features, **settings)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def model(fit, rng):
    return fit(related_logs(rng, range(8)))


def test_a_new_task_is_learned_from_fewer_rows_than_features(model, rng):
    [truth], known = true_weights([20]), true_weights(range(8))
    adapted = gj.adapt(model, related_logs(rng, [20], n=3, noise=0))
    values = gj.predict(adapted, "20", EYE)
    assert type(values) is np.ndarray
    assert values.dtype == np.float64
    if model.method.name == "shrinkage":  # it cannot tell from three rows that they are exact
        new = range(20, 220)
        found = gj.parameters(gj.adapt(model, related_logs(rng, new, n=3, noise=0)), new).theta
        ours, means = (
            np.linalg.norm(x - true_weights(new), axis=1) for x in (found, known.mean(0))
        )
        assert np.median(ours) < 0.7 * np.median(means)
    else:
        assert_allclose(values, truth, atol=0.1)


def test_a_models_arrays_are_a_pytree_with_a_row_for_each_id(model, rng, x64):
    values = jax.jit(lambda m, obs: m.features(obs) @ m.arrays.tasks.estimate.theta.T)
    expected = np.transpose([gj.predict(model, task, EYE) for task in model.tasks])
    assert_allclose(values(model, EYE), expected)
    copy, more = jax.tree.map(np.copy, model), related_logs(rng, [1, 20])
    assert_trees_close(*(gj.update(x, more).arrays for x in (copy, model)), 0)


def test_adapt_leaves_the_library_and_the_other_tasks(model, rng):
    adapted = gj.adapt(model, related_logs(rng, [1, 20]))
    assert_trees_close(adapted.library, model.library, 0)
    assert_array_equal(gj.predict(adapted, 0, EYE), gj.predict(model, 0, EYE))
    assert np.shares_memory(*(m.tasks["0"].moments.sum_a for m in (adapted, model)))


def test_no_call_changes_its_arguments_or_jax(model, rng):
    before = gj.parameters(model).theta
    rows = related_rows(rng, [1, 20])
    saved = copy.deepcopy(rows)
    gj.update(model, gj.from_arrays(**rows))
    assert_trees_close(rows, saved, 0)
    assert_array_equal(gj.parameters(model).theta, before)
    assert not jax.config.jax_enable_x64
    with pytest.raises(ValueError, match="read-only"):
        model.tasks["0"].moments.sum_b[0] = 1


def test_a_model_can_be_sent_to_another_process(model):
    assert_array_equal(
        gj.predict(pickle.loads(pickle.dumps(model)), 1, EYE), gj.predict(model, 1, EYE)
    )


def test_moments_do_not_depend_on_chunks_or_visits(fit, rng, monkeypatch):
    rows = related_rows(rng, [0, 1], n=100)
    whole = fit(gj.from_arrays(**rows))
    monkeypatch.setattr("gtdella_jax.driver.logs.pairing.CHUNK_ROWS", 37)
    early, late = (gj.from_arrays(**select_rows(rows, span)) for span in np.s_[:3, 3:])
    parts = gj.update(fit(early), late)
    assert list(parts.tasks) == ["0", "1"]
    assert_trees_close(*([task.moments for task in m.tasks.values()] for m in (parts, whole)))


def test_a_task_that_overflows_is_left_out_and_spoils_nothing(fit, rng):
    rows = related_rows(rng, range(8))
    clean = fit(gj.from_arrays(**select_rows(rows, rows["task"] != 3)))
    rows["reward"][rows["task"] == 3] *= 1e200
    with pytest.warns(gj.TaskWarning, match="task '3'"):
        model = fit(gj.from_arrays(**rows))
    assert_allclose(gj.parameters(model).theta, gj.parameters(clean).theta)
    assert gj.summary(model)[3].status.failed
    with pytest.raises(gj.TaskError, match="overflowed"):
        gj.predict(model, 3, EYE)
    assert np.isfinite(gj.predict(gj.update(model, related_logs(rng, [3])), 3, EYE)).all()


@pytest.mark.parametrize("call", [gj.update, gj.adapt])
def test_a_failed_revisit_keeps_what_the_task_had(model, rng, call):
    rows = related_rows(rng, [2])
    with pytest.warns(gj.TaskWarning):
        after = call(model, gj.from_arrays(**{**rows, "obs": rows["obs"] * 1e200}))
    assert_array_equal(gj.predict(after, 2, EYE), gj.predict(model, 2, EYE))


def test_lengths_33_to_64_share_their_compilations(fit, rng):
    traces = []

    class Counted(Identity):
        def __call__(self, obs):
            traces.append(obs.shape)
            return obs

    model = fit(related_logs(rng, [0], n=33), Counted())
    first = len(traces)
    for n in (34, 47, 64):
        model = gj.update(model, related_logs(rng, range(n, n + 3), n=n))
    assert len(traces) == first > 0


def test_tasks_keep_their_own_gamma(fit):
    obs = EYE[[0] * 100]
    rows = {"task": ["a", "b"] * 50, "obs": obs, "reward": [1] * 100, "next_obs": obs}
    model = fit(gj.from_arrays(**rows, gamma={"a": 0.5, "b": 0.9}))
    assert_allclose([line.mean_value for line in gj.summary(model)], [2, 10], rtol=0.01)
    with pytest.raises(gj.LogsError, match=r"task 'b' has gamma 0\.9"):
        gj.adapt(model, gj.from_arrays(**rows, gamma=0.5))


def test_gamma_1_needs_an_ending_somewhere(fit):
    chain = {"obs": EYE[:2], "reward": [1, 2], "next_obs": EYE[1:3], "gamma": 1}
    endless = gj.from_arrays(task="b", **chain)
    with pytest.raises(gj.LogsError, match="no episode ever terminates"):
        fit(endless)
    model = fit(gj.from_arrays(task="a", terminated=[0, 1], **chain))
    assert_allclose(gj.predict(gj.adapt(model, endless), "b", EYE[:2]), [3, 2], rtol=0.01)


def test_predict_takes_a_tables_columns_by_name_and_any_number_of_rows(fit, rng):
    model = fit(gj.from_arrays(**related_rows(rng, [0]), obs_names="abcd"))
    obs, theta = rng.normal(size=(9000, 4)), gj.parameters(model).theta[0]
    assert_allclose(
        gj.predict(model, 0, pd.DataFrame(obs[:, ::-1], columns=list("dcba"))), obs @ theta
    )
    with pytest.raises(gj.LogsError, match="no column 'd'"):
        gj.predict(model, 0, pd.DataFrame(obs, columns=list("xcba")))
    assert gj.predict(model, 0, obs[:0]).shape == (0,)
    with pytest.raises(gj.LogsError, match="the logs observe"):
        gj.update(model, gj.from_arrays(**related_rows(rng, [0]), obs_names="bacd"))


def test_misuse_is_named(model, rng):
    with pytest.raises(gj.TaskError, match="no task '07'; did you mean"):
        gj.predict(model, "07", EYE)
    with pytest.raises(gj.LogsError, match=r"shape \[n, 4\]"):
        gj.predict(model, 0, np.ones(4))
    with pytest.raises(gj.LogsError, match="must be finite"):
        gj.predict(model, 0, EYE + np.inf)
    with pytest.raises(gj.LogsError, match="3 observation columns"):
        gj.update(model, related_logs(rng, [0], d=3))
    with pytest.raises(gj.InputError, match="expected a model"):
        gj.update(related_logs(rng, [0]), model)
    with pytest.raises(gj.LogsError, match="expected logs"):
        gj.fit("logs.csv")


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
def test_a_task_in_each_row_gives_what_a_call_for_each_does(method):
    rng = np.random.default_rng(0)
    model = gj.fit(related_logs(rng, range(5)), "identity", method=method)
    tasks, obs = rng.integers(5 + model.has_prior, size=9000), rng.normal(size=(9000, 4))
    for call in (gj.predict, gj.interval)[: 1 + model.has_prior]:
        found = np.array(call(model, tasks, obs, allow_new=model.has_prior))
        for task in np.unique(tasks):
            expected = call(model, task, obs[tasks == task], allow_new=model.has_prior)
            np.testing.assert_allclose(found[..., tasks == task], expected)
    with pytest.raises(gj.TaskError, match="no task 'x'"):
        gj.predict(model, [0, "x"], obs[:2])
    with pytest.raises(gj.LogsError, match="one for each row"):
        gj.predict(model, [0, 1], obs)

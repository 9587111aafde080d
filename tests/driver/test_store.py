"""The task store, and what is stored when."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax.driver.model.stack import Stack
from tests.reference import related_logs, related_rows, select_rows

EYE = np.eye(4)


def test_a_stack_acts_like_an_array_keeps_its_versions_and_pins_little():
    rng = np.random.default_rng(0)
    versions = [(Stack.empty(np.zeros(2)).longer(40), np.zeros((40, 2)))]
    for _ in range(200):
        stack, array = versions[-1]
        rows = rng.choice(40, rng.integers(30), replace=False)
        values, array = rng.normal(size=(len(rows), 2)), array.copy()
        array[rows] = 0 if (clear := rng.random() < 0.2) else values
        versions.append((stack.put(rows, None if clear else values), array))
    for stack, array in versions:
        assert_array_equal(stack.take(np.r_[np.arange(40), -1]), np.vstack([array, [0, 0]]))
        assert_array_equal(stack.row(7), array[7])
        assert sum(map(len, stack.blocks.values())) <= 2 * stack.written.sum()


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
def test_reading_a_saved_model_never_runs_the_task_step(method, monkeypatch):
    model = gj.fit(related_logs(np.random.default_rng(0), range(8)), "identity", method=method)
    gj.save_model(model, "model.npz")
    monkeypatch.setattr("gtdella_jax.driver.runtime.compute.Compute.over_tasks", None)
    loaded = gj.load_model("model.npz")
    assert_array_equal(gj.predict(loaded, 3, EYE), gj.parameters(model).theta[3])
    assert len(gj.summary(loaded)) == 8
    if method == "shrinkage":
        assert np.isfinite(gj.interval(loaded, "new", EYE, allow_new=True)).all()


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
def test_every_task_of_a_large_library_gains_within_a_few_updates(method):
    rng = np.random.default_rng(0)
    first = model = gj.fit(related_logs(rng, range(600), n=8), "identity", method=method)
    waited = False
    for task in range(600, 614):
        model = gj.update(model, related_logs(rng, [task]))
        found = gj.parameters(model)
        waited |= model.tasks.columns.lag.any()
        assert_allclose(found.theta, found.mean + found.codes @ found.basis.T + found.residuals)
        assert_allclose(gj.predict(model, 599, EYE), found.theta[599])
    assert waited
    before, after = (
        m.tasks.take(np.arange(600), "estimate").estimate.theta for m in (first, model)
    )
    assert (before != after).any(1).all()


def test_fit_reads_the_logs_twice():
    rows, reads = related_rows(np.random.default_rng(0), range(4)), []

    def source():
        reads.append(1)
        return (select_rows(rows, span) for span in np.s_[:50, 50:])

    logs = gj.from_chunks(source)
    assert len(reads) == 1
    gj.fit(logs, "rbf:2x2x1x1")
    assert len(reads) == 3
    gj.fit(logs, "rbf:2x2x1x1", method="paper")
    assert len(reads) == 4


def test_rows_keep_their_time_and_a_task_knows_its_last():
    logs = gj.from_arrays(task=0, obs=EYE, reward=[1] * 4, time=[13, 10, 11, 12], gamma=0.5)
    assert next(iter(logs)).rows.time.tolist() == [10, 11, 12]
    assert gj.fit(logs, "identity").clocks["0"].last["time"] == 13


def test_decay_is_a_weight_on_each_row(x64):
    rng = np.random.default_rng(0)
    ratio, phi = rng.random(9), rng.normal(size=(9, 2))
    parts = (gj.td.transitions(phi[x], 1.0, phi[x], 0.5, ratio=ratio[x]) for x in np.s_[:5, 5:])
    old, new = map(jax.jit(gj.td.moments), parts)
    found, weights = gj.td.merge(gj.td.decay(old, 0.3), new), np.repeat([0.3, 1], [5, 4]) * ratio
    assert_allclose(found.sum_b, weights @ phi)
    assert_allclose(found.effective_rows, weights.sum() ** 2 / (weights @ weights))

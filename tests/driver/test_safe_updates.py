"""Repeated logs, updates at the same time, and runs that are cut short."""

import threading
from pathlib import Path

import numpy as np
import pytest

import gtdella_jax as gj
from tests.reference import assert_trees_close, related_logs, related_rows, select_rows

ROWS = related_rows(np.random.default_rng(0), [0], n=200)


def span(start, stop):
    return gj.from_arrays(**select_rows(ROWS, np.s_[start:stop]))


@pytest.mark.parametrize("chunk", [7, 1000])
@pytest.mark.parametrize(("start", "stop"), [(50, 100), (50, 200), (0, 200)])
def test_rows_that_were_fed_before_are_skipped(start, stop, chunk, monkeypatch):
    gj.save_model(gj.fit(span(50, 100), "identity"), "model.npz")
    monkeypatch.setattr("gtdella_jax.driver.logs.pairing.CHUNK_ROWS", chunk)
    with pytest.warns(gj.TaskWarning, match="50 rows of task '0' are in the model already"):
        model = gj.update(gj.load_model("model.npz"), span(start, stop))
    assert_trees_close(
        model.tasks["0"].moments, gj.fit(span(start, stop), "identity").tasks["0"].moments
    )


def test_overlaps_are_skipped_a_doubtful_repeat_is_counted_and_any_can_be_forced():
    model = gj.fit(span(20, 100), "identity")
    for new, total in [((60, 200), 180), ((20, 99), 80), ((0, 50), 100)]:
        with pytest.warns(gj.TaskWarning, match="were skipped"):
            assert gj.summary(gj.update(model, span(*new)))[0].rows == total
    with pytest.warns(gj.TaskWarning, match="counted again"):
        assert gj.summary(gj.adapt(gj.fit(span(0, 3), "identity"), span(0, 3)))[0].rows == 6
    assert gj.summary(gj.update(model, span(0, 100), allow_repeats=True))[0].rows == 180
    assert gj.summary(gj.update(model, span(0, 100), retain=0))[0].rows == 100


@pytest.mark.parametrize("change", [{"ratio": np.full(200, 0.5)}, {"next_obs": -ROWS["next_obs"]}])
def test_the_same_states_and_rewards_with_other_ratios_or_successors_are_new_rows(change):
    model = gj.update(gj.fit(span(0, 200), "identity"), gj.from_arrays(**ROWS | change))
    assert gj.summary(model)[0].rows == 400


def test_the_same_values_in_another_order_are_new_rows():
    def coins(rewards):
        return gj.from_arrays(
            task=0, obs=np.eye(4)[[0] * 20], reward=rewards, terminated=[1] * 20, gamma=0
        )

    model = gj.update(gj.fit(coins([0, 1] * 10), "identity"), coins([1, 0] * 10))
    assert gj.summary(model)[0].rows == 40


def test_two_updates_at_once_keep_both():
    rng = np.random.default_rng(0)
    gj.save_model(gj.fit(related_logs(rng, [0]), "identity"), "model.npz")
    mine, theirs = related_logs(rng, [1]), related_logs(rng, [2])
    other = threading.Thread(
        target=gj.change_model, args=("model.npz", lambda m: gj.update(m, theirs))
    )

    def slowly(model):
        other.start()
        other.join(1)
        return gj.update(model, mine)

    gj.change_model("model.npz", slowly)
    other.join()
    assert list(gj.load_model("model.npz").tasks) == ["0", "1", "2"]


class Killed(gj.Checkpoints):
    """Stops the run after so many steps."""

    def __init__(self, steps):
        super().__init__("resume", every=0)
        self.left, self.steps = steps, 0

    def reached(self, done, state):
        super().reached(done, state)
        self.steps += 1
        if self.steps == self.left:
            raise KeyboardInterrupt


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
@pytest.mark.slow
def test_a_run_killed_at_any_step_resumes_with_the_same_result(method, monkeypatch):
    monkeypatch.setattr("gtdella_jax.driver.logs.pairing.CHUNK_ROWS", 1000)
    logs, other = (related_logs(np.random.default_rng(seed), range(70)) for seed in (0, 1))

    def fit(logs, steps=None):
        with Killed(steps) as monitor:
            model = gj.fit(logs, "identity", method=method, monitor=monitor)
        return (model.library, dict(model.tasks)), monitor.steps

    expected, total = fit(logs)
    for steps in range(1, total + 1):
        with pytest.raises(KeyboardInterrupt):
            fit(logs, steps)
        found, remaining = fit(logs)
        assert remaining == total - steps
        assert_trees_close(found, expected, 0)
        assert not Path("resume").exists()
    with pytest.raises(KeyboardInterrupt):
        fit(logs, 2)
    assert fit(other)[1] == total

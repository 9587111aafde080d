import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from tests.reference import transitions

GOOD = {"task": ["a", "b", "a"], "obs": [0, 1, 2], "reward": [3, 4, 5], "next_obs": [2, 9, 7]}


def only_chunk(**changes):
    [chunk] = gj.from_arrays(**{**GOOD, "gamma": 0.5, **changes})
    return chunk


@pytest.mark.parametrize(
    ("task", "ids"),
    [
        ([7, "7", "007"], ["7", "007"]),
        (np.array([10, 9, 10]), ["10", "9"]),
        (np.array([2.0, 2.5, 2.0]), ["2", "2.5"]),
        (np.array([b"x", b"y", b"x"]), ["x", "y"]),
        (pd.Series(["z", "NA", "z"], dtype="category"), ["z", "NA"]),
        ("all", ["all"]),
    ],
)
def test_ids_are_text_in_order_of_arrival(task, ids):
    assert only_chunk(task=task).tasks == ids


def test_interleaved_rows_are_grouped_and_keep_their_order():
    chunk = only_chunk()
    assert chunk.counts.tolist() == [2, 1]
    assert chunk.rows.reward.tolist() == [3, 5, 4]
    assert chunk.rows.follows.tolist() == [False, True, False]


@pytest.mark.parametrize("gamma", [{"a": 0.5, "b": 0.25, "c": 1}, [0.5, 0.25, 0.5]])
def test_each_task_has_its_own_gamma_and_only_termination_zeroes_it(gamma):
    chunk = only_chunk(gamma=gamma, terminated=[0, 0, 1], truncated=[0, 1, 0])
    assert chunk.rows.discount.tolist() == [0.5, 0, 0.25]


@pytest.mark.parametrize("cut", [{"truncated": [0, 1, 0, 0]}, {"episode": [5, 5, 6, 6]}])
def test_a_successor_never_comes_from_another_episode(cut):
    logs = gj.from_arrays(
        task=0, obs=[0, 1, 2, 3], reward=[4, 5, 6, 7], terminated=[0, 0, 0, 1], gamma=0.5, **cut
    )
    [chunk] = logs
    assert chunk.rows.reward.tolist() == [4, 6, 7]
    assert chunk.rows.next_obs[:2, 0].tolist() == [1, 3]
    assert logs.dropped == {"no successor": 1}


def test_logs_are_a_copy_and_a_terminal_successor_may_be_missing():
    obs, next_obs = np.zeros((3, 1)), np.array([[1], [np.nan], [1]])
    chunk = only_chunk(obs=obs, next_obs=next_obs, terminated=[0, 1, 0])
    obs += 1
    assert not chunk.rows.obs.any()
    assert np.isfinite(chunk.rows.next_obs).all()
    assert np.isnan(next_obs[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [1, np.inf, 1]}, "row 1, task 'b': reward is inf"),
        ({"obs": [0, 1, np.inf]}, "row 2, task 'a': obs column 0 is inf"),
        ({"next_obs": [1, np.inf, 3]}, "row 1.*next_obs"),
        ({"reward": [1, 2]}, r"reward has shape \(2,\), but obs has 3 rows"),
        ({"reward": ["x", 1, 1]}, "reward must be an array of real numbers"),
        ({"reward": [1j, 1, 1]}, "complex"),
        ({"next_obs": np.ones((3, 2))}, "next_obs has shape"),
        ({"obs": np.ones((3, 1, 1))}, r"shape \[rows, columns\]"),
        ({"obs": []}, "obs is empty"),
        ({"task": ["a", None, "a"]}, "row 1: task is missing"),
        ({"task": np.array([1, 1, np.nan])}, "row 2: task is missing"),
        ({"terminated": [0, 2, 0]}, "true or false"),
        ({"ratio": [1, -1, 1]}, "cannot be negative"),
        ({"behaviour": [1, 0, 1], "target": [1, 1, 1]}, "row 1.*must be positive"),
        ({"behaviour": [1, 1, 1]}, "give both"),
        ({"time": [5, 5, 5]}, "row 2, task 'a': its time repeats"),
        ({"action": [1]}, "action has shape"),
        ({"gamma": 1.5}, "between 0 and 1"),
        ({"gamma": None}, "between 0 and 1"),
        ({"gamma": {"a": 0.5}}, "no entry for task 'b'"),
        ({"gamma": [0.5, 0.5, 0.6]}, "changes within the task"),
        ({"task": [1, 2, 3], "next_obs": None}, "no row has a successor"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(gj.LogsError, match=message):
        only_chunk(**change)


@pytest.mark.parametrize("optional", [(), ("next_obs",), ("episode",), ("next_obs", "episode")])
@pytest.mark.parametrize("seed", range(5))
def test_logs_in_chunks_equal_the_whole(seed, optional):
    rng = np.random.default_rng(seed)
    whole = {"task": rng.integers(3, size=90), "reward": rng.random(90)}
    whole |= {name: rng.random(90) < 0.1 for name in ("terminated", "truncated")}
    extra = {"next_obs": rng.integers(2, size=90), "episode": np.cumsum(rng.random(90) < 0.1)}
    whole |= {"obs": rng.integers(2, size=90)} | {name: extra[name] for name in optional}
    spans = np.split(np.arange(90), np.unique(rng.integers(1, 90, 20)))
    parts = gj.from_chunks(lambda: ({k: v[s] for k, v in whole.items()} for s in spans), gamma=0.5)
    expected = gj.from_arrays(**whole, gamma=0.5)
    assert transitions(parts) == transitions(expected)
    assert parts.dropped == expected.dropped


def test_a_source_that_runs_dry_is_refused():
    once = iter([GOOD])
    logs = gj.from_chunks(lambda: once, gamma=0.5)
    with pytest.raises(gj.LogsError, match="3 transitions at first, and now 0"):
        list(logs)


def test_interleaved_episodes_are_paired_apart():
    chunk = only_chunk(task=0, obs=[0, 9, 1], next_obs=None, episode=["x", "y", "x"])
    assert (chunk.rows.obs.item(), chunk.rows.next_obs.item()) == (0, 1)


@pytest.mark.parametrize("unit", [1, np.timedelta64(1, "h")])
def test_time_orders_the_rows_and_a_gap_ends_the_trajectory(unit):
    hours = np.array([7, 0, 2, 1, 6])
    time = hours if isinstance(unit, int) else np.datetime64("2026-01-01") + hours * unit
    logs = gj.from_arrays(task=0, obs=hours, reward=hours, time=time, gamma=0.5)
    assert transitions(logs) == {"0": [[0, 0, 1, 0.5, 0], [1, 1, 2, 0.5, 1], [6, 6, 7, 0.5, 0]]}
    assert logs.dropped == {"gap in time": 1, "no successor": 1}


def test_probabilities_become_ratios_and_densities_above_one_are_fine():
    chunk = only_chunk(task=0, behaviour=[0.5, 0.5, 4], target=[0.9, 0.1, 2])
    assert chunk.rows.ratio.tolist() == [1.8, 0.2, 0.5]

"""Times as people write them, and logs that keep arriving."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from tests.reference import assert_trees_close, transitions

pytestmark = pytest.mark.filterwarnings("ignore:.*were skipped")
OBS = np.random.default_rng(0).normal(size=(300, 4))


def timed(times, **more):
    times = np.asarray(times)
    columns = {"task": "a", "obs": OBS[times], "reward": OBS[times, 0], "gamma": 0.5}
    return gj.from_arrays(**columns | {"time": times} | more)


def fit(logs):
    return gj.fit(logs, "identity", method="paper")


def read(text, **options):
    Path("logs.csv").write_text(text)
    return gj.read_logs("logs.csv", gamma=0.5, **options)


@pytest.mark.parametrize(
    ("start", "stop", "skipped", "total"),
    [(50, 150, 99, 199), (190, 260, 9, 259), (0, 260, 199, 259)],
)
def test_an_overlapping_export_adds_only_what_is_new(start, stop, skipped, total):
    gj.save_model(fit(timed(range(200))), "model.npz")
    reward = OBS[start:stop, 0] + np.isin(np.arange(start, stop), [3, 77])  # two revised cells
    with pytest.warns(gj.TaskWarning, match=f"^{skipped} rows"):
        model = gj.update(gj.load_model("model.npz"), timed(range(start, stop), reward=reward))
    assert gj.summary(model)[0].rows == total
    assert_trees_close(model.tasks["a"].moments, fit(timed(range(total + 1))).tasks["a"].moments)


def test_late_rows_count_and_a_restarted_clock_can_be_forced():
    model = gj.update(fit(timed(range(100, 150))), timed(range(200, 250)))
    for piece in (range(149, 201), range(101)):
        model = gj.update(model, timed(piece))
    assert_trees_close(model.tasks["a"].moments, fit(timed(range(250))).tasks["a"].moments)
    assert gj.summary(gj.update(model, timed(range(50)), allow_repeats=True))[0].rows == 249 + 49


def test_steps_that_restart_with_each_episode_do_not_make_new_runs_repeats():
    def runs(rows):
        return timed(rows, time=np.arange(40) % 20, episode=np.arange(40) // 20)

    assert gj.summary(gj.update(fit(runs(range(40))), runs(range(40, 80))))[0].rows == 76


@pytest.mark.parametrize("with_next", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_any_way_of_cutting_a_log_counts_the_transitions_of_one_fit(seed, with_next):
    rng = np.random.default_rng(seed)
    days = pd.bdate_range("2026-01-05", periods=45)
    table = pd.DataFrame(itertools.product(days, "abc"), columns=["time", "task"])
    names = ["reward", *(f"{x}obs_{j}" for x in ("", "next_")[: 1 + with_next] for j in range(4))]
    table[names] = np.where(rng.random((135, len(names))) < 0.02, np.nan, OBS[:135, :1])
    table[names] += rng.normal(size=(135, len(names)))
    table = table.assign(terminated=rng.random(135) < 0.05, truncated=rng.random(135) < 0.05)
    table = table[(rng.random(135) < 0.93) & ((table.task != "c") | (table.time > days[20]))]
    model, done = fit(gj.read_logs(table[table.time < days[5]], gamma=0.5)), 5
    while done < len(days):
        back, ahead = rng.choice([0, 0, 1, 4]), rng.choice([1, 1, 3])
        piece = table[table.time.isin(days[done - back : (done := done + ahead)])]
        model = gj.update(model, gj.read_logs(piece, like=model))
        gj.save_model(model, "model.npz")
        model = gj.load_model("model.npz")
    whole = fit(gj.read_logs(table, gamma=0.5))
    for task in "abc":
        assert_trees_close(model.tasks[task].moments, whole.tasks[task].moments)


def test_a_lone_reading_waits_for_the_next_and_can_be_forgotten():
    model = gj.update(fit(timed(range(9))), timed([8], task="b"))
    with pytest.raises(gj.TaskError, match="no two consecutive rows yet"):
        gj.predict(model, "b", OBS[:1])
    assert gj.summary(gj.update(model, timed([9], task="b")), "b")[0].rows == 1
    assert list(gj.forget(model, "b").clocks) == ["a"]
    with pytest.raises(gj.LogsError, match="no row has a successor"):
        fit(timed([8]))


WORKING = [x for x in pd.date_range("2026-01-05", periods=15 * 24, freq="h") if 9 <= x.hour < 17]


@pytest.mark.parametrize(
    ("times", "options", "gaps"),
    [
        (pd.bdate_range("2026-01-05", periods=15), {}, 0),
        (pd.bdate_range("2026-01-05", periods=15, tz="Asia/Tokyo"), {}, 0),
        (pd.bdate_range("2026-01-05", periods=15).delete(7), {}, 1),
        (pd.bdate_range("2026-01-05", periods=15), {"step": "1D"}, 2),
        (pd.date_range("2026-01-05", periods=21).delete([12, 13]), {}, 1),
        (pd.DatetimeIndex([x for x in WORKING if x.day_of_week < 5]), {}, 0),
        (pd.DatetimeIndex(WORKING).delete(15), {}, 1),
        (pd.date_range("2026-01-01", periods=14, freq="MS"), {}, 0),
        ([0, 1, 2, 5, 6], {"step": 3}, 0),
        ([202451, 202452, 202501, 202502], {}, 0),
        ([202411, 202412, 202501, 202503], {}, 1),
        ([202450, 202451, 202501, 202502], {}, 1),
        ([202601312200, 202601312300, 202602010000], {}, 0),
        ([2026013122, 2026013123, 2026020100], {}, 0),
        (["2020-W52", "2020-W53", "2021-W01", "2021-W03"], {}, 1),
        (["2025Q3", "2025Q4", "2026Q1"], {}, 0),
    ],
)
def test_closures_and_the_turn_of_a_year_are_steps(times, options, gaps):
    table = pd.DataFrame({"task": "a", "time": times, "obs": 0, "reward": 1})
    from_arrays = gj.from_arrays(**table, gamma=0.5, **options)
    for logs in (from_arrays, read(table.to_csv(index=False), **options)):
        assert logs.rows == len(times) - 1 - gaps


@pytest.mark.parametrize("name", ["date", "ds", "Day", None])
def test_newest_first_is_sorted(name):
    days = pd.date_range("2026-01-30", periods=4, name=name)[::-1]
    table = pd.DataFrame({"task": "a", "obs": [3, 2, 1, 0], "reward": 0}, days)
    for logs in (gj.read_logs(table, gamma=0.5), *[read(table.to_csv())][: bool(name)]):
        assert [row[0] for row in transitions(logs)["a"]] == [0, 1, 2]


def test_dates_that_cannot_order_the_rows_are_ignored_only_if_the_user_says_so():
    text = "task,date,obs,reward\n" + "".join(f"a,2026-01-0{x},0,0\n" for x in (1, 1, 2))
    with pytest.raises(gj.LogsError, match=r"line 3.*repeats.*give time as ''"):
        read(text)
    assert read(text, time="").rows == 2


def test_times_with_and_without_offsets_are_refused_in_a_file_and_across_updates():
    rows = "task,time,obs,reward\na,2026-01-01T00:00Z,0,0\na,2026-01-01T01:00Z,0,0\n"
    with pytest.raises(gj.LogsError, match=r"line 4.*time zone"):
        read(rows + "a,2026-01-01 02:00,0,0\n")
    with pytest.raises(gj.LogsError, match="time zone"):
        gj.update(fit(timed(range(9))), timed([9], time=["2026-01-01"]))


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("year,month,day,hour", ["2026,2,1,0", "2026,1,31,22", "2026,1,31,23"]),
        ("date,hour", ["2026-02-01,0", "2026-01-31,22", "2026-01-31,23"]),
        ("date,time", ["2026-02-01,00:00", "2026-01-31,22:00", "2026-01-31,23:00"]),
        ("day,hour", ["2,0", "1,22", "1,23"]),
        ("year,week", ["2025,1", "2024,51", "2024,52"]),
    ],
)
def test_a_time_in_several_columns(names, rows):
    lines = (f"a,{row},{x},0\n" for row, x in zip(rows, (2, 0, 1), strict=True))
    logs = read(f"task,{names},obs,reward\n" + "".join(lines), time=names)
    assert [row[2] for row in transitions(logs)["a"]] == [1, 2]


def test_the_commands_say_that_they_sorted_and_keep_the_keys_for_a_join(run):
    table = pd.DataFrame(OBS[:40]).add_prefix("obs_").assign(reward=1)
    days = np.tile(pd.date_range("2026-01-01", periods=20)[::-1], 2)
    table = table.assign(store=np.repeat(["007", "7"], 20), item="1.10", date=days)
    table.loc[3, "obs_1"] = np.nan
    table.to_csv("logs.csv", index=False)
    fitted = run("fit logs.csv --task store,item --gamma 0.5 --features identity -o m.npz")[1]
    for words in ("007/1.10", "sorted by time, from date", "Missing values: 1 in obs_1"):
        assert words in fitted
    assert "1 in obs_1" in run("predict m.npz logs.csv -o values.csv")[2]
    given, found = (pd.read_csv(x, dtype=str) for x in ("logs.csv", "values.csv"))
    assert found[["store", "item", "date"]].equals(given[["store", "item", "date"]])
    assert found.value.isna().tolist() == [i == 3 for i in range(40)]

    given[:1].assign(date="2026-01-21").to_csv("next.csv", index=False)
    with warnings.catch_warnings(action="error"):
        assert run("update m.npz next.csv")[1].splitlines()[1].split()[:2] == ["007/1.10", "18"]

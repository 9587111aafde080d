"""Files as they are published: blanks, codes, separators, no header, and spreadsheets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from tests.reference import transitions

from .test_reader import read


def rewards(logs):
    return [reward for chunk in logs for reward in chunk.rows.reward]


@pytest.mark.parametrize("ids", [("007", "7"), ("1.1", "1.10"), ("1e3", "1000"), ("NA", "nan")])
def test_ids_that_are_equal_as_numbers_stay_apart(ids):
    logs = read("task,obs,reward\n" + "".join(f"{x},1,1\n{x},2,1\n" for x in ids))
    assert (tuple(logs.census.tasks), logs.rows) == (ids, 2)


@pytest.mark.parametrize(
    "text",
    [
        "task;obs;reward\na;950;0,5\na;1.200;1,5\na;980;1\n",
        "task\tobs\treward\na\t950\t0,5\na\t1.200\t1,5\na\t980\t1\n",
        "task;obs;reward\na;950;0,5\na;1\xa0200,0;1,5\na;980;1\n",
        "task;obs;reward\na;950;0.5\na;1'200;1.5\na;980;1\n",
        'task,obs,reward\na,950,0.5\na,"1,200",1.5\na,980,1\n',
    ],
)
def test_the_files_decimal_mark_settles_a_thousands_separator(text):
    assert [row[:3] for row in transitions(read(text))["a"]] == [[950, 0.5, 1200], [1200, 1.5, 980]]


def test_a_separator_that_nothing_settles_is_refused():
    with pytest.raises(gj.LogsError, match=r"line 3: obs is '1.200'.*decimals or thousands"):
        read("task;obs;reward\n1.5;950;1\n1.5;1.200;1\n")


@pytest.mark.parametrize("blank", ["", "NA", "n/a", "null"])
@pytest.mark.parametrize(
    ("column", "kept"),
    [("cost", [0, 1, 3]), ("terminated", [0, 1, 3]), ("x", [0, 3]), ("wind", [0, 3])],
)
def test_a_missing_value_drops_only_the_transitions_that_need_it(column, kept, blank):
    columns = {"task": "a", "x": range(5), "wind": list("NSNSN"), "cost": range(5), "terminated": 0}
    table = pd.DataFrame(columns, dtype=object)
    table.loc[2, column] = blank
    logs = read(table.to_csv(index=False), obs="x,wind", reward="cost")
    assert (rewards(logs), logs.missing) == (kept, {column: 1})
    assert [row[-1] for row in transitions(logs)["a"]] == [x == 1 for x in kept]
    assert sorted(logs.labels[1].values()) == ["N", "S"]


def test_arrays_may_have_blanks_too_but_not_mostly():
    reward = np.ma.masked_equal([0, 1, 2, 3, 4], 1)
    logs = gj.from_arrays(task=0, obs=pd.array([0, 1, 2, 3, None]), reward=reward, gamma=0.5)
    assert rewards(logs) == [0, 2]
    with pytest.raises(gj.LogsError, match="obs is missing in 3 of the 5 rows"):
        read("task,obs,reward\n" + "a,1,1\n" * 2 + "a,,1\n" * 3)


def test_a_code_for_no_reading_in_a_state_is_missing_unless_it_could_be_real():
    values = np.random.default_rng(0).normal(1.5, 0.1, 200)

    def logs(obs, **more):
        return gj.from_arrays(task=0, obs=obs, reward=values, obs_names=["x"], gamma=0.5, **more)

    coded = np.where(np.arange(200) == 50, -9999, values)
    with pytest.warns(gj.TaskWarning, match="-9999 in x is taken as missing"):
        assert logs(coded).missing == {"x": 1}
    assert logs(coded, missing="-9999").rows == 197
    assert logs(coded, missing="").rows == 199
    assert not logs(np.arange(900, 1100)).missing


def test_states_unlike_the_first_logs_get_wider_intervals_and_are_counted():
    rng = np.random.default_rng(0)
    obs = np.column_stack([rng.random(400), rng.choice([0.21, 0.5], 400)])
    logs = gj.from_arrays(task=np.arange(400) // 100, obs=obs, reward=obs.sum(1), gamma=0.5)
    model = gj.fit(logs, gj.features.RBF(2, low=(0, 0), high=(1, 1)))
    with pytest.warns(gj.Notice, match="chosen for: 2"):
        _, low, high = gj.interval(model, 0, [[1, 0.5], [5, 0.5], [1, 0.4], [np.nan, 0.5]])
    assert (high - low)[1] > (high - low)[2] > 2 * (high - low)[0]
    assert np.isnan(low[3])


def test_run_to_failure_with_no_header():
    lines = (f"{unit} {cycle} {cycle / 10} -0.5  \n" for unit in (1, 2) for cycle in (1, 2, 3))
    text, options = "".join(lines), {"task": 1, "obs": "3-4", "terminated": ":last:", "gamma": 1}
    for more in ({"time": "2", "reward": "1"}, {"reward": 1.0}):
        logs = read(text, "train.txt", **options, **more)
        assert logs.obs_names == ("3", "4")
        assert [row[5] for row in transitions(logs)["2"]] == [1, 1, 0]
    model = gj.fit(logs, "onehot", method="paper", mu=0, lam=1e-12)
    assert gj.predict(model, 1, [[0.1, -0.5], [0.3, -0.5]]) == pytest.approx([3, 1])
    with pytest.raises(gj.SettingError, match="still running"):
        gj.read_logs("train.txt", like=model)


def test_spreadsheets_and_other_encodings():
    table = pd.DataFrame({"task": ["007", "007", "é", "é"], "obs": 0.5, "reward": [1, 2, 3, 4]})
    table["date"] = pd.to_datetime(["2026-01-02", "2026-01-01"] * 2)
    with pd.ExcelWriter("logs.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", startrow=2, index=False)
    text = table.to_csv(index=False)
    encoded = (read(text.encode(x), encoding=x) for x in ("cp1252", "utf-16"))
    for logs in (gj.read_logs("logs.xlsx", gamma=0.5), *encoded):
        assert (list(logs.census.tasks), rewards(logs)) == (["007", "é"], [2, 4])


def test_a_dict_with_no_task_is_one_task():
    logs = gj.read_logs({"obs": [0, 1], "reward": [1, 1], "time": None, "note": None}, gamma=0.5)
    assert (len(logs.census.tasks), logs.rows) == (1, 1)


@pytest.mark.parametrize(
    ("position", "full", "expected"), [(100, False, range(100)), (7, True, range(7, 1007))]
)
def test_a_ring_buffer_gives_its_filled_part_from_the_oldest_step(position, full, expected):
    steps = np.roll(expected, position)[:, None] if full else np.arange(1000)[:, None]
    arrays = dict.fromkeys(("dones", "timeouts"), 0 * steps) | {"rewards": steps / 2}
    arrays |= {
        name: {"b": steps, "a": np.ones((1000, 1, 2))}
        for name in ("observations", "next_observations")
    }
    logs = gj.read_logs(arrays | {"pos": position, "full": full}, gamma=0.5, missing="")
    assert [row[2] for row in transitions(logs)["0"]] == list(expected)


def test_d3rlpy_1_ends_episodes_with_its_own_flag():
    arrays = {"observations": np.arange(100), "rewards": np.ones(100), "terminals": np.zeros(100)}
    assert (
        gj.read_logs(arrays | {"episode_terminals": np.arange(100) % 10 == 9}, gamma=0.5).rows == 90
    )


def test_periodic_logs_have_a_sample_that_varies():
    obs = np.arange(11 * 2**13) % 11
    assert len(np.unique(gj.from_arrays(task=0, obs=obs, reward=obs, gamma=0).census.sample)) == 11


def test_messages_name_the_right_line_the_limit_and_useful_advice():
    with pytest.raises(gj.LogsError, match="line 4: reward is 'x'"):
        read('task,obs,reward,note\na,1,1,"two\nlines"\na,1,x,\n')
    with pytest.raises(gj.LogsError, match="over 128 different texts"):
        read("task,obs,reward\n" + "".join(f"a,w{i},1\n" for i in range(1547)))
    Path("wide.csv").write_text(
        pd.DataFrame(np.eye(6, 2100) + np.arange(6)[:, None])
        .add_prefix("obs_")
        .assign(task=0, reward=1)
        .to_csv()
    )
    with pytest.raises(gj.SettingError, match="use fewer columns"):
        gj.fit(gj.read_logs("wide.csv", gamma=0.5), "linear")


def test_a_dangling_link_is_named():
    h5py = pytest.importorskip("h5py")
    with h5py.File("logs.h5", "w") as file:
        file["reward"] = h5py.SoftLink("/gone")
    with pytest.raises(gj.LogsError, match="'reward' is a link"):
        gj.read_logs("logs.h5", gamma=0.5)

"""Tables as people leave them: totals, slips, penalties, odd ids and reused ones."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from tests.reference import level, transitions

from .test_reader import read

DAYS = pd.date_range("2026-01-01", periods=62).delete(range(20, 42))
PANEL = pd.DataFrame({"id": np.repeat(["a", "b"], 40), "ds": np.tile(DAYS, 2)})
NOISE = np.random.default_rng(0).normal(size=(2, 80))
PANEL = PANEL.assign(x=NOISE[0].round(2), y=(1 + NOISE[1] / 100).round(3))
COLUMNS = {"task": "id", "obs": "x", "reward": "y"}


@pytest.mark.parametrize(
    ("dated", "footer", "options"),
    [
        (True, "Total,,3.2,240.1", {}),
        (True, "Total,,3.2,240.1", {"time": "ds"}),
        (False, "Total,3.2,240.1", {}),
        (True, ",Grand Total:,,240.1", {}),
        (True, "Total (2 rooms),,3.2,240.1\nStd dev,,1,1\n(80 rows)", {}),
        (True, "b,Summe,3.2,240.1", {}),
        (True, "Total,,3.2,240.1\nAverage,,0.1,3\n\nSource: the meters,,,", {}),
    ],
)
def test_a_footer_is_skipped_and_named(dated, footer, options):
    clean = (PANEL if dated else PANEL.drop(columns="ds")).to_csv(index=False)
    expected, text = read(clean, **COLUMNS), f"{clean}{footer}\n"
    frame = pd.read_csv(io.StringIO(text))
    frame.to_excel("logs.xlsx", index=False)
    with pytest.warns(gj.TaskWarning, match="line 82 was skipped as a total"):
        found = [read(text, **COLUMNS, **options)]
    with pytest.warns(gj.TaskWarning, match="row 8[02] was skipped"):
        found += [gj.read_logs(x, gamma=0.5, **COLUMNS, **options) for x in (frame, "logs.xlsx")]
    for logs in found:
        assert (transitions(logs), logs.clocks) == (transitions(expected), expected.clocks)
    assert expected.rows == (76 if dated else 78)


@pytest.mark.parametrize(
    "row", ["a,Subtotal,,30", "a,Total,,31", "a Total,,,31", "a,Week 3 sum,7,31", "Total,,1,31"]
)
@pytest.mark.parametrize("mode", ["eco", ""])
def test_subtotals_are_not_rewards(row, mode):
    text = "task,mode,obs,reward\n" + (f"a,{mode},1,1\n" * 31 + f"{row}\n") * 4
    with pytest.warns(gj.TaskWarning, match="line 33 was skipped.*3 more"):
        assert level(read(text, gamma=0.9)) == pytest.approx(10)


def test_a_data_frames_own_row_of_totals_is_skipped():
    table = PANEL[["x", "y"]].copy()
    table.loc["Total"] = table.sum()
    with pytest.warns(gj.TaskWarning, match="skipped as a total"):
        assert gj.read_logs(table.assign(id="a"), gamma=0.5, **COLUMNS).rows == 79


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize(
    "words",
    [
        ["1", "2", "max"],
        ["above average", "average", "below average"],
        ["total", "subtotal", "partial"],
        ["rain", "rain total"],
        [""] * 9 + ["sum"],
        ["Total", "7-Eleven", "76"],
    ],
)
def test_rows_that_only_use_such_words_are_kept(words, dated):
    table = PANEL.replace({"a": "Colgate", "b": "Colgate Total"}).assign(
        z=np.random.default_rng(1).choice(words, 80)
    )
    logs = read((table if dated else table.drop(columns="ds")).to_csv(index=False), **COLUMNS)
    assert logs.rows == (76 if dated else 78)


def test_a_task_or_a_category_may_be_called_total_or_average():
    table = PANEL.replace({"b": "Total"}).assign(
        x=np.random.default_rng(1).choice(["low", "average", "total"], 80)
    )
    model = gj.fit(logs := gj.read_logs(table, gamma=0.5, **COLUMNS), method="paper")
    assert (list(logs.census.tasks), logs.rows) == (["a", "Total"], 76)
    assert list(gj.read_logs(table.iloc[[39, 79]], like=model).clocks) == ["a", "Total"]


def test_a_penalty_that_looks_like_a_code_is_the_users_to_settle():
    reward = np.where(np.arange(1001) % 50 == 7, -999.0, 1)
    columns = {"task": 0, "obs": np.ones(1001), "reward": reward}
    table = pd.DataFrame(columns)
    with pytest.raises(gj.LogsError, match=r"line 9.*missing as '' if it is real, or as '-999'"):
        read(table.to_csv(index=False))
    for logs in (
        gj.from_arrays(**columns, gamma=0.9),
        gj.read_logs(columns, gamma=0.9),
        gj.read_logs(table, gamma=0.9, missing=""),
    ):
        assert level(logs) == pytest.approx(10 * (0.98 - 0.02 * 999))
    assert level(gj.read_logs(table, gamma=0.9, missing="-999")) == pytest.approx(10)
    assert gj.read_logs(table.assign(terminated=reward < 0), gamma=0.9).rows == 1000


@pytest.mark.parametrize("rows", [1, 30])
def test_one_row_that_decides_is_named(rows):
    gj.save_model(gj.fit(gj.read_logs(PANEL, gamma=0.9, **COLUMNS), method="paper"), "model.npz")
    more = pd.DataFrame(
        {"id": "b", "ds": pd.date_range("2026-03-04", periods=rows), "x": 0, "y": 3}
    )
    model = gj.load_model("model.npz")
    with warnings.catch_warnings(record=True, action="always") as told:
        gj.update(model, gj.read_logs(more, like=model))
    assert not any("dwarfs" in str(x.message) for x in told)
    more.loc[rows // 2, "y"] = 1_234_500
    more.to_csv("more.csv", index=False)
    with pytest.warns(
        gj.Notice, match=rf"1,234,500 in task 'b' \(more.csv, line {rows // 2 + 2}\)"
    ):
        gj.update(model, gj.read_logs("more.csv", like=model))


def test_rare_rewards_among_zeros_are_no_slips():
    logs = gj.from_arrays(task=0, obs=np.ones(99), reward=100 * np.eye(99)[5], gamma=0.9)
    with warnings.catch_warnings(action="error"):
        gj.fit(logs, "identity", method="paper")


def engines(lives, stop=None):
    parts = [pd.DataFrame({"task": i, "time": range(n), "life": n}) for i, n in enumerate(lives)]
    table = pd.concat([x[:stop] for x in parts])
    return table.assign(obs=(table.time + 1) / table.life + table.life / 1e4).drop(columns="life")


@pytest.mark.filterwarnings("always")
@pytest.mark.slow
def test_a_machine_that_ended_is_not_taken_for_a_new_one_with_its_id(run):
    engines([20, 30, 40, 50]).to_csv("failed.csv", index=False)
    (running := engines([41, 33], 10)).to_csv("running.csv", index=False)
    run("fit failed.csv --reward 1.0 --terminated :last: --gamma 1 --features linear -o life.npz")
    assert run("predict life.npz failed.csv")[::2] == (0, "")
    status, _, problem = run("predict life.npz running.csv")
    assert (status, "task '0' ended for good" in problem, "--allow-new" in problem) == (1, 1, 1)

    model, states = gj.load_model("life.npz"), running.obs.to_numpy()
    new = gj.predict(model, "unknown", states, allow_new=True)
    printed = run("predict life.npz running.csv --allow-new")[1]
    assert_allclose(pd.read_csv(io.StringIO(printed)).value, new)
    assert_allclose(gj.predict(model, running.task, states, allow_new=True), new)
    with pytest.warns(gj.Notice, match="that machine's"):
        assert gj.predict(model, 0, states[:1]) < new[0] - 5
    assert "an id of its own" in run("update life.npz running.csv --terminated :last:")[2]
    assert run("update life.npz failed.csv --terminated :last:")[0] == 0


@pytest.mark.slow
def test_every_column_of_the_output_has_its_own_name(run):
    table = PANEL.set_axis(["id", "timestamp", "Low", "value"], axis=1)
    table.to_csv("logs.csv", index=False)
    run("fit logs.csv --task id --obs low,value --reward value --gamma 0.9 --features linear -o m")
    assert [run("predict m logs.csv -o values.csv")[0] for _ in range(2)] == [0, 0]
    found = pd.read_csv("values.csv")
    assert list(found)[:5] == ["id", "timestamp", "input_low", "input_value", "value"]
    assert_allclose(found.input_value, table.value)
    assert_allclose(found.value, 10, atol=0.1)


@pytest.mark.parametrize(
    "odd", ["Kitchen\0", "\x1b[31mKitchen\x1b[0m", "Kit\u200bchen", "Kitchen.", "Kitchn"]
)
@pytest.mark.parametrize("column", ["task", "obs"])
def test_a_near_miss_is_named(odd, column):
    table = pd.DataFrame({"task": "Kitchen", "obs": "Kitchen", "reward": np.ones(50)}, dtype=object)
    table.loc[20, column] = odd
    text = "task,obs,reward\n" + "".join(f"{a},{b},{c}\n" for a, b, c in table.to_numpy())
    for source in (lambda: read(text), lambda: gj.read_logs(table, gamma=0.5)):
        with pytest.warns(gj.TaskWarning) as told:
            source()
        assert f"'Kitchen' and {odd!a} look alike" in str(told[0].message)


def test_a_near_miss_of_a_known_id_is_named_in_an_update_and_a_prediction():
    model = gj.fit(gj.read_logs(PANEL, gamma=0.5, **COLUMNS), "linear")
    with pytest.warns(gj.TaskWarning, match="'a' and 'A ' look alike"):
        gj.adapt(model, gj.from_arrays(task="A ", obs=[0, 1], reward=[1, 1], gamma=0.5))
    with pytest.warns(gj.TaskWarning, match="'b' and 'b;' look alike"):
        gj.predict(model, "b;", [0], allow_new=True)


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}])
@pytest.mark.slow
def test_a_table_with_a_column_for_each_task_is_read_with_one_option(form, run):
    long = PANEL[5:]  # the first series begins late
    long.pivot(index="ds", columns="id", values="y").to_csv("wide.csv", **form)
    assert "--task :columns:" in run("fit wide.csv --gamma 0.9 -o m")[2]
    expected = gj.read_logs(long, task="id", obs="y", reward="y", gamma=0.9)
    assert transitions(gj.read_logs("wide.csv", task=":columns:", gamma=0.9)) == transitions(
        expected
    )

    assert run("fit wide.csv --task :columns: --gamma 0.9 --features linear -o m")[0] == 0
    Path("next.csv").write_text("ds,a,b\n2026-03-04,1,1\n")
    assert run("update m next.csv")[1].splitlines()[1].split()[:2] == ["a", "34"]
    found = pd.read_csv(io.StringIO(run("predict m wide.csv")[1]))
    assert found[["task", "reading"]].values.tolist() == long[["id", "y"]].values.tolist()
    assert_allclose(found.value, 10, atol=0.1)


def test_odd_ids_stay_apart_and_are_shortened_in_tables(run):
    ids = ["a\nb", "a\rb", "long " * 999 + "end"]
    with pytest.warns(gj.TaskWarning, match="look alike"):
        logs = read("task,obs,reward\n" + "".join(f'"{x}",{i},1\n' for x in ids for i in range(3)))
    assert list(logs.census.tasks) == ids
    with warnings.catch_warnings(action="ignore"):
        printed = run("fit logs.csv --gamma 0.5 --features linear --method paper -o m")[1]
    assert max(map(len, printed.splitlines())) < 100
    assert "end" in printed

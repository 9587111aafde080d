"""From logs to answers on the command line."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from gtdella_jax.uses.cli import _COMMANDS

IDS = ["=1+1", "<script>x</script>", "007", *"abcde"]
FIT = "fit logs.csv --task unit --obs <b>* --gamma 0.5 --features identity -o model.npz"
COLUMNS = ["<b>0", "<b>1", "<b>2", "<b>3"]


def write(path, ids, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(200 * len(ids), 4)), columns=COLUMNS)
    price = np.repeat(np.arange(len(ids)), 200)
    reward = price * table["<b>0"] + rng.normal(0, 0.1, len(table))
    table.assign(unit=np.repeat(ids, 200), reward=reward).to_csv(path, index=False)


@pytest.fixture
def fitted(run):
    write("logs.csv", IDS, 0)
    code, out, _ = run(f"{FIT} --json")
    assert code == 0
    return json.loads(out)


def test_fit_and_update_remember_the_columns(run, fitted):
    assert [task["task"] for task in fitted["tasks"]] == IDS
    assert fitted["dropped"] == {"no successor": 8}
    before = gj.load_model("model.npz")
    write("more.csv", ["new"], 1)
    assert (
        json.loads(run("update model.npz more.csv --frozen --json")[1])["tasks"][0]["rows"] == 199
    )
    assert (gj.load_model("model.npz").library.prior.mean == before.library.prior.mean).all()
    with pytest.warns(gj.TaskWarning, match="in the model already"):
        gj.update(gj.load_model("model.npz"), gj.read_logs("more.csv", like=before))
    assert run("forget model.npz 007")[0] == 0
    assert "007" not in gj.load_model("model.npz").tasks


def test_predict_keeps_the_rows_order_and_ids_stay_text(run, fitted):
    states = pd.DataFrame(np.eye(4), columns=COLUMNS).assign(unit=["e", "=1+1", "007", "e"])
    states.iloc[:, ::-1].to_csv("states.csv", index=False)
    assert run("predict model.npz states.csv -o values.csv")[0] == 0
    header, *rows = csv.reader(Path("values.csv").read_text().splitlines())
    assert header == ["unit", *COLUMNS, "value", "low", "high", "return_low", "return_high"]
    assert [row[0] for row in rows] == ["e", "'=1+1", "007", "e"]
    expected = gj.interval(gj.load_model("model.npz"), "e", np.eye(4)[[0, 3]])
    assert pytest.approx(np.array(expected)) == np.array(rows)[[0, 3], -5:-2].astype(float).T
    assert json.loads(run("predict model.npz states.csv --for a --json")[1])["rows"][1][0] == "a"

    saved = Path("values.csv").read_text()
    for command, message in [
        ("states.csv --for z -o values.csv", "line 2: the model has no task 'z'"),
        ("states.csv -o logs.csv", "holds something else"),
    ]:
        code, _, err = run(f"predict model.npz {command}")
        assert (code, message in err, Path("values.csv").read_text()) == (1, True, saved)


def test_evaluate_gives_verdicts(run, fitted):
    scores = json.loads(run("evaluate logs.csv --like model.npz --json")[1])["scores"]
    assert [score["method"] for score in scores] == ["shared", "alone", "pooled"]
    assert scores[2]["verdict"] == "better"
    assert "sharing is better" in run("evaluate logs.csv --like model.npz")[1]


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
def test_the_report_is_self_contained_and_keeps_text_as_text(run, method):
    write("logs.csv", IDS, 0)
    assert run(f"{FIT} --method {method}")[0] == run("report model.npz")[0] == 0
    tags, attributes, texts = set(), set(), set()

    class Page(HTMLParser):
        def handle_starttag(self, tag, pairs):
            tags.add(tag)
            attributes.update(dict(pairs))

        def handle_data(self, data):
            texts.add(data)

    Page().feed(Path("report.html").read_text(encoding="utf-8"))
    assert {*IDS, *COLUMNS, "The codes"} <= texts
    assert "path" in tags
    assert not {"b", "link", "src", "href"} & (tags | attributes)
    assert Path("report.html").read_text(encoding="utf-8").count("<script") == 1  # the table's own


def test_simulated_history_goes_on_and_no_file_is_replaced(run):
    for options in ("--hours 6 -o whole.csv", "--hours 3 --first-hour 3 -o late.csv"):
        assert run(f"simulate --rooms 2 {options}")[0] == 0
    assert pd.read_csv("late.csv").equals(pd.read_csv("whole.csv")[6:].reset_index(drop=True))
    assert run("simulate -o late.csv")[0] == 1


@pytest.mark.parametrize("name", _COMMANDS)
def test_every_command_has_an_example_and_json(run, name):
    _, out, _ = run(f"{name} --help")
    assert "Example" in out
    assert "json" in out

"""Nothing of the user's is deleted or wiped unasked, and a forgotten task leaves no trace."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.driver.model.summary import CONCERNS
from tests.reference import related_logs

OBS = np.random.default_rng(0).normal(size=(400, 4))


def hours(span, scale=1):
    table = pd.DataFrame(OBS[span]).add_prefix("obs_")
    return table.assign(task="a", time=span, reward=scale * (3 + OBS[span, 0]))


@pytest.mark.parametrize("theirs", [[], ["ppo.checkpoint.zip", "a-1.checkpoint"]])
def test_checkpoints_remove_only_what_they_wrote(theirs):
    Path("ck").mkdir()
    for name in theirs:
        Path("ck", name).write_text("mine")
    with gj.Checkpoints("ck", every=0) as monitor:
        gj.fit(
            related_logs(np.random.default_rng(1), range(3)),
            "identity",
            method="paper",
            monitor=monitor,
        )
        assert len(list(Path("ck").iterdir())) > len(theirs)
    assert {path.name for path in Path("ck").iterdir()} == set(theirs)


def test_commands_keep_a_page_or_a_figure_that_they_did_not_write(run):
    gj.save_model(gj.fit(related_logs(np.random.default_rng(1), range(3)), "identity"), "model.npz")
    for name, command in [
        ("index.html", "report model.npz -o index.html"),
        ("figure1.png", "paper --out ."),
        ("control.png", "control --out ."),
    ]:
        Path(name).write_text("mine")
        status, _, problem = run(command)
        assert (status, Path(name).read_text()) == (1, "mine")
        assert "will not be replaced" in problem
    assert [run("report model.npz")[0] for _ in range(2)] == [0, 0]


@pytest.mark.filterwarnings("always")
def test_no_message_advises_a_wipe_and_one_that_is_asked_for_is_counted(run):
    hours(range(200)).to_csv("first.csv", index=False)
    hours(range(190, 400), scale=10).to_csv("overlap.csv", index=False)
    hours(range(190, 200)).to_csv("few.csv", index=False)
    run("fit first.csv --gamma 0.5 --features identity -o model.npz")
    told = "".join(run("update model.npz overlap.csv -o other.npz")[1:])
    assert "contradict" in told
    assert "retain" not in told + str(CONCERNS)
    told = run("update model.npz few.csv --retain 0")[2]
    assert "the 199 earlier rows of task 'a' were dropped" in told


def rooms():
    table = pd.DataFrame({"task": np.repeat(["hall", "attic", "ward-7"], 60), "x": OBS[:180, 0]})
    rng = np.random.default_rng(1)
    modes = [rng.choice(["eco", x], 60) for x in ("boost", "boost", "quarantine")]
    table = table.assign(mode=np.concatenate(modes), time=np.arange(180) % 60)
    return table.assign(reward=table.x + (table["mode"] == "boost"))


@pytest.mark.parametrize("method", ["shrinkage", "paper"])
def test_a_forgotten_task_leaves_neither_its_id_nor_its_own_word(method, run):
    gamma = {"hall": 0.5, "attic": 0.5, "ward-7": 0.25}
    logs = gj.read_logs(rooms(), obs="x,mode", gamma=gamma)
    [code] = (code for code, word in logs.labels[1].items() if word == "quarantine")
    gj.save_model(gj.fit(logs, "linear", method=method), "model.npz")
    traces = b"ward-7", b"quarantine", str(code).encode(), np.float64(code).tobytes()
    assert all(trace in Path("model.npz").read_bytes() for trace in traces)
    assert "Removed 59 rows" in run("forget model.npz ward-7")[1]
    assert not any(trace in Path("model.npz").read_bytes() for trace in traces)
    with warnings.catch_warnings(action="error"):
        values = gj.predict(gj.load_model("model.npz"), "hall", [[0, "boost"], [0, "eco"]])
    assert_allclose(values[0] - values[1], 1, atol=0.25)


def test_a_released_model_forgets_its_words_and_still_knows_their_rows():
    shutil.copy(Path(__file__).parents[1] / "models/v3-shrinkage.npz", "model.npz")
    states = [[0, "boost"], [0, "eco"]]
    before = gj.predict(gj.load_model("model.npz"), "t0", states)
    after = gj.change_model("model.npz", lambda model: gj.forget(model, "t5"))
    assert b"boost" not in Path("model.npz").read_bytes()
    assert_allclose(gj.predict(after, "t0", states), before)

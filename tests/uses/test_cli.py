import os
import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj

LOGS = "unit,x,cost\n" + "".join(
    f"{unit},{i % 2},{cost}\n" for unit, cost in (("[red]a", 1), ("b\x1b[2J", 2)) for i in range(21)
)
FIT = "fit logs.csv --task unit --obs x --reward cost --features rbf:4"


@pytest.fixture(autouse=True)
def _logs(_scratch_folder):
    Path("logs.csv").write_text(LOGS)


def test_fit_prints_a_table_of_plain_text_and_saves_the_model(run):
    code, out, _ = run(f"{FIT} --gamma 0.5 -o model.npz")
    assert code == 0
    first, second = (line.split() for line in out.splitlines()[1:3])
    assert (first[:2], second[0]) == (["[red]a", "20"], r"b\x1b[2J")
    assert (float(first[2]), float(second[2])) == pytest.approx((2, 4), rel=0.01)
    assert "no successor): 2" in out
    assert gj.predict(gj.load_model("model.npz"), "[red]a", [0, 1]) == pytest.approx(2, rel=0.01)
    assert run(f"{FIT} --gamma 0.5 -o model.npz")[0] == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT} --gamma 2 -o model.npz", "between 0 and 1"),
        (f"{FIT} --gamma 0.5 --k 3 -o model.npz", "belong to method 'paper'"),
        (f"{FIT} --gamma 0.5 -o logs.csv", "is not a model"),
        (f"{FIT} --gamma 0.5 -o absent/model.npz", "no folder"),
        ("fit logs.csv --gamma 0.5 -o model.npz", "found no header"),
        ("paper --grid six", "whole numbers"),
        ("paper --test-rows 1000000000", "past the limit"),
        ("paper --out logs.csv", "File exists"),
        ("update absent.npz logs.csv", "no such file"),
        ("report logs.csv", "not a gtdella model"),
        ("sweep -o logs.csv", "holds something else"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, command, message):
    code, _, err = run(command)
    assert code == 1
    assert message in err
    assert len(err.strip().splitlines()) == 1
    assert [path.read_text() for path in Path().iterdir()] == [LOGS]


@pytest.mark.experiment
def test_paper_reproduces_figure_1(run):
    if drawn := os.environ.get("PAPER_RESULTS"):  # CI has just run the README's command
        shutil.copytree(drawn, "results")
    else:
        assert run("paper --out results")[0] == 0
    table = pd.read_csv("results/results.csv")
    assert list(table) == ["method", "train_tasks", "transitions", "seed", "loss"]
    assert set(table.method) == {"gtd0", "gtd-ella", "lstd", "pooled"}
    assert table.seed.nunique() == 5
    assert np.isfinite(table.loss).all()
    loss = table.groupby(["method", "train_tasks", "transitions"]).loss.mean()
    assert loss["gtd0", 0, 1000] >= 50 * loss["gtd-ella", 50, 1000]
    assert loss["gtd-ella", 10, 20_000] >= 1.2 * loss["gtd-ella", 50, 20_000]
    assert loss["pooled", 50, 20] == pytest.approx(loss["pooled", 50, 20_000])
    assert matplotlib.image.imread("results/figure1.png").std() > 0


@pytest.mark.slow
def test_paper_flags_reach_the_literal_algorithm(run):
    small = "--seeds 1 --grid 3x2 --train-tasks 12 --test-tasks 3 --test-rows 200 --fresh-rows 2000"
    assert run(f"paper {small} --solver gtd0 --no-gradient-term --k 6 --mu 0 --lam 0")[0] == 0
    loss = pd.read_csv("results/results.csv").groupby(["method", "transitions"]).loss.mean()
    # Without the gradient term a code can only copy GTD(0)'s iterate.
    assert loss["gtd-ella", 200] == pytest.approx(loss["gtd0", 200], rel=0.25)

import json
from pathlib import Path

import pandas as pd
import pytest

from gtdella_jax.experiments.contenders import Contest

SMALL = "--seeds 2 --test-tasks 3 --train-tasks 3 --train-rows 500 --rows 500 --budget 4"
FAMILY = """
import jax
from gtdella_jax.envs import Family

def step(price, x, key):
    return 0.5 * x + jax.random.normal(key, (4,)), price[0] * x[0] + x[1], False

DRIFT = Family(step, ([1], [1.2]), ([0] * 4, [0] * 4), gamma=0.8, features="identity")
"""


def test_diverged_runs_are_counted_and_a_killed_run_resumes(run, monkeypatch):
    command = f"compare baird --methods td,tdc,lstd --metric rmspbe {SMALL} --json --out"
    lines = json.loads(run(f"{command} whole")[1])["methods"]
    table = pd.read_csv("whole/results.csv")
    assert table.groupby("method").size().tolist() == [2 * 4 * 8] * 3
    assert table.notna().all(axis=None)
    assert lines[0]["diverged_at_any_setting"] > 0 == lines[1]["diverged"]
    assert lines[1]["rmspbe"][-1] < lines[0]["rmspbe"][-1]
    assert "jax" in json.loads(Path("whole/settings.json").read_text())["versions"]

    calls, estimates = [], Contest.estimates

    def killed_once(*args):
        calls.append(args[1])
        if len(calls) == 5:
            raise KeyboardInterrupt
        return estimates(*args)

    monkeypatch.setattr(Contest, "estimates", killed_once)
    assert [run(f"{command} cut")[0] == 0 for _ in range(2)] == [False, True]
    assert calls[4:] == ["tdc", "tdc", "lstd"]
    assert Path("cut/results.csv").read_text() == Path("whole/results.csv").read_text()
    assert "other settings" in run(f"{command} cut --rows 9")[2]


@pytest.mark.slow
def test_a_family_from_one_step_function_and_a_start_from_the_library(run):
    Path("drift.py").write_text(FAMILY)
    methods = "tdrc,tdrc+library,pooled,paper,shrinkage"
    code, out, err = run(f"compare drift:DRIFT --methods {methods} {SMALL} --json")
    assert code == 0, err
    lines = json.loads(out)["methods"]
    first = {line["method"]: line["error"][0] for line in lines}
    assert max(first["tdrc+library"], first["shrinkage"], first["pooled"]) < first["tdrc"] / 2
    assert all(Path(f"compare/{name}.png").stat().st_size for name in ("curves", "sensitivity"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("maze", "unknown family"),
        ("absent:X", "cannot load"),
        ("--methods sarsa", "unknown method"),
        ("--rows 1000000000000", "GB"),
    ],
)
def test_bad_settings_are_named(run, arguments, message):
    assert message in run(f"compare {arguments}")[2]
    assert not Path("compare").exists()

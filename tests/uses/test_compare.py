import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gtdella_jax as gj
from gtdella_jax.bench import Gym, Method, figures, results
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.envs import Family
from gtdella_jax.uses.bench.cells import Runner
from gtdella_jax.uses.bench.fingerprints import fingerprint
from gtdella_jax.uses.bench.folder import Folder
from gtdella_jax.uses.bench.running import Bench
from gtdella_jax.uses.bench.study import Study

SIZES = {"test_tasks": 3, "train_tasks": 3, "train_rows": 300, "rows": 300, "tuning_seeds": 1}
SMALL = " ".join(f"--{name.replace('_', '-')} {x}" for name, x in SIZES.items()) + " --budget 4"
MINE = """
import jax, numpy as np
from gtdella_jax import bench
from gtdella_jax import td
from gtdella_jax.envs import Family

def step(price, x, key):
    return 0.5 * x + jax.random.normal(key, (4,)), price[0] * x[0] + x[1], False

DRIFT = Family(step, ([1], [1.2]), ([0] * 4, [0] * 4), gamma=0.8, features="identity")
learner = lambda step_size: td.learners.td(step_size)
flat = bench.Method(lambda _, task, level: np.full(len(task.asked), level), grid={"level": [0, 1]})
"""


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    """Drawing is most of a small study's time. The walk-through in the docs draws them."""
    for name in ("curves", "sensitivity", "summary", "matrix", "save"):
        monkeypatch.setattr(figures, name, lambda *_: None)


def write(text):
    Path("mine.py").write_text(text)
    sys.modules.pop("mine", None)


def mean_reward(_, task):
    rewards = task.rows.reward[task.rows.mask]
    return np.full(len(task.asked), rewards.sum() / max(len(rewards), 1) / (1 - task.gamma))


def test_td_is_shown_to_diverge_on_baird_and_a_killed_run_resumes(run, monkeypatch):
    command = (
        f"compare baird --methods td,tdc --metric rmspbe --seeds 3 {SMALL} --rows 2000 --json --out"
    )
    td, tdc = json.loads(run(f"{command} whole")[1])["methods"]
    assert "grows at every setting" in td["note"]
    assert td["diverged"] > 0 == tdc["diverged"]
    assert tdc["rmspbe"][-1] < tdc["rmspbe"][0] < td["rmspbe"][-1]
    assert pd.read_csv("whole/tuning.csv").groupby("method").size().tolist() == [4 * 9] * 2

    calls, original = [], Runner.run

    def killed_once(runner, method, cells):
        calls.append(len(cells))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return original(runner, method, cells)

    monkeypatch.setattr(Runner, "run", killed_once)
    assert [run(f"{command} cut")[0] == 0 for _ in range(2)] == [False, True]
    assert sum(calls) - calls[3] == 2 * (4 + 3)
    assert Path("cut/results.csv").read_text() == Path("whole/results.csv").read_text()


@pytest.mark.slow
def test_a_folder_is_extended_fed_back_and_refuses_what_has_changed(run, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(MINE)
    command = f"compare mine:DRIFT {SMALL} --rollouts 8"
    assert run(f"{command} --methods mine:flat --seeds 1")[0] == 0
    grid = "--grid step_size=0.1,linear_schedule(1,0,300)"
    assert run(f"{command} --methods td,mine:learner --seed 1 --seeds 1 {grid}")[0] == 0
    table = pd.read_csv("compare/results.csv").set_index(["method", "seed", "transitions"]).error
    assert (len(table), table["td"].tolist()) == (3 * 2 * 9, table["mine:learner"].tolist())
    assert run("compare --config compare/settings.json --out again")[0] == 0
    assert Path("again/summary.csv").read_text() == Path("compare/summary.csv").read_text()

    write(
        "# A comment changes nothing.\n"
        + MINE.replace("0.8", "0.9").replace("+ x[1]", "").replace("level),", "2 * level),")
    )
    refusal = run(f"{command} --methods td --seeds 1 --rows 200")[2]
    for part in (
        "rows was 300 and is now 200",
        "gamma of domain mine:DRIFT was 0.8",
        "step function",
        "method mine:flat",
    ):
        assert part in refusal
    assert "mine:learner" not in refusal


def test_a_method_that_crashed_can_be_mended_in_the_same_folder():
    study = SIZES | {"seeds": 1, "out": "folder"}
    gj.compare("boyan", {"sound": Method(lambda *_: np.ones(12))}, **study)
    with pytest.raises(gj.SettingError, match="one value for each of a task's 12"):
        gj.compare("boyan", {"mine": Method(lambda *_: 0.0)}, **study | {"seeds": 50})
    found = gj.compare("boyan", {"mine": Method(lambda *_: np.zeros(12))}, **study)
    assert (found.study.seeds, found.summary[0].jumpstart.value) == ([0], 0)


def test_errors_are_from_the_true_values_and_ratios_correct_the_behaviour():
    def behaviour(_, x, key):  # goes to 1 half the time, which the target does nine times in ten
        up = jax.random.bernoulli(key)
        return 0 * x + up, x[0], False, 0.2 + 1.6 * up

    def target(_, x, key):
        return 0 * x + jax.random.bernoulli(key, 0.9), x[0], False

    family = Family(
        target, ([0], [1]), ([0], [0]), 0.5, features=lambda x: 1 + 0 * x, behaviour=behaviour
    )
    exact = Method(lambda _, task: task.asked[:, 0] + 0.9)
    found = gj.compare(
        family, {"lstd": "lstd", "exact": exact}, seeds=1, budget=1, **SIZES | {"rows": 3000}
    )
    constant, right = (x.runs.scores[0, 0, -1] for x in found.outcomes)
    # A constant's fixed point is 1, where the true values are 0.9 and 1.9.
    assert constant[0] == pytest.approx(np.sqrt((0.1**2 + 0.9**2) / 2), rel=0.1)
    assert max(constant[1], right[0]) < 0.06


def test_tuning_has_its_own_tasks_no_rows_leak_and_the_measures_follow_their_definitions():
    seen = []

    def values(library, task, level):
        seen.append((int(task.seed), task.rows.mask.sum(), np.count_nonzero(task.rows.reward)))
        return -2 * np.arange(1, 13) + level + 1 / library

    method = Method(values, lambda library, tasks: (library or 0) + 1, {"level": [1.0, 2.0]})
    found = gj.compare("boyan", method, seeds=2, **SIZES)
    assert len({x[0] for x in seen}) == 3 + 2 * (3 + 3)
    assert all(count == rewards for _, count, rewards in seen)
    [outcome], [line] = found.outcomes, found.summary
    assert "lowest level" in outcome.note
    assert line.backward.value == pytest.approx(1 - 1.5 / 2)
    assert line.jumpstart.value == pytest.approx(1 - 2 / outcome.runs.start.mean())
    assert line.area.value == line.final.value == pytest.approx(2 / outcome.runs.spread.mean())


def test_a_learners_own_run_is_used():
    class Still(gj.td.learners.Learner):
        def run(self, state, rows):
            return state._replace(theta=state.theta + rows.mask.sum())

    still = gj.bench.online(lambda step_size: Still(max, step_size), step_size=[1])
    [outcome] = gj.compare("boyan", still, seeds=1, **SIZES).outcomes
    gaps = np.array(outcome.counts)[:, None] + 2 * np.arange(1, 13)  # its features sum to one
    visits = gj.envs.finite.visits(gj.envs.finite.boyan())
    assert_allclose(outcome.runs.metric("error")[0, 0], np.sqrt(gaps**2 @ visits), 1e-5)


def test_every_step_is_scored_as_a_run_of_that_length_would_be():
    study = SIZES | {"rows": 40, "metric": "rmspbe", "seeds": 2}
    study["grids"] = {"tdc": {"step_size": ["adagrad(0.3)"]}}
    every, spaced = (gj.compare("boyan", "tdc", **study, **x) for x in ({"every": 1}, {}))
    curve = every.outcomes[0].runs.metric("rmspbe")
    assert_allclose(curve[..., spaced.study.checkpoints], spaced.outcomes[0].runs.metric("rmspbe"))
    assert every.summary[0].metric_area.value == pytest.approx(curve[..., 1:41].mean())
    method = gj.bench.methods.METHODS["tdc"]
    afresh = gj.compare("boyan", {"tdc": Method(method.values, grid=method.grid)}, **study)
    assert_allclose(afresh.outcomes[0].runs.scores, spaced.outcomes[0].runs.scores)


def test_intervals_and_interquartile_means_are_scipys():
    scores = np.random.default_rng(0).lognormal(size=(1, 40))
    expected = stats.bootstrap(
        scores, lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", random_state=0
    )
    found = results.bootstrap(scores, results.interquartile_mean)
    assert_allclose(
        found, (stats.trim_mean(scores[0], 0.25), *expected.confidence_interval), rtol=0.03
    )


def test_a_fingerprint_follows_closures_and_helpers():
    def scaled(by):
        return lambda x: by * np.abs(x)

    schedules = [optax.linear_schedule(x, 0, 10) for x in (1, 1, 2)]
    for first, same, other in ((scaled(1), scaled(1), scaled(2)), schedules):
        assert fingerprint(first) == fingerprint(same) != fingerprint(other)


def test_a_gymnasium_environment_is_scored_on_rollouts():
    gymnasium = pytest.importorskip("gymnasium")

    class Drift(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, pull):
            self.pull = pull

        def reset(self, seed=None):
            super().reset(seed=seed)
            self.x = self.np_random.normal(size=1)
            return self.x, {}

        def step(self, action):
            reward, self.x = self.x[0], self.pull * self.x + self.np_random.normal(size=1)
            return self.x, reward, False, False, {}

    domain = Gym(Drift, {"pull": (0.8, 0.8)}, gamma=0.5, features="linear", rollouts=40)
    exact = Method(lambda _, task: task.asked[:, 0] / (1 - 0.5 * 0.8))
    runs = gj.compare(domain, exact, seeds=2, **SIZES).outcomes[0].runs
    assert runs.metric("error").mean() == pytest.approx(runs.noise.mean(), rel=0.3)
    assert runs.noise.mean() < runs.spread.mean() / 5


def test_logs_are_scored_on_the_returns_that_followed_and_tuned_on_their_first_half():
    task, step = np.divmod(np.arange(6 * 400), 400)
    logs = gj.from_arrays(task=task, obs=step, reward=1 + task, gamma=0.5)
    latest = []

    def values(library, task, unused):
        latest.append((task.obs.max(), task.asked.min(), task.asked.max()))
        return mean_reward(library, task)

    found = gj.compare(logs, Method(values, grid={"unused": [1, 2]}), seeds=2, **SIZES)
    tuning, scoring = np.split(np.array(latest), 2)
    assert tuning[:, 2].max() < 200 <= scoring[:, 1].min()
    assert set(scoring[:, 1] - scoring[:, 0]) - set(scoring[:, 1]) == {1}
    assert_allclose(found.outcomes[0].runs.metric("error")[..., 1:], 0, atol=1e-5)


def test_logs_whose_content_has_changed_are_run_again():
    task, step = np.divmod(np.arange(6 * 100), 100)
    method = Method(lambda library, task: 1 + 0 * task.asked[:, 0])

    def error(reward):
        pd.DataFrame({"task": task, "obs": step, "reward": reward}).to_csv("logs.csv")
        folder = Folder(Path("study"))
        study = Study({"logs": "logs.csv", "gamma": 0.5}, {"one": method}, seeds=1, **SIZES)
        bench = Bench(folder.extended(study), Compute(), folder, gj.Monitor())
        return bench.measure("logs", {"one": [{}]}, [0])["one"].metric("error").mean()

    assert error(0.5) == pytest.approx(0, abs=1e-5)
    with pytest.warns(gj.Notice, match="run again"):
        assert error(1) == pytest.approx(1)


@pytest.mark.experiment
@pytest.mark.long
def test_every_kind_of_sharing_gives_a_jumpstart(run):
    write(MINE)
    methods = "tdrc,tdrc+library,pooled,lstd-pool,returns,embedding,meta,shrinkage"
    grids = "--grid steps=400 --grid tuning_step_size=0.02"
    code, out, err = run(
        f"compare mine:DRIFT --methods {methods} {SMALL} --budget 1 --seeds 1 --train-rows "
        f"3000 {grids} --json"
    )
    assert code == 0, err
    alone, *shared = json.loads(out)["methods"]
    for line in shared:
        assert max(line["error"][0], line["error"][-1]) < alone["error"][0] / 2, line


@pytest.mark.experiment
@pytest.mark.long
def test_a_sweep_keeps_every_point_and_the_papers_method_gains(run):
    sizes = "--train-tasks 8 --train-rows 300 --test-tasks 4 --test-rows 100"
    assert run(f"sweep --seeds 2 --mu 0,1e-6 --lam 1e-9 --step-size 8,1e9 {sizes}")[0] == 0
    table = pd.read_csv("sweep.csv")
    assert table.method.value_counts().to_dict() == {"literal": 8, "gtd-ella": 4, "gtd0": 4}
    assert ((table.diverged > 0) == (table.step_size == 1e9)).all()
    best = table.groupby("method").loss.min()
    assert best["gtd-ella"] < best["gtd0"] / 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("maze", "unknown family"),
        ("absent:X", "cannot load"),
        ("--methods sarsa", "unknown method"),
        ("--rows 1000000000000", "GB"),
        ("--methods td --grid td.ridge=1", "has no setting 'ridge'"),
        ("--methods td --grid step_size=big", "takes numbers"),
        ("--methods td --grid step_size=exit(1)", "Optax's schedules"),
        ("--sequences shufled", "unknown sequence 'shufled'; use shuffled"),
        ("--sequences ordered --train-tasks 5", "no part in a sequence"),
        ("--every 0", "every must be"),
        ("--config study.toml", "no setting 'sedes'; use"),
    ],
)
def test_bad_settings_are_named(run, arguments, message):
    Path("study.toml").write_text("sedes = 3")
    assert message in run(f"compare {arguments}")[2]
    assert not Path("compare").exists()

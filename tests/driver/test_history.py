"""The state from a task's past, and the value of its latest row."""

import re
import shutil
from datetime import datetime
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from benchmarks import history as benchmark
from gtdella_jax import history
from gtdella_jax.driver.learn import histories, periods
from gtdella_jax.driver.model import states

SHAPE = np.array([1.0, 5, 2, 8, 3, 1, 1])


def panel(rows=140, tasks="ab", seed=0):
    """A weekly pattern, and a column that the reward follows."""
    rng, days = np.random.default_rng(seed), np.arange(rows)
    tables = []
    for size, task in enumerate(tasks, 1):
        x = rng.normal(size=rows)
        reward = size * (SHAPE[days % 7] + 1 + np.tanh(x) / 4)
        when = pd.Timestamp("2026-01-05") + pd.to_timedelta(days, "D")
        tables.append(pd.DataFrame({"task": task, "time": when, "x": x, "reward": reward}))
    return pd.concat(tables, ignore_index=True)


def read(table, **roles):
    return gj.read_logs(table, **{"obs": "x", "gamma": 0.5} | roles)


def fit(table, **roles):
    return gj.fit(read(table, **roles), "linear", history=True)


@pytest.fixture(scope="module")
def model():
    return fit(panel())


def test_the_core_gives_plain_means_and_what_usually_followed():
    x = np.random.default_rng(0).normal(size=(60, 2))
    x[:, 0], x[5::9, 1] = SHAPE[np.arange(60) % 7], np.nan
    cycle = [history.Period.of(7, 0.6)]

    def step(trace, row):
        trace = history.step(trace, *row, cycle)
        return trace, history.state(trace, row[1], cycle)

    found = jax.lax.scan(step, history.init(2, cycle), (x, np.arange(60)[:, None] / 7))[1][-1]
    ahead = np.average(np.roll(SHAPE, -60), weights=0.6 ** np.arange(7))
    angle, seen = 2 * np.pi * 59 / 7, pd.Series(x[:, 1]).dropna()
    assert_allclose(found[:5], [np.sin(angle), np.cos(angle), ahead, ahead, 0], atol=1e-4)
    means = [
        pd.Series([seen[:n].mean(), *seen[n:]]).ewm(alpha=1 / n, adjust=False).mean().iloc[-1]
        for n in history.SPANS
    ]
    assert_allclose(found[6::2], [*means, seen[: history.FIRST_ROWS].mean()], atol=1e-5)


def test_a_panel_with_no_state_gets_the_returns_of_its_pattern():
    table = panel().drop(columns="x")
    model = gj.fit(gj.read_logs(table, gamma=0.5), "linear")
    assert model.history.periods == [7 * 86_400]
    truth = np.average(np.roll(SHAPE + 1, -139), weights=0.5 ** np.arange(7)) * 2
    assert_allclose(gj.predict(model, ["a", "b"]), [truth, 2 * truth], rtol=0.06)
    assert gj.latest(model, "b")[0][:3] == ("b", datetime(2026, 5, 24), gj.interval(model, "b")[0])
    assert np.ndim(gj.predict(model, "a")) == 0
    assert gj.fit(gj.read_logs(table, gamma=0.5), "linear", history=False).history is None


@pytest.mark.parametrize("holes", [[], [100, 101, 102, 120]])
def test_daily_updates_give_the_state_of_one_long_log(holes):
    table = panel().drop(holes)
    day = (table.time - table.time.min()).dt.days
    first = daily = fit(table[day < 90])
    for start in (*range(90, 104), 104):
        new = table[(day == start) | ((start == 104) & (day > start))]
        daily = gj.update(daily, read(new))
        if start == 95:
            gj.save_model(daily, "model.npz")
            daily = gj.load_model("model.npz")
    whole = gj.update(first, read(table[day >= 90]))
    for name in "ab":
        assert_allclose(states.latest(daily, name), states.latest(whole, name), rtol=1e-12)
        assert_allclose(daily.tasks[name].moments.sum_b, whole.tasks[name].moments.sum_b, 1e-6)
    own = table[table.task == "a"].sample(frac=1, random_state=0)
    assert gj.predict(daily, "a", own)[own.time.argmax()] == pytest.approx(gj.predict(daily, "a"))


def test_a_state_uses_nothing_that_came_after_it(model):
    table = panel(tasks="a")
    changed = table.assign(
        x=table.x + (table.index > 100), reward=table.reward + (table.index >= 100)
    )
    before, after = (gj.predict(model, "a", x) for x in (table, changed))
    assert (before[:101] == after[:101]).all()
    assert (before[101:] != after[101:]).all()


def test_a_log_that_follows_the_models_rows_goes_on_from_their_history(model):
    table = panel(160, "a")
    table.loc[:139] = panel(tasks="a")
    assert_allclose(gj.predict(model, "a", table[139:]), gj.predict(model, "a", table)[139:])
    with pytest.warns(gj.Notice, match="built from these rows alone"):
        gj.predict(model, "a", table[130:])


def test_rows_that_fill_a_hole_leave_the_present_as_it_was():
    table = panel()
    hole = table.index.isin(range(50, 60))
    model = fit(table[~hole])
    filled = gj.update(model, read(table[hole]))
    assert filled.tasks["a"].transitions == model.tasks["a"].transitions + 9
    assert (states.latest(filled, "a") == states.latest(model, "a")).all()
    assert (filled.ends["a"].trace.means == model.ends["a"].trace.means).all()


def test_a_history_begins_anew_with_each_episode_however_the_rows_are_cut():
    x = np.arange(12.0)
    rows = {"task": np.zeros(12), "obs": x, "reward": x, "terminated": x % 4 == 3}
    chunks = [{name: own[i : i + 5] for name, own in rows.items()} for i in (0, 5, 10)]
    for logs in gj.from_arrays(**rows, gamma=1), gj.from_chunks(lambda: chunks, gamma=1):
        found = histories.extended(logs, {}, histories.chosen(logs), {}).logs
        slowest = np.concatenate([chunk.rows.obs[:, -2] for chunk in found])
        assert_allclose(slowest, x - x % 4 / 2)


def test_the_model_file_has_the_value_now_and_the_memory_has_the_profiles(model):
    gj.save_model(model, "model.npz")
    shutil.copy("model.npz", "shared.npz")
    profile = model.ends["a"].trace.cycles[0].profile[0].tobytes()
    assert profile in Path("model.npz.memory").read_bytes()
    assert profile not in Path("shared.npz").read_bytes()
    shared = gj.load_model("shared.npz")
    assert gj.latest(shared) == gj.latest(model)
    with pytest.warns(gj.Notice, match="starts afresh"):
        gj.update(shared, read(panel(150, "a")[140:]))
    assert list(gj.forget(model, "a").ends) == ["b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: gj.predict(m, "a", [[0.0]]), "needs their reward too"),
        (lambda m: gj.predict(m, "a", [[0.0]], reward=[1]), "needs their time too"),
        (lambda m: gj.predict(m, "a", [[0.0]], reward=[1], time=[3]), "these times are numbers"),
        (lambda m: gj.predict(m, "a", [[0.0]], reward=[1, 2], time=[3]), "reward has 2 rows"),
        (lambda m: gj.predict(m, "c"), "no task 'c'"),
        (lambda m: gj.update(m, read(panel(9).drop(columns="time"), time="")), "have none"),
        (lambda m: gj.fit(read(panel()), history="yes"), "True or False"),
        (lambda m: gj.fit(read(panel()), history=True, policy="x"), "logged states alone"),
        (lambda m: gj.from_arrays(task=0, reward=[1], action=[0], gamma=0), "obs is missing"),
        (lambda m: gj.read_logs(panel(), action="x", gamma=0), "no columns obs_0"),
    ],
)
def test_misuse_is_named(model, call, message):
    with pytest.raises(gj.InputError, match=message):
        call(model)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (lambda t: 0 * t, []),
        (lambda t: np.sin(2 * np.pi * t / 17), [17]),
        (lambda t: (t % 24 > 8) * (1 + 2 * (t % 168 < 120)), [24, 168]),
    ],
)
def test_periods_are_found_under_slow_noise_and_gaps(pattern, expected):
    rng, steps = np.random.default_rng(1), np.delete(np.arange(900), range(300, 333))
    noise = pd.DataFrame(rng.normal(size=(len(steps), 6))).ewm(alpha=0.1).mean() * 3
    series = [(steps, pattern(steps) + noise[i].to_numpy()) for i in noise]
    assert periods.found(series, periods.CUSTOMARY) == expected


@pytest.mark.parametrize("form", [{}, {"time": [3, 1, 2, 9]}, {"next_obs": [2.0, 3, 4, 5]}])
def test_with_no_history_the_latest_row_is_the_last_that_was_logged(form):
    logs = gj.from_arrays(task="a", obs=[1.0, 2, 3, 4], reward=[1, 2, 3, 4], gamma=0.5, **form)
    model = gj.fit(logs, "linear")
    assert gj.predict(model, "a") == gj.predict(model, "a", [4.0])[0]
    assert gj.latest(model)[0].time == form.get("time", [None])[-1]


@pytest.mark.parametrize("sign", [1, -1])
def test_values_and_bounds_keep_the_rewards_sign_until_one_lacks_it(sign):
    x = np.random.default_rng(0).random(50)
    model = gj.fit(gj.from_arrays(task="a", obs=x, reward=sign * x, gamma=0.1), "linear")
    gj.save_model(model, "model.npz")
    with pytest.warns(gj.Notice, match="unlike"):
        found = gj.interval(gj.load_model("model.npz"), "a", [-3.0, 0.0], of="return")
    assert (sign * np.array(found)).min() == 0
    assert (found.low < found.high).all()
    other = gj.from_arrays(task="b", obs=x - 0.2, reward=sign * (x - 0.2), gamma=0.1)
    assert sign * gj.predict(gj.update(model, other), "a", [-0.2])[0] < 0


def test_the_commands_give_the_value_now_from_a_plain_panel(run):
    table = panel().rename(columns={"task": "id", "time": "timestamp", "reward": "value"})
    table.drop(columns="x").to_csv("panel.csv", index=False)
    told = run("fit panel.csv --task id --reward value --gamma 0.5 --features linear -o m.npz")[1]
    for part in ("latest row, at 2026-05-24", "horizon of 2 steps (2 days)", "a cycle of 1 week"):
        assert part in told
    run("predict m.npz -o now.csv")
    run("predict m.npz panel.csv -o all.csv")
    now, every = pd.read_csv("now.csv"), pd.read_csv("all.csv").groupby("id").last()
    assert list(now.time) == ["2026-05-24"] * 2
    assert_allclose(now.iloc[:, 2:], every.iloc[:, -5:])
    assert float(told.split("\n")[1].split()[2]) == pytest.approx(now.value[0], rel=1e-3)
    with pytest.warns(gj.Notice, match=r"to use \['x'\] too"):
        gj.read_logs(panel(), gamma=0.5)


@pytest.mark.slow
def test_a_backtest_has_a_seasonal_baseline_and_says_when_history_would_help(run):
    table = panel(tasks="abc").assign(reward=lambda x: SHAPE[x.time.dt.weekday])
    found = gj.backtest(read(table), "linear", moments=1, new_rows=[10])
    assert found.overall.naive < 0.03 * found.overall.constant
    assert "worse than the best baseline (the seasonal naive" in found.verdict
    assert "History would help" in found.advice
    helped = gj.backtest(read(table), "linear", history=True, moments=1, new_rows=[10])
    assert helped.overall.error < found.overall.error / 3
    assert not helped.advice
    markov = read(table.assign(reward=table.x))
    assert not gj.backtest(markov, "linear", moments=1, new_rows=[10]).advice

    table.to_csv("logs.csv", index=False)
    run("fit logs.csv --obs x --gamma 0.5 --features linear -o m.npz")
    run("report m.npz logs.csv --moments 1")
    page = Path("report.html").read_text("utf-8")
    error = found.verdict.split("about ")[1].split(",")[0]
    parts = (
        found.verdict[:40],
        "1 day",
        "Values now",
        "2026-05-24",
        "cut at 2026-04-26",
        f">{error}<",
        "The basis",
    )
    assert re.search(".*".join(map(re.escape, parts)), page, re.DOTALL)


@pytest.mark.experiment
@pytest.mark.long
def test_history_tells_the_remaining_life_of_worn_machines_with_noisy_sensors():
    found = benchmark.on_a_fleet(5)
    assert found["with"] < min(0.85 * found["without"], 1.17 * found["boosting"])
    assert found["lowest bound"] >= 0


@pytest.mark.experiment
@pytest.mark.long
def test_the_mean_over_logged_states_is_that_of_their_returns_though_the_tasks_drift():
    rng, steps = np.random.default_rng(0), np.arange(1500)
    reward = 2 - steps / 1000 + rng.normal(0, 0.3, (6, 1500))
    task, obs = np.repeat(range(6), 1500), rng.normal(size=9000)
    model = gj.fit(gj.from_arrays(task=task, obs=obs, reward=reward.ravel(), gamma=0.8))
    assert_allclose([x.mean_value for x in gj.summary(model)], 5 * reward.mean(1), rtol=0.03)
    assert_allclose(gj.predict(model, range(6)), 2.5, rtol=0.25)

"""Dates in every spelling, and what the waits between rows mean for the discount."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from tests.reference import assert_trees_close, level, transitions

from .test_reader import read
from .test_time import fit

HOLED = pd.bdate_range("2026-01-01", periods=50).delete(range(18, 34))


def table(times, task="a", name="time"):
    obs = pd.DataFrame(np.random.default_rng(0).normal(size=(len(times), 4)).round(3)).add_prefix(
        "obs_"
    )
    return obs.assign(task=task, reward=1.0, **{name: times})


def discounts(logs):
    return np.concatenate([chunk.rows.discount for chunk in logs])


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%d-%b-%y",
        "%a, %B %d, %Y",
        "%m/%d/%y %I:%M %p",
        "%Y%m%d",
    ],
)
@pytest.mark.parametrize("name", ["date", "Read on", ""])
def test_dates_that_show_their_format_are_read_under_any_heading(form, name):
    clean = table(HOLED, name="when").set_index("when")
    text = clean.rename_axis(name).to_csv(date_format=form)
    expected = gj.read_logs(clean, gamma=0.5)
    assert (transitions(read(text)), read(text).clocks) == (transitions(expected), expected.clocks)
    assert expected.dropped == {"gap in time": 1, "no successor": 1}


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (HOLED[:8].strftime("%d/%m/%Y"), "do not show whether the day, month or year"),
        (HOLED.strftime("%y/%m/%d"), "do not show whether the day, month or year"),
        ([*HOLED[:-1].strftime("%d/%m/%Y"), "soon"], "line 35: time is 'soon'"),
        (HOLED.strftime("%d. Mär %Y"), "give the time format"),
        (
            np.random.default_rng(0).permutation(HOLED),
            "not in their order. Column 'Read on' looks like the time",
        ),
    ],
)
def test_dates_that_do_not_settle_it_get_a_message(times, message):
    with pytest.raises(gj.LogsError, match=message):
        read(table(times, name="Read on").to_csv(index=False))


@pytest.mark.parametrize("form", ["%YM%m", "%m/%Y", "%Y年%m月%d日", "%Y_%m_%d", "%Y%m%dT000000"])
def test_months_in_other_spellings_show_their_hole(form):
    months = pd.date_range("2020-01-01", periods=20, freq="MS").delete([7, 8])
    assert read(table(months.strftime(form), name="when").to_csv()).rows == 16


@pytest.mark.parametrize("frequency", ["Q", "W"])
def test_periods_under_a_heading_for_dates_have_no_gap(frequency):
    periods = pd.period_range("2015-01", periods=20, freq=frequency)
    assert gj.read_logs(table(periods, name="date"), gamma=0.5).rows == 19


@pytest.mark.parametrize("name", ["cost_to_date", "hours_on", "sales_per_day"])
def test_an_amount_in_the_range_of_serial_dates_is_no_time(name):
    assert (
        read(
            table(3e4 + np.random.default_rng(0).exponential(9, 40).cumsum(), name=name).to_csv()
        ).timing
        is None
    )


def test_a_date_that_describes_a_task_is_not_its_time():
    assert read(table(["2020-05-01"] * 9, name="installed").to_csv(index=False)).rows == 8


def test_dates_and_hours_in_two_columns_are_found():
    hours = pd.date_range("2026-01-13", periods=60, freq="h").delete(range(20, 30))
    for part in ({"hour": hours.hour}, {"Clock": hours.strftime("%H:%M")}):
        text = table(hours.strftime("%d/%m/%Y"), name="Day").assign(**part).to_csv(index=False)
        assert read(text).dropped == {"gap in time": 1, "no successor": 1}


def test_a_model_remembers_which_came_first():
    model = fit(read(table(HOLED[:15]).to_csv(date_format="%d/%m/%Y")))
    later = read(table(["01/02/2026"]).to_csv(), like=model)
    assert later.clocks["a"].last["time"] == pd.Timestamp("2026-02-01").timestamp()


@pytest.mark.parametrize(
    ("name", "zero", "unit"),
    [("date", 1899, "1D"), ("Read on", 1899, "1D"), ("timestamp", 1970, "1s")],
)
def test_serial_dates_and_unix_times_are_dates_unless_they_are_to_be_numbers(name, zero, unit):
    counts = (HOLED - pd.Timestamp("1899-12-30" if zero == 1899 else 0)) // pd.Timedelta(unit)
    text = (rows := table(counts, name=name)).to_csv(index=False)
    assert read(text).clocks == read(rows.assign(**{name: HOLED}).to_csv(index=False)).clocks
    model = fit(numbers := read(text, time_format="number"))
    assert (read(text).rows, numbers.rows) == (32, (np.diff(HOLED) == np.timedelta64(1, "D")).sum())
    assert gj.read_logs("logs.csv", like=model).clocks == numbers.clocks


def test_nights_are_closures_across_a_change_of_daylight_saving():
    naive = pd.date_range("2026-02-01", "2026-06-01", freq="h")
    naive = naive[(naive.hour >= 9) & (naive.hour < 17)]
    zoned = table(naive.tz_localize("Europe/Berlin"))
    arrays = {"task": 0, "obs": zoned.obs_0, "reward": zoned.reward, "time": zoned.time}
    for logs in (
        gj.read_logs(zoned, gamma=0.5),
        read(zoned.to_csv()),
        gj.from_arrays(**arrays, gamma=0.5),
    ):
        assert logs.rows == len(naive) - 1


@pytest.mark.parametrize("rows", [2000, 6])
def test_with_no_regular_step_no_wait_is_a_gap(rows):
    waits = np.random.default_rng(0).exponential(size=(2000 // rows, rows))
    task, time = np.arange(waits.size) // rows, (waits.cumsum(1) - waits).ravel()
    logs = gj.from_arrays(task=task, time=time, obs=1 + 0 * time, reward=waits.ravel(), gamma=0.9)
    assert level(logs) == pytest.approx(10 * waits[:, :-1].mean(), rel=0.02)


DAILY = table(pd.date_range("2026-01-01", periods=30))
HOURLY = table(pd.date_range("2026-01-30 01:00", periods=30, freq="h"))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (DAILY, HOURLY),
        (DAILY, HOURLY[:1]),
        (DAILY, HOURLY.assign(task="b")),
        (HOURLY, table(pd.date_range("2026-03-01", periods=5))),
        (pd.concat([DAILY, HOURLY.assign(task="b")]), None),
        (pd.concat([DAILY, HOURLY[:12]]), None),
    ],
)
def test_one_gamma_for_two_steps_is_refused(first, later):
    def learned(**options):
        model = fit(gj.read_logs(first, **options))
        return model if later is None else gj.update(model, gj.read_logs(later, like=model))

    with pytest.raises(gj.LogsError, match=r"(1 day.*1:00:00|1:00:00.*1 day).*two horizons"):
        learned(gamma=0.9)
    given = pd.concat([first, later])
    rows = sum(x.rows for x in gj.summary(learned(gamma=0.9, step="any")))
    assert rows == len(given) - given.task.nunique()
    assert learned(half_life="2d").tasks


def test_tasks_with_their_own_gammas_may_have_their_own_steps_and_lost_rows_are_no_step():
    both = pd.concat([DAILY, HOURLY.assign(task="b")])
    assert gj.read_logs(both, gamma={"a": 0.9, "b": 0.99}).rows == 58
    task, time = np.nonzero(np.random.default_rng(0).random((2000, 10)) > 0.15)
    logs = gj.from_arrays(task=task, time=time, obs=time, reward=time, gamma=0.9)
    assert logs.rows == pytest.approx((np.diff(time) == 1).sum(), rel=0.03)


def test_under_a_half_life_each_discount_follows_its_wait():
    days = np.append(0, np.random.default_rng(0).exponential(3, 40).cumsum()).round(3)
    dates = pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D")
    expected = 0.5 ** (np.diff(days) / 30)
    for times, half_life in (
        (days, 30),
        (dates, "30d"),
        (dates, "30,0d"),
        (dates, pd.Timedelta(hours=720)),
    ):
        assert_allclose(discounts(gj.read_logs(table(times), half_life=half_life)), expected)
    untimed = table(days).drop(columns="time")
    assert_allclose(discounts(gj.read_logs(untimed, half_life=2)), 0.5**0.5)

    rows = table(dates)
    gj.save_model(fit(gj.read_logs(rows[:20], half_life="30d")), "model.npz")
    model = gj.load_model("model.npz")
    for piece in (rows[20:21], rows[21:]):
        model = gj.update(model, gj.read_logs(piece, like=model))
    whole = fit(gj.read_logs(rows, half_life="30d"))
    assert_trees_close(model.tasks["a"].moments, whole.tasks["a"].moments)
    with pytest.raises(gj.LogsError, match="discount cannot change"):
        gj.update(model, gj.read_logs(rows, half_life="1d"))


def test_a_half_life_gives_hourly_and_daily_tasks_one_horizon_and_a_hole_is_still_a_gap(run):
    rows = pd.concat([DAILY.assign(reward=24.0).drop([9, 10]), HOURLY.assign(task="b")])
    rows.assign(obs_0=1).to_csv("logs.csv", index=False)
    run("fit logs.csv --obs obs_0 --half-life 30d --features identity -o model.npz")
    found = [x.mean_value for x in gj.summary(gj.load_model("model.npz"))]
    assert_allclose(found, [24 / (1 - 0.5 ** (1 / 30)), 1 / (1 - 0.5 ** (1 / 720))], rtol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": 30}, "with a unit"),
        ({"half_life": "6m"}, "min or in mo"),
        ({"half_life": "-1d"}, "must be a positive"),
        ({"half_life": "30d", "time": ""}, "needs the rows' times"),
        ({"half_life": "30d", "time": "obs_0"}, "not dates"),
        ({"half_life": "30d", "gamma": 0.9}, "not both"),
        ({"gamma": 0.9, "step": "1D", "time": ""}, "have no time"),
    ],
)
def test_a_setting_of_time_that_cannot_apply_is_refused(options, message):
    with pytest.raises(gj.SettingError, match=message):
        gj.read_logs(DAILY, **options)

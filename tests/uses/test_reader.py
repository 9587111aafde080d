import gzip
from pathlib import Path

import pytest

import gtdella_jax as gj
from tests.reference import assert_trees_close, transitions

CLEAN = """task,obs_0,reward,terminated
007,0.5,1.25,0
NA,2,3,0
007,1.5,-2,1
NA,4,5,0
"""


def read(text, name="logs.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return gj.read_logs(name, **{"gamma": 0.5, **options})


def test_a_clean_file():
    logs = read(CLEAN)
    [chunk] = logs
    assert chunk.tasks == ["007", "NA"]
    assert chunk.rows.reward.tolist() == [1.25, -2, 3]
    assert chunk.rows.discount.tolist() == [0.5, 0, 0.5]
    assert chunk.rows.next_obs[[0, 2], 0].tolist() == [1.5, 4]
    assert logs.dropped == {"no successor": 1}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
        CLEAN.upper(),
        "Robot logs, week 1\n\n" + CLEAN,
        "Reward,,,\n" + CLEAN,
    ],
)
def test_files_as_people_save_them(text):
    [found], [clean] = read(text), read(CLEAN)
    assert found.tasks == clean.tasks
    assert_trees_close(found.rows, clean.rows, 0)


def test_other_names_compression_and_a_gamma_column():
    text = b"unit,x,next_x,cost,g,done\na,1,2,3,0.25,0\n"
    names = {"task": "unit", "obs": "x", "reward": "cost", "terminated": "done"}
    [chunk] = read(gzip.compress(text), "logs.csv.gz", gamma="g", **names)
    assert (chunk.rows.next_obs.item(), chunk.rows.discount.item()) == (2, 0.25)


def test_a_non_breaking_space_does_not_split_a_task():
    [chunk] = read("task,obs,reward\nroom 1,0,1\nroom\xa01,1,1\n")
    assert chunk.tasks == ["room 1"]


def test_numbered_columns_are_in_numeric_order():
    logs = read("task,obs_10,obs_2,reward,terminated\na,1,2,3,1\n")
    assert logs.obs_names == ("obs_2", "obs_10")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("task,obs_0,reward\n", "no rows"),
        ("a,b\n1,2\n", "found no header"),
        (CLEAN.replace("reward", "cost"), "no column 'reward'"),
        (CLEAN.replace("terminated", "reward"), "2 columns named 'reward'"),
        (CLEAN.replace("terminated", "done"), "'done' could mean"),
        ("Title\n" + CLEAN.replace("-2", "oops"), "line 5: reward is 'oops'"),
        (CLEAN.replace("-2", "inf"), "line 4, task '007': reward is inf"),
        (CLEAN.replace("NA,4", ",4"), "line 5: task is missing"),
        (CLEAN.replace("1.25", "1,25"), "line 2 has more cells"),
        (CLEAN.replace("-2", "1,2,3,4"), "line 4 has more cells"),
        ('task,obs,reward\na,1,"1,250"\n', "decimals or thousands"),
        (CLEAN.replace("0.5", "0.5 kWh"), "line 2: obs_0 is '0.5 kWh'"),
        (CLEAN.replace("task", "unit"), "no column 'task'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_gets_a_message_with_the_cause(text, message):
    with pytest.raises(gj.LogsError, match=message):
        read(text)


def test_a_missing_or_cut_file():
    with pytest.raises(gj.LogsError, match="No such file"):
        gj.read_logs("absent.csv", gamma=0.5)
    with pytest.raises(gj.LogsError, match="cannot read"):
        read(gzip.compress(CLEAN.encode())[:-12], "logs.csv.gz")


def test_a_file_read_in_many_tables_and_spilled_to_disk_is_the_same(monkeypatch):
    rows = (f'"a\n{i % 3}",{i},{i / 7},{i % 11 == 0}\n' + "\n" * (i % 5 == 0) for i in range(99))
    text = "task,obs,reward,terminated\n" + "".join(rows)
    whole = read(text)
    monkeypatch.setattr("gtdella_jax.uses.read.delimited.SHEET_CELLS", 28)
    monkeypatch.setattr("gtdella_jax.driver.logs.spool.MEMORY_BYTES", 100)
    parts = read(text)
    assert len(list(parts)) > 20
    assert (transitions(parts), parts.dropped) == (transitions(whole), whole.dropped)
    with pytest.raises(gj.LogsError, match="line 42: reward is 'x'"):
        read("task,obs,reward\n" + "a,1,1\n" * 40 + "a,1,x\n")
    with pytest.raises(gj.LogsError, match="decimal"):
        read("task;obs;reward\n" + "a;1;1,5\n" * 7 + "a;1;1.25\n")


def test_columns_by_pattern_are_in_natural_order_and_leave_out_the_other_parts():
    text = "task,s10,S2,score,terminated\na,1,2,3,1\n"
    assert read(text, obs="s*", reward="score").obs_names == ("S2", "s10")
    with pytest.raises(gj.LogsError, match="no column like 'x"):
        read(text, obs="x*", reward="score")


@pytest.mark.parametrize(
    ("times", "options"),
    [
        ([f"2026-03-01 0{hour}:00" for hour in (1, 0, 2, 7, 8)], {}),
        ([f"2026-03-01T0{time}" for time in ("3:00+02", "0:00Z", "2:00Z", "7:00Z", "9:00+01")], {}),
        ([1, 0, 2, 7, 8], {}),
        ([f"01/03/2026 {hour}h" for hour in (1, 0, 2, 7, 8)], {"time_format": "%d/%m/%Y %Hh"}),
    ],
)
def test_a_time_column_orders_the_rows_and_its_gaps_are_counted(times, options):
    rows = (f"a,{time},{x},0\n" for time, x in zip(times, (1, 0, 2, 7, 8), strict=True))
    logs = read(text := "task,Timestamp,obs,reward\n" + "".join(rows), **options)
    assert [row[2] for row in transitions(logs)["a"]] == [1, 2, 8]
    assert logs.dropped == {"gap in time": 1, "no successor": 1}
    assert read(text, time="").dropped == {"no successor": 1}


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("01/02/2026", "line 3: time is '01/02/2026'.*time format"),
        ("2026-01-01", "line 3.*repeats"),
    ],
)
def test_an_ambiguous_or_repeated_time_is_refused(time, message):
    with pytest.raises(gj.LogsError, match=message):
        read(f"task,time,obs,reward\na,2026-01-01,0,0\na,{time},0,0\n")


def test_ids_stay_as_typed_with_a_warning_if_they_look_alike():
    with pytest.warns(gj.TaskWarning, match="'Attic' and 'attic' look alike"):
        [chunk] = read("task,obs,reward,terminated\nAttic,0,0,1\nattic,0,0,1\n")
    assert chunk.tasks == ["Attic", "attic"]


def test_later_logs_are_read_as_the_first_were():
    Path("logs").mkdir()
    for name in "ab":
        Path(f"logs/{name}.csv").write_text("time,obs,reward,terminated\n1,0,1,1\n")
    model = gj.fit(gj.read_logs("logs", gamma=0.5), "identity", method="paper")

    def tasks(text, **options):
        [chunk] = read(text, "a.csv", like=model, **options)
        return chunk.tasks

    assert tasks("time,obs,reward,terminated\n2,0,1,1\n") == ["a"]
    assert tasks("task,time,obs,reward,terminated\nb,2,0,1,1\n") == ["b"]
    with pytest.raises(gj.LogsError, match="no column 'time'"):
        tasks("date,obs,reward,terminated\n2,0,1,1\n")
    assert tasks("date,obs,reward,terminated\n2,0,1,1\n", time="date") == ["a"]


def test_dates_written_as_numbers_have_no_gap_at_a_months_end():
    logs = read(
        "task,time,obs,reward\n" + "".join(f"a,20260{x},0,0\n" for x in (130, 131, 201, 202))
    )
    assert logs.dropped == {"no successor": 1}

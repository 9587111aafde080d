"""Kills, interrupts and races, with real processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtdella_jax as gj
from gtdella_jax.driver.runtime.atomic import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")

SIGNALLED_IN_A_SAVE = """
import os, sys
from gtdella_jax.__main__ import main
os.fsync = lambda _: os.kill(os.getpid(), int(os.environ["SIGNAL"]))
main()
"""


@pytest.fixture(autouse=True)
def _files(_scratch_folder):
    for task in range(4):
        table = pd.DataFrame(np.random.default_rng(task).normal(size=(20, 4))).add_prefix("obs_")
        table.assign(task=task, reward=1).to_csv(f"{task}.csv", index=False)
    model = gj.fit(gj.read_logs("0.csv", gamma=0.5), "identity", method="paper")
    gj.save_model(model, "model.npz")


def update(task, *start, **env):
    command = [sys.executable, *(start or ("-m", "gtdella_jax")), "update", "model.npz"]
    return subprocess.Popen([*command, f"{task}.csv", "--frozen"], env=os.environ | env)


@pytest.mark.parametrize(("number", "status", "left"), [(9, -9, 1), (signal.SIGTERM, 143, 0)])
def test_a_kill_during_a_save_changes_nothing_and_the_next_save_tidies_up(number, status, left):
    before = Path("model.npz").read_bytes()
    assert update(1, "-c", SIGNALLED_IN_A_SAVE, SIGNAL=str(int(number))).wait(120) == status
    assert (Path("model.npz").read_bytes(), len(list(Path().glob(".*.tmp")))) == (before, left)
    gj.save_model(gj.load_model("model.npz"), "model.npz")
    assert not list(Path().glob(".*.tmp"))


def test_a_save_leaves_a_living_writers_draft_alone():
    with replacing(Path("out")) as slow:
        slow.write(b"slow")
        with replacing(Path("out")) as quick:
            quick.write(b"quick")
    assert Path("out").read_bytes() == b"slow"


def test_ctrl_c_ends_with_130_even_where_exceptions_are_swallowed():
    swallowing = """
import os, sys, time
from gtdella_jax.__main__ import main
class Finder:
    def find_spec(self, name, *_):
        if name == "jax":
            try:
                os.kill(os.getpid(), 2), time.sleep(5)
            except BaseException:
                pass
sys.meta_path.insert(0, Finder())
import signal; signal.signal(2, signal.default_int_handler)  # a background job ignores it
main()
"""
    assert update(1, "-c", swallowing).wait(120) == 130
    assert list(gj.load_model("model.npz").tasks) == ["0"]


@pytest.mark.slow
def test_three_updates_at_once_keep_all():
    processes = [update(task) for task in (1, 2, 3)]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert sorted(gj.load_model("model.npz").tasks) == list("0123")


@pytest.mark.experiment
@pytest.mark.long
def test_a_cut_entry_in_the_compilation_cache_is_replaced(capfd):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": "cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert update(1, **cache).wait(120) == 0
    entry = max(Path("cache").glob("jit_local*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    assert update(2, **cache).wait(120) == 0
    assert entry.stat().st_size > 100
    assert "warning" not in capfd.readouterr().err

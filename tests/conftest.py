import pytest

from gtdella_jax.driver.learn import training
from gtdella_jax.driver.runtime.compiling import compiled
from gtdella_jax.uses.cli import main

_TRAIN_BRIEFLY = compiled(lambda *given: training._on_rows(*given))


@pytest.fixture
def brief(monkeypatch):
    """Trainings take few steps, in a program of their own that no other test gets."""
    monkeypatch.setattr("gtdella_jax.core.network.rounds._STEPS", 5)
    monkeypatch.setattr("gtdella_jax.core.network.rounds._HELD_OUT_BATCHES", 2)
    monkeypatch.setattr("gtdella_jax.core.network.training._LONGEST", 1)
    monkeypatch.setattr(training, "_train", _TRAIN_BRIEFLY)


@pytest.fixture
def run(capsys):
    """Runs a command line, and gives its exit status, output and errors."""

    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return ended.value.code, *capsys.readouterr()

    return run

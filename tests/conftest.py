import pytest

from gtdella_jax.cli import main
from gtdella_jax.learn import training
from gtdella_jax.runtime.compiling import compiled

_TRAIN_BRIEFLY = compiled(lambda *given: training._on_rows(*given))


@pytest.fixture
def brief(monkeypatch):
    """Trainings take few steps, in a program of their own that no other test gets."""
    monkeypatch.setattr("gtdella_jax.network.rounds._STEPS", 5)
    monkeypatch.setattr("gtdella_jax.network.rounds._HELD_OUT_BATCHES", 2)
    monkeypatch.setattr("gtdella_jax.network.training._LONGEST", 1)
    monkeypatch.setattr(training, "_train", _TRAIN_BRIEFLY)


@pytest.fixture
def run(capsys):
    """Runs a command line, and gives its exit status, output and errors."""

    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return ended.value.code, *capsys.readouterr()

    return run

import pytest

from gtdella_jax.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command line, and gives its exit status, output and errors."""

    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return ended.value.code, *capsys.readouterr()

    return run

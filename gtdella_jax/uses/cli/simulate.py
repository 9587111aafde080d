"""`gtdella simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gtdella_jax.errors import SettingError
from gtdella_jax.uses.cli import options
from gtdella_jax.uses.cli.terminal import answer, working
from gtdella_jax.uses.csv_output import write_csv
from gtdella_jax.uses.experiments import rooms as example

_MOST_ROWS = 5 * 10**7


def simulate(
    out: Annotated[Path, Option("--out", "-o", help="The CSV to write.")] = Path("logs.csv"),
    rooms: Annotated[int, Option(min=1, help="The number of tasks.")] = 30,
    hours: Annotated[int, Option(min=2, help="The rows for each.")] = 168,
    first_hour: Annotated[int, Option(min=0, help="Where in their history to start.")] = 0,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Write example logs: the hourly heating cost of simulated rooms.

    Example, a second week with two more rooms: gtdella simulate --first-hour 168 --rooms 32
    -o week2.csv
    """
    options.require_place(out)
    if out.exists():
        raise SettingError(f"{out} exists, and may hold real logs; remove it or give another name")
    if rooms * (first_hour + hours) > _MOST_ROWS:
        raise SettingError(f"rooms × hours is past the limit of {_MOST_ROWS:,}")
    with working("Simulating"):
        write_csv(out, example.COLUMNS, example.simulate(rooms, hours, first_hour, seed))
    message = (
        f"Wrote {rooms * hours:,} rows to {out}, with the columns {', '.join(example.COLUMNS)}"
    )
    answer(json, message, out=out, rows=rooms * hours, columns=example.COLUMNS)

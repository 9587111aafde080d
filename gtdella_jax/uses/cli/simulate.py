"""`gtdella simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gtdella_jax.errors import SettingError
from gtdella_jax.uses import rooms as example
from gtdella_jax.uses.cli import options
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.terminal import answer, working
from gtdella_jax.uses.csv_output import write_csv


def simulate(
    sizes: Annotated[Given, options_of(example.simulate)],
    out: Annotated[Path, Option("--out", "-o", help="The CSV to write.")] = Path("logs.csv"),
    json: options.Json = False,
) -> None:
    """Write example logs: the hourly heating cost of simulated rooms.

    Example, a second week with two more rooms: gtdella simulate --first-hour 168 --rooms 32
    -o week2.csv
    """
    options.require_place(out)
    if out.exists():
        raise SettingError(f"{out} exists, and may hold real logs; remove it or give another name")
    columns = example.WITH_ACTIONS if sizes.get("actions") else example.COLUMNS
    with working("Simulating"):
        rows = write_csv(out, columns, example.simulate(**sizes))
    message = f"Wrote {rows:,} rows to {out}, with the columns {', '.join(columns)}"
    answer(json, message, out=out, rows=rows, columns=columns)

"""Options that several commands share. Those that the Python calls have too come from there."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gtdella_jax as gj
from gtdella_jax.core.learners import Paper
from gtdella_jax.driver.logs.roles import ROLES
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.cli.declared import Given, Group, Member, options_of
from gtdella_jax.uses.csv_output import headings

PAPER, _WHERE = "The paper's method", "Where it runs"


def number_or_name(text: str) -> float | str:
    """A number, also with a decimal comma; or else the text."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return text


def _role(name: str) -> Member:
    option = Option(help=ROLES[name]["about"], rich_help_panel="Columns")
    return Member(Annotated[str | None, option], number_or_name if name == "gamma" else str)


Columns = Annotated[Given, Group((name, _role(name)) for name in ROLES if name != "action")]
ColumnsAndAction = Annotated[Given, Group((name, _role(name)) for name in ROLES)]
Settings = Annotated[
    Given,
    options_of(gj.fit, "features history method seed trace_decay") + options_of(Paper, panel=PAPER),
]
Device = Annotated[Given, options_of(gj.fit, "device", _WHERE)]
Devices = Annotated[Given, options_of(gj.fit, "device devices", _WHERE)]
Where = Annotated[Given, options_of(gj.fit, "device devices dtype", _WHERE)]
AllowNew = Annotated[Given, options_of(gj.interval, "allow_new")]

LogFiles = Annotated[
    list[Path],
    Argument(help="CSV, TSV, xlsx, Parquet, npz, HDF5 or Minari logs, or folders of them."),
]
Descriptors = Annotated[
    str | None,
    Option(help="Columns that are constant for each task, or a table with a row for each task."),
]
Policy = Annotated[
    str | None,
    Option(help="The policy to value: module:function, or the columns that hold its action."),
]
SamePolicy = Annotated[
    str | None, Option(help="The module:function that the model was fitted with, if any.")
]
Allowed = Annotated[
    str | None, Option(help="A module:function that says which actions may be taken at states.")
]
Details = Annotated[
    bool, Option("--details", help="Show every task, and where its values come from.")
]
Like = Annotated[Path | None, Option(help="A model to take the columns and settings from.")]
ModelFile = Annotated[Path, Argument(help="A model that fit saved.")]
ModelOut = Annotated[Path, Option("--out", "-o", help="Where to save the model.")]
States = Annotated[Path, Argument(help="A file with the model's task and observation columns.")]
Table = Annotated[
    Path | None, Option("--out", "-o", help="The CSV to write.", show_default="the terminal")
]
ForTask = Annotated[str | None, Option("--for", help="One task's id for every row.")]
Encoding = Annotated[
    str | None, Option(help="That of a text file.", show_default="the first logs'")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Folder = Annotated[Path, Option("--out", "-o", help="The folder for the results.")]

Coordinator = Annotated[
    str | None, Option(help="Host 0's ADDRESS:PORT, to work across hosts.", rich_help_panel=_WHERE)
]
Hosts = Annotated[int | None, Option(help="The number of hosts.", rich_help_panel=_WHERE)]
Host = Annotated[int | None, Option(help="This host's number, from 0.", rich_help_panel=_WHERE)]


def one_or_many(paths: list[Path]) -> Path | list[Path]:
    """A lone file is not one of a set, so its name is not taken for a task."""
    return paths if paths[1:] else paths[0]


def require_place(out: Path) -> None:
    """Refuse, before any work, a place that cannot take a file."""
    if not out.parent.is_dir():
        raise SettingError(f"cannot write {out}: there is no folder {out.parent}")
    if out.exists() and not out.is_file():
        raise SettingError(f"cannot write {out}: it is not a plain file")


def require_table(out: Path, first: Sequence[str] = (), last: Sequence[str] = ()) -> None:
    """Also refuse to replace anything but an earlier table with these first and last columns."""
    require_place(out)
    if out.exists() and out.stat().st_size:
        found = headings(out)
        if [found[: len(first)], found[len(found) - len(last) :]] != [list(first), list(last)]:
            raise SettingError(f"{out} exists and holds something else, so it will not be replaced")


def require_results(folder: Path, columns: Sequence[str], figure: str) -> None:
    """Make a folder for results.csv and its figure, and refuse to replace anyone else's."""
    folder.mkdir(parents=True, exist_ok=True)
    require_table(folder / "results.csv", columns)
    if (folder / figure).exists() and not (folder / "results.csv").exists():
        raise SettingError(f"{folder / figure} exists with no results, so it will not be replaced")

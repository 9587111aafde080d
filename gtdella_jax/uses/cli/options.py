"""Options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from gtdella_jax.errors import SettingError
from gtdella_jax.uses.csv_output import headings

T = TypeVar("T")
_PANEL = "The paper's method"

K = Annotated[
    int | None, Option("--k", "-k", help="Basis columns.", show_default="5", rich_help_panel=_PANEL)
]
Mu = Annotated[
    float | None,
    Option(
        help="Weight of the codes' L1 norm.", show_default="from the data", rich_help_panel=_PANEL
    ),
]
Lam = Annotated[
    float | None,
    Option(
        help="Weight of the basis's norm.", show_default="from the data", rich_help_panel=_PANEL
    ),
]
Solver = Annotated[
    str | None,
    Option(
        help="How each task's own solution is found: exact, gtd0 or descent.",
        show_default="exact",
        rich_help_panel=_PANEL,
    ),
]
GradientTerm = Annotated[
    bool | None,
    Option(
        "--gradient-term/--no-gradient-term",
        help="Keep the gradient in J's expansion (the default), or drop it as the paper does.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]
Revisit = Annotated[
    bool | None,
    Option(
        "--revisit",
        help="Code the earlier tasks again as the library grows.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]
LogFiles = Annotated[
    list[Path],
    Argument(help="CSV, TSV, xlsx, Parquet, npz, HDF5 or Minari logs, or folders of them."),
]
Descriptors = Annotated[
    str | None,
    Option(help="Columns that are constant for each task, or a table with a row for each task."),
]
Details = Annotated[
    bool, Option("--details", help="Show every task, and where its values come from.")
]
Moments = Annotated[int, Option(help="How many times to cut the logs and fit.")]
Like = Annotated[Path | None, Option(help="A model to take the columns and settings from.")]
ModelFile = Annotated[Path, Argument(help="A model that fit saved.")]
ModelOut = Annotated[Path, Option("--out", "-o", help="Where to save the model.")]
States = Annotated[Path, Argument(help="A file with the model's task and observation columns.")]
Table = Annotated[
    Path | None, Option("--out", "-o", help="The CSV to write.", show_default="the terminal")
]
ForTask = Annotated[str | None, Option("--for", help="One task's id for every row.")]
AllowNew = Annotated[bool, Option("--allow-new", help="Give an unknown task the library's mean.")]
AllowRepeats = Annotated[
    bool, Option("--allow-repeats", help="Count rows that the model has had before.")
]
Encoding = Annotated[
    str | None, Option(help="That of a text file.", show_default="the first logs'")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seeds = Annotated[int, Option(min=1, max=10**4, help="Independent repeats.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="The first seed.")]
Folder = Annotated[Path, Option("--out", "-o", help="The folder for the results.")]

_WHERE = "Where it runs"
Device = Annotated[
    str | None, Option(help="cpu or gpu.", show_default="JAX's choice", rich_help_panel=_WHERE)
]
Devices = Annotated[
    int, Option(min=1, max=256, help="How many to shard the tasks over.", rich_help_panel=_WHERE)
]
Dtype = Annotated[str, Option(help="float64 or float32.", rich_help_panel=_WHERE)]
Coordinator = Annotated[
    str | None, Option(help="Host 0's ADDRESS:PORT, to work across hosts.", rich_help_panel=_WHERE)
]
Hosts = Annotated[int | None, Option(help="The number of hosts.", rich_help_panel=_WHERE)]
Host = Annotated[int | None, Option(help="This host's number, from 0.", rich_help_panel=_WHERE)]


def listed(option: str, text: str, kind: Callable[[str], T], separator: str = ",") -> list[T]:
    """An option's numbers."""
    try:
        return [kind(part) for part in text.lower().split(separator)]
    except ValueError:
        numbers = "whole numbers" if kind is int else "numbers"
        raise SettingError(
            f"{option} takes {numbers} with {separator!r} between them, not {text!r}"
        ) from None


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


def given(**settings: Any) -> dict[str, Any]:
    """The settings that the user gave, so that the library's defaults apply to the rest."""
    return {name: value for name, value in settings.items() if value is not None}

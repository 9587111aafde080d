"""Output. Users' text is printed as text, never as markup or control codes."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.status import Status
from rich.table import Table
from rich.text import Text


def plain(text: object) -> Text:
    """Text with its unprintable characters spelled out."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)))


def say(text: str) -> None:
    """Print a line of the result."""
    Console().print(plain(text), soft_wrap=True)


def complain(kind: str, problem: object) -> None:
    """Print an error or a warning on standard error."""
    Console(stderr=True).print(Text(f"{kind}:", "bold red"), plain(problem), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows whose first cell is a name. A cell that does not fit is folded, never cut."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for i, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)


def working(doing: str) -> Status:
    """A spinner, if standard error is a terminal."""
    return Console(stderr=True).status(doing)


def progress_bar() -> Progress:
    """A progress bar on standard error."""
    label, bar, *_ = Progress.get_default_columns()
    return Progress(
        label, bar, MofNCompleteColumn(), TimeElapsedColumn(), console=Console(stderr=True)
    )

"""Output. Users' text is printed as text, never as markup or control codes."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from gtdella_jax.driver.logs.names import printable, shortened
from gtdella_jax.driver.runtime.progress import Monitor


def plain(text: object) -> Text:
    """Text that Rich will not interpret. A word longer than any path is shortened."""
    return Text(re.sub(r"\S{500,}", lambda word: shortened(word[0]), printable(text)))


def say(text: str) -> None:
    """Print a line of the result."""
    Console().print(plain(text), soft_wrap=True)


def show_json(**fields: Any) -> None:
    """Print the result as one JSON object. A number that is not finite becomes null."""
    print(json.dumps(_plain_data(fields)))


def _plain_data(value: Any) -> Any:
    if hasattr(value, "_asdict") or isinstance(value, Mapping):
        items = value.items() if isinstance(value, Mapping) else value._asdict().items()
        return {name: _plain_data(part) for name, part in items}
    if isinstance(value, list | tuple):
        return [_plain_data(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def answer(as_json: bool, text: str, **fields: Any) -> None:
    """Print a line, or else the fields as JSON."""
    if as_json:
        show_json(**fields)
    else:
        say(text)


def complain(kind: str, problem: object) -> None:
    """Print an error or a warning on standard error."""
    Console(stderr=True).print(Text(f"{kind}:", "bold red"), plain(problem), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows whose first cell is a name. Only a very long name is cut, and the rest fold."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for i, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if i else "left", overflow="fold")
    for name, *rest in rows:
        table.add_row(plain(shortened(printable(name))), *map(plain, rest))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)


def working(doing: str) -> Status:
    """A spinner, if standard error is a terminal."""
    return Console(stderr=True).status(doing)


class Watching(Monitor):
    """A monitor that names the stage under way beside a spinner."""

    def showing(self, doing: str) -> Status:
        """The spinner, to be used in a `with` block."""
        self._spinner = working(doing)
        return self._spinner

    def start(self, stage: str, total: int) -> int:
        self._name, self._total = stage, total
        self._spinner.update(stage)
        return super().start(stage, total)

    def reached(self, done: int, state: Any) -> None:
        self._spinner.update(f"{self._name}: {done / self._total:.0%}")
        super().reached(done, state)

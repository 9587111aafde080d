"""The `gtdella` command: arguments, progress and tables. It may import any layer."""

import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from gtdella_jax._version import __version__
from gtdella_jax.cli import assess, learn, paper, process, research, simulate, sweep, use
from gtdella_jax.cli.terminal import complain
from gtdella_jax.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Your logs": [
        simulate.simulate,
        learn.fit,
        learn.update,
        use.predict,
        assess.backtest,
        assess.evaluate,
        use.report,
        learn.describe,
        use.suggest,
        learn.forget,
        learn.join,
    ],
    "Experiments": [paper.paper, sweep.sweep, research.control, research.compare],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gtdella-jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Learn value functions for many related tasks from little data each."""


def _show_warning(message: object, *_: object, **__: object) -> None:
    if not process.mend_cache(message):
        complain("warning", message)


def main(args: list[str] | None = None) -> None:
    """Run a command. Bad input ends with one line and exit status 1."""
    if args is None:  # the process is ours
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        process.tune_xla()
        process.collect_garbage_less()
        process.keep_compilations()
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(args, prog_name="gtdella")
        except (InputError, OSError) as error:
            complain("error", error)
            sys.exit(1)

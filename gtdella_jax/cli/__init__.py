"""The `gtdella` command: arguments, progress and tables."""

import sys
import warnings
from typing import Annotated

import typer

from gtdella_jax._version import __version__
from gtdella_jax.cli import fit, paper, process, sweep
from gtdella_jax.cli.terminal import complain
from gtdella_jax.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(fit.fit)
app.command()(fit.join)
app.command()(paper.paper)
app.command()(sweep.sweep)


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


def main(args: list[str] | None = None) -> None:
    """Run a command. Bad input ends with one line and exit status 1."""
    if args is None:  # the process is ours
        process.tune_xla()
        process.keep_compilations()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(args, prog_name="gtdella")
        except (InputError, OSError) as error:
            complain("error", error)
            sys.exit(1)

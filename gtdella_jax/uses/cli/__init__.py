"""The `gtdella` command: arguments, progress and tables. It may import any layer."""

import ast
import functools
import importlib
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from gtdella_jax._version import __version__
from gtdella_jax.errors import InputError
from gtdella_jax.uses.cli.declared import expanded

# Each command's module and function, by panel.
_PANELS = {
    "Learn from logs": (
        "simulate.simulate learn.fit learn.update learn.describe learn.forget learn.join"
    ),
    "Use a model": "use.predict use.suggest use.report",
    "Check the values": "assess.backtest assess.evaluate",
    "Rank and learn policies": "policy.rank policy.fit_policy policy.update_policy policy.act",
    "Compare methods": "compare.compare studies.sweep studies.paper studies.control",
}
_COMMANDS = {
    entry.partition(".")[2].replace("_", "-"): (panel, *entry.split("."))
    for panel, entries in _PANELS.items()
    for entry in entries.split()
}


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gtdella-jax {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Learn value functions for many related tasks from little data each."""


def _app(asked: str | None) -> typer.Typer:
    """Only the command that is asked for is imported, so that the list of them needs no JAX."""
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown" if asked else "rich",
    )
    for name, (panel, module, function) in _COMMANDS.items():
        if name == asked:
            command = getattr(importlib.import_module(f"{__name__}.{module}"), function)
            app.command(name)(expanded(command))
        elif not asked:
            app.command(name, help=_docstrings(module)[function], rich_help_panel=panel)(
                lambda: None
            )
    return app


@functools.cache
def _docstrings(module: str) -> dict[str, str | None]:
    source = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes())
    return {x.name: ast.get_docstring(x) for x in source.body if isinstance(x, ast.FunctionDef)}


def main(args: list[str] | None = None) -> None:
    """Run a command. Bad input ends with one line and exit status 1."""
    words = sys.argv[1:] if args is None else args
    if (asked := next((x for x in words if not x.startswith("-")), None)) not in _COMMANDS:
        return _app(None)(words, prog_name="gtdella")

    from gtdella_jax.driver.runtime.compiling import tune_xla
    from gtdella_jax.uses.cli import process
    from gtdella_jax.uses.cli.terminal import complain

    def show_warning(message: object, *_: object, **__: object) -> None:
        if not process.mend_cache(message):
            complain("warning", message)

    if args is None:  # the process is ours
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        tune_xla()
        process.collect_garbage_less()
        process.keep_compilations()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            _app(asked)(args, prog_name="gtdella")
        except (InputError, OSError) as error:
            complain("error", error)
            sys.exit(1)

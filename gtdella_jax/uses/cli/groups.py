"""Sets of options that several commands take whole."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from gtdella_jax.driver.learn import features
from gtdella_jax.driver.logs.roles import ROLES
from gtdella_jax.uses.cli import options

# The options of a group that the user gave, by name.
Given = dict[str, Any]


def _text(text: str, panel: str | None = "Columns", default: str | bool = False) -> Any:
    return Annotated[str | None, Option(help=text, show_default=default, rich_help_panel=panel)]


GROUPS: dict[str, dict[str, Any]] = {
    "columns": {name: _text(role["about"]) for name, role in ROLES.items() if name != "action"},
    "settings": {
        "features": _text(f"{features.NAMES}.", None, "a network where it pays"),
        "method": _text("shrinkage, paper or batch.", None, "shrinkage"),
        "descriptors": options.Descriptors,
        "seed": Annotated[int | None, Option(help="For training a network.", show_default="0")],
        "trace_decay": Annotated[float | None, Option(help="The λ of LSTD(λ).", show_default="0")],
        "k": options.K,
        "mu": options.Mu,
        "lam": options.Lam,
        "solver": options.Solver,
        "gradient_term": options.GradientTerm,
        "revisit": options.Revisit,
    },
}


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Expand each of a command's parameters that is named after a group into that group."""
    own = inspect.signature(command).parameters
    keyword = inspect.Parameter.KEYWORD_ONLY

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for group in own.keys() & GROUPS.keys():
            values[group] = options.given(**{name: values.pop(name) for name in GROUPS[group]})
        if "gamma" in values.get("columns", ()):
            values["columns"]["gamma"] = number_or_name(values["columns"]["gamma"])
        command(**values)

    parameters = []
    for name, parameter in own.items():
        members = GROUPS.get(name, {}).items()
        parameters += [
            inspect.Parameter(member, keyword, default=None, annotation=kind)
            for member, kind in members
        ] or [parameter.replace(kind=keyword)]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def number_or_name(text: str) -> float | str:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return text

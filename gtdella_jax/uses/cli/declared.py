"""Command-line options made from the Python calls, so that each is declared once.

An option's name, type and default are those of a function's parameter or a dataclass's field. Its
help is the first sentence of that one's entry in the docstring.
"""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option

from gtdella_jax.errors import SettingError

# The options of a group that the user gave, by name. The others keep their defaults in Python.
Given = dict[str, Any]


class Member(NamedTuple):
    """An option's annotation for Typer, and what turns its text into the call's value."""

    annotation: Any
    convert: Callable[[Any], Any] = lambda value: value


class Group(dict[str, Member]):
    """Options that a command takes together, through a parameter `Annotated[Given, group]`."""

    def __add__(self, other: "Group") -> "Group":
        return Group(self | other)


def options_of(source: Callable, names: str = "", panel: str | None = None) -> Group:
    """These parameters of a function or a class, or else all that have a default."""
    parameters, entries = inspect.signature(source).parameters, _entries(source)
    every = [name for name, x in parameters.items() if x.default is not x.empty]
    return Group(
        (name, _member(parameters[name], entries.get(name, ""), panel))
        for name in names.split() or every
    )


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with each of its groups spread out into its options."""
    own, keyword = inspect.signature(command).parameters, inspect.Parameter.KEYWORD_ONLY
    notes = {name: getattr(x.annotation, "__metadata__", [None])[0] for name, x in own.items()}
    groups = {name: note for name, note in notes.items() if isinstance(note, Group)}

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            given = {option: values.pop(option) for option in group}
            values[name] = {k: group[k].convert(x) for k, x in given.items() if x is not None}
        command(**values)

    parameters = []
    for name, parameter in own.items():
        parameters += [
            inspect.Parameter(option, keyword, default=None, annotation=member.annotation)
            for option, member in groups.get(name, Group()).items()
        ] or [parameter.replace(kind=keyword)]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _whole_numbers(option: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, re.split("[,x]", text.lower())))
    except ValueError:
        raise SettingError(f"{option} takes whole numbers with commas, not {text!r}") from None


def _entries(source: Callable) -> dict[str, str]:
    """The first sentence of each entry under `Args:` or `Attributes:`."""
    found = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(source) or "", re.MULTILINE)
    return {name: re.split(r"(?<=\.) ", " ".join(text.split()))[0] for name, text in found}


def _member(parameter: inspect.Parameter, text: str, panel: str | None) -> Member:
    default, flag = parameter.default, "--" + parameter.name.replace("_", "-")
    kinds = [type(default), *typing.get_args(parameter.annotation)]
    kind: Any = next((x for x in kinds if x in (bool, int, float, str)), str)
    shown = str(default) if kind is type(default) and kind is not bool else False
    either = kind is bool and default is None
    flags = [f"{flag}/--no-{flag[2:]}" if default is True or either else flag]
    flags += [flag[1:]] * (len(parameter.name) == 1)

    member = Member(None)
    if isinstance(default, tuple) and isinstance(default[0], int):
        kind, shown = str, ",".join(map(str, default))
        member = Member(None, functools.partial(_whole_numbers, flag))
    elif isinstance(default, tuple):
        kind, shown = parameter.annotation, " ".join(map(str, default))
    option = Option(*flags, help=text, show_default=shown, rich_help_panel=panel)
    return member._replace(annotation=Annotated[kind | None, option])

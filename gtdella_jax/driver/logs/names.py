"""Ids, column names and figures as text."""

import re
from typing import Any

import numpy as np

from gtdella_jax.errors import LogsError


def key(name: str) -> str:
    """A column's name without what varies between people: case, and spaces for underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def printable(value: object) -> str:
    """Text with its unprintable characters spelled out."""
    text = str(value)
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def shortened(text: str, most: int = 60) -> str:
    """Text for a table or a message, without its middle if it is very long."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


def figure(value: float, digits: int = 3) -> str:
    """A number for people: this many significant digits, or all those before its point."""
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def task_id(value: Any) -> str:
    """An id as text. 7, 7.0 and "7" are one id, and "007" is another."""
    if type(value) in (str, int):
        return str(value)
    if np.ndim(value) != 0:
        raise LogsError(f"an id must be one text or number, not {value!r}")
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def task_ids(values: Any) -> list[str]:
    """One id or several, as a list of text."""
    single = isinstance(values, str | bytes) or not np.iterable(values)
    return [task_id(value) for value in ([values] if single else values)]

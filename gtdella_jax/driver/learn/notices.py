"""Telling users what became of their tasks' rows."""

import warnings
from collections.abc import Collection, Sequence

from gtdella_jax.driver.model.model import Model
from gtdella_jax.errors import Notice, TaskWarning

_NAMED = 20


def named(tasks: Collection[str]) -> str:
    """The first of these tasks, and how many more there are."""
    others = f" and {len(tasks) - 1:,} more" if len(tasks) > 1 else ""
    return f"task {next(iter(tasks))!r}{others}"


def warn(problem: str, kind: type[Warning] = TaskWarning) -> None:
    """Of a problem with some tasks."""
    warnings.warn(problem, kind, stacklevel=3)


def warn_of_changes(model: Model, changed: Sequence[str]) -> None:
    """Say which tasks have changed. `model` is from before the update."""
    if changed:
        shown = ", ".join(map(repr, sorted(changed)[:_NAMED])) + ", …" * (len(changed) > _NAMED)
        warn(
            f"the new rows of these tasks contradict their earlier values: {shown}. Their values "
            f"now rest on the rows since the change, and hardly on the {_rows(model, changed):,} "
            f"before this update",
            Notice,
        )


def warn_of_dropped(model: Model, names: Sequence[str], retain: float) -> None:
    """Say how many of the model's rows of these tasks are dropped, or count for less."""
    known = [name for name in names if name in model.tasks]
    if count := _rows(model, known):
        fate = f"now count {retain:g} times as much" if retain else "were dropped from the model"
        warn(f"the {count:,} earlier rows of {named(known)} {fate}", Notice)


def _rows(model: Model, names: Sequence[str]) -> int:
    return round(model.tasks.columns.transitions[model.tasks.rows(names)].sum())

"""The parts that columns play. The calls, the readers and the commands all take them from here."""

# ruff: noqa: RUF009

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

BY_FILE, BY_COLUMN, LAST_ROW = ":file:", ":columns:", ":last:"
# What a cell of a table with a column for each task is called.
WIDE_VALUE = "reading"

Names = str | Sequence[str] | None


def _role(about: str, holds: str | None = "numbers", found_as: tuple[str, ...] = ()) -> Any:
    """A part that `holds` numbers, states, actions, ids or times; None for a reader's setting.

    An optional part that is not named is looked for under the names `found_as`.
    """
    return field(default=None, metadata={"about": about, "holds": holds, "found_as": found_as})


@dataclass(frozen=True)
class Roles:
    """`read_logs`' keywords. None leaves a part to its default, and "" turns it off.

    `by_file` says that a file with no task column is one task, as the model's first logs were.
    `order` says whether the "day" or the "month" came first in their dates.
    """

    gamma: float | Mapping[Any, float] | str | None = _role(
        "The discount: a number, or the name of a column."
    )
    half_life: Any = _role(
        "In place of gamma: the time in which a reward halves, such as 30d.", None
    )
    task: Names = _role(
        "Each row's task (task), in one column or several; or :file: or :columns:.", "ids"
    )
    obs: Names = _role(
        "The state: names or patterns, with commas (obs_0,obs_1,…, or else the reward).", "states"
    )
    reward: str | float | None = _role("The reward or cost (reward), or one number for all rows.")
    next_obs: Names = _role("The next state (the next_ columns, or else the next row).", "states")
    terminated: str | None = _role(
        "True where an episode ended for good, or :last: for each last row.",
        found_as=("terminated",),
    )
    truncated: str | None = _role("True where the recording stopped.", found_as=("truncated",))
    episode: Names = _role("Episode ids.", "ids", ("episode",))
    time: Names = _role("The time, in one column or several.", "times", ("time", "timestamp"))
    time_format: str | None = _role(
        "Such as '%d/%m/%Y %H:%M', or number (what the dates show).", None
    )
    step: Any = _role("The wait between rows, such as 5, 15min or any (their median).", None)
    action: Names = _role("The action taken, in one column or several, for a policy.", "actions")
    ratio: str | None = _role("Importance ratios.", found_as=("ratio",))
    behaviour: str | None = _role("The logged action's probability under the logging policy.")
    target: str | None = _role("Its probability under the policy to evaluate.")
    missing: Any = _role("Numbers that mean missing, with commas (those like -9999).", None)
    encoding: str | None = _role("Of a text file, such as cp1252 or utf-16 (utf-8).", None)
    layout: str | None = _role("gymnasium-vector, gymnasium-same-step or scope-rl.", None)
    by_file: bool = False
    order: str | None = None


ROLES = {role.name: role.metadata for role in fields(Roles) if role.metadata}
# The roles that are columns, which are also `from_arrays`' keywords.
PARTS = [name for name, role in ROLES.items() if role["holds"]]


def listed(names: Any) -> list[str]:
    """Names from a list, or from one text with commas."""
    parts = names if isinstance(names, list | tuple) else str(names).split(",") if names else []
    return [str(name).strip() for name in parts]

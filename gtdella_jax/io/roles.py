"""Which columns of a table play which part."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax._columns import key
from gtdella_jax.errors import LogsError
from gtdella_jax.logs import labels

if TYPE_CHECKING:
    from gtdella_jax.io.table import Table

BY_FILE = ":file:"
_PLAIN = ("terminated", "truncated", "ratio", "behaviour", "target")
_NO_LABEL = ("", "n/a", "#n/a", "nan", "null")
# Libraries disagree on whether these mean a termination, a time limit or either.
_AMBIGUOUS_ENDINGS = ("done", "dones", "terminal", "terminals")


@dataclass(frozen=True)
class Roles:
    """`read_logs`' keywords. None leaves a part to its default, and "" turns it off.

    `by_file` says that a file with no task column is one task, as the model's first logs were.
    """

    gamma: float | Mapping[Any, float] | str | None = None
    task: str | None = None
    obs: str | Sequence[str] | None = None
    reward: str | None = None
    next_obs: str | Sequence[str] | None = None
    terminated: str | None = None
    truncated: str | None = None
    episode: str | None = None
    time: str | None = None
    time_format: str | None = None
    action: str | None = None
    ratio: str | None = None
    behaviour: str | None = None
    target: str | None = None
    layout: str | None = None
    by_file: bool = False

    def settled(self, table: "Table", several: bool) -> "Roles":
        """With the table's own columns in place of defaults and patterns."""
        may_be_one = several or self.by_file or table.is_recording
        one_task = may_be_one and table.stem and not table.has("task")
        named = replace(self, task=self.task or (BY_FILE if one_task else "task"))
        named = replace(named, reward=self.reward or "reward")
        taken = [x for part, x in vars(named).items() if isinstance(x, str) and part != "obs"]
        obs = _default_obs(table) if self.obs is None else _listed(table, self.obs, taken)
        taken = [key(name) for name in (*taken, *obs)]

        def default(part: str, *names: str) -> str:
            free = (name for name in names if table.has(name) and name not in taken)
            return next(free, "") if getattr(self, part) is None else getattr(self, part)

        next_obs = [f"next_{name}" for name in obs]
        if self.next_obs is not None:
            next_obs = _listed(table, self.next_obs, taken) if self.next_obs else []
        elif not any(map(table.has, next_obs)):
            next_obs = []
        found: dict[str, Any] = {
            part: default(part, part) for part in ("terminated", "truncated", "episode", "ratio")
        }
        if not (found["terminated"] or self.truncated or self.layout == "scope-rl"):
            for name in (x for x in _AMBIGUOUS_ENDINGS if table.has(x) and x not in taken):
                raise LogsError(
                    f"{table.source}: column {name!r} could mean that the episode ended for good, "
                    f"or only that its time ran out; give it as terminated or as truncated, or "
                    f"give the layout"
                )
        time = default("time", "time", "timestamp")
        return replace(named, obs=obs, next_obs=next_obs, time=time, **found)

    def columns(self, table: "Table", texts: dict[int, dict[float, str]]) -> dict[str, Any]:
        """`from_arrays`' keywords, from settled roles. The columns in `texts` hold labels."""
        found: dict[str, Any] = {
            "task": table.stem if self.task == BY_FILE else table.ids(str(self.task)),
            "obs": states(table, self.obs or (), texts),
            "reward": table.numbers(str(self.reward)),
            "gamma": table.numbers(self.gamma) if isinstance(self.gamma, str) else self.gamma,
        }
        found |= {part: table.numbers(name) for part in _PLAIN if (name := getattr(self, part))}
        if self.layout == "scope-rl":
            done, limit = table.numbers("done"), table.numbers("terminal")
            found |= {"terminated": done * (1 - limit), "truncated": limit}
        if self.next_obs:
            found["next_obs"] = states(table, self.next_obs, texts)
        if self.episode:
            found["episode"] = table.ids(self.episode)
        if self.time:
            found["time"] = table.times(self.time, self.time_format)
        if self.action:
            found["action"] = table.numbers(self.action)
        return found


def states(table: "Table", names: Sequence[str], texts: dict[int, dict[float, str]]) -> np.ndarray:
    """Observation columns as numbers. Those in `texts` hold labels, which are added to it."""

    def column(j: int, name: str) -> np.ndarray:
        if j not in texts:
            return table.numbers(name)
        rows, typed = table.distinct(name)
        for i in (i for i, text in enumerate(typed) if text.casefold() in _NO_LABEL):
            place = table.where(int((rows == i).argmax()))
            raise LogsError(
                f"{place}: {name} is missing ({typed[i]!r}); fill it in, or give it a label"
            )
        codes = labels.encode(typed, texts[j])
        if len(texts[j]) > labels.MOST:
            raise LogsError(
                f"{table.source}: {name} has over {labels.MOST} different texts, such as "
                f"{typed[0]!r}; it must hold numbers or a few labels"
            )
        return codes[rows]

    return np.column_stack([column(j, name) for j, name in enumerate(names)])


def _listed(table: "Table", names: str | Sequence[str], taken: Sequence[str]) -> list[str]:
    if isinstance(names, str):
        names = [names] if table.has(names) else names.split(",")
    listed = [str(name).strip() for name in names]
    if not listed or not all(listed):
        raise LogsError(f"expected column names, not {names!r}")
    return [found for name in listed for found in table.matching(name, taken)]


def _default_obs(table: "Table") -> list[str]:
    matches = (re.fullmatch(r"obs[\s_-]?(\d+)", name, re.IGNORECASE) for name in table.names)
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    if numbered:
        return [name for _, name in numbered]
    if table.has("obs"):
        return ["obs"]
    raise LogsError(
        f"{table.source} has no columns obs_0, obs_1, …; say which of {table.names} are the obs"
    )

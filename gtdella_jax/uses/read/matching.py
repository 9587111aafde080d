"""Which columns of a sheet play which part."""

import collections
import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax.driver.logs import labels
from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.roles import (
    BY_COLUMN,
    BY_FILE,
    LAST_ROW,
    PARTS,
    ROLES,
    WIDE_VALUE,
    Roles,
    listed,
)
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.read import dates

if TYPE_CHECKING:
    from gtdella_jax.uses.read.sheet import Sheet

# Libraries disagree on whether these mean a termination, a time limit or either.
_AMBIGUOUS_ENDINGS = ("done", "dones", "terminal", "terminals")


WIDE_ADVICE = (
    f"if each column is a task's series, give --task {BY_COLUMN} (in Python, task='{BY_COLUMN}')"
)


@dataclass
class Spelling:
    """How the sheets so far have written their words and dates.

    Attributes:
        texts: For each observation column that holds labels, the text of each code.
        counts: The rows with each text, for each of those columns.
        orders: "day" or "month", once a date has shown which comes first.
    """

    texts: dict[int, dict[float, str]] = field(default_factory=dict)
    counts: dict[int, collections.Counter] = field(default_factory=dict)
    orders: set[str] = field(default_factory=set)


def settled(roles: Roles, sheet: "Sheet", several: bool, spelling: Spelling) -> Roles:
    """The roles with the sheet's own columns in place of defaults and patterns."""
    if roles.task == BY_COLUMN:
        roles = replace(roles, obs=WIDE_VALUE if roles.obs is None else roles.obs)
        roles = replace(roles, task="task", reward=roles.reward or WIDE_VALUE)
    may_be_one = several or roles.by_file or sheet.is_recording
    one_task = may_be_one and sheet.stem and not sheet.has("task")
    task = roles.task or (BY_FILE if one_task else "task")
    if not (roles.task or one_task or sheet.has("task")):
        raise LogsError(
            f"{sheet.source} has no column 'task', only {sheet.listing}; name the column of ids as "
            f"task, or {WIDE_ADVICE}"
        )
    layout = sheet.layout or roles.layout
    named = replace(roles, task=task, reward=_reward(roles, sheet), layout=layout)
    others = (getattr(named, part) for part in PARTS if part not in ("obs", "next_obs"))
    others = (x for x in others if isinstance(x, str | list | tuple))
    used = [name for names in others for name in sheet.keys(names)]
    obs = _listed(sheet, roles.obs, used) if roles.obs else _default_obs(sheet, roles, named.reward)
    taken = {key(name) for name in (*used, *obs)}

    def free(names: Sequence[str]) -> str:
        return next((name for name in names if sheet.has(name) and name not in taken), "")

    next_obs = [f"next_{name}" for name in obs]
    if roles.next_obs is not None:
        next_obs = _listed(sheet, roles.next_obs, [*used, *obs]) if roles.next_obs else []
    elif not any(map(sheet.has, next_obs)):
        next_obs = []
    unnamed = [part for part in PARTS if getattr(named, part) is None and ROLES[part]["found_as"]]
    found: dict[str, Any] = {part: free(ROLES[part]["found_as"]) for part in unnamed}
    named = replace(named, obs=obs, next_obs=next_obs, **found)
    if roles.time is None and (not named.time or _is_time_of_day(sheet, str(named.time))):
        ids = [sheet.ids(x) for x in (named.task, named.episode) if x and x != BY_FILE]
        read = functools.partial(sheet.times, pattern=roles.time_format, orders=spelling.orders)
        named = replace(named, time=dates.find(sheet, taken, ids, read) or named.time)
    ends_known = named.terminated or roles.truncated or roles.layout == "scope-rl"
    if not ends_known and (name := free(_AMBIGUOUS_ENDINGS)):
        raise LogsError(
            f"{sheet.source}: column {name!r} could mean that the episode ended for good, or only "
            f"that its time limit was reached; give it as terminated or as truncated, or give the "
            f"layout"
        )
    return named


def unused(roles: Roles, sheet: "Sheet") -> list[str]:
    """The sheet's columns that play no part under settled roles."""
    named = (getattr(roles, part) for part in PARTS)
    used = {key(x) for own in named if isinstance(own, str | list | tuple) for x in sheet.keys(own)}
    return [name for name in sheet.names if key(name) not in used]


def _reward(roles: Roles, sheet: "Sheet") -> str | float:
    """Its column; or a number, if it names no column that is free."""
    name = "reward" if roles.reward is None or roles.reward == "" else roles.reward
    is_key = name in listed(roles.task) + listed(roles.time)
    if isinstance(name, str) and (is_key or not sheet.has(name)):
        with contextlib.suppress(ValueError):
            return float(name)
    return name


def _is_time_of_day(sheet: "Sheet", name: str) -> bool:
    return bool(re.match(r"\d\d?:\d\d", str(sheet.column(name).iloc[0])))


def columns(roles: Roles, sheet: "Sheet", spelling: Spelling) -> dict[str, Any]:
    """`from_arrays`' keywords, from settled roles."""
    read: dict[str, Callable[[Any], Any]] = {
        "ids": lambda name: sheet.stem if name == BY_FILE else sheet.ids(name),
        "states": lambda names: states(sheet, names, spelling),
        "numbers": sheet.numbers,
        "actions": lambda names: _actions(sheet, names),
        "times": lambda name: sheet.times(name, roles.time_format, spelling.orders),
    }
    named = {part: getattr(roles, part) for part in PARTS}
    found: dict[str, Any] = {} if isinstance(roles.gamma, str) else {"gamma": named.pop("gamma")}
    if not isinstance(roles.reward, str):
        found["reward"] = np.full(len(sheet), named.pop("reward"))
    if roles.terminated == LAST_ROW:
        del named["terminated"]
    found |= {part: read[ROLES[part]["holds"]](name) for part, name in named.items() if name}
    if roles.layout == "scope-rl":
        done, limit = sheet.numbers("done"), sheet.numbers("terminal")
        found |= {"terminated": done * (1 - limit), "truncated": limit}
    return found


def states(sheet: "Sheet", names: Sequence[str], spelling: Spelling) -> np.ndarray:
    """Observation columns as numbers. New labels are added to the spelling."""
    texts = spelling.texts

    def column(j: int, name: str) -> np.ndarray:
        if j not in texts:
            return sheet.numbers(name)
        rows, typed = sheet.distinct(name)
        if len({*map(labels.folded, [*typed, *texts[j].values()])} - labels.BLANKS) > labels.MOST:
            raise LogsError(
                f"{sheet.source}: {name} has over {labels.MOST} different texts, such as "
                f"{typed[0]!r}; it must hold numbers or a few labels"
            )
        codes, counts = labels.encode(typed, texts[j]), np.bincount(rows, minlength=len(typed))
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            spelling.counts.setdefault(j, collections.Counter())[texts[j].get(code)] += count
        return codes[rows]

    return np.column_stack([column(j, name) for j, name in enumerate(names)])


def _actions(sheet: "Sheet", names: str | Sequence[str]) -> np.ndarray:
    found = [sheet.numbers(name) for name in _listed(sheet, names, ())]
    return np.column_stack(found) if found[1:] else found[0]


def _listed(sheet: "Sheet", names: str | Sequence[str], taken: Sequence[str]) -> list[str]:
    patterns = sheet.keys(names if isinstance(names, str) else list(names))
    if not patterns or not all(patterns):
        raise LogsError(f"expected column names, not {names!r}")
    return [found for name in patterns for found in sheet.matching(name, taken)]


def _default_obs(sheet: "Sheet", roles: Roles, reward: Any) -> list[str]:
    """The columns with the usual names, or else the reward's."""
    matches = (re.fullmatch(r"obs[\s_-]?(\d+)", name, re.IGNORECASE) for name in sheet.names)
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    if numbered and roles.obs is None:
        return [name for _, name in numbered]
    if sheet.has("obs") and roles.obs is None:
        return ["obs"]
    if isinstance(reward, str) and not (roles.action or roles.next_obs or sheet.is_recording):
        return [reward]
    raise LogsError(
        f"{sheet.source} has no columns obs_0, obs_1, …; say which of {sheet.listing} are the obs"
    )

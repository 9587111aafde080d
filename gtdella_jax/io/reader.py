"""Logs from a file: which columns play which part."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gtdella_jax._columns import CellError
from gtdella_jax.errors import LogsError
from gtdella_jax.logs import Logs, from_arrays

if TYPE_CHECKING:
    from gtdella_jax.io.delimited import Sheet

# Libraries disagree on whether these mean a termination, a time limit or either.
_AMBIGUOUS_ENDINGS = ("done", "dones", "terminal", "terminals")


def read_logs(
    path: str | os.PathLike[str],
    *,
    gamma: float | Mapping[Any, float] | str,
    task: str = "task",
    obs: str | Sequence[str] | None = None,
    reward: str = "reward",
    next_obs: str | Sequence[str] | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    episode: str | None = None,
    ratio: str | None = None,
) -> Logs:
    """Read a CSV or TSV file, which may be compressed with gzip, bzip2 or xz.

    The keywords name the columns for the arguments of `from_arrays`. Those left out are looked
    for under their own names, and only `task`, `obs` and `reward` must exist.

    Args:
        path: The file.
        gamma: One discount, a mapping by task, or the name of a column.
        obs: A list of names, or one text with commas. By default `obs_0`, `obs_1`, … or `obs`.
        next_obs: Likewise. By default the `obs` names with `next_` before them; without such
            columns, the successor is the next row of the same task and episode.
    """
    from gtdella_jax.io.delimited import Sheet  # here, so that only reading loads pandas

    sheet = Sheet(Path(path).expanduser(), [task, reward])
    obs_names = _default_obs(sheet) if obs is None else _listed(obs)
    next_names = [f"next_{name}" for name in obs_names] if next_obs is None else _listed(next_obs)
    columns: dict[str, Any] = {
        "task": sheet.text(task).to_numpy(str),
        "obs": np.column_stack([sheet.numbers(name) for name in obs_names]),
        "reward": sheet.numbers(reward),
        "gamma": sheet.numbers(gamma) if isinstance(gamma, str) else gamma,
    }
    if next_obs is not None or any(map(sheet.has, next_names)):
        columns["next_obs"] = np.column_stack([sheet.numbers(name) for name in next_names])
    for part, name in {"terminated": terminated, "truncated": truncated, "ratio": ratio}.items():
        taken = part in map(
            str.casefold, [task, reward, *obs_names, terminated or "", truncated or ""]
        )
        if name or (sheet.has(part) and not taken):
            columns[part] = sheet.numbers(name or part)
    if episode or sheet.has("episode"):
        columns["episode"] = sheet.text(episode or "episode").to_numpy(str)
    if "terminated" not in columns and truncated is None:
        for name in filter(sheet.has, _AMBIGUOUS_ENDINGS):
            raise LogsError(
                f"{path}: column {name!r} could mean that the episode ended for good, or only "
                f"that its time ran out; give it as terminated or as truncated"
            )

    try:
        return from_arrays(**columns, obs_names=obs_names)
    except CellError as error:
        raise LogsError(error.at(sheet.where(error.row))) from None
    except LogsError as error:
        raise LogsError(f"{path}: {error}") from None


def _listed(names: str | Sequence[str]) -> list[str]:
    listed = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    if not listed or not all(listed):
        raise LogsError(f"expected column names, not {names!r}")
    return listed


def _default_obs(sheet: "Sheet") -> list[str]:
    matches = (re.fullmatch(r"obs[\s_-]?(\d+)", name, re.IGNORECASE) for name in sheet.names)
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    if numbered:
        return [name for _, name in numbered]
    if sheet.has("obs"):
        return ["obs"]
    raise LogsError(
        f"{sheet.path} has no columns obs_0, obs_1, …; say which of {sheet.names} are the obs"
    )

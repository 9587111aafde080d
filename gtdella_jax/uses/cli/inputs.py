"""Reading what several commands take: logs with their descriptors, and another model's settings."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

import gtdella_jax as gj
from gtdella_jax.driver.learn.features import untrained
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.roles import LAST_ROW, listed
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.runtime import hosts
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.cli import options
from gtdella_jax.uses.cli.declared import Given


def descriptors(given: str | None, paths: list[Path], logs: Logs, like: Model | None) -> Any:
    """From a file or from columns of the logs; by default, any columns that the model has used."""
    known = (
        list({name: 0 for row in like.descriptors.table.values() for name in row}) if like else []
    )
    if not (given or known):
        return None
    from gtdella_jax.uses.read.descriptors import read_descriptors

    task, encoding = (logs.reading.get(name) for name in ("task", "encoding"))
    if given and (Path(given).is_file() or Path(given).suffix.lower() in (".csv", ".xlsx")):
        return read_descriptors(Path(given), task, None, encoding, known=logs.census.tasks)
    return read_descriptors(
        paths, task, listed(given) or known, encoding, not given, logs.census.tasks
    )


def function(name: str | None) -> Any:
    """The function at `module:function` or `file.py:function`. A module may be in this folder."""
    if name is None:
        return None
    if not names_function(name):
        raise SettingError(
            f"expected a function as module:function or file.py:function, not {name!r}"
        )
    source, _, attribute = name.rpartition(":")
    file = Path(source).expanduser()
    folder, module = (file.parent, file.stem) if file.suffix == ".py" else (Path(), source)
    sys.path.insert(0, str(folder.resolve()))
    try:
        found = pkgutil.resolve_name(f"{module}:{attribute}")
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"cannot load {name}: {error}") from None
    if not callable(found):
        raise SettingError(f"{name} is not a function")
    return found


def names_function(text: str) -> bool:
    """Whether an option's text is of a function, and not of columns."""
    return bool(re.fullmatch(r"[^,]+:[^\W\d][\w.]*", text))


def policies(given: list[str], columns: Given) -> tuple[dict[str, Any], Given]:
    """The policies by name, and the columns to read, whose states then end with their actions."""
    found = {x: function(x) if names_function(x) else listed(x) for x in given}
    held = {name: None for own in found.values() if isinstance(own, list) for name in own}
    columns = {"action": "action"} | columns
    if held:
        columns["obs"] = [*(x for x in listed(columns.get("obs", "obs*")) if x not in held), *held]
    return found, columns


def own_logs(paths: list[Path], across_hosts: bool, **reading: Any) -> Logs:
    """The logs. Hosts that all name the same files share them out, unless tasks span the shares."""
    with hosts.together(across_hosts):
        if hosts.count() > 1 and (logs := _share(paths, reading)):
            return logs
    return gj.read_logs(options.one_or_many(paths), **reading)


def _share(paths: list[Path], reading: Given) -> Logs | None:
    from gtdella_jax.uses.read import sources

    files = list(sources.expand(options.one_or_many(paths))[0])
    names = [(str(x), Path(x).stat().st_size) if isinstance(x, str | Path) else None for x in files]
    if not (hosts.agree(names) and len(files) >= hosts.count()):
        return None
    share = np.array_split(np.arange(len(files)), hosts.count())[hosts.index()]
    logs = gj.read_logs([files[i] for i in share], **reading)
    tasks = [name for own in hosts.gather([*{**logs.census.tasks, **logs.clocks}]) for name in own]
    return logs if len(set(tasks)) == len(tasks) else None


def to_assess(
    paths: list[Path],
    columns: Given,
    settings: Given,
    like: Model | None,
    described: str | None = None,
) -> tuple[Logs, Given]:
    """The logs, and `fit`'s settings, with those that are not given taken from a model."""
    if like and like.columns.reading.get("terminated") == LAST_ROW:
        columns = {"terminated": LAST_ROW} | columns
    logs = gj.read_logs(options.one_or_many(paths), **columns, like=like)
    inherited: Given = {}
    if like:
        inherited = {"trace_decay": like.trace_decay, "history": bool(like.history)} | (
            {"policy": like.target} if like.target else {}
        )
        if "obs" not in columns:
            inherited["features"] = untrained(like.features)
        if "method" not in settings:
            inherited |= {"method": like.method.label, **vars(like.method)}
    table = {**(like.descriptors.table if like else {})}
    table |= descriptors(described, paths, logs, None) or {}
    return logs, inherited | settings | {"descriptors": table or None}

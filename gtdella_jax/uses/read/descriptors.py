"""Tasks' descriptors from a table of their own, or from columns of the logs."""

import collections
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from gtdella_jax.driver.logs import labels
from gtdella_jax.driver.logs.names import key
from gtdella_jax.driver.logs.oddities import warn_of_near_misses
from gtdella_jax.driver.logs.roles import BY_COLUMN, BY_FILE, listed
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.read import sources


def read_descriptors(
    source: Any,
    task: Any,
    names: Sequence[str] | None,
    encoding: str | None,
    optional: bool = False,
    known: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """Each task's entries in these columns, or in all but its ids. They must not vary within it.

    Columns that are `optional` may be absent. A `known` task is never taken for a row of totals.
    """
    ids = ["task"] if task in (None, BY_FILE, BY_COLUMN) else listed(task)
    needs = sources.Needs([*ids, *(names or ())], ids, encoding=encoding, ids=ids, known=known)
    found: dict[str, dict[str, Any]] = {}
    for sheet in (x for one in sources.expand(source)[0] for x in sources.sheets(one, needs)):
        by_file = names is not None and task in (None, BY_FILE) and not sheet.has("task")
        tasks = [sheet.stem] * len(sheet) if by_file else sheet.ids(ids)
        rest = (x for x in sheet.names if x and key(x) not in map(key, ids))
        for name in (x for x in (rest if names is None else names) if sheet.has(x) or not optional):
            values: Any = sheet.is_text(name) and sheet.distinct(name)
            if values:
                words = [None if labels.folded(x) in labels.BLANKS else x for x in values[1]]
                values = pd.Series(words, dtype=object).to_numpy()[values[0]]
            else:
                values = sheet.numbers(name)
            pairs = pd.DataFrame({"task": tasks, "value": values}).dropna().drop_duplicates()
            for row, one, value in pairs.itertuples():
                if (first := found.setdefault(one, {}).setdefault(name, value)) != value:
                    raise LogsError(
                        f"{sheet.where(row)}: {name} is {value!r} for task {one!r}, but was "
                        f"{first!r}; a descriptor must be the same in all of a task's rows"
                    )
        found |= {name: {} for name in set(tasks) - found.keys() if names is None}
    for name in {name: 0 for row in found.values() for name in row}:
        cells = (row[name] for row in found.values() if isinstance(row.get(name), str))
        counts = collections.Counter(map(labels.folded, cells))
        warn_of_near_misses(counts, f"{name} labels", "are taken as two categories")
    return found

"""What is likely a slip, but is kept as it was logged: near-miss words, and huge rewards."""

import difflib
import functools
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs import labels
from gtdella_jax.driver.logs.steps import Steps
from gtdella_jax.errors import TaskWarning

_MARKUP = re.compile(r"\x1b\[[\d;]*[a-z]|</?[a-z]+ ?/?>|&nbsp;")  # colour codes and HTML
# A typing slip is in at most this many rows, and the word that was meant in this many times more.
_SLIPS, _COMMONER = 3, 20
# Up to this many of a task's rewards can stand out, by this factor over all its others. The largest
# of a heavy-tailed log-normal's draws is that far ahead in under one task of a thousand.
_PEAKS, _APART = 3, 30
_NAMED = 5


def warn_of_near_misses(
    counts: Mapping[str, int], what: str, outcome: str, known: Collection[str] = ()
) -> None:
    """Name the words that nearly equal a commoner one, or else a `known` one."""
    pairs = list(_unlike_known(counts, known) if known else _unlike_commoner(counts))
    if pairs:
        (usual, odd), others = pairs[0], [ascii(odd) for _, odd in pairs[1:_NAMED]]
        also = f"; also see {', '.join(others)}" + ", …" * (len(pairs) > _NAMED) if others else ""
        problem = f"the {what} {usual!a} and {odd!a} look alike, but {outcome}{also}"
        warnings.warn(problem, TaskWarning, stacklevel=3)


def _unlike_known(words: Collection[str], known: Collection[str]) -> Iterator[tuple[str, str]]:
    new = {_bare(word): word for word in words if word not in known}
    return ((word, new[_bare(word)]) for word in (known if new else ()) if _bare(word) in new)


def _unlike_commoner(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    usual: dict[str, str] = {}
    # Words whose digits differ, such as room-1 and room-2, are meant to differ.
    common: dict[str, list[str]] = {}
    for word in sorted(counts, key=lambda word: (-counts[word], len(word))):
        first, digits = usual.setdefault(_bare(word), word), re.sub(r"\D", "", word)
        if first != word:
            yield first, word
        elif counts[word] >= _COMMONER:
            common.setdefault(digits, []).append(word)
        elif counts[word] <= _SLIPS and len(word) < 100:
            meant = [
                x for x in common.get(digits, ())[:200] if counts[x] >= _COMMONER * counts[word]
            ]
            meant = [x for x in meant if abs(len(x) - len(word)) < 2]
            yield from ((x, word) for x in difflib.get_close_matches(word, meant, 1, 0.85))


@functools.lru_cache(2**16)
def _bare(word: str) -> str:
    """Without its case, what cannot be seen, and any stray marks at its ends."""
    seen = filter(str.isprintable, " ".join(_MARKUP.sub("", labels.folded(word)).split()))
    return "".join(seen).rstrip(".,;:!?*'\"` ").lstrip(",;:*'\"` ")


class Peak(NamedTuple):
    """One of a task's largest rewards, and its row's place in words."""

    reward: float
    place: str


class Peaks:
    """Each task's largest rewards so far, apart from those at endings, which may be any size."""

    def __init__(self) -> None:
        self._found: list[tuple[np.ndarray, np.ndarray, np.ndarray, Callable[[int], str]]] = []

    def note(self, steps: Steps, where: Callable[[int], str]) -> Steps:
        """Take in a table, whose rows `where` can place."""
        sizes, found = np.where(steps.terminated, 0, np.nan_to_num(np.abs(steps.reward))), []
        for _ in range(_PEAKS + 1):
            tops, first = np.zeros(steps.task.max() + 1), np.full(steps.task.max() + 1, -1)
            np.maximum.at(tops, steps.task, sizes)
            rows = np.flatnonzero((sizes == tops[steps.task]) & (sizes > 0))
            first[steps.task[rows]] = rows
            found.append(rows := first[first >= 0])
            sizes[rows] = 0
        rows = np.concatenate(found)
        self._found.append((steps.task[rows], steps.reward[rows], rows, where))
        return steps

    def by_task(self, names: list[str]) -> dict[str, list[Peak]]:
        """From the largest down."""
        found: dict[str, list[Peak]] = {}
        for *columns, where in self._found:
            for task, reward, row in zip(*(x.tolist() for x in columns), strict=True):
                found.setdefault(names[task], []).append(Peak(reward, where(row)))
        return {x: sorted(own, key=lambda x: -abs(x[0]))[: _PEAKS + 1] for x, own in found.items()}


def standing_out(peaks: list[Peak], earlier: float, rows: float) -> tuple[list[Peak], float]:
    """The peaks that dwarf the rest of a task's `rows`, and the size of the largest other reward.

    `earlier` is that size in the task's earlier logs. Rewards that are mostly 0 have no usual size.
    """
    sizes = [max(abs(peak.reward), earlier) for peak in peaks] + [earlier]
    for count in range(min(len(peaks), _PEAKS), 0, -1):
        if rows > 5 * count and sizes[count - 1] > _APART * sizes[count] > 0:
            return peaks[:count], sizes[count]
    return [], sizes[0]

"""Some of the rows of logs."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gtdella_jax.logs.steps import pick
from gtdella_jax.logs.types import Chunk, Logs


@dataclass(frozen=True)
class Span:
    """A task's rows from `start` up to `stop`, to be given as the task `name`."""

    name: str
    start: int
    stop: int


def lengths(logs: Logs) -> dict[str, int]:
    """Each task's number of rows, in order of arrival."""
    found: dict[str, int] = {}
    for chunk in logs:
        for name, count in zip(chunk.tasks, chunk.counts.tolist(), strict=True):
            found[name] = found.get(name, 0) + count
    return found


def select(logs: Logs, spans: Mapping[str, Sequence[Span]]) -> Logs:
    """Only these spans, which are listed in order under the task that they come from."""
    rows = sum(span.stop - span.start for own in spans.values() for span in own)
    return dataclasses.replace(logs, chunks=Rereading(lambda: _selected(logs, spans)), rows=rows)


@dataclass(frozen=True)
class Rereading:
    """Chunks from a function that gives them afresh."""

    read: Callable[[], Iterator[Chunk]]

    def __iter__(self) -> Iterator[Chunk]:
        return self.read()


def _selected(logs: Logs, spans: Mapping[str, Sequence[Span]]) -> Iterator[Chunk]:
    passed: dict[str, int] = {}
    for chunk in logs:
        runs: dict[str, list[np.ndarray]] = {}
        gammas, follows = {}, chunk.rows.follows.copy()
        for (name, rows), gamma in zip(chunk.spans(), chunk.gammas, strict=True):
            offset = rows.start - passed.get(name, 0)
            passed[name] = rows.stop - offset
            for span in spans.get(name, ()):
                first, stop = (
                    max(span.start + offset, rows.start),
                    min(span.stop + offset, rows.stop),
                )
                if first < stop:
                    follows[first] &= first > span.start + offset
                    runs.setdefault(span.name, []).append(np.arange(first, stop))
                    gammas[span.name] = gamma
        if runs:
            index = [np.concatenate(own) for own in runs.values()]
            columns = pick(
                (chunk.rows._replace(follows=follows), chunk.action), np.concatenate(index)
            )
            counts = np.array([len(own) for own in index])
            yield Chunk(list(runs), np.array(list(gammas.values())), counts, *columns)

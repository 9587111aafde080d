"""Some of the rows of logs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gtdella_jax.driver.logs.logs import Logs
from gtdella_jax.driver.logs.rows import Chunk, Rows, Span
from gtdella_jax.driver.logs.steps import concatenate, pick


def select(logs: Logs, spans: Mapping[str, Sequence[Span]]) -> Logs:
    """Only these spans, which are listed in order under the task that they come from."""
    return logs.remade(lambda: _selected(logs, spans))


def between(logs: Logs, spans: Mapping[str, tuple[int, int]]) -> Logs:
    """Only these tasks, each from one row up to another."""
    return select(logs, {name: [Span(name, *span)] for name, span in spans.items()})


def by_task(logs: Logs) -> dict[str, Rows]:
    """Each task's rows, in memory."""
    pieces: dict[str, list[Rows]] = {}
    for chunk in logs:
        for name, span in chunk.spans():
            pieces.setdefault(name, []).append(pick(chunk.rows, span))
    return {name: concatenate(own) for name, own in pieces.items()}


def chunks(rows: Mapping[str, Rows], gammas: Mapping[str, float]) -> Iterator[Chunk]:
    """The inverse of `by_task`, as one chunk or none."""
    if rows:
        timed = all(own.time is not None for own in rows.values())
        whole = concatenate([own if timed else own._replace(time=None) for own in rows.values()])
        counts = np.array([len(own.reward) for own in rows.values()])
        whole.follows[np.cumsum(counts) - counts] = False
        yield Chunk(list(rows), np.array([gammas[name] for name in rows]), counts, whole, None)


def _selected(logs: Logs, spans: Mapping[str, Sequence[Span]]) -> Iterator[Chunk]:
    passed: dict[str, int] = {}
    for chunk in logs:
        runs: dict[str, list[np.ndarray]] = {}
        gammas, follows = {}, chunk.rows.follows.copy()
        for (name, rows), gamma in zip(chunk.spans(), chunk.gammas, strict=True):
            offset = rows.start - passed.get(name, 0)
            passed[name] = rows.stop - offset
            for span in spans.get(name, ()):
                first = max(span.start + offset, rows.start)
                stop = min(span.stop + offset, rows.stop)
                if first < stop:
                    follows[first] &= first > span.start + offset
                    runs.setdefault(span.name, []).append(np.arange(first, stop))
                    gammas[span.name] = gamma
        if runs:
            index = [np.concatenate(own) for own in runs.values()]
            columns = pick(
                (chunk.rows._replace(follows=follows), chunk.action, chunk.behaviour),
                np.concatenate(index),
            )
            counts = np.array([len(own) for own in index])
            yield Chunk(list(runs), np.array(list(gammas.values())), counts, *columns)

"""Pairing each step with its successor, a table at a time."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.logs.logs import Manner
from gtdella_jax.driver.logs.rows import Chunk, Rows
from gtdella_jax.driver.logs.steps import Steps, concatenate, pick, require_alike
from gtdella_jax.driver.logs.times import Kind
from gtdella_jax.errors import LogsError

CHUNK_ROWS = 2**18


class _Waiting(NamedTuple):
    """Steps, and whether each continues the transition that its task gave last."""

    steps: Steps
    follows: np.ndarray


class Pairing:
    """Turns successive tables of steps into chunks, and counts the rows that it drops.

    The last step of an unfinished episode waits until its task's next table.

    Args:
        numbers: The tasks' numbers by id, as `check` fills them in.
        autoreset: Whether the row after an ending holds only that episode's last observation.
    """

    def __init__(self, numbers: dict[str, int], autoreset: bool = False) -> None:
        self.dropped: collections.Counter[str] = collections.Counter()
        self.rows = self.paid_resets = 0
        self._numbers, self._autoreset = numbers, autoreset
        self._waiting: _Waiting | None = None
        self.manner = Manner()

    def feed(self, new: Steps) -> Iterator[Chunk]:
        """The transitions that these steps complete."""
        waiting = self._waiting or _Waiting(pick(new, slice(0)), np.zeros(0, bool))
        require_alike(waiting.steps, new)
        paired, dated = new.next_obs is not None, new.kind is not None and bool(new.kind.any())
        episodic = self.manner.episodic or paired or new.episode is not None or new.truncated.any()
        zoned = new.kind is not None and new.kind[-1] == Kind.DATES_WITH_AN_OFFSET
        offset = int(np.asarray(new.offset)[-1]) if zoned else None
        self.manner = Manner(paired, bool(episodic), dated, offset)
        woken = np.isin(waiting.steps.task, new.task)
        old, old_follows = pick(waiting, woken)
        steps = concatenate([old, new]) if len(old.task) else new
        order, last = _grouped(steps)
        steps, is_old = pick(steps, order), order < len(old.task)

        ending = steps.terminated | steps.truncated
        reset = np.roll(ending & ~last, 1)
        reset &= self._autoreset
        if (reset & ending).any():
            raise LogsError(
                "an episode ends on the step after another did, which cannot happen under "
                "next-step autoreset; give the layout 'gymnasium-same-step'"
            )
        self.paid_resets += int(np.count_nonzero(np.abs(steps.reward[reset]) > 0))
        goes_on = ~(last | steps.gap | ending | reset)
        if steps.next_obs is None:
            successor = goes_on | np.roll(reset, -1)
            next_obs = np.roll(steps.obs, -1, 0)
            kept = (successor | steps.terminated) & ~reset
            given_before = is_old & steps.terminated
        else:
            next_obs, kept, given_before = steps.next_obs, ~reset, is_old
            if steps.episode is None:
                goes_on[:-1] &= (next_obs[:-1] == steps.obs[1:]).all(1)
        next_obs[steps.terminated] = steps.obs[steps.terminated]
        known = ~(np.isnan(steps.reward) | (np.isnan(steps.obs) | np.isnan(next_obs)).any(1))
        blank = kept & ~(known | given_before | steps.had)
        follows = np.roll(goes_on & known & ~steps.had, 1)
        follows[is_old] = old_follows[order[is_old]]
        kept &= known & ~(given_before | steps.had)

        waits = last & ~(is_old | steps.gap | reset) & (self._autoreset | ~ending)
        lost = ~(kept | given_before | waits | blank | steps.had)
        self._count("missing value", blank)
        self._count("reset step", reset)
        self._count("gap in time", lost & steps.gap & ~reset)
        self._count("no successor", lost & ~steps.gap & ~reset)
        # A row continues the one given before it only if no other episode comes between them.
        newest = np.append(np.diff(steps.task) != 0, True)
        still = _Waiting(pick(steps, waits), (follows & newest)[waits])
        self._waiting = concatenate([pick(waiting, ~woken), still])
        resumed = np.flatnonzero((is_old | np.roll(given_before, 1))[kept])
        follows[np.flatnonzero(kept)[resumed]] &= (
            np.diff(steps.task[kept], prepend=-1)[resumed] != 0
        )

        self.rows += int(kept.sum())
        discount = np.where(steps.terminated, 0, steps.discount)
        rows = Rows(
            steps.obs,
            steps.reward,
            next_obs,
            steps.terminated,
            discount,
            steps.ratio,
            follows,
            steps.time,
        )
        columns = steps.task, steps.gamma, rows, steps.action, steps.behaviour
        return self._chunks(*(columns if kept.all() else pick(columns, kept)))

    def finish(self) -> None:
        """End every episode."""
        if self._waiting is not None and self._waiting.steps.next_obs is None:
            steps = self._waiting.steps
            self._count("no successor", ~(steps.terminated | steps.had))
        self._waiting = None

    def _count(self, reason: str, rows: np.ndarray) -> None:
        if rows.any():
            self.dropped[reason] += int(rows.sum())

    def _chunks(
        self, task: np.ndarray, gamma: np.ndarray, rows: Rows, *actions: np.ndarray | None
    ) -> Iterator[Chunk]:
        names = list(self._numbers)
        for start in range(0, len(task), CHUNK_ROWS):
            span = slice(start, start + CHUNK_ROWS)
            firsts = np.flatnonzero(np.diff(task[span], prepend=-1))
            counts = np.diff(firsts, append=len(task[span]))
            tasks = [names[i] for i in task[span][firsts]]
            yield Chunk(tasks, gamma[span][firsts], counts, *pick((rows, *actions), span))


def _grouped(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """The order that groups rows by task and then episode, and which of them end a group."""
    if steps.episode is None:
        order = np.argsort(steps.task, kind="stable")
        return order, np.append(np.diff(steps.task[order]) != 0, True)
    order = np.lexsort((steps.episode, steps.task))
    changes = (np.diff(steps.task[order]) != 0) | (np.diff(steps.episode[order]) != 0)
    starts = np.append(True, changes)
    # A task's episodes come in the order in which they began.
    began = order[starts][np.cumsum(starts) - 1]
    again = np.lexsort((began, steps.task[order]))
    return order[again], np.append(changes, True)[again]

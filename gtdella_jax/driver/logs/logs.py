"""The logs type."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gtdella_jax.driver.logs.census import Census, take_census
from gtdella_jax.driver.logs.excerpt import Excerpt
from gtdella_jax.driver.logs.oddities import Peak
from gtdella_jax.driver.logs.rows import Chunk, Rows
from gtdella_jax.driver.logs.timing import Arranged, Clock
from gtdella_jax.errors import LogsError


class Manner(NamedTuple):
    """How rows were logged, which their transitions do not show.

    Attributes:
        paired: Whether each came with its successor.
        episodic: Whether they may stop and begin anew without ending for good.
        dated: Whether their times are dates, in seconds.
        offset: Their last lead over UTC, if they state one.
    """

    paired: bool = False
    episodic: bool = False
    dated: bool = False
    offset: int | None = None


@dataclass(frozen=True, eq=False)
class Logs:
    """A source of chunks that can be read more than once. Build one with `from_arrays`.

    Tasks come in order of first appearance, and each task's rows in their logged order.

    Attributes:
        chunks: Any iterable that starts afresh each time. A task may span several chunks.
        census: What was noted of the chunks as they were checked.
        obs_dim: The number of observation columns.
        obs_names: The observation columns' names, if they have any.
        dropped: How many rows were not transitions, by reason.
        missing: How many values were missing, by column.
        labels: For each observation column that held text, the text that its numbers stand for.
        discrete: The columns whose numbers are known to be categories.
        peaks: Each task's largest rewards.
        reading: The arguments with which `read_logs` reads more logs of this kind.
        noted: The excerpt, if it was taken while chunks that are slow to read were checked.
        timing: The rows as they were logged, if they have times.
        width: How many of the last observation columns are an action.
        derived: How many of the last are averages of the task's past.
        stateless: Whether no state was given, so that the reward stands for it.
        manner: What else is known of how they were logged.
    """

    chunks: Iterable[Chunk] = field(repr=False)
    census: Census = field(repr=False)
    obs_dim: int
    obs_names: tuple[str, ...] | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    missing: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    discrete: frozenset[int] = frozenset()
    peaks: Mapping[str, list[Peak]] = field(default_factory=dict, repr=False)
    reading: Mapping[str, Any] = field(default_factory=dict, repr=False)
    noted: dict[str, Rows] | None = field(default=None, repr=False)
    timing: Arranged | None = field(default=None, repr=False)
    width: int = 0
    derived: int = 0
    stateless: bool = False
    manner: Manner = field(default_factory=Manner, repr=False)

    @property
    def rows(self) -> int:
        """The number of transitions."""
        return self.census.rows

    @property
    def clocks(self) -> Mapping[str, Clock]:
        """Where each task's rows lie in time, if that tells them from other logs' rows."""
        return self.timing.clocks if self.timing else {}

    @property
    def categories(self) -> tuple[int, ...]:
        """The observation columns whose values have no order."""
        return tuple(sorted({*self.labels, *self.discrete}))

    @functools.cached_property
    def excerpt(self) -> dict[str, Rows]:
        """The latest rows of up to 512 tasks."""
        if self.noted is not None:
            return self.noted
        collections.deque((found := Excerpt()).passing(self), 0)
        return found.tasks

    def column(self, j: int) -> str:
        """An observation column, for messages."""
        return repr(self.obs_names[j]) if self.obs_names else str(j)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.chunks)

    def remade(self, read: Callable[[], Iterator[Chunk]], **changes: Any) -> "Logs":
        """Logs like these, of the chunks that `read` gives afresh at every call."""
        changes = {"census": take_census(read()), "noted": None, "timing": None} | changes
        return replace(self, chunks=_Rereading(read), **changes)


@dataclass(frozen=True)
class _Rereading:
    read: Callable[[], Iterator[Chunk]]

    def __iter__(self) -> Iterator[Chunk]:
        return self.read()


def require_logs(logs: Logs, transitions: bool = True) -> None:
    """Refuse anything else, such as a path; and logs without `transitions` if those are needed."""
    if not isinstance(logs, Logs):
        raise LogsError(f"expected logs from from_arrays or read_logs, not {type(logs).__name__}")
    if transitions and not logs.rows:
        if "missing value" in logs.dropped:
            raise LogsError(f"every transition lacks a value; these are missing: {logs.missing}")
        raise LogsError("no row has a successor; give next_obs, or consecutive rows of each task")

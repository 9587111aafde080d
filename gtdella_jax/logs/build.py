"""Logs from arrays, whole or in chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from gtdella_jax.errors import LogsError
from gtdella_jax.logs.census import Census, take_census
from gtdella_jax.logs.excerpt import Excerpt
from gtdella_jax.logs.logs import Logs
from gtdella_jax.logs.pairing import Pairing
from gtdella_jax.logs.rows import Chunk
from gtdella_jax.logs.steps import check, pick
from gtdella_jax.logs.timing import arrange


def from_arrays(
    *,
    task: Any,
    obs: ArrayLike,
    reward: ArrayLike,
    gamma: ArrayLike | Mapping[Any, float],
    obs_names: Sequence[str] | None = None,
    **optional: ArrayLike | None,
) -> Logs:
    """Check flat rows from any number of tasks, and copy them into `Logs`.

    Args:
        task: Each row's task, or one id for all. Ids are text: 7 and "7" are one task.
        obs: Observations, [n, obs_dim] or [n].
        reward: The reward that followed each observation.
        gamma: The discount: one number, a mapping by task, or a value for each row.
        obs_names: Names for the observation columns.

    Optional columns:
        next_obs: The next observations. By default, the next row of the same task and episode;
            a row that has none and is not terminal is dropped and counted.
        terminated: Where the episode ended for good, so that nothing more is earned.
        truncated: Where the recording stopped, as at a time limit.
        episode: Episode ids. Episodes may be interleaved.
        action: The actions taken, for learning a policy. Values do not need them.
        ratio: Importance ratios, target over behaviour probability.
        behaviour, target: Or the two policies' probabilities or densities of the logged action.
        time: Numbers or dates, by which each episode is sorted. A wait of over 1.5 times the
            task's median ends a trajectory.

    >>> from_arrays(task="a", obs=[0.0, 1.0, 2.0], reward=[1, 1, 1], gamma=0.9).dropped
    {'no successor': 1}
    """
    columns = {"task": task, "obs": obs, "reward": reward, "gamma": gamma, **optional}
    numbers: dict[str, int] = {}
    steps, pairing = check(columns, numbers, obs_names), Pairing(numbers)
    if steps.time is not None:
        order, gap = arrange(list(numbers), steps.task, steps.episode, steps.time)
        steps = pick(steps._replace(gap=gap), slice(None) if order is None else order)
    chunks = tuple(pairing.feed(steps))
    return finished(chunks, take_census(chunks), pairing, obs_names)


def from_chunks(
    source: Callable[[], Iterable[Mapping[str, Any]]],
    *,
    gamma: float | Mapping[Any, float] | None = None,
    obs_names: Sequence[str] | None = None,
) -> Logs:
    """Logs too large for memory. A task's rows continue from one chunk to the next.

    Args:
        source: Gives the same chunks at every call, for the logs are read once here and twice
            by `fit`. Each is a mapping of `from_arrays`' keywords, other than `time`.
        gamma: The discount, unless the chunks have it.
        obs_names: Names for the observation columns.

    >>> def source():
    ...     for start in (0, 2):
    ...         yield {"task": "a", "obs": [start, start + 1], "reward": [1, 1]}
    >>> [chunk.rows.next_obs.ravel().tolist() for chunk in from_chunks(source, gamma=0.9)]
    [[1.0], [2.0, 3.0]]
    """
    if not callable(source):
        raise LogsError("source must be a function that gives the chunks afresh at every call")
    stream, numbers = _Stream(source, gamma, obs_names), dict[str, int]()
    pairing = Pairing(numbers)
    census = take_census((excerpt := Excerpt()).passing(stream.read(pairing, numbers)))
    logs = finished(replace(stream, rows=pairing.rows), census, pairing, obs_names)
    return replace(logs, noted=excerpt)


def finished(
    chunks: Iterable[Chunk], census: Census, pairing: Pairing, obs_names: Sequence[str] | None
) -> Logs:
    """The logs of these chunks, which `pairing` has made."""
    pairing.finish()
    names = None if obs_names is None else tuple(map(str, obs_names))
    return Logs(chunks, census, names, dict(pairing.dropped))


@dataclass(frozen=True)
class _Stream:
    source: Callable[[], Iterable[Mapping[str, Any]]]
    gamma: Any
    obs_names: Sequence[str] | None
    rows: int = 0

    def read(self, pairing: Pairing, numbers: dict[str, int]) -> Iterator[Chunk]:
        for i, columns in enumerate(self.source()):
            try:
                if columns.get("time") is not None:
                    raise LogsError("time needs all the rows at once; mark gaps as truncated")
                steps = check({"gamma": self.gamma, **columns}, numbers, self.obs_names)
                yield from pairing.feed(steps)
            except LogsError as error:
                raise LogsError(f"chunk {i}: {error}") from None

    def __iter__(self) -> Iterator[Chunk]:
        numbers, rows = dict[str, int](), 0
        for chunk in self.read(Pairing(numbers), numbers):
            rows += len(chunk.rows.reward)
            yield chunk
        if rows != self.rows:
            raise LogsError(f"source gave {self.rows:,} transitions at first, and now {rows:,}")

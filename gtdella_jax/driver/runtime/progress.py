"""Watching a long call, and letting it pick up where it was stopped."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class Monitor:
    """Hears of a call's stages, which come in the same order on every run. It does nothing.

    Subclass it to show progress. `gtdella_jax.Checkpoints` is one that saves the work.
    """

    def begin(self, job: Any) -> None:
        """`job` holds all that the next stages are computed from, such as the model and logs."""

    def start(self, stage: str, total: int) -> int:
        """A stage of `total` steps starts. Returns how many an earlier run had done."""
        return 0

    def restore(self, like: T) -> T:
        """The stage's state after those steps, in the structure of `like`."""
        return like

    def reached(self, done: int, state: Any) -> None:
        """The stage has done this many steps, and needs only the pytree `state` to go on."""


_WATCHING = contextvars.ContextVar[tuple[Monitor, list] | None]("watching", default=None)


@contextlib.contextmanager
def watched_by(monitor: Monitor | None) -> Iterator[None]:
    """Tell the monitor of every stage that runs in the block."""
    token = _WATCHING.set((monitor, []) if monitor else None)
    try:
        yield
    finally:
        _WATCHING.reset(token)


def depends_on(*inputs: Any) -> None:
    """Note what the stages from here on are computed from, so that no other's work is resumed."""
    if watching := _WATCHING.get():
        monitor, job = watching
        job.append(inputs)
        monitor.begin(tuple(job))


def announce(name: str) -> None:
    """Start a stage that has nothing to save on its way."""
    stage(name, 1, None, lambda *_: ())


def stage(name: str, total: int, state: T, work: Callable[[T, int], Iterable[tuple[int, T]]]) -> T:
    """The one loop over long work. `work(state, done)` goes on, and yields both anew."""
    monitor, _ = _WATCHING.get() or (Monitor(), None)
    if resumed := monitor.start(name, total):
        state = monitor.restore(state)
    for done, state in work(state, resumed) if resumed < total else ():  # noqa: B020
        monitor.reached(done, state)
    return state

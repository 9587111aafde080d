"""Watching a long call, and letting it pick up where it was stopped."""

from typing import Any, TypeVar

T = TypeVar("T")


class Monitor:
    """Hears of a call's stages, which come in the same order on every run. It does nothing.

    Subclass it to show progress. `gtdella_jax.Checkpoints` is one that saves the work.
    """

    def begin(self, job: Any) -> None:
        """A call starts. `job` holds its model, logs and settings."""

    def start(self, stage: str, total: int) -> int:
        """A stage of `total` steps starts. Returns how many an earlier run had done."""
        return 0

    def restore(self, like: T) -> T:
        """The stage's state after those steps, in the structure of `like`."""
        return like

    def reached(self, done: int, state: Any) -> None:
        """The stage has done this many steps, and needs only the pytree `state` to go on."""

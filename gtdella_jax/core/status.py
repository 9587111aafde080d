"""Result codes. The core returns these as arrays, since jitted code cannot raise."""

import enum
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """How a solve ended, from best to worst, so `max` combines two."""

    OK = 0
    RANK_DEFICIENT = 1
    NOT_CONVERGED = 2
    DIVERGED = 3
    NOT_FINITE = 4

    @property
    def label(self) -> str:
        """A word or two, for tables."""
        return self.name.lower().replace("_", " ")

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]

    @property
    def failed(self) -> bool:
        """Whether the result is unusable."""
        return self >= Status.DIVERGED


_MESSAGES = {
    Status.OK: "solved",
    Status.RANK_DEFICIENT: "its own rows leave some weights open, as for states it never visited",
    Status.NOT_CONVERGED: "the step limit came before the tolerance; allow more steps",
    Status.DIVERGED: "the solver diverged; lower its step size or use the exact solver",
    Status.NOT_FINITE: "the arithmetic overflowed or met a NaN; look for extreme numbers",
}


def flag(condition: ArrayLike, status: Status) -> Array:
    """`status` where `condition` holds, and `Status.OK` elsewhere."""
    return jnp.where(condition, jnp.int32(status), jnp.int32(Status.OK))


def usable(status: Any) -> Any:
    """Whether the result that came with `status` may be used."""
    return status < int(Status.DIVERGED)

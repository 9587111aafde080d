"""The excerpt as one sequence of states, from which training cuts its blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gtdella_jax.logs import Rows
from gtdella_jax.logs.steps import concatenate
from gtdella_jax.network.objective import Blocks

# Traces start afresh in each block. At λγ = 0.8 they have lost all but 0.1% by its end.
BLOCK = 32
# These shares of the tasks, and of the others' latest rows, are held out.
_HELD_TASKS, _HELD_ROWS = 0.15, 0.2
# States have moved if the tasks agree by this many standard errors on this many deviations.
_EVIDENCE, _MOVEMENT, _FEWEST_TASKS = 5.0, 0.2, 5


class Tape(NamedTuple):
    """Step i leads to step i + 1 where it is `real`. The others only end a trajectory.

    Attributes:
        obs, reward, discount, ratio, real: A value for each step.
        starts, stops: Where each task's steps are.
        cuts: Where each task's held-out steps begin.
    """

    obs: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    ratio: np.ndarray
    real: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, tasks: Sequence[Rows]) -> "Tape":
        """The tape of these tasks, of which the first are held out whole."""
        sizes = np.array([len(rows.reward) for rows in tasks])
        rows = concatenate([task._replace(time=None) for task in tasks])
        ends = ~np.roll(rows.follows, -1)
        ends[np.cumsum(sizes) - 1] = True
        places = np.arange(len(ends)) + np.cumsum(ends) - ends

        def spread(column: np.ndarray) -> np.ndarray:
            steps = np.zeros((places[-1] + 2, *column.shape[1:]), column.dtype)
            steps[places] = column
            return steps

        obs, terminal = spread(rows.obs), spread(rows.terminated)
        obs[places[ends] + 1] = rows.next_obs[ends]
        stops = places[np.cumsum(sizes) - 1] + 2
        starts = np.append(0, stops[:-1])
        cuts = stops - ((stops - starts) * _HELD_ROWS).astype(int)
        # An episode that ends for good is not cut, or training would never see how episodes end.
        endings = np.append(np.flatnonzero(terminal) + 2, len(obs) + 1)
        ending = endings[np.searchsorted(endings, cuts)]
        cuts = np.where(ending <= stops, ending, cuts)
        held = round(_HELD_TASKS * len(tasks))
        cuts[:held] = starts[:held]
        columns = map(spread, (rows.reward, rows.discount, rows.ratio, np.ones(len(ends), bool)))
        return cls(obs, *columns, starts, stops, cuts)  # type: ignore[call-arg]

    @property
    def owners(self) -> np.ndarray:
        """Each step's task."""
        return np.repeat(np.arange(len(self.starts)), self.stops - self.starts)

    def returns(self, values: np.ndarray, decay: float = 1.0) -> np.ndarray:
        """Each step's λ-return, which leans on `values` where a trajectory is cut short.

        With ratios it is V-trace's (Espeholt et al., 2018), which stays bounded.
        """
        errors = self.ratio * (self.reward + self.discount * np.roll(values, -1) - values)
        return values + self.onward(errors, decay * np.minimum(self.ratio, 1))

    def onward(self, terms: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """x = terms + factor · γ · the next x, along each trajectory."""
        total, carry, reach = terms.astype(float), factor * self.discount, 1
        while reach < len(total) and carry.max() > 1e-6:
            total[:-reach] += carry[:-reach] * total[reach:]
            carry = carry * np.append(carry[reach:], np.zeros(reach))
            reach *= 2
        return total

    @property
    def observed(self) -> np.ndarray:
        """The share of each step's return that comes from logged rewards, and not from `values`."""
        kept = np.minimum(self.ratio, 1)
        return self.onward(kept * (1 - self.discount), kept)

    @property
    def moves(self) -> bool:
        """Whether the tasks' latest states lie to one side of the earlier, as with seasons."""
        spans = [
            x for x in zip(self.starts, self.cuts, self.stops, strict=True) if x[0] < x[1] < x[2]
        ]
        if len(spans) < _FEWEST_TASKS:
            return False
        states = np.arcsinh(self.obs)
        changes = np.array([states[b:c].mean(0) - states[a:b].mean(0) for a, b, c in spans])
        chance = _EVIDENCE * changes.std(0) / len(spans) ** 0.5
        return bool((np.abs(changes.mean(0)) > np.maximum(chance, _MOVEMENT)).any())

    @property
    def has_returns(self) -> bool:
        """Whether trajectories are long enough for their returns to judge values by."""
        return bool(self.observed[self.real].mean() > 0.5)

    def blocks(
        self, firsts: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[Blocks, np.ndarray]:
        """The blocks from these steps on, blank outside [low, high); and their steps' places."""
        places = firsts[:, None] + np.arange(BLOCK + 1)
        inside = ((places >= low[:, None]) & (places < high[:, None]))[:, :-1]
        steps = places.clip(0, len(self.real) - 1)
        own = steps[:, :-1]
        columns = self.reward[own], self.discount[own], self.ratio[own], self.real[own] & inside
        return Blocks(self.obs[steps], *(x.astype(np.float32) for x in columns)), own

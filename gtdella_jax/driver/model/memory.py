"""The rows that a model keeps, so that its features or its learned policies can go on learning."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from gtdella_jax.driver.logs import Logs, Rows
from gtdella_jax.driver.logs.excerpt import TASKS, capacity, rank
from gtdella_jax.driver.logs.steps import pick


class Growth(NamedTuple):
    """How a model's features are learned again.

    Attributes:
        always: Whether they are a network even where the default would take a fixed map.
        rows: How many they were last learned from.
    """

    always: bool
    seed: int
    rows: int


class Kept(NamedTuple):
    """A task's latest rows. The last `whole` of them count in full in its sums."""

    rows: Rows
    whole: int

    @property
    def counted(self) -> Rows:
        return pick(self.rows, np.s_[len(self.rows.reward) - self.whole :])


@dataclass(frozen=True, eq=False)
class Memory:
    """It has a file of its own. A learned policy keeps every row, and other models a sample.

    Attributes:
        tasks: Past the bound, a fair sample of them.
        words: The text of each code in the rows' columns of labels.
        gained: The rows that have come since the features were learned. Strange ones count more.
        training: What the network's next training goes on from, if anything.
    """

    tasks: Mapping[str, Kept] = field(default_factory=dict)
    words: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    gained: float = 0.0
    training: Any = None

    @property
    def size(self) -> int:
        """Its rows."""
        return sum(len(own.rows.reward) for own in self.tasks.values())

    def including(
        self, logs: Logs, retained: Mapping[str, float], members: Collection[str]
    ) -> "Memory":
        """With these tasks' new rows, after their earlier ones were `retained` at these weights."""
        tasks, excerpt = dict(self.tasks), logs.excerpt
        # New tasks come last, so that each training holds out the same ones as the one before.
        for name in sorted(retained, key=rank):
            if not (weight := retained[name]):
                tasks.pop(name, None)
            old, new = tasks.get(name), excerpt.get(name)
            if old and new and len(new.reward) == logs.census.tasks[name].visit.rows:
                tasks[name] = Kept(
                    _after(old.rows, new), len(new.reward) + old.whole * (weight == 1)
                )
            elif new:
                tasks[name] = Kept(jax.tree.map(np.array, new), len(new.reward))
            elif old:
                tasks[name] = old._replace(whole=0)
        words = {j: {**texts, **self.words.get(j, {})} for j, texts in logs.labels.items()}
        found = replace(self, tasks=tasks, words=words).bounded(members)
        sizes = (
            min(logs.census.tasks[x].visit.rows, len(found.tasks[x].rows.reward))
            for x in retained
            if x in found.tasks
        )
        return replace(found, gained=self.gained + sum(sizes))

    def bounded(self, members: Collection[str]) -> "Memory":
        """Within its room. The library's `members` come first, and the longest are cut first."""
        tasks = dict(self.tasks)
        room = capacity(next((own.rows.obs.shape[1] for own in tasks.values()), 1))
        if len(tasks) <= TASKS and self.size <= room:
            return self
        ranked = sorted(tasks, key=lambda x: (x not in members, rank(x)))
        for group in (
            [x for x in ranked[:TASKS] if (x in members) == first] for first in (True, False)
        ):
            group.sort(key=lambda name: len(tasks[name].rows.reward))
            for i, name in enumerate(group):
                rows, whole = tasks[name]
                count = min(len(rows.reward), room // (len(group) - i))
                if count < len(rows.reward):
                    rows = jax.tree.map(np.array, pick(rows, np.s_[len(rows.reward) - count :]))
                tasks[name], room = Kept(rows, min(whole, count)), room - count
        return replace(self, tasks=tasks).only(
            [x for x in ranked[:TASKS] if len(tasks[x].rows.reward)]
        )

    def restored(self, names: Collection[str], earlier: "Memory | None") -> "Memory":
        """With these tasks as they were."""
        old = {x: earlier.tasks[x] for x in names if earlier and x in earlier.tasks}
        return (
            replace(self, tasks={x: own for x, own in self.tasks.items() if x not in names} | old)
            if names
            else self
        )

    def only(self, names: Collection[str]) -> "Memory":
        """With no other tasks."""
        wanted = set(names)
        return replace(self, tasks={x: own for x, own in self.tasks.items() if x in wanted})


def merged(memories: Sequence[Memory]) -> Memory:
    """Those of the parts of one model."""
    tasks = {name: own for memory in memories for name, own in memory.tasks.items()}
    words: dict[int, Mapping[float, str]] = {}
    for j, texts in (item for memory in memories for item in memory.words.items()):
        words[j] = {**texts, **words.get(j, {})}
    gained = sum(memory.gained for memory in memories)
    return Memory(tasks, words, gained, memories[0].training)


def _after(old: Rows, new: Rows) -> Rows:
    follows = new.follows.copy()
    follows[0] = not old.terminated[-1] and (old.next_obs[-1] == new.obs[0]).all()
    timed = old.time is not None and new.time is not None
    parts = old, new._replace(follows=follows)
    return jax.tree.map(
        lambda *x: np.concatenate(x), *(x if timed else x._replace(time=None) for x in parts)
    )

"""A column of the task store: a pytree of arrays for each row, in blocks that never change."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from gtdella_jax.core.numerics import take
from gtdella_jax.driver.runtime.batching import PADDING, frozen

_UNWRITTEN = -1


@dataclass(frozen=True, eq=False)
class Stack:
    """`put` adds a block and copies none, so versions of a model share their memory.

    Attributes:
        blank: What a row holds until it is written.
        blocks: Stacked pytrees, by number.
        places: [row, 2]: each row's block, and its place in that block.
    """

    blank: Any
    blocks: dict[int, Any]
    places: np.ndarray

    @classmethod
    def empty(cls, blank: Any) -> "Stack":
        """A stack of no rows."""
        return cls(blank, {}, np.zeros((0, 2), int))

    @property
    def written(self) -> np.ndarray:
        """Which rows have been."""
        return self.places[:, 0] != _UNWRITTEN

    @property
    def whole(self) -> Any:
        """All the rows, stacked. They are copied only if they do not lie in one block, in order."""
        rows, blocks = np.arange(len(self.places)), list(self.blocks.values())
        in_order = len(blocks) == 1 and np.array_equal(self.places[:, 1], rows)
        fits = in_order and len(jax.tree.leaves(blocks[0])[0]) == len(rows)
        return blocks[0] if fits else self.take(rows)

    def row(self, row: int) -> Any:
        """One row, as read-only views."""
        block, place = self.places[row].tolist()
        return self.blank if block == _UNWRITTEN else take(self.blocks[block], (place, ...))

    def take(self, rows: np.ndarray, part: Callable[[Any], Any] = lambda whole: whole) -> Any:
        """A stacked copy of these rows, or of a `part` of each. Padding is blank."""
        found = jax.tree.map(lambda x: np.zeros((len(rows), *x.shape), x.dtype), part(self.blank))
        targets, real = jax.tree.leaves(found), np.flatnonzero(rows != PADDING)
        blocks, places = self.places[rows[real]].T
        order = np.argsort(blocks, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
            if len(group) and (block := blocks[group[0]]) != _UNWRITTEN:
                leaves = jax.tree.leaves(part(self.blocks[block]))
                for target, leaf in zip(targets, leaves, strict=True):
                    target[real[group]] = leaf[places[group]]
        return found

    def put(self, rows: np.ndarray, values: Any) -> "Stack":
        """With these rows written, or made blank by None. The values' arrays become its own."""
        blocks, places, number = dict(self.blocks), self.places.copy(), _UNWRITTEN
        if values is not None and len(rows):
            number = next(reversed(blocks), 0) + 1
            blocks[number] = frozen(values)
        places[rows] = np.column_stack([np.full(len(rows), number), np.arange(len(rows))])
        left = np.setdiff1d(self.places[rows, 0], _UNWRITTEN)
        alive = np.bincount(places[:, 0] + 1, minlength=left.max(initial=0) + 2)[left + 1]
        sizes = np.array([len(jax.tree.leaves(blocks[block])[0]) for block in left])
        for block in left[alive == 0]:
            del blocks[block]
        # A block that is mostly out of date is written again, so that it pins little memory.
        changed, sparse = Stack(self.blank, blocks, places), left[(alive > 0) & (2 * alive < sizes)]
        if not len(sparse):
            return changed
        moving = np.flatnonzero(np.isin(places[:, 0], sparse))
        return changed.put(moving, changed.take(moving))

    def copy(self, rows: np.ndarray, source: "Stack", source_rows: np.ndarray) -> "Stack":
        """With these rows as those are in another stack."""
        written = source.written[source_rows]
        return self.put(rows, None).put(rows[written], source.take(source_rows[written]))

    def holding(self, values: Any) -> "Stack":
        """With all its rows from one block. Those that were never written stay so."""
        places = np.column_stack(
            [np.where(self.written, 1, _UNWRITTEN), np.arange(len(self.places))]
        )
        return Stack(self.blank, {1: values}, places)

    def longer(self, more: int) -> "Stack":
        """With this many blank rows at its end."""
        return replace(self, places=np.vstack([self.places, np.full((more, 2), _UNWRITTEN)]))

    def contents(self) -> tuple:
        """What tells this stack from another."""
        return list(self.blocks.items()), self.places

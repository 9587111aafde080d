"""Counting missing values, and recognising the numbers that stand for them."""

import collections
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gtdella_jax.errors import LogsError, SettingError, TaskWarning

# What loggers and statistics packages write for "no reading".
_NINES = [999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999]
_USUAL = np.array([*_NINES, *np.negative(_NINES), -32768])


class Missing:
    """The counts by column so far.

    Args:
        codes: Numbers that mean missing, in a list or with commas. By default, those such as -9999
            do in a state, where they lie far from the column's other values.
    """

    def __init__(self, codes: Any = None) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.rows, self._guessed = 0, dict[str, float]()
        try:
            listed = [x for x in codes.split(",") if x] if isinstance(codes, str) else codes
            self._codes = None if codes is None else np.array(listed, float).ravel()
        except (TypeError, ValueError):
            raise SettingError(f"missing takes numbers, such as '-1,99', not {codes!r}") from None

    def noted(
        self, names: Sequence[str], values: np.ndarray, guess: bool = True, named: bool = True
    ) -> np.ndarray:
        """The columns, counted, with NaN for the codes that were `named`, or else for a `guess`."""
        if named and self._codes is not None:
            values = np.where(np.isin(values, self._codes), np.nan, values)
        elif guess and (coded := self.suspects(values)) is not None:
            for j in np.flatnonzero(coded.any(0)).tolist():
                self._guessed[names[j]] = values[coded[:, j], j][0]
            values = np.where(coded, np.nan, values)
        if (blank := np.isnan(values)).any():
            self.counts += collections.Counter(dict(zip(names, blank.sum(0).tolist(), strict=True)))
        return values

    def suspects(self, values: np.ndarray) -> np.ndarray | None:
        """The cells that look like codes, unless the user has said which numbers are."""
        if self._codes is not None or not (large := np.abs(values) >= min(_NINES)).any():
            return None
        coded = large & (np.abs(values) <= max(_NINES))
        coded[coded] = np.isin(values[coded].astype(np.float32), _USUAL.astype(np.float32))
        for j in np.flatnonzero(coded.any(0)).tolist():
            found, others = values[coded[:, j], j], values[~coded[:, j], j]
            far = found < 0  # with nothing to compare, only a negative one is sure
            if len(others := others[~np.isnan(others)]):
                distance = np.maximum(others.min() - found, found - others.max())
                # Readings of one sign are never this far to the other side of zero.
                apart = (found < 0) & (others.min() >= 0)
                far = apart | (distance > np.maximum(5 * np.ptp(others), np.abs(found) / 2))
            coded[coded[:, j].copy(), j] = far
        return coded

    def rename(self, names: Mapping[str, str]) -> None:
        """Call the parts, such as "reward", by their columns' names. One may be a state's too."""
        for part in (part for part in names if part in self.counts):
            count = self.counts.pop(part)
            self.counts[names[part]] = max(self.counts[names[part]], count)

    def report(self, tasks: int, strict: bool) -> None:
        """Say which codes were guessed. If `strict`, refuse a column that is mostly missing."""
        for name, count in self.counts.most_common(1):
            # A few new readings a task may all lack a value.
            if strict and count > self.rows / 2 and self.rows > 2 * tasks:
                raise LogsError(
                    f"{name} is missing in {count:,} of the {self.rows:,} rows; fill it in, "
                    f"or leave that column out"
                )
        for name, code in self._guessed.items():
            problem = f"{code:g} in {name} is taken as missing; if it is real, give missing as ''"
            warnings.warn(problem, TaskWarning, stacklevel=2)

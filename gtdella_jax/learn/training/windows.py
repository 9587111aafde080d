"""Drawing training batches: a window of a task's rows, and other states of that task to predict."""

import numpy as np

from gtdella_jax._numerics import nonzero
from gtdella_jax.learn.training.tape import BLOCK, Tape
from gtdella_jax.network import Batch

# Each window's room in blocks. Lengths are then about log-uniform, in one shape to compile. The
# first window is left empty, to teach the value of a task with no rows.
_ROOMS = np.array([0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8, 8, 16])
_QUERIES = 96
# The longest window stands for up to this many times its room, by skipping among its older blocks.
_STRETCH = 4
# Under drift, a window is asked about this many steps after it, or a quarter of its task.
AHEAD = 300
# Under drift, a window's columns shift by this share of what they usually move by over that span,
# and its rewards are scaled by this share of the tasks' own spread in scale. A few tasks and one
# season are too narrow a sample, and a network learns them by heart without it.
_SHIFT, _RESCALE = 1.0, 0.6

_WINDOW = np.repeat(np.arange(len(_ROOMS)), _ROOMS)
_DEPTH = np.concatenate([np.arange(room) for room in _ROOMS])
_OWNERS = (np.arange(len(_ROOMS))[:, None] == _WINDOW).astype(np.float32)


class Windows:
    """Batches from a standardised tape, whose true rewards are `reward + level(1 − γ)`."""

    def __init__(self, tape: Tape, level: float, numeric: int, drifts: bool, seed: int) -> None:
        self._tape, self._level, self._drifts = tape, level, drifts
        self._rng, self._count = np.random.default_rng(seed), np.cumsum(tape.real)
        self._ahead = np.clip((tape.stops - tape.starts) // 4, 1, AHEAD)
        self._shifts, self._rescale = np.zeros(tape.obs.shape[1], np.float32), 0.0
        if drifts:
            free = self._unrelated()
            self._shifts[:numeric] = _SHIFT * (free * self._movements())[:numeric]
            sizes = np.add.reduceat(
                np.abs(self._true(tape.reward, tape.discount)) * tape.real, tape.starts
            )
            sizes /= np.add.reduceat(tape.real, tape.starts)
            spread = min(np.log(sizes + 0.05 * nonzero(sizes.mean())).std(), 0.5)
            # A column that shows the reward would contradict a rescaled one.
            self._rescale = _RESCALE * spread * free.min() ** 0.25

    def draw(self, returns: np.ndarray, stops: np.ndarray) -> Batch:
        """A batch from each task's steps before its stop."""
        tape, rng, count = self._tape, self._rng, len(_ROOMS)
        tasks = rng.choice(np.flatnonzero(stops > tape.starts), count)
        low, high = tape.starts[tasks], stops[tasks]
        least = np.where(_ROOMS == 1, 0.3, 0.55)
        fill = np.where(
            _ROOMS.max() == _ROOMS, _STRETCH ** rng.random(count), rng.uniform(least, 1)
        )
        lengths, spare = (BLOCK * _ROOMS * fill).astype(int), high - low
        draws = rng.random((count, _QUERIES))
        if self._drifts:
            # Later windows are more like the future, so they are drawn more often.
            first = low + np.minimum(lengths, spare // 2)
            ends = (first + np.sqrt(rng.random(count)) * (high - 1 - first)).astype(int)
            begins = np.maximum(ends - lengths, low)
            places = ends[:, None] + draws * np.minimum(self._ahead[tasks], high - ends)[:, None]
        else:
            lengths = np.minimum(lengths, (spare * rng.uniform(0.3, 0.9, count)).astype(int))
            begins = low + (rng.random(count) * (spare - lengths + 1)).astype(int)
            ends = begins + lengths
            places = low[:, None] + draws * (spare - lengths)[:, None]
            places += lengths[:, None] * (places >= begins[:, None])
        places = places.astype(int)

        half = _ROOMS[_WINDOW] // 2
        stride = 2 * np.maximum((ends - begins)[_WINDOW] / BLOCK / _ROOMS[_WINDOW], 1) - 1
        stride = np.where(half > _DEPTH, 1, stride)
        back = np.where(half > _DEPTH, _DEPTH, half + (_DEPTH - half) * stride)
        firsts = (ends[_WINDOW] - BLOCK * (back + 1)).astype(int)
        blocks, steps = tape.blocks(firsts, begins[_WINDOW], ends[_WINDOW])
        ages = np.maximum(self._count[ends - 1][_WINDOW, None] - self._count[steps], 0)

        shifts = rng.standard_normal((count, 1, len(self._shifts)), np.float32) * self._shifts
        scales = np.expm1(self._rescale * rng.standard_normal((count, 1)))
        reward = blocks.reward + scales[_WINDOW] * self._true(blocks.reward, blocks.discount)
        blocks = blocks._replace(
            inputs=self._shifted(blocks.inputs, shifts[_WINDOW]),
            reward=reward,
            weight=blocks.weight * stride[:, None],
        )
        targets = returns[places] + scales * (returns[places] + self._level)
        queries = self._shifted(tape.obs[places], shifts)
        return Batch(blocks, ages, _OWNERS, queries, targets, tape.real[places])  # type: ignore[arg-type]

    def _true(self, reward: np.ndarray, discount: np.ndarray) -> np.ndarray:
        return reward + self._level * (1 - discount)

    def _shifted(self, inputs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return np.sinh(np.arcsinh(inputs) + shifts) if self._drifts else inputs

    def _unrelated(self) -> np.ndarray:
        """The share of each column's variance that is not the reward's, which is free to shift."""
        tape = self._tape
        both = np.column_stack([tape.obs, self._true(tape.reward, tape.discount)])[tape.real]
        both = (both - both.mean(0)) / nonzero(both.std(0))
        return np.maximum(1 - (both[:, -1] @ both[:, :-1] / len(both)) ** 2, 0)

    def _movements(self) -> np.ndarray:
        """How far each column's mean moves from one span to the next."""
        tape, changes = self._tape, []
        for start, stop, span in zip(tape.starts, tape.stops, self._ahead, strict=True):
            spans = np.arcsinh(tape.obs[start : stop - (stop - start) % span])
            changes.append(np.diff(spans.reshape(-1, span, spans.shape[1]).mean(1), axis=0))
        return np.concatenate(changes).std(0)

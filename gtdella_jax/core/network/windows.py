"""Drawing a batch: windows of some tasks' rows, and other states of those tasks to predict."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax.core.network.framing import Drift, ahead
from gtdella_jax.core.network.tape import BLOCK, Blocks, Tape
from gtdella_jax.core.numerics import select

# Each window's room in blocks. Lengths are then about log-uniform, in one shape to compile. The
# first window is left empty, to teach the value of a task with no rows.
_ROOMS = np.array([0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8, 8, 16], np.int32)
_QUERIES = 96
# The longest window stands for up to this many times its room, by skipping among its older blocks.
_STRETCH = 4

# Each block's window, its place in that window from the latest, and [window, block] of 0 or 1.
WINDOW = np.repeat(np.arange(len(_ROOMS), dtype=np.int32), _ROOMS)
_DEPTH = np.concatenate([np.arange(room, dtype=np.float32) for room in _ROOMS])
OWNERS = np.eye(len(_ROOMS), dtype=np.float32)[:, WINDOW]


class Batch(NamedTuple):
    """The windows' rows; and for [window, query], a state, its return, and 1 if it counts."""

    blocks: Blocks
    queries: Array
    returns: Array
    counted: Array


def draw(tape: Tape, key: Array, stops: Array, forward: Array) -> tuple[Blocks, Array]:
    """Windows of each task's steps before its stop, and the places of their queries.

    The queries come after the window if it looks `forward`, and otherwise from anywhere outside it.
    """
    task, lengths, (place, share), draws = _drawn(key, stops > tape.starts)
    low, high = tape.starts[task], stops[task]
    spare = high - low
    # Later windows are more like the future, so they are drawn more often.
    onward = _before(tape, task, lengths, low, high, jnp.sqrt(place), draws)
    lengths = jnp.minimum(lengths, _times(0.3 + 0.6 * share, spare))
    begins = low + _times(place, spare - lengths + 1)
    places = low[:, None] + _times(draws, (spare - lengths)[:, None])
    around = begins, begins + lengths, places + lengths[:, None] * (places >= begins[:, None])
    begins, ends, places = select(forward, onward, around)
    return _blocks(tape, begins, ends), places


def draw_held_out(tape: Tape, key: Array) -> tuple[Blocks, Array]:
    """Windows whose queries follow them, and are all held out."""
    task, lengths, (place, _), draws = _drawn(key, tape.cuts < tape.stops - 1)
    begins, ends, places = _before(
        tape, task, lengths, tape.cuts[task], tape.stops[task], 0.7 * place, draws
    )
    return _blocks(tape, begins, ends), places


def shaken(batch: Batch, key: Array, drift: Drift, level: Array) -> Batch:
    """With each window's columns shifted and its rewards scaled, as another season might."""
    noise = jax.random.normal(key, (len(_ROOMS), 1, len(drift.shifts) + 1), level.dtype)
    shifts = noise[..., 1:] * drift.shifts[None, None]
    scales = jnp.expm1(drift.rescale * noise[..., 0])

    def shifted(x: Array, by: Array) -> Array:  # sinh(arcsinh(x) + by)
        return x * jnp.cosh(by) + jnp.sqrt(1 + x * x) * jnp.sinh(by)

    blocks, queries, returns, counted = batch
    reward = blocks.reward + scales[WINDOW] * (blocks.reward + level * (1 - blocks.discount))
    blocks = blocks._replace(inputs=shifted(blocks.inputs, shifts[WINDOW]), reward=reward)
    return Batch(blocks, shifted(queries, shifts), returns + scales * (returns + level), counted)


def _drawn(key: Array, eligible: Array) -> tuple[Array, Array, Array, Array]:
    """For each window: a task, a length, two more uniform numbers, and one for each query."""
    uniform = jax.random.uniform(key, (len(_ROOMS), _QUERIES + 4), jnp.float32)
    counts, (which, fill) = jnp.cumsum(eligible), uniform[:, :2].T
    task = jnp.minimum((counts[None] <= which[:, None] * counts[-1]).sum(1), len(counts) - 1)
    least = np.float32(np.where(_ROOMS == 1, 0.3, 0.55))
    fill = jnp.where(_ROOMS.max() == _ROOMS, _STRETCH**fill, least + (1 - least) * fill)
    return task, _times(fill, BLOCK * _ROOMS), uniform[:, 2:4].T, uniform[:, 4:]


def _before(
    tape: Tape, task: Array, lengths: Array, low: Array, high: Array, place: Array, draws: Array
) -> tuple[Array, Array, Array]:
    """Windows that end at this `place` in [low, high), and queries among the steps after them."""
    start = tape.starts[task]
    first = jnp.maximum(low, start + jnp.minimum(lengths, (high - start) // 2))
    ends = first + _times(place, high - 1 - first)
    places = ends[:, None] + _times(draws, jnp.minimum(ahead(tape)[task], high - ends)[:, None])
    return jnp.maximum(ends - lengths, start), ends, places


def _blocks(tape: Tape, begins: Array, ends: Array) -> Blocks:
    """A window that is longer than its room skips among its older half, whose blocks count more."""
    rooms, half = np.float32(_ROOMS[WINDOW]), np.float32(_ROOMS[WINDOW] // 2)
    stretch = (ends - begins)[WINDOW].astype(jnp.float32) / BLOCK / rooms
    stride = jnp.where(half > _DEPTH, 1, 2 * jnp.maximum(stretch, 1) - 1)
    firsts = ends[WINDOW] - _times(half + (_DEPTH - half) * stride + 1, BLOCK)
    blocks = tape.blocks(firsts, begins[WINDOW], ends[WINDOW])
    return blocks._replace(weight=blocks.weight * stride[:, None])


def _times(share: Array, count: Array | np.ndarray | int) -> Array:
    return (share * jnp.asarray(count, jnp.float32)).astype(jnp.int32)

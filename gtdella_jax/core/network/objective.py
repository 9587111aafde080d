"""What the network is trained on: how well codes from some rows predict other rows' returns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from gtdella_jax.core.features import Network
from gtdella_jax.core.network.tape import BLOCK, Blocks, Tape
from gtdella_jax.core.network.task import coded
from gtdella_jax.core.network.windows import OWNERS, WINDOW, Batch
from gtdella_jax.core.numerics import nonzero

# In units of the returns' variance: a window that is predicted better than this gains no more.
FLOOR = 1e-3
# The spread is learned on the side, and must not take over the layers that the values share.
_SPREAD_WEIGHT = 0.1
_BLOCKS_AT_ONCE = 64


class Emphasis(NamedTuple):
    """What the loss weights most.

    Attributes:
        certain: A state counts by this power of its return's predicted precision. Such weights are
            known before the return is, so the best prediction is still the mean.
        robust: A window counts by this power of its own precision, which lessens the say of shifts
            that nothing could foresee. It leans toward the usual return, so it needs light tails.
        newcomer: The weight of the first window, which has no rows.
    """

    certain: Any
    robust: Any
    newcomer: Any


class Forecast(NamedTuple):
    """For [window, query]: the value, its return's variance, and the code's part in that."""

    value: Array
    log_variance: Array
    doubt: Array


def block_sums(network: Network, blocks: Blocks, phi: Array) -> tuple[Array, Array, Array, Array]:
    """Each block's `equations` and `gram`; and each step's x and weight. See `task.Sums`."""
    _, reward, discount, ratio, weight, ages = blocks
    # The traces are one product, with the weight that is left between each two steps.
    passed = jnp.pad((discount * jnp.minimum(ratio, 1) * (weight > 0))[:, :-1], ((0, 0), (1, 0)))
    logs, cuts = jnp.cumsum(jnp.log(nonzero(passed)), 1), jnp.cumsum(passed == 0, 1)
    lag = np.subtract.outer(range(BLOCK), range(BLOCK)).astype(np.float32)[None]
    kept = jnp.exp(jnp.minimum(logs[:, :, None] - logs[:, None], 0))
    kept = jnp.where((lag >= 0) & (cuts[:, :, None] == cuts[:, None]), kept, 0)
    here = phi[:, :-1]
    traces = (kept * jnp.exp(lag.clip(0) * jnp.log(network.trace_decay))) @ here
    terms = jnp.concatenate([here - discount[..., None] * phi[:, 1:], reward[..., None]], -1)
    terms *= ratio[..., None]
    weight = weight * (jnp.exp(-ages[..., None] * network.rates[None, None]) @ network.shares)
    return (
        (weight[..., None] * traces).mT @ terms,
        (weight[..., None] * here).mT @ here,
        terms,
        weight,
    )


def forecast(network: Network, blocks: Blocks, queries: Array) -> Forecast:
    """Solve for each window's code, and apply it at the window's queries."""
    # One pass over both kinds of states is half as much to compile.
    flat = jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in (blocks.inputs, queries)])
    cut, outputs = blocks.inputs[..., 0].size, network.outputs(flat, "default")
    phi, log_spread = (x[:cut].reshape(*blocks.inputs.shape[:2], *x.shape[1:]) for x in outputs)
    asked, log_asked = (x[cut:].reshape(*queries.shape[:2], *x.shape[1:]) for x in outputs)
    *sums, terms, weight = block_sums(network, blocks, phi)
    codes, spreads = _solved(network, *(jnp.tensordot(OWNERS, x, 1) for x in sums))
    thetas = network.mean[None] + codes

    # As in `task.relative_error`.
    errors = stop_gradient(jnp.matvec(terms[..., :-1], thetas[WINDOW]) - terms[..., -1])
    squares = errors**2 * jnp.exp(-log_spread[:, :-1]) / network.usual_error
    total, rows = (OWNERS @ (stop_gradient(weight) * x).sum(1) for x in (squares, 1))
    relative = ((total + network.usual_rows) / (rows + network.usual_rows))[:, None]
    doubt = relative * ((asked @ spreads.mT) ** 2).sum(2)
    return Forecast(jnp.matvec(asked, thetas), jnp.log(relative) + log_asked, doubt)


def _solved(network: Network, equations: Array, gram: Array) -> tuple[Array, Array]:
    return jax.vmap(coded, (0, 0, None))(equations, gram, network.mean)


def loss(network: Network, batch: Batch, emphasis: Emphasis) -> Array:
    """The weighted squared error of the queries' values, with the variances' own loss."""
    value, log_variance, _ = forecast(network, batch.blocks, batch.queries)
    squares = (value - batch.returns) ** 2 + FLOOR
    say = certainty(log_variance, batch.counted, emphasis).at[0].multiply(emphasis.newcomer)
    say *= (by_window(squares, batch.counted)[:, None] + FLOOR) ** -emphasis.robust
    say = stop_gradient(say / nonzero((say * jnp.exp(log_variance)).mean()))
    surprise = stop_gradient(squares) * jnp.exp(-log_variance) + log_variance
    return ((say * squares).mean() + _SPREAD_WEIGHT * (batch.counted * surprise).mean()) / 2


def certainty(log_variance: Array, counted: Array, emphasis: Emphasis) -> Array:
    """Each query's say, before its return is known."""
    return counted * jnp.exp(-emphasis.certain * (1 - emphasis.robust) * log_variance)


def by_window(squares: Array, say: Array) -> Array:
    """The weighted mean over each window's queries."""
    return (say * squares).sum(-1) / nonzero(say.sum(-1))


def values(network: Network, tape: Tape) -> Array:
    """Each step's value given all its task's rows. Unused room on the tape costs nothing."""
    counts, d = -((tape.starts - tape.stops) // BLOCK), len(network.mean)
    ends, dtype = jnp.cumsum(counts), tape.reward.dtype

    def add(i: Array, found: tuple) -> tuple:
        numbers = i * _BLOCKS_AT_ONCE + jnp.arange(_BLOCKS_AT_ONCE, dtype=ends.dtype)
        task = jnp.minimum((ends[None] <= numbers[:, None]).sum(1), len(ends) - 1)
        firsts = tape.starts[task] + BLOCK * (numbers - ends[task] + counts[task])
        blocks = tape.blocks(firsts, tape.starts[task], tape.stops[task])
        phi, _ = network.outputs(blocks.inputs, "default")
        equations, gram, *_ = block_sums(network, blocks, phi)
        places = firsts[:, None] + jnp.arange(BLOCK, dtype=ends.dtype)[None]
        places = jnp.where(places < tape.stops[task][:, None], places, len(tape.real))
        kept = found[2].at[places].set(phi[:, :-1], mode="drop")
        return found[0].at[task].add(equations), found[1].at[task].add(gram), kept

    shapes = (len(ends), d, d + 1), (len(ends), d, d), (len(tape.real), d)
    blank = tuple(jnp.zeros(shape, dtype) for shape in shapes)
    *sums, phi = jax.lax.fori_loop(0, -(-ends[-1] // _BLOCKS_AT_ONCE), add, blank)
    codes, _ = _solved(network, *sums)
    return (phi * (network.mean[None] + codes)[tape.owner]).sum(1)

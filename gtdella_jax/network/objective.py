"""What the network is trained on: how well codes from some rows predict other rows' returns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gtdella_jax import td
from gtdella_jax._numerics import nonzero
from gtdella_jax.features import Network
from gtdella_jax.network.task import solve, sums, traced

# In units of the returns' variance: a window that is predicted better than this gains no more.
FLOOR = 1e-3
# The spread is learned on the side, and must not take over the layers that the values share.
_SPREAD_WEIGHT = 0.1


class Blocks(NamedTuple):
    """Runs of consecutive steps, as [block, step]. `inputs` has one more, the last one's successor.

    A step that is not a transition has a `weight` of 0, and ends the trace.
    """

    inputs: Any
    reward: Any
    discount: Any
    ratio: Any
    weight: Any

    def transitions(self, phi: Array) -> td.Transitions:
        """One block's rows, from the features of its inputs."""
        mask = self.weight > 0
        follows = jnp.append(False, mask[:-1])
        return td.Transitions(
            phi[:-1], self.reward, phi[1:], self.discount, self.ratio, follows, mask
        )


class Batch(NamedTuple):
    """Windows of rows from some tasks, and states of those tasks with their returns.

    Attributes:
        blocks: The windows' rows.
        ages: [block, step]: the rows between each step and its window's end.
        owners: [window, block]: 1 where the block belongs to the window.
        queries, returns, counted: [window, query]: the states, their returns, and 1 if they count.
    """

    blocks: Blocks
    ages: Array
    owners: Array
    queries: Array
    returns: Array
    counted: Array


class Emphasis(NamedTuple):
    """What the loss weights most.

    Attributes:
        large: A window counts by this power of its error. At 1 the gradient is the squared error's.
        certain: A state counts by this power of its return's precision.
        newcomer: The weight of the first window, which has no rows.
    """

    large: Any
    certain: Any
    newcomer: Any


def loss(network: Network, batch: Batch, emphasis: Emphasis) -> Array:
    """The mean over windows of the log of their mean squared error, with the spread's own loss.

    In logs, a task counts the same whatever its scale.
    """
    # One pass over both kinds of states is half as much to compile.
    parts = batch.blocks.inputs, batch.queries
    both, log_spread = network.outputs(
        jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in parts]), "default"
    )
    cut = len(both) - batch.returns.size
    phi, asked = (
        x.reshape(*like.shape[:2], -1)
        for x, like in zip((both[:cut], both[cut:]), parts, strict=True)
    )
    log_spread = log_spread[cut:].reshape(batch.returns.shape)
    fading = jnp.exp(-batch.ages[..., None] * network.rates[None, None]) @ network.shares

    def block_sums(block: Blocks, phi: Array, fading: Array) -> tuple:
        rows, _ = traced(network, block.transitions(phi))
        return sums(rows, block.weight * fading, jnp.ones_like(fading))

    by_block = jax.vmap(block_sums)(batch.blocks, phi, fading)
    by_window = jax.tree.map(lambda total: jnp.tensordot(batch.owners, total, 1), by_block)
    thetas = jax.vmap(lambda task: solve(network, task, network.mean).theta)(by_window)

    squares = (jnp.einsum("wqd,wd->wq", asked, thetas) - batch.returns) ** 2 + FLOOR
    say = batch.counted * jnp.exp(-emphasis.certain * jax.lax.stop_gradient(log_spread))
    errors = (say * squares).sum(1) / nonzero(say.sum(1)) + FLOOR
    weights = (jax.lax.stop_gradient(errors) ** emphasis.large).at[0].multiply(emphasis.newcomer)
    weights *= batch.counted.mean(1) / weights.mean()
    surprise = jax.lax.stop_gradient(squares) * jnp.exp(-log_spread) + log_spread
    return (
        (weights * jnp.log(errors)).mean() + _SPREAD_WEIGHT * (batch.counted * surprise).mean()
    ) / 2

"""Small helpers that every layer of the core shares."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T")


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Run the function's matrix products at full precision; GPUs default to TF32."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def epsilon(like: Array) -> float:
    """The rounding unit of an array's dtype."""
    return float(jnp.finfo(like.dtype).eps)


def nonzero(x: Any) -> Any:
    """`x` with its zeros replaced by ones, to divide by. A NumPy array stays one."""
    return x + (x == 0)


def square_root(x: Array) -> Array:
    """√x, which is 0 with a slope of 0 where x is not positive."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def all_finite(tree: Any) -> Array:
    """Whether a pytree is free of NaN and infinity."""
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def select(condition: ArrayLike, if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees. Unlike a product with a mask, it stops NaN."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def add(first: T, second: T) -> T:
    """The sum of two pytrees."""
    return jax.tree.map(lambda a, b: a + b, first, second)


def equal(first: Any, second: Any) -> bool:
    """Whether two pytrees of arrays that are not traced have the same structure and numbers."""
    (ours, structure), (theirs, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def on_cpu() -> bool:
    """Whether work goes to a CPU by default. This only chooses between equivalent forms."""
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return getattr(device, "platform", device) == "cpu"


def map_present(
    function: Callable[[Any], T], stacked: Any, present: Array, block: int | None = None
) -> T:
    """`vmap` for a heavy function of one task. What it gives for padding means nothing.

    A CPU gains nothing from batching such work, so there it is a loop that skips the padding.
    A function that is itself a long loop of small steps does best in a `block` of a few tasks.
    """
    if not on_cpu():
        return jax.vmap(function)(stacked)
    if block:
        return jax.lax.map(function, stacked, batch_size=block)
    function = jax.jit(function)  # so that it is traced once
    shapes = jax.eval_shape(function, take(stacked, 0))
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)

    def one(task: tuple[Any, Array]) -> T:
        return jax.lax.cond(task[1], function, lambda _: zeros, task[0])

    return jax.lax.map(one, (stacked, present))

"""Small helpers that every layer of the core shares."""

import functools
import math
from collections.abc import Callable, Iterator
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


def is_key(x: Any) -> bool:
    """Whether it is an array of random keys, which NumPy cannot hold."""
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_numbers(x: Any) -> Any:
    """Random keys as the numbers in them, and anything else as it is."""
    return jax.random.key_data(x) if is_key(x) else x


def program(function: Callable[..., Any], *args: Any) -> tuple[str, list[np.ndarray]]:
    """All that a function computes: its lowered text, and the constants that may be left out."""

    def constants(closed: Any) -> Iterator[Any]:
        yield from getattr(closed, "consts", ())
        for equation in closed.eqns:
            yield from (x.val for x in equation.invars if hasattr(x, "val"))
            for inner in jax.tree.leaves(equation.params):
                yield from constants(inner) if hasattr(inner, "eqns") else ()

    traced = jax.jit(lambda *x: function(*x)).trace(*args)
    return traced.lower().as_text(), [np.asarray(as_numbers(x)) for x in constants(traced.jaxpr)]


def on_cpu() -> bool:
    """Whether work goes to a CPU by default. This only chooses between equivalent forms."""
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return getattr(device, "platform", device) == "cpu"


def scan_tasks(step: Callable[[T, Any], T], states: T, rows: Any) -> T:
    """Carry stacked states along rows [task, row], as `vmap` of `scan` would.

    A CPU takes a few tasks at a time, and reads their rows in place, where that would copy them.
    """
    tasks, length = jax.tree.leaves(rows)[0].shape[:2]
    # Four tasks' steps overlap in the processor, and more would outrun its prefetching.
    size = math.gcd(tasks, 4) if on_cpu() else tasks

    def block(first: Array, states: T) -> T:
        def advance(i: Array, states: T) -> T:
            def row(column: Array) -> Array:
                corner = first, i.astype(first.dtype), *[0 * first] * (column.ndim - 2)
                shape = size, 1, *column.shape[2:]
                return jax.lax.dynamic_slice(column, corner, shape, allow_negative_indices=False)[
                    :, 0
                ]

            return jax.vmap(step)(states, jax.tree.map(row, rows))

        return jax.lax.fori_loop(jnp.int32(0), jnp.int32(length), advance, states)

    states = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), states)
    found = jax.lax.map(lambda x: block(*x), (jnp.arange(0, tasks, size), states))
    return jax.tree.map(lambda x: x.reshape(tasks, *x.shape[2:]), found)


@jax.custom_jvp
def sin_cos(x: Array) -> tuple[Array, Array]:
    """Both, to within the angle's rounding. XLA:CPU vectorises a polynomial, but not a sine."""
    turns = jnp.round(x / math.pi)
    rest, sign = x - math.pi * turns, 1 - 2 * (turns - 2 * jnp.floor(turns / 2))
    sin = cos = jnp.zeros_like(x)
    for n in reversed(range(11 if epsilon(x) < 1e-10 else 7)):
        sin, cos = (
            1 / math.factorial(2 * n + odd) - rest**2 * total for odd, total in ((1, sin), (0, cos))
        )
    return sign * rest * sin, sign * cos


@sin_cos.defjvp
def _sin_cos_derivative(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    sin, cos = sin_cos(*primals)
    return (sin, cos), (cos * tangents[0], -sin * tangents[0])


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

"""Descent on J with an Optax optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from gtdella_jax.core.numerics import precise
from gtdella_jax.core.status import Status
from gtdella_jax.core.td.objective import Objective, Solution, assess, loss
from gtdella_jax.core.td.sums import Moments


@precise
def solve_descent(
    moments: Moments,
    optimizer: optax.GradientTransformation,
    steps: int = 1000,
    start: Float[Array, " d"] | None = None,
    objective: Objective = loss,
) -> Solution:
    """Follow equation 2 from `start` (zero by default) until convergence, for at most `steps`.

    Optimisers with a line search, such as `optax.lbfgs()`, work too, and so does
    `objective=td.mspbe`.

    >>> from gtdella_jax import td
    >>> one = jnp.ones((1, 1))
    >>> sums = td.moments(td.transitions(one, 1.0, one, 0.5))
    >>> round(float(td.solve_descent(sums, optax.sgd(1.0)).theta[0]), 2)
    2.0
    """
    optimizer = optax.with_extra_args_support(optimizer)

    def unfinished(carry: tuple[Solution, Any, Array]) -> Array:
        solution, _, step = carry
        return (step < steps) & (solution.status == int(Status.NOT_CONVERGED))

    def advance(carry: tuple[Solution, Any, Array]) -> tuple[Solution, Any, Array]:
        (theta, value, _), state, step = carry
        slope = jax.grad(objective)(theta, moments)
        change, state = optimizer.update(
            slope, state, theta, value=value, grad=slope, value_fn=lambda at: objective(at, moments)
        )
        return assess(optax.apply_updates(theta, change), moments, objective), state, step + 1

    theta = jnp.zeros_like(moments.sum_b) if start is None else start
    carry = (assess(theta, moments, objective), optimizer.init(theta), jnp.int32(0))
    return jax.lax.while_loop(unfinished, advance, carry)[0]

"""A task's sparse code: a lasso in the metric Γ."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, ScalarLike

from gtdella_jax.core import lapack
from gtdella_jax.core.ella.quadratic import Quadratic
from gtdella_jax.core.linalg import inverse_root
from gtdella_jax.core.numerics import all_finite, epsilon, nonzero, on_cpu, precise, square_root
from gtdella_jax.core.status import Status, flag

_MOST_SWEEPS = 32


class Code(NamedTuple):
    """A code s, its relative KKT violation, the steps it took, and a `Status`."""

    code: Float[Array, "*tasks k"]
    violation: Float[Array, "*tasks"]
    steps: Int[Array, "*tasks"]
    status: Int[Array, "*tasks"]


@precise
def solve_code(basis: Float[Array, "d k"], task: Quadratic, mu: ScalarLike) -> Code:
    """Equation 4: s = argmin ‖α − Ls‖²_Γ + μ‖s‖₁.

    >>> from gtdella_jax import ella
    >>> task = ella.around(jnp.array([3.0, 0.25]), jnp.eye(2))
    >>> ella.solve_code(jnp.eye(2), task, mu=1.0).code.tolist()
    [2.5, 0.0]
    """
    return lasso(basis.T @ task.metric @ basis, task.target @ basis, mu)


@precise
def lasso(
    gram: Float[Array, "k k"],
    target: Float[Array, " k"],
    mu: ScalarLike,
    tolerance: float | None = None,
    max_steps: int = 500,
) -> Code:
    """Minimise sᵀQs − 2qᵀs + μ‖s‖₁ for Q = `gram` and q = `target`.

    A step is a few sweeps of coordinate descent, which find the support, then a Newton step on that
    support, without which the nearly parallel columns of related tasks take thousands of sweeps.
    It stops when the KKT violation is within `tolerance` of the gradient at zero; the default
    is ε^(2/3) for the dtype. A code that is not finite comes back as zeros, with its status.
    The derivative is implicit: that of the minimiser on its support.
    """
    tolerance = epsilon(gram) ** (2 / 3) if tolerance is None else tolerance
    # A unit diagonal makes the tolerance and the damping independent of the columns' sizes.
    size = square_root(jnp.diagonal(jax.lax.stop_gradient(gram)))
    shrink = jnp.where(size > 0, 1 / nonzero(size), 0)
    problem = _Problem(shrink[:, None] * gram * shrink[None, :], target * shrink, shrink * mu / 2)
    fixed = jax.lax.stop_gradient(problem)

    def unfinished(carry: tuple[Array, Array]) -> Array:
        code, steps = carry
        return (_violation(fixed, code) > tolerance) & (steps < max_steps)

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        code, steps = carry
        return _newton(fixed, _sweeps(fixed, code)), steps + 1

    scaled, steps = jax.lax.while_loop(unfinished, advance, (jnp.zeros_like(target), jnp.int32(0)))
    code, violation = _as_minimiser(problem, scaled) * shrink, _violation(fixed, scaled)
    finite = all_finite((gram, target, code, violation))
    status = jnp.maximum(
        flag(violation > tolerance, Status.NOT_CONVERGED), flag(~finite, Status.NOT_FINITE)
    )
    return Code(jnp.where(finite, code, 0), violation, steps, status)


class _Problem(NamedTuple):
    """½sᵀQs − qᵀs + Σ wⱼ|sⱼ|, where Q's diagonal is 1, or 0 for an empty column."""

    gram: Array
    target: Array
    weights: Array


@jax.custom_jvp
def _as_minimiser(problem: _Problem, code: Array) -> Array:
    """The code, with the derivative that keeps Qs = q − w·sign(s) true on its support."""
    return code


@_as_minimiser.defjvp
@precise
def _minimiser_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    problem, change, code = primals[0], tangents[0], _as_minimiser(*primals)
    active = code != 0
    root, _, _ = inverse_root(jnp.where(active[:, None] & active[None, :], problem.gram, 0))
    pull = change.target - change.gram @ code - change.weights * jnp.sign(code)
    return code, root @ (pull @ root)


def _soft_threshold(x: Array, by: Array) -> Array:
    return x - jnp.clip(x, -by, by)


def _violation(problem: _Problem, code: Array) -> Array:
    """The distance from zero to the subdifferential, relative to the gradient at s = 0."""
    gram, target, weights = problem
    pull = target - gram @ code
    gap = jnp.where(code == 0, _soft_threshold(pull, weights), pull - weights * jnp.sign(code))
    # A large code's gradient cannot be computed more exactly than this.
    rounding = epsilon(code) * (jnp.abs(gram) @ jnp.abs(code))
    return jnp.maximum(jnp.abs(gap) - rounding, 0).max() / nonzero(jnp.abs(target).max())


def _sweeps(problem: _Problem, code: Array) -> Array:
    """Minimise over each coordinate in turn, a few times over.

    Each sweep has another order. In a fixed one, columns that share a direction take far more.
    """
    gram, target, weights = problem
    # On a CPU, k sweeps cost about one factorisation. On a GPU every coordinate costs a launch.
    sweeps = min(len(code), _MOST_SWEEPS) if on_cpu() else 2
    rng, others = np.random.default_rng(0), gram * (1 - lapack.eye_like(gram))
    order = np.concatenate([rng.permutation(len(code)) for _ in range(sweeps)]).astype(np.uint32)

    def update(carry: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], None]:
        free, code = carry  # free[j] is where coordinate j would go without its penalty
        best = _soft_threshold(free[j], weights[j])
        return (
            free - (best - code[j]) * others[j],
            jax.lax.dynamic_update_index_in_dim(code, best, j, 0),
        ), None

    return jax.lax.scan(update, (target - others @ code, code), jnp.asarray(order))[0][1]


def _newton(problem: _Problem, code: Array) -> Array:
    """Minimise over the support, dropping each coordinate that would change sign on the way."""
    gram, target, weights = problem
    eye = jnp.eye(len(code), dtype=code.dtype)
    # Damping keeps a singular support solvable. The step then runs along the flat direction
    # until a coordinate reaches zero.
    damped = gram + 4 * len(code) * epsilon(code) * eye

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        code, _ = carry
        active = code != 0
        pull = jnp.where(active, target - gram @ code - weights * jnp.sign(code), 0)
        on_support = jnp.where(active[:, None] & active[None, :], damped, eye)
        direction = lapack.solve_positive(on_support, pull)
        direction = jnp.where(all_finite(direction), direction, 0)
        crosses = (weights > 0) & (code * direction < 0)
        reach = jnp.where(crosses, -code / nonzero(direction), jnp.inf)
        length = jnp.minimum(reach.min(), 1)
        return jnp.where(reach <= length, 0, code + length * direction), length < 1

    # Each blocked step shrinks the support, so there are at most k.
    return jax.lax.while_loop(lambda carry: carry[1], advance, (code, jnp.bool_(True)))[0]

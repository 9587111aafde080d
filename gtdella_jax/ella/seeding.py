"""Starting the basis, and reviving its dead columns."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gtdella_jax._numerics import epsilon, precise
from gtdella_jax.ella.basis import Sums, Term, solve_basis, sum_terms
from gtdella_jax.ella.quadratic import Quadratic, task_loss


@precise
def dead_columns(basis: Float[Array, "d k"], sums: Sums, energy: Array) -> Bool[Array, " k"]:
    """The columns whose part in all tasks' losses is lost in rounding beside `energy`."""
    usage = jnp.einsum("aj,jjab,bj->j", basis, sums.gram, basis)
    return usage <= epsilon(basis) ** (2 / 3) * energy


def seed(
    theta: Float[Array, " d"], task: Quadratic, dead: Bool[Array, " k"], mu: Array, lam: Array
) -> tuple[Float[Array, " d"], Bool[Array, " k"]]:
    """Offer a task now at θ the first dead column, and return that column and its place.

    The column is equation 5's answer for this task alone, which unlike α stays moderate where
    Γ is nearly singular. No place is marked unless the gain pays for the code, μ.
    """
    one = jnp.ones(1, theta.dtype)
    alone = Term(Quadratic(*(leaf[None] for leaf in task)), one[None], one)
    column = solve_basis(sum_terms(alone), lam)[0][:, 0]
    gain = task_loss(theta, task) - task_loss(column, task)
    worthwhile = gain > mu + epsilon(theta) ** 0.5 * task.offset
    return column, worthwhile & dead & (jnp.cumsum(dead) == 1)

"""Starting the basis, and reviving its dead columns."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gtdella_jax.core.ella.basis import solve_basis
from gtdella_jax.core.ella.quadratic import Quadratic, task_loss
from gtdella_jax.core.ella.sums import Sums, Term, block_index, sum_terms
from gtdella_jax.core.numerics import epsilon, precise


@precise
def usage(basis: Float[Array, "d k"], sums: Sums) -> Float[Array, " k"]:
    """Each column's part in all the tasks' losses."""
    blocks = block_index(basis.shape[1]).diagonal()
    return jnp.einsum("aj,jab,bj->j", basis, sums.gram[blocks], basis)


def dead_columns(used: Float[Array, " k"], energy: Array) -> Bool[Array, " k"]:
    """The columns whose `usage` is lost in rounding beside `energy`."""
    return used <= epsilon(used) ** (2 / 3) * energy


def seed(
    theta: Float[Array, " d"], task: Quadratic, dead: Bool[Array, " k"], mu: Array, lam: Array
) -> tuple[Float[Array, " d"], Bool[Array, " k"]]:
    """Offer a task now at θ the first dead column, and return that column and its place.

    The column is equation 5's answer for this task alone, which unlike α stays moderate where
    Γ is nearly singular. No place is marked unless the gain pays for the code, μ.
    """
    one = jnp.ones(1, theta.dtype)
    alone = Term(Quadratic(*(leaf[None] for leaf in task)), one[None], one)
    column = solve_basis(sum_terms(alone), lam).basis[:, 0]
    gain = task_loss(theta, task) - task_loss(column, task)
    worthwhile = gain > mu + epsilon(theta) ** 0.5 * task.offset
    return column, worthwhile & dead & (jnp.cumsum(dead) == 1)

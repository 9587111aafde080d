"""Online ELLA: equation 4, then equation 5, once for each arriving task.

>>> from gtdella_jax import ella
>>> alphas = jnp.array([[1.0, 0.0], [0.0, 2.0], [3.0, 3.0]])
>>> tasks = jax.vmap(ella.around, (0, None))(alphas, jnp.eye(2))
>>> library, terms, info = ella.online.stream(ella.online.init(d=2, k=2), tasks)
>>> bool(jnp.allclose(terms.code @ library.basis.T, alphas, atol=0.01))
True

Ruvolo and Eaton (2013), "ELLA: An efficient lifelong learning algorithm".
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, ScalarLike

from gtdella_jax._numerics import add, all_finite, epsilon, precise, select, subtract, take
from gtdella_jax.ella.basis import (
    Sums,
    Term,
    empty_term,
    penalties,
    solve_basis,
    sum_terms,
)
from gtdella_jax.ella.codes import solve_code
from gtdella_jax.ella.quadratic import Quadratic, task_loss
from gtdella_jax.ella.seeding import dead_columns, seed
from gtdella_jax.status import Status, flag, usable


class Library(NamedTuple):
    """The basis and its sums, in a size that does not depend on the number of tasks.

    `turnover` adds up the `magnitudes` of the sums at each subtraction, to bound their drift.
    """

    basis: Float[Array, "*libraries d k"]
    sums: Sums
    turnover: Float[Array, "*libraries 3"]


class Info(NamedTuple):
    """The arriving task's loss at its new code and basis, and a `Status`."""

    loss: Float[Array, "*tasks"]
    status: Int[Array, "*tasks"]


def init(d: int, k: int, dtype: DTypeLike = float) -> Library:
    """An empty library. All its columns are dead, so the first tasks fill them."""
    sums = sum_terms(empty_term(d, k, dtype, tasks=(0,)))
    return Library(jnp.zeros((d, k), dtype), sums, jnp.zeros(3, dtype))


@precise
def step(
    library: Library,
    task: Quadratic,
    previous: Term | None = None,
    mu: ScalarLike | None = None,
    lam: ScalarLike | None = None,
) -> tuple[Library, Term, Info]:
    """Learn from one task. Keep the returned term, and pass it as `previous` on a revisit.

    A revisit replaces the task's old term and leaves T alone. On a numerical failure the
    library and the previous term come back unchanged.
    """
    d, k = library.basis.shape
    dtype = library.basis.dtype
    previous = empty_term(d, k, dtype) if previous is None else previous
    others = subtract(library.sums, sum_terms(take(previous, None)))
    uncoded = Term(task, jnp.zeros(k, dtype), jnp.ones((), dtype))
    mu, lam = penalties(add(others, sum_terms(take(uncoded, None))), mu, lam)

    dead = dead_columns(library.basis, others, library.sums.energy)
    basis = jnp.where(dead[None, :], 0, library.basis)
    code = solve_code(basis, task, mu)
    place = jax.lax.cond(
        dead.any(), lambda: seed(basis @ code.code, task, dead, mu, lam)[1], lambda: dead
    )
    # A task whose code is one dead column alone makes equation 5 fill that column.
    term = uncoded._replace(code=jnp.where(place.any(), place.astype(dtype), code.code))
    sums = add(others, sum_terms(take(term, None)))
    basis, solved = solve_basis(sums, lam)
    learned = Library(basis, sums, library.turnover + previous.weight * magnitudes(library.sums))

    finite = all_finite((term, magnitudes(sums)))
    status = jnp.stack([code.status, solved, flag(~finite, Status.NOT_FINITE)]).max()
    library, term = select(usable(status), (learned, term), (library, previous))
    return library, term, Info(task_loss(library.basis @ term.code, task), status)


def stream(
    library: Library,
    tasks: Quadratic,
    terms: Term | None = None,
    slots: Int[Array, " arrivals"] | None = None,
    mu: ScalarLike | None = None,
    lam: ScalarLike | None = None,
) -> tuple[Library, Term, Info]:
    """Learn from stacked tasks in order, as one `lax.scan` of `step`.

    Args:
        library: The library so far.
        tasks: The arrivals, on a leading axis.
        terms: A table of the tasks' previous terms, returned updated. By default it is empty,
            with a row for each arrival.
        slots: Each arrival's row in `terms`. A repeated slot is a revisit, and a slot outside
            the table, such as −1, is padding. By default arrival i has row i.
        mu: The weight of ‖s‖₁; see `penalties` for the default.
        lam: The weight of ‖L‖²_F; likewise.
    """
    (d, k), dtype, arrivals = library.basis.shape, library.basis.dtype, len(tasks.offset)
    terms = empty_term(d, k, dtype, (arrivals,)) if terms is None else terms
    slots = jnp.arange(arrivals) if slots is None else slots
    idle = Info(jnp.zeros((), dtype), jnp.int32(Status.OK))

    def arrive(
        carry: tuple[Library, Term], arrival: tuple[Quadratic, Array]
    ) -> tuple[tuple[Library, Term], Info]:
        (library, table), (task, slot) = carry, arrival
        present = (slot >= 0) & (slot < len(table.weight))
        slot = jnp.where(present, slot, 0)
        previous = take(table, slot)
        library, term, info = jax.lax.cond(
            present,
            lambda: step(library, task, previous, mu, lam),
            lambda: (library, previous, idle),
        )
        table = jax.tree.map(lambda rows, row: rows.at[slot].set(row), table, term)
        return (library, table), info

    (library, terms), info = jax.lax.scan(arrive, (library, terms), (tasks, slots))
    return library, terms, info


def magnitudes(sums: Sums) -> Float[Array, "3"]:
    """The sizes of the sums, which their rounding errors scale with."""
    return jnp.abs(jnp.stack([jnp.einsum("jjaa->", sums.gram), sums.curvature, sums.energy]))


def drifted(library: Library) -> Array:
    """Whether subtractions may have cost the sums a third of their digits.

    If so, rebuild them with `sum_terms`, and set `turnover` to zero.
    """
    return (library.turnover * epsilon(library.basis) ** (1 / 3) > magnitudes(library.sums)).any()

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

from gtdella_jax.core.ella.basis import Spectrum, no_spectrum, solve_basis
from gtdella_jax.core.ella.codes import solve_code
from gtdella_jax.core.ella.quadratic import Quadratic, task_loss
from gtdella_jax.core.ella.seeding import dead_columns, seed, usage
from gtdella_jax.core.ella.sums import (
    Sums,
    Term,
    add_terms,
    block_index,
    empty_term,
    penalties,
    sum_terms,
)
from gtdella_jax.core.numerics import (
    all_finite,
    epsilon,
    map_present,
    nonzero,
    precise,
    select,
    take,
)
from gtdella_jax.core.status import Status, flag, usable


class Library(NamedTuple):
    """The basis and its sums, in a size that does not depend on the number of tasks.

    `turnover` adds up the `magnitudes` of the sums at each subtraction, to bound their drift.
    """

    basis: Float[Array, "*libraries d k"]
    sums: Sums
    turnover: Float[Array, "*libraries 3"]
    spectrum: Spectrum


class Info(NamedTuple):
    """The arriving task's loss at its new code and basis, and a `Status`."""

    loss: Float[Array, "*tasks"]
    status: Int[Array, "*tasks"]


def init(d: int, k: int, dtype: DTypeLike = float) -> Library:
    """An empty library. All its columns are dead, so the first tasks fill them."""
    return holding(jnp.zeros((d, k), dtype), sum_terms(empty_term(d, k, dtype, tasks=(0,))))


def holding(basis: Float[Array, "d k"], sums: Sums) -> Library:
    """A library with this basis, and sums that nothing has been subtracted from."""
    return Library(basis, sums, jnp.zeros(3, basis.dtype), no_spectrum(len(basis), basis.dtype))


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
    # A NaN would come back through the derivative, even though the step is undone.
    sound = all_finite(task)
    task = select(sound, task, jax.tree.map(jnp.zeros_like, task))
    sums, leaving = library.sums, previous._replace(weight=-previous.weight)

    def change(term: Term) -> Term:
        return jax.tree.map(lambda old, new: jnp.stack([old, new]), leaving, term)

    uncoded = Term(task, jnp.zeros(k, dtype), jnp.ones((), dtype))
    mu, lam = penalties(add_terms(sums, change(uncoded)), mu, lam)
    own_usage = previous.code**2 * (library.basis * (previous.task.metric @ library.basis)).sum(0)
    dead = dead_columns(usage(library.basis, sums) - own_usage, sums.energy)
    basis = jnp.where(dead[None, :], 0, library.basis)
    code = solve_code(basis, task, mu)
    column, place = jax.lax.cond(
        dead.any(),
        lambda: seed(basis @ code.code, task, dead, mu, lam),
        lambda: (basis[:, 0], dead),
    )
    # A task whose code is one dead column alone makes equation 5 fill that column.
    basis = jnp.where(place[None, :], column[:, None], basis)
    term = uncoded._replace(code=jnp.where(place.any(), place.astype(dtype), code.code))
    # The sums are large, so they are changed last and in place, once the step is known to be good.
    pending = change(term)
    basis, solved, spectrum = solve_basis(sums, lam, basis, library.spectrum, pending)

    finite = sound & all_finite((term, (term.code @ term.code) * jnp.trace(task.metric)))
    status = jnp.stack([code.status, solved, flag(~finite, Status.NOT_FINITE)]).max()
    turnover = library.turnover + previous.weight * magnitudes(sums)
    nothing = empty_term(d, k, dtype, (2,))
    unchanged = library.basis, library.turnover, library.spectrum, previous, nothing
    basis, turnover, spectrum, term, pending = select(
        usable(status), (basis, turnover, spectrum, term, pending), unchanged
    )
    library = Library(basis, add_terms(sums, pending), turnover, spectrum)
    loss = jnp.where(sound, task_loss(library.basis @ term.code, task), jnp.nan)
    return library, term, Info(loss, status)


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


@precise
def revisit(
    library: Library, terms: Term, mu: ScalarLike | None = None, lam: ScalarLike | None = None
) -> tuple[Library, Term]:
    """Code all the library's stacked terms again, rescale the columns, and solve equation 5.

    Ls is the same if a column shrinks as its codes grow, but μ‖s‖₁ + λ‖L‖² is not. Equations 4 and
    5 only creep along that valley, so each column is given its best scale outright.
    """
    mu, lam = penalties(library.sums, mu, lam)
    code = map_present(
        lambda task: solve_code(library.basis, task, mu).code, terms.task, terms.weight > 0
    )
    of_codes = mu * terms.weight @ jnp.abs(code)
    of_basis = lam * library.sums.tasks * (library.basis**2).sum(0)
    growth = jnp.where((of_codes > 0) & (of_basis > 0), 2 * of_basis / nonzero(of_codes), 1) ** (
        1 / 3
    )
    new = terms._replace(code=code * growth[None])
    basis, status, _ = solve_basis(sums := sum_terms(new), lam, library.basis / growth[None])
    return select(usable(status), (holding(basis, sums), new), (library, terms))


def magnitudes(sums: Sums) -> Float[Array, "3"]:
    """The sizes of the sums, which their rounding errors scale with."""
    traces = jnp.diagonal(sums.gram, axis1=1, axis2=2).sum(1)
    gram = traces[block_index(len(sums.target)).diagonal()].sum()
    return jnp.abs(jnp.stack([gram, sums.curvature, sums.energy]))


def drifted(library: Library) -> Array:
    """Whether subtractions may have cost the sums a third of their digits.

    If so, rebuild them with `sum_terms` and `holding`.
    """
    return (library.turnover * epsilon(library.basis) ** (1 / 3) > magnitudes(library.sums)).any()

"""Batch alternation on equation 3: the reference that the online method approximates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike

from gtdella_jax.core.ella.basis import solve_basis
from gtdella_jax.core.ella.codes import solve_code
from gtdella_jax.core.ella.quadratic import Quadratic, objective, task_loss
from gtdella_jax.core.ella.seeding import dead_columns, seed, usage
from gtdella_jax.core.ella.sums import Term, penalties, sum_terms
from gtdella_jax.core.numerics import all_finite, precise, select, take
from gtdella_jax.core.status import Status, flag, usable


class Result(NamedTuple):
    """The basis, each task's term (of weight 0 if left out), equation 3's value, and a `Status`."""

    basis: Float[Array, "d k"]
    terms: Term
    objective: Float[Array, ""]
    rounds: Int[Array, ""]
    status: Int[Array, ""]


@precise
def alternate(
    basis: Float[Array, "d k"],
    tasks: Quadratic,
    mask: Bool[Array, " tasks"] | None = None,
    mu: ScalarLike | None = None,
    lam: ScalarLike | None = None,
    tolerance: ScalarLike = 1e-3,
    max_rounds: ScalarLike = 200,
) -> Result:
    """Alternate all the codes and the basis, until a round gains less than `tolerance`, relatively.

    `basis` is the starting point and may be zero: each round revives one dead column from the
    worst explained task. Tasks that are masked or not finite are left out.

    >>> from gtdella_jax import ella
    >>> alphas = jnp.array([[1.0, 2.0], [2.0, 4.0], [-1.0, -2.0]])
    >>> tasks = jax.vmap(ella.around, (0, None))(alphas, jnp.eye(2))
    >>> result = ella.batch.alternate(jnp.zeros((2, 1)), tasks)
    >>> bool(jnp.allclose(result.terms.code @ result.basis.T, alphas, atol=0.01))
    True
    """
    present = jax.vmap(all_finite)(tasks) & (True if mask is None else mask)
    tasks = jax.vmap(select)(present, tasks, jax.tree.map(jnp.zeros_like, tasks))
    no_codes = jnp.zeros((len(present), basis.shape[1]), basis.dtype)
    uncoded = Term(tasks, no_codes, present.astype(basis.dtype))
    code_penalty, basis_penalty = penalties(sum_terms(uncoded), mu, lam)

    def advance(last: Result) -> Result:
        codes = jax.vmap(solve_code, (None, 0, None))(last.basis, tasks, code_penalty).code
        terms = uncoded._replace(code=codes)
        sums = sum_terms(terms)
        basis, solved, _ = solve_basis(sums, basis_penalty, last.basis)
        value = objective(basis, codes, tasks, code_penalty, basis_penalty, present)

        improving = last.objective - value > tolerance * value
        going_on = improving & (last.rounds + 1 < max_rounds)
        dead = going_on & dead_columns(usage(basis, sums), sums.energy)
        thetas = codes @ basis.T
        worst = jax.vmap(task_loss)(thetas, tasks).argmax()
        column, place = seed(thetas[worst], take(tasks, worst), dead, code_penalty, basis_penalty)
        seeded = jnp.where(place[None, :], column[:, None], basis)

        status = jnp.maximum(solved, flag(improving, Status.NOT_CONVERGED))
        result = Result(seeded, terms, value, last.rounds + 1, status)
        return select(usable(status), result, last._replace(status=status))

    def unfinished(result: Result) -> Array:
        return (result.status == int(Status.NOT_CONVERGED)) & (result.rounds < max_rounds)

    unknown = jnp.full((), jnp.inf, basis.dtype)
    start = Result(basis, uncoded, unknown, jnp.int32(0), jnp.int32(Status.NOT_CONVERGED))
    return jax.lax.while_loop(unfinished, advance, start)

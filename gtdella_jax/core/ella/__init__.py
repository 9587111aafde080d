"""Many quadratic losses with a shared sparse basis, θ = Ls. Nothing here knows of RL."""

from gtdella_jax.core.ella import batch, online
from gtdella_jax.core.ella.basis import Basis, solve_basis
from gtdella_jax.core.ella.codes import Code, lasso, solve_code
from gtdella_jax.core.ella.quadratic import Quadratic, around, objective, task_loss
from gtdella_jax.core.ella.sums import Sums, Term, empty_term, penalties, sum_terms

__all__ = [
    "Basis",
    "Code",
    "Quadratic",
    "Sums",
    "Term",
    "around",
    "batch",
    "empty_term",
    "lasso",
    "objective",
    "online",
    "penalties",
    "solve_basis",
    "solve_code",
    "sum_terms",
    "task_loss",
]

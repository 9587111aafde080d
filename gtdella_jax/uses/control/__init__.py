"""Policy iteration with a library shared among the tasks: with a simulator, or from logs alone.

Every round evaluates a new policy, so it sums its rows afresh: moments are never carried over.
It imports `learn` and the layers below that.
"""

from gtdella_jax.uses.control.acting import act
from gtdella_jax.uses.control.evaluation import evaluate_policy
from gtdella_jax.uses.control.lookahead import Planner
from gtdella_jax.uses.control.lspi import adapt_policy, fit_policy

__all__ = ["Planner", "act", "adapt_policy", "evaluate_policy", "fit_policy"]

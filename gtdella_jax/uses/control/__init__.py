"""Policies: learning them, with a simulator or from logs alone, and ranking them from logs."""

from gtdella_jax.driver.model.query import untried
from gtdella_jax.uses.control.acting import act
from gtdella_jax.uses.control.evaluation import evaluate_policy
from gtdella_jax.uses.control.lookahead import Planner
from gtdella_jax.uses.control.lspi import adapt_policy, fit_policy
from gtdella_jax.uses.control.ranking import rank_policies

__all__ = [
    "Planner",
    "act",
    "adapt_policy",
    "evaluate_policy",
    "fit_policy",
    "rank_policies",
    "untried",
]

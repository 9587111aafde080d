"""How far to trust a model, and what to log next. It imports `learn` and the layers below that."""

from gtdella_jax.uses.assess.backtesting import backtest
from gtdella_jax.uses.assess.evaluation import evaluate
from gtdella_jax.uses.assess.suggestions import suggest

__all__ = ["backtest", "evaluate", "suggest"]

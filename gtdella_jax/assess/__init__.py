"""How far to trust a model. It imports `learn` and the layers below that."""

from gtdella_jax.assess.evaluation import Evaluation, Score, evaluate

__all__ = ["Evaluation", "Score", "evaluate"]

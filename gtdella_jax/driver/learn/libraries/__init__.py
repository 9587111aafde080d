"""Each method's library step over a store of tasks: which tasks it takes, and in which batches."""

from gtdella_jax.driver.learn.lesson import Lesson
from gtdella_jax.driver.learn.libraries import network, paper, shrinkage
from gtdella_jax.driver.model.model import Model

_STEPS = {"learned": network, "shrinkage": shrinkage, "paper": paper, "batch": paper}


def learn(model: Model, lesson: Lesson) -> Model:
    """The model after a lesson whose rows have been summed."""
    return _STEPS[model.method.name].learn(model, lesson)

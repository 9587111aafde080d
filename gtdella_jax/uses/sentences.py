"""Phrases that the commands and the report share."""

from collections.abc import Mapping, Sequence

import numpy as np

from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.logs.times import in_words
from gtdella_jax.driver.logs.timing import Clock
from gtdella_jax.driver.model import Model


def between(*ends: float) -> str:
    """A value, or an interval's two ends; "" if they are not known."""
    return "" if np.isnan(ends).any() else " to ".join(figure(x, 4) if x else "0" for x in ends)


def horizon(gammas: Sequence[float] | np.ndarray, clocks: Mapping[str, Clock]) -> str:
    """What a step is, and how far ahead values look."""
    paces = [clock.pace for clock in clocks.values() if clock.pace.waits]
    dated = any(clock.last["kind"] for clock in clocks.values())
    step, text = 0.0, "A step is one row."
    if paces:
        step = float(np.median([pace.step for pace in paces]))
        even = all(pace.regular and abs(pace.step / step - 1) < 0.125 for pace in paces)
        text = f"A step is {'usually ' * (not even)}{in_words(step, dated)}"
        text += "." if dated else " in the logs' time."
    if min(gammas) == 1:
        return f"{text} With no discount, a value is the sum of the rewards until the end."

    def reach(gamma: float) -> str:
        if gamma == 1:
            return "the end"
        steps = 1 / (1 - gamma)
        length = f" ({in_words(steps * step, dated)})" if dated and step else ""
        return f"{steps:,.{int(steps < 10)}f}".removesuffix(".0") + f" steps{length}"

    ends = " to ".join(dict.fromkeys(map(reach, (min(gammas), max(gammas)))))
    return f"{text} A value is the discounted sum of the rewards, with a horizon of {ends}."


def state(model: Model) -> str:
    """What the model's history adds to the states; "" if it has none."""
    if not (history := model.history):
        return ""
    names = model.inputs.names or [f"column {j}" for j in range(len(model.inputs.ranges))]
    averaged = ["the reward" if j is None else names[j] for j in history.signals]
    listed = ", ".join(averaged) if len(averaged) <= 6 else f"{len(averaged)} columns"
    periods = f", and a cycle of {' and one of '.join(history.lengths)}" * bool(history.periods)
    return f"The state has each task's history: moving averages of {listed}{periods}."

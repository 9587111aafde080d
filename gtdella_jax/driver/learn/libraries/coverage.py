"""The states that a model's features cover, whether or not the logs have been there."""

import jax
import numpy as np

from gtdella_jax.core import shrinkage
from gtdella_jax.core.features import FeatureMap, OneHot, PerAction
from gtdella_jax.core.features.base import Boxed
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime.compiling import compiled

_STATES_A_FEATURE, _FEWEST_STATES = 8, 2048


def covered(model: Model) -> shrinkage.Reach:
    """The reach of the model's features. It is the same at every call."""
    rng, count = np.random.default_rng(0), max(_STATES_A_FEATURE * model.d, _FEWEST_STATES)
    # A map with no bounds of its own covers each column's usual range, apart from the others.
    states = np.column_stack(
        [
            np.interp(rng.random(count), [0, 0.1, 0.9, 1], [a, b, b, c])
            for a, b, c in model.columns.ranges
        ]
    )
    _fill(states, model.features, rng)
    return jax.device_get(_reach(model.features, states))


def _fill(states: np.ndarray, features: FeatureMap | None, rng: np.random.Generator) -> None:
    """Spread the columns evenly over what the map says that it covers."""
    match features:
        case Boxed(low=low, high=high, knots=knots):
            for j in features.varying:
                marks = [low[j], high[j]] if not knots or knots[j] is None else knots[j]
                states[:, j] = np.interp(
                    rng.random(len(states)), np.linspace(0, 1, len(marks)), marks
                )
        case OneHot(levels=levels, rest=rest):
            _fill(states, rest, rng)
            for j in (j for j, values in enumerate(levels) if values is not None):
                states[:, j] = rng.choice(levels[j], len(states))
        case PerAction(rest=rest, actions=actions):
            _fill(states[:, :-1], rest, rng)
            states[:, -1] = rng.choice(actions, len(states))


@compiled
def _reach(features: FeatureMap, states: jax.Array) -> shrinkage.Reach:
    return shrinkage.reach(features(states))

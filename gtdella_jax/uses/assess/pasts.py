"""What a task's own past foretells: the seasonal-naive baseline, and a trial of history."""

from collections.abc import Mapping

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.learn import histories
from gtdella_jax.driver.logs import Logs, Rows, parts
from gtdella_jax.driver.logs.returns import onward
from gtdella_jax.driver.model import Model
from gtdella_jax.driver.model.history import History
from gtdella_jax.driver.model.query import values_at
from gtdella_jax.uses.assess.cuts import OBSERVED


def remembered(
    logs: Logs, history: History, spans: Mapping[str, tuple[int, int]]
) -> dict[str, Rows]:
    """These rows of each task, with the history that they alone give."""
    return parts.by_task(histories.extended(parts.between(logs, spans), {}, history, {}).logs)


def naive(history: History, rows: Rows, places: np.ndarray, gamma: float) -> np.ndarray:
    """[cycle, place]: the return if the rewards repeat their last cycle, or else just the last one.

    It is NaN where episodes end or begin anew, for their rewards do not go on repeating.
    """
    step = history.step or 1
    cycles = [1, *(round(period / step) for period in history.periods)]
    if gamma == 1 or history.starts or (history.episodic and not history.step):
        return np.full((len(cycles), len(places)), np.nan)
    counted = np.arange(len(rows.reward))
    if history.step and rows.time is not None and (np.diff(rows.time) > 0).all():
        counted = np.round((rows.time - rows.time[0]) / step)
    # Where a state shows its reward, the cycle ends with that row, and otherwise before it.
    shown = history.earned is None and bool(history.columns)
    found, latest = [], rows.reward[np.maximum(places - 1 + shown, 0)]
    for cycle in cycles:
        wanted = counted[places, None] + shown - cycle + np.arange(cycle)
        at = np.searchsorted(counted, wanted)
        weights = gamma ** np.arange(cycle) * (counted[at] == wanted)
        total = weights.sum(1)
        usual = np.where(total > 0, np.vecdot(weights, rows.reward[at]) / nonzero(total), latest)
        found.append(shown * latest + gamma**shown * usual / (1 - gamma))
    return np.array(found)


class Trial:
    """A linear correction of a model's values by a history that it lacks, learned on its own rows.

    That is much quicker than another fit, though only a guide to what one would gain.
    """

    def __init__(self, model: Model, tasks: Mapping[str, Rows]) -> None:
        self._columns, lines = model.obs_dim, []
        for name, rows in tasks.items():
            observed = onward(rows, 1 - rows.discount)
            if (whole := observed >= OBSERVED).any():
                returns = (
                    onward(rows, rows.ratio * rows.reward, rows.ratio)[whole] / observed[whole]
                )
                values = values_at(model, name, rows.obs[whole, : self._columns], False)
                errors = returns - values
                own = np.column_stack([self._inputs(rows.obs[whole], values), errors])
                lines.append((own, np.mean(errors**2)))
        self._weights = None
        if lines:
            # Tasks count alike whatever their size, unless they are predicted almost exactly.
            least = np.median([square for _, square in lines]) / 100
            table = np.vstack([own / np.sqrt(nonzero(square + least)) for own, square in lines])
            sizes = nonzero(np.abs(table[:, :-1]).max(0))
            self._weights = np.linalg.lstsq(table[:, :-1] / sizes, table[:, -1], 1e-6)[0] / sizes

    def corrected(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        """From states that have the history."""
        if self._weights is None:
            return values
        return values + self._inputs(states, values) @ self._weights

    def _inputs(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(values)), values, states[:, self._columns :]])

"""Which tasks' new rows contradict their earlier values.

If the values are right, the new rows' TD errors have a mean of zero, also when weighted by the
value's own departure from its mean. The first catches a change of level, and the second of scale.
"""

import numpy as np
from scipy import special

from gtdella_jax._numerics import nonzero
from gtdella_jax.features.base import apply
from gtdella_jax.logs import Logs, Rows
from gtdella_jax.logs.steps import concatenate, pick
from gtdella_jax.model.model import Model
from gtdella_jax.model.query import estimate_of
from gtdella_jax.runtime.batching import in_runs

# The errors of a trajectory are correlated, so their noise is measured from this many blocks.
_BLOCKS, _FEWEST_ROWS, _MOST_ROWS = 12, 24, 4096
# The chance of naming a steady task.
FALSE_ALARMS = 0.005


def contradicted(model: Model, logs: Logs, names: list[str]) -> list[str]:
    """Those of these tasks whose rows in the logs are very unlikely under the model's values."""
    columns = model.tasks.columns
    known = (x for x in names if x in model.tasks and columns.transitions[model.tasks.index[x]])
    lengths = {name: logs.census.tasks[name].visit.rows for name in known}
    waiting: dict[str, list[Rows]] = {x: [] for x, n in lengths.items() if n >= _FEWEST_ROWS}
    found = []
    for chunk in logs if waiting and model.has_prior else ():
        for name, span in (item for item in chunk.spans() if item[0] in waiting):
            waiting[name].append(pick(chunk.rows, span))
            if sum(len(x.reward) for x in waiting[name]) >= min(lengths[name], _MOST_ROWS):
                rows = pick(concatenate(waiting.pop(name)), np.s_[:_MOST_ROWS])
                with np.errstate(all="ignore"):
                    found += [name] * bool(_chance(model, name, rows) < FALSE_ALARMS)
    return found


def _chance(model: Model, name: str, rows: Rows) -> float:
    old = estimate_of(model, name, True)
    phi, after = np.split(in_runs(apply, model.features, np.vstack([rows.obs, rows.next_obs])), 2)
    psi, values = phi - rows.discount[:, None] * after, phi @ old.theta
    weights = rows.ratio * np.stack([np.ones(len(phi)), values - values.mean()]) / len(phi)
    terms = weights * (rows.reward - psi @ old.theta)
    blocks = np.add.reduceat(terms, np.arange(_BLOCKS) * len(phi) // _BLOCKS, 1)
    effects = weights @ psi
    variance = _BLOCKS * blocks.var(1, ddof=1) + np.vecdot(effects @ old.covariance, effects)
    # However sure it is, a change of under a twentieth of the rewards' spread is not worth a word.
    slight = (
        0.05
        * np.sqrt(len(phi) * (weights**2).sum(1))
        * (rows.reward.std() + 0.01 * np.abs(rows.reward).mean())
    )
    size = np.maximum(np.abs(terms.sum(1)) - slight, 0) / nonzero(np.sqrt(variance))
    return float(4 * special.stdtr(_BLOCKS - 1, -size.max()))

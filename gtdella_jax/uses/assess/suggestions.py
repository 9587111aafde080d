"""Which tasks to log next.

More rows of a task teach most when its own values are in doubt, and when no well-logged task is
like it. That is the diversity rule of Ruvolo and Eaton (AAAI 2013), in the units of the values.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.learn import describe
from gtdella_jax.driver.logs.names import figure, task_ids
from gtdella_jax.driver.model import Model, on_model
from gtdella_jax.driver.model.descriptors import Descriptors
from gtdella_jax.driver.model.query import estimate_of, require_prior
from gtdella_jax.errors import require_whole

# The gain to the other candidates is summed over about this many.
_SAMPLE = 500


class Suggestion(NamedTuple):
    """A task, and why to log it.

    Attributes:
        score: The root of the squared error that logging it could remove, from its own values and
            from those of candidates like it. Each earlier suggestion counts as logged.
        doubt: The RMS error that its values are expected to have, for lack of rows.
        novelty: The RMS distance of its values from those of the nearest well-logged task.
    """

    task: str
    score: float
    doubt: float
    novelty: float
    rows: int
    reason: str


@on_model
def suggest(model: Model, candidates: Any = None, n: int = 5) -> list[Suggestion]:
    """The `n` tasks from whose rows the model would learn most, best first.

    Args:
        candidates: Ids of known or described tasks, or descriptors as for `describe`. By default,
            every known and described task.
        n: How many to suggest.
    """
    require_whole("n", n)
    from scipy.spatial import distance  # here, for it is slow to import

    require_prior(model, "cannot tell how sure its values are")
    if isinstance(candidates, Mapping) or hasattr(candidates, "columns"):
        model, given = describe(model, candidates), Descriptors().including(candidates)
        candidates = list(given.table)
    counts = dict(zip(model.tasks, model.tasks.columns.transitions.tolist(), strict=True))
    every = [*(name for name, count in counts.items() if count), *model.descriptors.table]
    names = list(dict.fromkeys(every if candidates is None else task_ids(candidates)))
    # A member of the library with half the usual rows or more stands for its kind.
    members = model.tasks.members
    usual = np.median([counts[name] for name in members])
    logged = [name for name in members if counts[name] >= usual / 2]
    everyone = [*names, *logged]

    places, doubts = _places(model, everyone, logged, counts)
    own, theirs = places[: len(names)], places[len(names) :]
    nearest, gaps = np.zeros(len(names), int), np.full(len(names), np.inf)

    def count_as_logged(i: int) -> None:
        squares = ((own - places[i]) ** 2).sum(1)
        nearest[squares < gaps], gaps[:] = i, np.minimum(squares, gaps)

    for i in range(len(theirs)):
        count_as_logged(len(names) + i)
    stride = -(-len(own) // _SAMPLE)
    apart = distance.cdist(own, own[::stride], "sqeuclidean")
    found, left = list[Suggestion](), np.ones(len(names), bool)
    while left.any() and len(found) < n:
        gains = doubts[: len(names)] + stride * np.maximum(gaps[::stride] - apart, 0).sum(1)
        i = int(np.where(left, gains, -1).argmax())
        doubt = float(doubts[i] ** 0.5)
        novelty = float(gaps[i] ** 0.5)
        rows = round(counts.get(names[i], 0))
        reason = f"its values are unsure by about {figure(doubt)}, with {rows:,} rows"
        if novelty > doubt:
            reason = f"no well-logged task is like it; the nearest is {everyone[nearest[i]]}"
        found.append(Suggestion(names[i], float(gains[i] ** 0.5), doubt, novelty, rows, reason))
        left[i] = False
        count_as_logged(i)
    return found


def _places(
    model: Model, names: list[str], logged: list[str], counts: Mapping[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Points whose distances are RMS differences of values, and each task's mean squared doubt."""
    rows = model.tasks.rows(logged[:: -(-len(logged) // 64)])
    grams, sizes = model.tasks.columns.moments.take(rows, lambda x: (x.sum_c, x.rows))
    values, vectors = np.linalg.eigh(gram := (grams / sizes[:, None, None]).mean(0, float))
    found = [estimate_of(model, name) for name in names]
    places = np.array([x.theta for x in found]) @ vectors * np.sqrt(values.clip(0))
    doubts = np.array([max(np.vdot(x.covariance, gram), 0) for x in found])
    # Descriptors unlike any that have been learned from may mean any values. So for tasks with no
    # rows, a usual difference in descriptors counts as a usual one in values.
    descriptors = model.descriptors
    if any(not counts.get(name) for name in names) and (scales := descriptors.all_scales(names)):
        described = np.hstack([scale(descriptors.rows(names)) for scale in scales])
        spread = np.vdot(model.common.newcomer.covariance, gram) / nonzero(described.var(0).sum())
        places = np.hstack([places, np.sqrt(spread) * described])
    return places, doubts

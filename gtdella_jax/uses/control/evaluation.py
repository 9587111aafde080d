"""Is the learned policy better than the logged one? Held-out rows tell.

The values that chose a policy are too hopeful about it. So it is valued afresh, from other rows.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.driver.logs import Logs, parts, repeats
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.model import Model
from gtdella_jax.errors import LogsError
from gtdella_jax.uses.assess import cuts
from gtdella_jax.uses.control.acting import greedy
from gtdella_jax.uses.control.lspi import adapt_policy, fit_policy, with_actions
from gtdella_jax.uses.control.valuing import Sample

# A task with fewer rows than this to hold out is not valued.
_FEWEST = 8


class TooFewRows(LogsError):
    """The logs are sound, but none of their rows can be held out."""


class Gain(NamedTuple):
    """Two policies' mean values at the held-out states, and a 90% interval for the difference."""

    task: str | None
    learned: float
    logged: float
    low: float
    high: float


class PolicyValue(NamedTuple):
    """What `evaluate_policy` found, in a sentence, for the mean task, and for each."""

    verdict: str
    overall: Gain
    tasks: list[Gain]


def evaluate_policy(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    model: Model | None = None,
    holdout: float = 0.25,
    **settings: Any,
) -> PolicyValue:
    """Learn policies without the last `holdout` of each task's rows, and value them on those.

    They are learned by `fit_policy`, or by `adapt_policy` if a `model` is given, with `settings`.

    Args:
        holdout: The share of each task's rows on which to value the policy.
    """
    paired, _ = with_actions(logs)
    lengths, fresh = cuts.lengths(logs), {}
    # Rows that the model has had cannot be held out, so only those after them are.
    if model and not settings.get("replace"):
        earlier = {x: model.tasks[x].visits for x in lengths if x in model.tasks}
        for name, scan in repeats.scan(paired, earlier).items():
            fresh[name] = sum(x.stop - x.start for x in scan.fresh(name) if x.stop == lengths[name])
    cut = cuts.Cut.holding_out(logs, holdout, _FEWEST, fresh)
    if not cut.held:
        raise TooFewRows(f"no task has enough new rows to hold out {_FEWEST} of them")

    before = parts.between(logs, cut.earlier(lengths))
    with warnings.catch_warnings(action="ignore"):
        model = (
            adapt_policy(model, before, **settings)
            if model
            else fit_policy(before, features, **settings)
        )
    sample = Sample.of(parts.between(logs, cut.held), range(logs.obs_dim), settings.get("seed", 0))
    with model.compute.scope():
        learned = sample.valued(lambda task, obs: greedy(model, task, obs)[:, None]).means
        logged = sample.valued(None).means

    def gain(name: str | None, tasks: Any) -> Gain:
        _, low, high = (learned - logged).interval(tasks)
        return Gain(name, learned.interval(tasks).value, logged.interval(tasks).value, low, high)

    overall = gain(None, slice(None))
    tasks = [gain(name, [i]) for i, name in enumerate(sample.chunk.tasks)]
    return PolicyValue(_verdict(overall), overall, tasks)


def _verdict(found: Gain) -> str:
    beside = (
        "better than"
        if found.low > 0
        else "worse than"
        if found.high < 0
        else "not clearly different from"
    )
    return (
        f"On held-out rows the learned policy is worth {figure(found.learned)}, which is "
        f"{beside} the logged one's {figure(found.logged)}. The 90% interval for its gain is "
        f"{figure(found.low)} to {figure(found.high)}."
    )

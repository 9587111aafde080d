"""Which of several policies is best, from logs of another."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gtdella_jax.driver.learn import targets, vetting
from gtdella_jax.driver.logs import Logs, require_logs
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.model.target import DRAWS, Policy, Target
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import SettingError, require_whole
from gtdella_jax.uses.control import importance
from gtdella_jax.uses.control.valuing import Act, Figure, Sample, Valued, reach_of

LOGGED = "logged"


class Candidate(NamedTuple):
    """One policy. Each figure is a mean over the logged states and the tasks, with a 90% interval.

    Attributes:
        leads: How much more it is worth than each of the others, among them "logged".
        tasks: Its gain over the logged policy for each task.
        untried: The share of the logged states at which the logs barely tried its action.
        weighted, doubly_robust: Its value by weighted importance sampling, and by the doubly robust
            estimate; None if the logs have no probabilities.
    """

    name: str
    value: Figure
    leads: dict[str, Figure]
    tasks: dict[str, Figure]
    untried: float
    weighted: Figure | None = None
    doubly_robust: Figure | None = None


class Ranking(NamedTuple):
    """What `rank_policies` found, in a sentence, and for each policy from the best to the worst."""

    verdict: str
    policies: list[Candidate]


def rank_policies(
    logs: Logs,
    policies: Mapping[str, Policy | str | Sequence[str]],
    *,
    seed: int = 0,
    device: str | None = None,
) -> Ranking:
    """Value some policies and the logged one from the same logs, and set them against each other.

    The logs need `action`. More reward is better, so negate costs. `seed` and `device` are as for
    `fit`.

    Args:
        policies: By name, each a function or the names of observation columns, as for `fit`. Such
            columns are no part of the state, and the functions do not get them.
    """
    require_logs(logs)
    require_whole("seed", seed, 0)
    if not (isinstance(policies, Mapping) and policies) or LOGGED in policies:
        raise SettingError(
            f"policies must be a dict of at least one policy, by names other than {LOGGED!r}"
        )
    vetting.require_endings(logs)
    columns = {x: targets.places_of(logs, own) for x, own in policies.items() if not callable(own)}
    state = [j for j in range(logs.obs_dim) if not any(j in own for own in columns.values())]
    if not state:
        raise SettingError("the obs must have a column of state besides the policies' actions")
    sample = Sample.of(logs, state, seed)
    acts = {x: _as_act(sample, own, columns.get(x)) for x, own in policies.items()}
    for act in acts.values():  # so that a faulty one is refused before any training
        sample.chosen(act)
    with Compute(device).scope():
        found = {name: sample.valued(act) for name, act in (acts | {LOGGED: None}).items()}
    ranked = sorted(found, key=lambda name: -found[name].means.value.mean())

    def candidate(name: str) -> Candidate:
        own = found[name]
        leads = {x: (own.means - found[x].means).interval() for x in ranked if x != name}
        gains = own.means - found[LOGGED].means
        tasks = {x: gains.interval([i]) for i, x in enumerate(sample.chunk.tasks)}
        ratio = _ratios(sample, acts[name], len(acts) == 1) if name in acts else None
        others = () if ratio is None else _by_importance(sample, ratio, own)
        return Candidate(
            name, own.means.interval(), leads, tasks, float(own.untried.mean()), *others
        )

    candidates = list(map(candidate, ranked))
    return Ranking(_verdict(candidates[0]), candidates)


def _as_act(sample: Sample, policy: object, places: list[int] | None) -> Act:
    if not callable(policy):
        return lambda _, obs: obs[:, places]
    labels = targets.labels_of(targets.restricted(sample.logs, sample.state))
    actions = functools.partial(Target(sample.actions.shape[1], policy).actions, labels)
    return lambda task, obs: actions(task, obs[:, sample.state])


def _ratios(sample: Sample, act: Act, alone: bool) -> np.ndarray | None:
    """The logs' own ratios are of one policy, so they serve only if there is no other."""
    rows, logged, chance = (
        sample.chunk.rows,
        sample.actions,
        sample.chunk.behaviour,
    )
    if alone and (rows.ratio != 1).any():
        return rows.ratio
    if chance is None:
        return None
    drawn = [sample.chosen(act) for _ in range(2)]
    drawn += [sample.chosen(act) for _ in range((DRAWS - 2) * int((drawn[0] != drawn[1]).any()))]
    smooth = [not targets.are_separate(np.unique(x), len(x)) for x in logged.T]
    width = logged.std(0) * smooth * len(logged) ** (-1 / (4 + sum(smooth)))  # Scott's rule
    return importance.ratios(logged, np.array(drawn), chance, width)


def _by_importance(sample: Sample, ratio: np.ndarray, own: Valued) -> tuple[Figure, Figure]:
    """Once the weights run out, the first has only the values' bounds, and the second our own."""
    rows, counts = sample.chunk.rows._replace(ratio=ratio), sample.chunk.counts
    rewards, errors = (importance.followed(rows, counts, x) for x in (rows.reward, own.errors))
    with np.errstate(all="ignore"):
        repeated = rows.reward / (1 - rows.discount)
    seen, left = rewards.sums[0], rewards.left
    least, most = (left * end(repeated) if left else 0 for end in (np.nanmin, np.nanmax))
    reach, ours = reach_of(rewards.variance, importance.GROUPS), own.means.interval()
    value = float(seen / (1 - left)) if left < 1 else np.nan
    weighted = Figure(value, float(seen + least - reach), float(seen + most + reach))
    reach = reach_of(errors.variance, importance.GROUPS) + errors.left * (ours.high - ours.value)
    return weighted, Figure.around(ours.value + errors.sums[0], reach)


def _verdict(best: Candidate) -> str:
    name = "The logged policy" if best.name == LOGGED else f"Policy {best.name!r}"
    found = f"{name} has the highest value, {figure(best.value.value)}"
    if close := [x for x, lead in best.leads.items() if lead.low <= 0]:
        others = " or ".join("the logged one" if x == LOGGED else repr(x) for x in close)
        found += f", but it is not clearly better than {others}."
    else:
        found += ", and it is clearly better than every other."
    if gain := best.leads.get(LOGGED):
        found += (
            f" The 90% interval for its gain over the logged policy is {figure(gain.low)} to "
            f"{figure(gain.high)}."
        )
    return found

"""The mean value of each of several policies at the logged states, in parts that can be compared.

Each policy has a committee of its own. Its members are kept from the same rows whatever the policy,
so the errors that two policies share cancel in their difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gtdella_jax.core.features.base import apply
from gtdella_jax.core.network.committee import MEMBERS
from gtdella_jax.core.network.support import Support
from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.learn import targets, training
from gtdella_jax.driver.logs import Chunk, Logs, Rows, parts
from gtdella_jax.driver.logs.excerpt import capacity
from gtdella_jax.driver.logs.steps import concatenate, pick
from gtdella_jax.driver.model.query import LEVEL
from gtdella_jax.driver.model.target import departures, untried
from gtdella_jax.driver.runtime.batching import in_runs
from gtdella_jax.driver.runtime.compiling import compiled_over_rows
from gtdella_jax.uses.assess.cuts import lengths

# A task's id and its observations, to the policy's actions [row, column].
Act = Callable[[str, np.ndarray], np.ndarray]

_ratios = compiled_over_rows(Support.ratios)


class Figure(NamedTuple):
    """An estimate, with the ends of its 90% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: Any, reach: Any) -> "Figure":
        """With an interval that reaches this far each way."""
        return cls(float(value), float(value - reach), float(value + reach))


class Means(NamedTuple):
    """Each task's mean value, and three measures of its error.

    Attributes:
        departures: [task, member]: how far the members disagree.
        guessed: The deviation that untried actions add.
        influence: What each row's TD error would add, if no network smoothed it away. The members
            all smooth alike, so where endings or rewards are rare, they agree on too little.
        firsts: Where each task's rows begin.
    """

    value: np.ndarray
    departures: np.ndarray
    guessed: np.ndarray
    influence: np.ndarray
    firsts: np.ndarray

    def __sub__(self, other: "Means") -> "Means":
        return self._replace(
            value=self.value - other.value,
            departures=self.departures - other.departures,
            guessed=np.hypot(self.guessed, other.guessed),
            influence=self.influence - other.influence,
        )

    def interval(self, tasks: Any = np.s_[:]) -> Figure:
        """For the mean of these tasks."""
        value, apart, guessed = (x[tasks].mean(0) for x in self[:3])
        noise = np.add.reduceat(self.influence**2, self.firsts)[tasks]
        others = reach_of(guessed**2 + noise.mean() / len(noise), np.inf)
        return Figure.around(value, np.hypot(reach_of(apart @ apart, MEMBERS), others))


class Valued(NamedTuple):
    """A policy's `Means`; and each row's TD error, and whether its action there is untried."""

    means: Means
    errors: np.ndarray
    untried: np.ndarray


def reach_of(variance: float, groups: float) -> float:
    """Half the width of an interval, for a variance that was found from so many groups."""
    return special.stdtrit(groups - 1, 0.5 + LEVEL / 2) * variance**0.5


@dataclass(frozen=True)
class Sample:
    """As many of the logs' latest rows as training takes, with each task's together in one chunk.

    Attributes:
        state: The observation columns that are the state, and not some policy's action.
    """

    logs: Logs
    chunk: Chunk
    state: Sequence[int]
    seed: int

    @classmethod
    def of(cls, logs: Logs, state: Sequence[int], seed: int) -> "Sample":
        width, names = targets.actions_of(next(iter(logs))).shape[1], logs.excerpt
        most = capacity(logs.obs_dim + width) // len(names)
        spans = {x: (max(n - most, 0), n) for x, n in lengths(logs).items() if x in names}
        pieces: dict[str, list] = {name: [] for name in spans}
        for chunk in parts.between(logs, spans):
            columns = chunk.rows._replace(time=None), targets.actions_of(chunk), chunk.behaviour
            for name, span in chunk.spans():
                pieces[name].append(pick(columns, span))
        whole = concatenate([piece for own in pieces.values() for piece in own])
        gammas = np.array([logs.census.tasks[name].gamma for name in spans])
        chunk = Chunk(list(spans), gammas, np.array([b - a for a, b in spans.values()]), *whole)
        return cls(logs.remade(lambda: iter([chunk])), chunk, state, seed)

    @property
    def actions(self) -> np.ndarray:
        """The logged ones, as [row, column]."""
        return np.asarray(self.chunk.action)

    def chosen(self, act: Act) -> np.ndarray:
        """The policy's action at each row's state."""
        return np.vstack(
            [act(name, self.chunk.rows.obs[span]) for name, span in self.chunk.spans()]
        )

    def valued(self, act: Act | None) -> Valued:
        """That of a policy, or for None the logged one's, which needs no actions."""
        rows, width = self.chunk.rows, self.actions.shape[1]
        states = rows.obs[:, self.state]
        if act:
            logs = targets.following(self.logs, self.state, act, width)
            states = np.hstack([states, self.chosen(act)])
        else:
            own = rows._replace(
                obs=states, next_obs=rows.next_obs[:, self.state], ratio=np.ones(len(states))
            )
            logs = targets.restricted(self.logs, self.state)
            logs = logs.remade(lambda: iter([self.chunk._replace(rows=own)]))
        logs = replace(logs, noted=parts.by_task(logs))
        features, thetas = training.for_policy(logs, self.seed)
        thetas = np.repeat(thetas, self.chunk.counts, 0)

        def value(obs: np.ndarray) -> np.ndarray:
            return np.vecdot(in_runs(apply, features, obs), thetas)

        given: Rows = next(iter(logs)).rows
        errors = given.reward + given.discount * value(given.next_obs) - value(given.obs)
        values, apart = value(states), departures(features, thetas, states[None])
        here, guessed, weights = *np.zeros((2, len(states))), np.ones(len(states))
        ending = float(1 - rows.discount.mean())
        if act:
            support = training.support(logs, self.seed)
            here, later = untried(support, states)
            guessed = support.variance(here + later) ** 0.5
            weights, ending = in_runs(_ratios, support, given.obs), 1 / float(support.horizon)
        # The networks were trained on these rows, so the errors take the size of held-out ones.
        noise = errors * np.sqrt(features.usual_error / nonzero(np.mean(errors**2)))
        counts = self.chunk.counts
        influence = noise * weights / weights.mean() / ending / np.repeat(counts, counts)
        by_task = map(self._by_task, (values, apart, guessed))
        means = Means._make([*by_task, influence, np.cumsum(counts) - counts])
        return Valued(means, errors, here)

    def _by_task(self, values: np.ndarray) -> np.ndarray:
        return np.array([values[span].mean(0) for _, span in self.chunk.spans()])

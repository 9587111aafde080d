"""The methods compared. Each gives θ as [setting, checkpoint, task, d], on the same rows."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gtdella_jax import learn, td
from gtdella_jax._numerics import take
from gtdella_jax.experiments.problems import Tasks
from gtdella_jax.logs import Logs, from_arrays
from gtdella_jax.model import Model, predict
from gtdella_jax.td.learners import LEARNERS

WARM = "+library"
BATCH = ("lstd", "pooled", "paper", "shrinkage")
METHODS = (*LEARNERS, *BATCH, *(name + WARM for name in LEARNERS))


def candidates(method: str, count: int) -> np.ndarray:
    """The values tried for the method's one setting; a single NaN if it has none.

    For a learner it is the step size, for LSTD the ridge in rows, and for the paper's method λ.
    All are relative to the features' scale.
    """
    if method in ("pooled", "shrinkage"):
        return np.array([np.nan])
    ranges = {"gtd0": (2**-8, 2**7), "lstd": (1e-2, 1e3), "paper": (1e-6, 1)}
    return np.geomspace(*ranges.get(method.removesuffix(WARM), (2**-9, 4)), count)


@dataclass
class Contest:
    """One seed's training tasks and new tasks, and the rows at which estimates are taken."""

    train: Tasks
    test: Tasks
    checkpoints: tuple[int, ...]
    trace_decay: float

    def estimates(self, method: str, settings: np.ndarray) -> np.ndarray:
        """The method's weights for the new tasks."""
        if (name := method.removesuffix(WARM)) in LEARNERS:
            start = self.test.start
            if method != name:
                start = jnp.broadcast_to(self._library_mean, start.shape)
            found = _learn(
                name,
                self.checkpoints,
                self.trace_decay,
                settings / self._power,
                self._power,
                start,
                self.test.rows,
            )
            return np.asarray(found)
        return np.array([self._batch(method, setting) for setting in settings])

    def _batch(self, method: str, setting: float) -> np.ndarray:
        if method == "shrinkage":
            return self._adapted(self._library)
        if method == "paper":
            a = np.asarray(_moments(self.train.rows, self.trace_decay).a)
            lam = setting * (a**2).mean(0).sum() / len(a[0])
            return self._adapted(self._fit(method="paper", lam=lam))
        if method == "pooled":
            sums = jax.tree.map(lambda x: x.sum(0), _moments(self.train.rows, self.trace_decay))
            shape = len(self.checkpoints), *self.test.start.shape
            return np.broadcast_to(np.linalg.lstsq(sums.a, sums.b)[0], shape)
        a, b = np.array([x.sum_a for x in self._seen]), np.array([x.sum_b for x in self._seen])
        ridge = setting * self._power / b.shape[-1] * np.eye(b.shape[-1])
        return np.linalg.solve(a + ridge, (b + np.asarray(self.test.start) @ ridge)[..., None])[
            ..., 0
        ]

    @functools.cached_property
    def _power(self) -> float:
        return float((np.asarray(self.test.rows.phi) ** 2).sum(-1).mean())

    @functools.cached_property
    def _seen(self) -> list[td.Moments]:
        rows, steps = self.test.rows, np.indices(self.test.rows.mask.shape)[1]
        masks = (jnp.asarray(steps < n) for n in self.checkpoints)
        return [_moments(rows._replace(mask=mask), self.trace_decay) for mask in masks]

    @functools.cached_property
    def _library(self) -> Model:
        return self._fit()

    @property
    def _library_mean(self) -> np.ndarray:
        return predict(self._library, "new", np.eye(self._library.d), allow_new=True)

    def _fit(self, **settings: Any) -> Model:
        logs = _logs(self.train.rows, "old")
        return learn.fit(logs, "identity", trace_decay=self.trace_decay, **settings)

    def _adapted(self, model: Model) -> np.ndarray:
        rows, found = jax.device_get(self.test.rows), []
        names = [f"new{i}" for i in range(len(rows.mask))]
        for n in self.checkpoints:
            adapted = learn.adapt(model, _logs(take(rows, np.s_[:, :n]), "new"))
            records = [adapted.tasks[name] for name in names]
            failed = np.array([[task.status.failed] for task in records])
            found.append(np.where(failed, np.nan, [task.estimate.theta for task in records]))
        return np.array(found)


def _logs(rows: td.Transitions, prefix: str) -> Logs:
    tasks, n = rows.mask.shape
    flat = jax.tree.map(lambda x: np.concatenate(np.asarray(x)), rows)
    return from_arrays(
        task=np.repeat([f"{prefix}{i}" for i in range(tasks)], n),
        obs=flat.phi,
        reward=flat.reward,
        next_obs=flat.next_phi,
        terminated=flat.discount == 0,
        truncated=~np.roll(flat.follows, -1),
        ratio=flat.ratio,
        gamma=flat.discount.max(),
    )


@functools.partial(jax.jit, static_argnums=1)
def _moments(rows: td.Transitions, decay: float) -> td.Moments:
    return jax.lax.map(lambda x: td.moments(td.with_traces(x, decay)[0] if decay else x), rows)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _learn(
    name: str,
    checkpoints: tuple,
    decay: float,
    sizes: Array,
    power: float,
    start: Array,
    rows: td.Transitions,
) -> Array:
    def one(size: Array, theta: Array, own: td.Transitions) -> Array:
        if name == "gtd0":
            # Its θ moves with the square of the features' scale, and its h is a running mean.
            learner = td.learners.gtd0(size / power, 1 / 64)
        else:
            learner = LEARNERS[name](size, **({} if name == "gtd2" else {"trace_decay": decay}))

        def until(state: td.learners.State, span: Array) -> tuple[td.learners.State, Array]:
            state = jax.lax.fori_loop(
                span[0], span[1], lambda i, s: learner.step(s, take(own, i))[0], state
            )
            return state, state.theta

        spans = jnp.array(list(itertools.pairwise((0, *checkpoints))))
        return jax.lax.scan(until, learner.init(theta), spans)[1]

    return jax.vmap(jax.vmap(one, (None, 0, 0), 1), (0, None, None))(sizes, start, rows)

"""`fit`, `update`, `adapt` and `join`."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from gtdella_jax.core.features import FeatureMap
from gtdella_jax.core.learners.method import Method
from gtdella_jax.core.learners.paper import Batch, Paper
from gtdella_jax.core.learners.shrinkage import Shrinkage
from gtdella_jax.core.numerics import equal
from gtdella_jax.driver.learn import histories
from gtdella_jax.driver.learn.features import is_network
from gtdella_jax.driver.learn.growth import first_model
from gtdella_jax.driver.learn.intake import Request, take_in
from gtdella_jax.driver.learn.targets import target_for
from gtdella_jax.driver.logs import Logs, require_logs
from gtdella_jax.driver.model.descriptors import Descriptors
from gtdella_jax.driver.model.memory import merged
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.model.target import Policy
from gtdella_jax.driver.runtime import hosts, progress
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.driver.runtime.progress import Monitor
from gtdella_jax.errors import InputError, SettingError, TaskError, require_whole

METHODS: dict[str, type[Method]] = {"shrinkage": Shrinkage, "paper": Paper, "batch": Batch}


def fit(
    logs: Logs,
    features: FeatureMap | Callable | str | None = None,
    *,
    history: bool | None = None,
    method: str = "shrinkage",
    policy: Policy | str | Sequence[str] | None = None,
    descriptors: Any = None,
    seed: int = 0,
    trace_decay: float = 0.0,
    device: str | None = None,
    devices: int = 1,
    dtype: str = "float64",
    across_hosts: bool = False,
    monitor: Monitor | None = None,
    **settings: Any,
) -> Model:
    """Learn a library, and a value function for each task in the logs.

    Args:
        logs: From `from_arrays` or `read_logs`.
        features: "network" to learn them, or a fixed map: fixed, identity, linear, rbf:6, rbf:3x2,
            polynomial:2, additive:3, fourier:3, random-fourier:100, tiles:4x4 or onehot. It may
            also be a map from `gtdella_jax.features`, or a JAX function of one observation. By
            default, a network once the logs can train one, and until then a fixed map that suits
            the columns. The default and "network" go on learning in `update`.
        history: Add each task's recent past to its state, as is the default for logs with no obs.
            That is moving averages of the columns and the reward, and any periods that it shows.
        method: "shrinkage", "paper" or "batch". The first has no settings, the second is equations
            4 and 5 in order of arrival, and the third is alternation on equation 3.
        policy: The policy to value in place of the logged one, from logs with an `action`. It is a
            function of one task's id and its states [n, obs_dim] that gives their actions, which
            may be random. Or it names the last observation columns, if those hold its actions.
        descriptors: What is known of each task besides its rows, as for `describe`.
        seed: For training a network. The same seed gives the same model.
        trace_decay: The λ of LSTD(λ) on fixed features. Higher leans more on the rewards that
            followed along a trajectory: less bias from coarse features, and more noise.
        device: "cpu" or "gpu"; by default, JAX's choice. The model stays there.
        devices: How many of this process's devices the work is sharded over.
        dtype: "float64", or "float32" to halve the memory at some cost in accuracy.
        across_hosts: Share the work among the processes of `jax.distributed`. Each passes the
            logs of its own tasks, or all pass the same. Each gets the whole library with its
            tasks; see `join`.
        monitor: Hears of the progress. With `Checkpoints`, a call that was killed resumes.
        **settings: For "paper" and "batch": `k`, `mu`, `lam`, `solver`, `gradient_term` and
            `revisit`, which `gtdella_jax.learners.Paper` describes.

    >>> import gtdella_jax as gj
    >>> state = [[1, 0, 0, 0]]
    >>> logs = gj.from_arrays(task="a", obs=state, reward=[1], next_obs=state, gamma=0.9)
    >>> gj.predict(gj.fit(logs, features="identity"), "a", state).round(2)
    array([10.])
    """
    require_logs(logs)
    if not (isinstance(trace_decay, numbers.Real) and 0 <= float(trace_decay) <= 1):
        raise SettingError(f"trace_decay must be between 0 and 1, not {trace_decay!r}")
    require_whole("seed", seed, 0)
    if trace_decay and method == "shrinkage" and is_network(features):
        raise SettingError("a network learns its own trace_decay; leave that setting out")
    if across_hosts and descriptors is not None:
        raise SettingError("a fit across hosts takes no descriptors; describe the joined model")
    if across_hosts and policy is not None:
        raise SettingError("a policy is valued on one host; fit it without across_hosts")
    remembers = histories.wanted(logs, history, policy)
    described = Descriptors().including({} if descriptors is None else descriptors)
    if described.table and not described.table.keys() & logs.census.tasks.keys():
        raise InputError(
            f"the descriptors are of none of the logs' tasks: they have ids such as "
            f"{next(iter(described.table))!r}, and the logs {next(iter(logs.census.tasks))!r}"
        )
    how, compute = make_method(method, settings), Compute(device, devices, dtype)
    with compute.scope(), _running(monitor, across_hosts):
        progress.depends_on(logs.census.digest, seed)
        hosts.require_same((method, seed, features if isinstance(features, str | None) else "map"))
        target = None if policy is None else target_for(logs, policy)
        past = histories.chosen(logs) if remembers else None
        states, like = (
            histories.extended(logs, logs.clocks, past, {}),
            (compute, float(trace_decay)),
        )
        model = first_model(states.logs, features, how, like, int(seed), target)
        model = dataclasses.replace(model, descriptors=described, history=past)
        return take_in(model, logs, Request(True), states)


@on_model
def update(
    model: Model,
    logs: Logs,
    *,
    retain: float = 1.0,
    allow_repeats: bool = False,
    across_hosts: bool = False,
    monitor: Monitor | None = None,
) -> Model:
    """Add rows of new or revisited tasks, and let the library learn from those tasks.

    Learned features are trained again when the model's memory has grown by a fifth. A task whose
    new rows show that it has changed loses the weight of its earlier ones. A row that comes again
    with other numbers replaces the earlier one, if the memory still has that.

    Args:
        retain: The weight of these tasks' earlier rows: 0.5 halves them, and 0 drops them for good.
        allow_repeats: Count rows that the model has had before. By default they are skipped, with
            a warning. They are known by their times, or else by their content.
        across_hosts: As for `fit`. Each host passes its part of the model, or all pass the whole.
        monitor: As for `fit`.
    """
    with _running(monitor, across_hosts):
        return take_in(model, logs, Request(True, retain, allow_repeats))


@on_model
def adapt(
    model: Model,
    logs: Logs,
    *,
    retain: float = 1.0,
    allow_repeats: bool = False,
    monitor: Monitor | None = None,
) -> Model:
    """Add rows of new or revisited tasks, and leave the library and other tasks as they are.

    The rows join the library at their task's next `update`, whose keywords these are.
    """
    with _running(monitor, False):
        return take_in(model, logs, Request(False, retain, allow_repeats))


def join(models: Iterable[Model]) -> Model:
    """One model from several that have the same library and different tasks.

    Those are the parts of a fit across hosts, and what `adapt` makes of one model in different
    places.
    """
    parts = list(models)
    if not parts or not all(isinstance(part, Model) for part in parts):
        raise InputError("expected a list of models from fit or load_model")
    first, tasks = parts[0], parts[0].tasks
    for part in parts[1:]:
        kinds = [(x.features, x.method, x.trace_decay) for x in (part, first)]
        if kinds[0] != kinds[1] or not equal(part.library, first.library):
            raise InputError(
                "these models have different libraries, so they cannot be joined; update one of "
                "them with the other's logs, or make the parts from one model with adapt"
            )
        for name in (name for name in part.tasks if name in tasks):
            if not equal(tasks[name].moments, part.tasks[name].moments):
                raise TaskError(f"these models have different rows for task {name!r}")
        tasks = tasks.copy([name for name in part.tasks if name not in tasks], part.tasks)
    clocks = {name: clock for part in parts for name, clock in part.clocks.items()}
    table = {name: row for part in parts for name, row in part.descriptors.table.items()}
    described = dataclasses.replace(first.descriptors, table=table)
    ends = {name: end for part in parts for name, end in part.ends.items()}
    limits = min(part.limits[0] for part in parts), max(part.limits[1] for part in parts)
    joined = dataclasses.replace(
        first, tasks=tasks, clocks=clocks, ends=ends, limits=limits, descriptors=described
    )
    memories = [part.memory for part in parts if part.memory]
    memory = merged(memories) if memories else None
    # A learned policy needs all its rows again, so only a memory for training is bounded.
    memory = memory.bounded(set(tasks.members)) if memory and first.growth else memory
    return dataclasses.replace(joined, memory=memory)


@contextlib.contextmanager
def _running(monitor: Monitor | None, across_hosts: bool) -> Iterator[None]:
    """What wraps a call: its progress, its checkpoints and its hosts."""
    if across_hosts and monitor is not None:
        raise SettingError("work across hosts takes no monitor")
    with progress.watched_by(monitor), hosts.together(across_hosts):
        yield


def make_method(name: str, settings: dict[str, Any]) -> Method:
    """The named method with these settings."""
    if not isinstance(name, str) or name not in METHODS:
        raise SettingError(f"unknown method {name!r}; use {', '.join(METHODS)}")
    known = [field.name for field in dataclasses.fields(METHODS[name])]  # type: ignore[arg-type]
    for setting in settings.keys() - known:
        hint = (
            f"it has {', '.join(known)}" if known else "k, mu and the rest belong to method 'paper'"
        )
        raise SettingError(f"method {name!r} has no setting {setting!r}; {hint}")
    return METHODS[name](**settings)

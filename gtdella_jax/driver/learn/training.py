"""From remembered rows to the core's training, in few shapes, on one host or several."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from gtdella_jax.core.features import Committee, FeatureMap, Network
from gtdella_jax.core.features.base import as_parameter
from gtdella_jax.core.network import actions, committee, framing, training
from gtdella_jax.core.network import support as supports
from gtdella_jax.core.network.tape import Tape, laid_out, ordinary
from gtdella_jax.core.numerics import on_cpu, take
from gtdella_jax.core.td import Steps
from gtdella_jax.driver.learn.features import choose, names_network, require_levels
from gtdella_jax.driver.logs import Logs, Rows
from gtdella_jax.driver.logs.excerpt import TASKS, capacity
from gtdella_jax.driver.logs.returns import onward
from gtdella_jax.driver.runtime import hosts
from gtdella_jax.driver.runtime.batching import power_of_two, stacked
from gtdella_jax.driver.runtime.compiling import compiled, compiled_over_rows
from gtdella_jax.driver.runtime.threads import cores, in_order, serial_blas
from gtdella_jax.errors import LogsError

# Fewer rows than this leave too few held out to choose by, so the default keeps a fixed map.
_FEWEST_ROWS = 2000
# A small tape is padded to this many tasks, and to a quarter of the memory's rows.
_FEW_TASKS = 64


def is_worthwhile(logs: Logs) -> bool:
    """Whether there are rows enough, in trajectories that are long enough to show their returns."""
    if logs.width:  # A fixed map's values of a policy were worse at every size, and too sure.
        return True
    if logs.rows < _FEWEST_ROWS:
        return False
    kept = [(rows, np.minimum(rows.ratio, 1)) for rows in logs.excerpt.values()]
    observed = np.concatenate([onward(rows, x * (1 - rows.discount), x) for rows, x in kept])
    return all(hosts.gather(bool(observed.mean() > 0.5)))


def frame_for(logs: Logs, paired: bool = True) -> Network:
    """A network for these logs' columns, with no units or weights yet."""
    require_levels(logs, logs.categories)
    levels = [x if j in logs.categories else None for j, x in enumerate(logs.census.levels)]
    return framing.blank(levels, paired, logs.derived)


def trained(logs: Logs, earlier: Any, seed: int) -> tuple[Network, training.Training]:
    """A network for the logs' excerpt, going on from an `earlier` training if its shapes suit."""
    frame, tasks = frame_for(logs), _trainable(logs)
    start = _untrained(frame)
    if earlier and jax.tree.map(np.shape, earlier) == jax.tree.map(np.shape, start):
        start = earlier
    given = frame, start, *padded_steps(tasks), _seed(seed)
    with serial_blas():
        found = _train(*given) if hosts.count() == 1 else _train_together(given)
        network, progress = jax.device_get(found)
    return dataclasses.replace(network), progress  # which makes its arrays read-only float64


def _trainable(logs: Logs) -> list[Rows]:
    tasks = list(logs.excerpt.values())
    if not any(np.abs(rows.reward).max() < np.finfo(np.float32).max for rows in tasks):
        raise LogsError("no task could be fitted; the rewards are too large to square")
    return tasks


def for_policy(logs: Logs, seed: int) -> tuple[Committee, np.ndarray]:
    """A committee for the logs' excerpt, and the θ of each of its tasks."""
    given = *_stepwise(frame_for(logs, False), *padded_steps(_trainable(logs))), _seed(seed)
    settings = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def member(number: int) -> committee.Member:
        with jax.enable_x64(settings[0]), jax.default_device(settings[1]):
            return jax.device_get(_member(np.int32(number), *given))

    members = stacked(in_order(member, range(committee.MEMBERS), cores()))
    features, thetas = jax.device_get(_joined(members))
    return dataclasses.replace(features), thetas[: len(logs.excerpt)]


def support(logs: Logs, seed: int) -> supports.Support:
    """Where the policy's actions in these joined logs were tried."""
    places = np.arange(logs.obs_dim)
    smooth = (places >= logs.obs_dim - logs.width) & ~np.isin(places, logs.categories)
    given = *_stepwise(frame_for(logs, False), *padded_steps(_trainable(logs))), _seed(seed)
    network, *numbers = jax.device_get(_support(smooth, *given))
    return supports.Support._make([dataclasses.replace(network), *map(as_parameter, numbers)])


def for_actions(logs: Logs, paired: Logs, known: np.ndarray, seed: int) -> Network:
    """A network for action values. `paired` has the logs' action as a last column of each state."""
    tasks = [
        rows._replace(
            next_obs=np.where(rows.goes_on[:, None], np.roll(rows.obs, -1, 0), rows.next_obs)
        )
        for rows in paired.excerpt.values()
    ]
    given = frame_for(logs, False), known, *padded_steps(tasks)
    with serial_blas():
        return dataclasses.replace(jax.device_get(_for_actions(*given, _seed(seed))))


def features_for(asked: Any, logs: Logs) -> FeatureMap:
    """`choose`, or for the name "network" one that is trained once."""
    return trained(logs, None, 0)[0] if names_network(asked) else choose(asked, logs)


def padded_steps(tasks: Sequence[Rows]) -> tuple[Steps, np.ndarray, np.ndarray]:
    """The tasks' rows end to end, each row's task, and an empty array with the tape's sizes."""
    rows, counts = capacity(tasks[0].obs.shape[1]), [len(own.reward) for own in tasks]
    room = sum(counts) + sum(1 + (own.next_obs[:-1] != own.obs[1:]).any(1).sum() for own in tasks)
    small = all(hosts.gather(bool(room <= rows // 4 and len(tasks) <= _FEW_TASKS)))
    rows, size, slots = (rows // 4, rows // 4, _FEW_TASKS) if small else (rows, 2 * rows, TASKS)

    # Most of the padding need not cross to a GPU. Eight lengths to an octave keep the shapes few.
    unit = max(power_of_two(sum(counts)) // 16, 1)
    sent = rows if on_cpu() else min(-(-sum(counts) // unit) * unit, rows)

    def whole(parts: Any) -> np.ndarray:
        return _lengthened(np, sent, np.concatenate(parts))

    columns = (whole([getattr(own, name) for own in tasks]) for name in Steps._fields[:-1])
    owner = whole([np.repeat(np.arange(len(tasks), dtype=np.int32), counts)])
    steps = Steps(*columns, np.arange(sent) < sum(counts))  # type: ignore[call-arg]
    if sent < rows:
        steps, owner = _on_device((steps, owner), np.zeros((rows, 0)))
    return steps, owner, np.zeros((slots, size, 0))


def _lengthened(library: Any, rows: int, column: Any) -> Any:
    return library.pad(column, [(0, rows - len(column))] + [(0, 0)] * (column.ndim - 1))


@compiled
def _on_device(columns: tuple, like: Any) -> tuple:
    return jax.tree.map(functools.partial(_lengthened, jnp, len(like)), columns)


def taped(steps: Steps, owner: jax.Array, sizes: jax.Array) -> Tape:
    """The tape of `padded_steps`."""
    return laid_out(ordinary(steps, owner, len(sizes)), owner, *sizes.shape[:2])


def _on_rows(
    frame: Network,
    start: Any,
    steps: Steps,
    owner: Any,
    sizes: Any,
    seed: Any,
    axis: str | None = None,
) -> Any:
    return training.train(frame, start, taped(steps, owner, sizes), jax.random.key(seed), axis=axis)


_train, _untrained = compiled(_on_rows), compiled(training.untrained)


@compiled
def _for_actions(
    frame: Network, known: Any, steps: Steps, owner: Any, sizes: Any, seed: Any
) -> Any:
    return actions.train(frame, taped(steps, owner, sizes), known, jax.random.key(seed))


@compiled
def _stepwise(frame: Network, steps: Steps, owner: Any, sizes: Any) -> tuple:
    return framing.stepwise(frame, taped(steps, owner, sizes))


@compiled_over_rows
def _member(number: Any, frame: Network, tape: Tape, units: Any, seed: Any) -> Any:
    return committee.train(frame, tape, units, number, jax.random.key(seed))


@compiled
def _support(smooth: Any, frame: Network, tape: Tape, units: Any, seed: Any) -> Any:
    return supports.train(frame, tape, units, smooth, jax.random.key(seed))


def _seed(seed: int) -> np.uint32:
    return np.uint32(seed % 2**32)


_joined = compiled(committee.joined)


def _train_together(given: tuple) -> Any:
    """Each host's rows stay on its first device, and only sums and gradients pass between them."""
    from jax.experimental import multihost_utils

    firsts = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([firsts[i] for i in sorted(firsts)]), ("hosts",))
    split = PartitionSpec("hosts")
    own = multihost_utils.host_local_array_to_global_array(
        take(jax.tree.map(np.asarray, given), None), mesh, split
    )
    return jax.tree.map(lambda x: x.addressable_data(0), _together(mesh)(*own))


@functools.cache
def _together(mesh: Mesh) -> Any:
    def one(*given: Any) -> Any:
        return _on_rows(*take(given, 0), axis="hosts")  # type: ignore[misc]

    specs: Any = {"in_specs": PartitionSpec("hosts"), "out_specs": PartitionSpec()}
    return compiled(jax.shard_map(one, mesh=mesh, check_vma=False, **specs))

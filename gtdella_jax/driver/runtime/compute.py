"""Where the work runs: on which devices, in which precision, and on how many threads."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gtdella_jax.core.numerics import map_present, on_cpu, take
from gtdella_jax.driver.runtime.batching import assign, joined, padded, runs
from gtdella_jax.driver.runtime.compiling import compiled, unshared
from gtdella_jax.driver.runtime.threads import cores, in_order, serial_blas
from gtdella_jax.errors import SettingError, require_whole

J = TypeVar("J")
T = TypeVar("T")

_MOST_THREADS = 8
_BATCH_NUMBERS = 2**20


@dataclass(frozen=True)
class Compute:
    """The settings that `fit` documents as `device`, `devices` and `dtype`."""

    device: str | None = None
    devices: int = 1
    dtype: str = "float64"

    def __post_init__(self) -> None:
        if self.device not in (None, "cpu", "gpu"):
            raise SettingError(f"device must be 'cpu' or 'gpu', not {self.device!r}")
        require_whole("devices", self.devices)
        name = getattr(self.dtype, "__name__", str(self.dtype))
        if name not in ("float32", "float64"):
            raise SettingError(f"dtype must be 'float64' or 'float32', not {self.dtype!r}")
        object.__setattr__(self, "dtype", name)
        _find(self.device, self.devices)

    @property
    def chosen(self) -> tuple[Any, ...]:
        """This process's devices that the work runs on."""
        return _find(self.device, self.devices)

    @property
    def is_cpu(self) -> bool:
        """Whether small batches suit it."""
        with self.scope():
            return on_cpu()

    @property
    def threads(self) -> int:
        """How many calls run at once."""
        return 1 if self.devices > 1 else min(cores(), _MOST_THREADS)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Apply the precision and the device to this thread, for the length of the block."""
        with jax.enable_x64(self.dtype == "float64"), jax.default_device(self.chosen[0]):
            yield

    def capacity(self, d: int) -> int:
        """The tasks in one call, so that each of their d × d matrices takes a few megabytes."""
        room = 1 if self.is_cpu else 16
        return int(np.clip(room * _BATCH_NUMBERS // d**2, 1, room * 64)) * self.devices

    def batch(self, most: int, count: int) -> int:
        """The size of the calls for this many tasks, given their `capacity`.

        A CPU skips padding, so one size serves. A GPU works on it, so there a size is a power of 4.
        """
        each = 4 ** math.ceil(math.log(max(count / self.devices, 1), 4))
        return most if self.is_cpu else min(most, self.devices * each)

    def put(self, tree: T) -> T:
        """A pytree on every device, for what many calls of `over_tasks` share."""
        everywhere = NamedSharding(Mesh(np.array(self.chosen), ("tasks",)), PartitionSpec())
        return jax.device_put(unshared(tree), everywhere if self.devices > 1 else None)

    def run(self, function: Callable[[J], T], jobs: Sequence[J]) -> Iterator[T]:
        """Each job's result in order, with a few under way at a time."""

        first = self.chosen[0]  # the caller's default device is not that of a new thread

        def scoped(job: J) -> T:
            with jax.default_device(first), self.scope():
                return function(job)

        return map(function, jobs) if len(jobs) < 2 else in_order(scoped, jobs, self.threads)

    def over_tasks(
        self, function: Callable[..., T], *static: Any, over_rows: bool = False
    ) -> Callable[[Any, Any, Any], T]:
        """`function(*static, shared, task)`, jitted and sharded, as f(shared, tasks, present)."""
        return _over_tasks(self.chosen, function, static, over_rows)

    def each(
        self, function: Callable[..., T], shared: Any, fetch: Callable, count: int, d: int
    ) -> T:
        """`over_tasks` on this many tasks, a batch at a time. `fetch` stacks padded places."""
        mapped, size, found = self.over_tasks(function), self.batch(self.capacity(d), count), None

        def call(run: np.ndarray) -> T:
            present = np.arange(size) < len(run)
            return jax.device_get(mapped(shared, fetch(padded(run, size)), present))

        batches = list(runs(np.arange(count), size))
        for run, part in zip(batches, self.run(call, batches), strict=True):
            if found is None:
                found = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), part)
            assign(found, run, part)
        return cast(T, found)


def batched(
    function: Callable[..., T], device: str | None = None, devices: int = 1
) -> Callable[..., T]:
    """`jax.jit(jax.vmap(function))` for whole runs, such as one for each seed and setting.

    The runs are shared out among the devices. A GPU takes its share as one `vmap`, and a CPU takes
    a run on each core, which is quicker there. The results are NumPy arrays, so call it outside
    `jit`.

    >>> batched(lambda seed, size: size * seed)(np.arange(3), np.full(3, 0.5)).tolist()
    [0.0, 0.5, 1.0]
    """

    def one(_: None, given: tuple) -> T:
        return function(*given)

    def call(*given: Any) -> T:
        compute = Compute(device, devices, jax.dtypes.canonicalize_dtype(float).name)
        given = tuple(np.asarray(x) if isinstance(x, range) else x for x in given)
        counts = {np.shape(x)[:1] for x in jax.tree.leaves(given)}
        if len(counts) != 1 or not (count := sum(*counts)):
            raise SettingError(
                "give arrays, or pytrees of them, whose first axes have the same length"
            )
        # Several calls for each thread even out the runs' lengths.
        calls = 4 * compute.threads if compute.is_cpu else 1
        size, mapped = (
            devices * -(-count // (devices * calls)),
            compute.over_tasks(one, over_rows=True),
        )

        def some(run: np.ndarray) -> T:
            found = mapped(None, take(given, np.resize(run, size)), np.arange(size) < len(run))
            return take(jax.device_get(found), np.s_[: len(run)])

        with compute.scope(), serial_blas():
            return joined(compute.run(some, list(runs(np.arange(count), size))))

    return call


def _find(device: str | None, count: int) -> tuple[Any, ...]:
    """This many devices, from the user's default one on if that is of the right kind."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    try:
        found = jax.local_devices(backend=device or getattr(default, "platform", default))
    except RuntimeError:
        raise SettingError(
            f"JAX finds no {device} here; for an NVIDIA GPU, install the 'cuda' extra"
        ) from None
    if len(found) < count:
        raise SettingError(f"{count} devices were asked for, but JAX has {len(found)}")
    first = found.index(default) if default in found else 0
    return tuple((found[first:] + found[:first])[:count])


@functools.lru_cache(maxsize=128)
def _over_tasks(devices: tuple, function: Callable, static: tuple, over_rows: bool) -> Callable:
    def local(shared: Any, tasks: Any, present: Any) -> Any:
        return map_present(functools.partial(function, *static, shared), tasks, present)

    program = compiled(local, over_rows)

    # Tasks need nothing from each other, so each device runs the plain program on its own share.
    # That also keeps clear of the partitioner in JAX 0.11, which crashes on our task step.
    def spread(shared: Any, tasks: Any, present: Any) -> Any:
        x64, size = jax.dtypes.canonicalize_dtype(float) == np.float64, len(present) // len(devices)

        def share(i: int) -> Any:
            own = take((tasks, present), np.s_[i * size : (i + 1) * size])
            with jax.enable_x64(x64), jax.default_device(devices[i]):
                return jax.device_get(program(*_on(devices[i], (shared, *own))))

        return joined(in_order(share, range(len(devices)), len(devices)))

    return spread if devices[1:] else program


def _on(device: Any, tree: T) -> T:
    """The pytree on this device. What is on all of them already is not sent again."""
    return jax.tree.map(
        lambda x: jax.device_put(x, device) if isinstance(x, jax.Array) else x, tree
    )

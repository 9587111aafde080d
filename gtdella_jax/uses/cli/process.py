"""Settings for the command's own process, which a library must not make for its caller."""

import contextlib
import gc
import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import platformdirs

from gtdella_jax.errors import SettingError, require_whole

_CACHE_BYTES = 2**28


def collect_garbage_less() -> None:
    """Tracing makes many small objects, and Python would scan every imported one for each few."""
    gc.freeze()
    gc.set_threshold(100_000)


def keep_compilations() -> None:
    """Use a per-user compilation cache, unless JAX has been given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("gtdella-jax")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _trim(folder)


def _trim(folder: Path) -> None:
    """Remove the oldest entries beyond the limit. JAX's own limit fails on a half-written entry."""
    with contextlib.suppress(OSError):
        entries, total = [(path.stat(), path) for path in folder.glob("*-cache")], 0
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (total := total + stat.st_size) > _CACHE_BYTES:
                path.unlink()


def mend_cache(warning: object) -> bool:
    """If JAX warns that it cannot read a cache entry, remove it, so that it is written again."""
    found = re.match(r"Error reading persistent compilation cache entry for '(.+?)'", str(warning))
    if found and (folder := jax.config.values["jax_compilation_cache_dir"]):
        with contextlib.suppress(OSError):
            for path in Path(folder).glob(f"{glob.escape(found[1])}-*cache"):
                path.unlink()
    return bool(found)


def provide_devices(where: Mapping[str, Any]) -> None:
    """Split the CPU into as many devices as were asked for. GPUs are unaffected."""
    require_whole("devices", devices := where.get("devices", 1), 1, 256)
    if devices > 1:
        jax.config.update("jax_num_cpu_devices", devices)


def join_hosts(coordinator: str | None, hosts: int | None, host: int | None, devices: int) -> bool:
    """Connect to the other hosts, if there are any."""
    if coordinator is None and hosts is None and host is None:
        return False
    if coordinator is None or hosts is None or host is None or not 0 <= host < hosts:
        raise SettingError("give --coordinator, --hosts, and a --host from 0 to one less than that")
    # Without the bind address, the coordinator would listen on every interface.
    jax.distributed.initialize(
        coordinator, hosts, host, local_devices(devices), coordinator_bind_address=coordinator
    )
    return True


def local_devices(devices: int) -> list[int] | None:
    """This process's GPUs under SLURM or MPI, where JAX would give it only one."""
    rank = os.getenv("OMPI_COMM_WORLD_LOCAL_RANK") or os.getenv("SLURM_LOCALID")
    if rank is None or os.getenv("JAX_LOCAL_DEVICE_IDS"):
        return None
    # A scheduler that binds GPUs to each process shows it only those.
    visible = os.getenv("CUDA_VISIBLE_DEVICES")
    first = 0 if visible and len(visible.split(",")) <= devices else int(rank) * devices
    return list(range(first, first + devices))

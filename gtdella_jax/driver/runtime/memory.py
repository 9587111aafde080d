"""Refusing a job that cannot fit in memory."""

import math
import os
from pathlib import Path

import numpy as np

from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import SettingError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_bytes(compute: Compute, kept: int, working: int, job: str, remedy: str) -> None:
    """Check that the host can keep, and the device work on, this many numbers."""
    kept, working = (np.dtype(compute.dtype).itemsize * count for count in (kept, working))
    device = compute.chosen[0]
    needs = [("this machine", kept + working, host_memory())]
    if device.platform != "cpu":
        limit = (device.memory_stats() or {}).get("bytes_limit", math.inf)
        needs = [("this machine", kept, host_memory()), ("the GPU", working, limit)]
    for place, need, limit in needs:
        if need > limit:
            raise SettingError(
                f"{job} about {need / 1e9:,.1f} GB, but {place} has {limit / 1e9:,.1f} GB; {remedy}"
            )


def host_memory() -> float:
    """The bytes that this machine or container has, where the system tells."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, int(limit)) if limit.isdigit() else physical

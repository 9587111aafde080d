"""Clocks, and running a measurement in a process of its own."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

from gtdella_jax.driver.runtime.compiling import tune_xla


class Timed(NamedTuple):
    """The best warm time, how much longer the first call took, and the result."""

    seconds: float
    first_extra: float
    result: Any


def timed(work: Callable[[], Any], repeats: int = 5) -> Timed:
    """Run once and then `repeats` times more."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    best = min(times[1:] or times)
    return Timed(best, max(times[0] - best, 0), result)


def peak_gb() -> float:
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def alone(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function in a new process, with the command line's XLA settings and no cache."""
    tune_xla()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def machine() -> str:
    """The hardware and the versions."""
    info = Path("/proc/cpuinfo")
    names = [x for x in info.read_text().splitlines() if "model name" in x] if info.exists() else []
    cpu = names[0].partition(": ")[2] if names else platform.processor()
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy"))
    return (
        f"{cpu}, {os.cpu_count()} cores; device {jax.devices()[0].device_kind}; "
        f"Python {platform.python_version()}, {versions}"
    )

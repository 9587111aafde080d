"""What a call would ask of a GPU, counted on a CPU: programs, transfers and loop steps."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import jax
import numpy as np

from gtdella_jax.driver.runtime import compiling


@contextlib.contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Have the package choose its batch sizes and its forms of loops as it does for a GPU."""
    with contextlib.ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("gtdella_jax") and "on_cpu" in vars(module):
                patches.enter_context(mock.patch.object(module, "on_cpu", return_value=False))
        yield


def counted(work: Callable[[], object]) -> np.ndarray:
    """Programs run, megabytes sent and returned, steps of fixed loops, and open-ended loops run.

    A result counts as returned unless another program takes it. An open loop's body counts once.
    """
    calls, program = [], compiling.compiled(len).__code__

    def watch(frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and frame.f_code is program:
            calls.append(
                (
                    frame.f_locals["programs"][0],
                    frame.f_locals["args"],
                    result,
                    jax.config.x64_enabled,
                )
            )

    for install in (sys.setprofile, threading.setprofile):
        install(watch)
    try:
        work()
    finally:
        for install in (sys.setprofile, threading.setprofile):
            install(None)
    taken = [x for call in calls for x in jax.tree.leaves(call[1])]
    kept, loops = set(map(id, taken)), np.zeros(2)
    sent = sum(x.nbytes for x in taken if isinstance(x, np.ndarray))
    returned = sum(
        x.nbytes for call in calls for x in jax.tree.leaves(call[2]) if id(x) not in kept
    )
    for function, args, _, x64 in calls:
        with jax.enable_x64(x64):
            loops += _loops(function.trace(*args).jaxpr)
    return np.array([len(calls), sent / 1e6, returned / 1e6, *loops])


def _loops(jaxpr: Any) -> np.ndarray:
    total = np.zeros(2)
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        kind, params = equation.primitive.name, equation.params
        inner = [_loops(x) for x in params.values() if hasattr(x, "eqns")]
        if kind == "cond":
            branches = [_loops(x) for x in params["branches"]]
            # Of a choice by platform, the last branch is for any but a CPU.
            total += branches[-1] if params.get("branches_platforms") else np.max(branches, 0)
        elif kind == "scan":
            total += params["length"] * (inner[0] + [1, 0])
        else:
            total += sum(inner, np.array([0, kind == "while"]))
    return total

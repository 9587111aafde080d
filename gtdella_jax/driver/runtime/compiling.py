"""Compiling quickly, for a first call spends most of its time in XLA."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from gtdella_jax.core.numerics import on_cpu

T = TypeVar("T")

# On a CPU this cuts the compile time by two fifths, and our programs run no slower.
_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
# JAX 0.10's older emitters halve it again, but are slower on the features of many rows.
_FOR_ALGEBRA = {"xla_cpu_use_fusion_emitters": False} if jax.__version__.startswith("0.10.") else {}
# XLA:CPU compiles a loop to one kernel only if its body touches fewer bytes than this.
_SMALL_LOOPS, _LOOP_BYTES = "xla_cpu_small_while_loop_byte_threshold", 65536
_EXTRA = "--xla_backend_extra_options="


def tune_xla() -> None:
    """Add to `XLA_FLAGS` what makes a CPU's long loops of small steps several times quicker.

    The commands do this. In Python, call it before JAX's first computation.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _SMALL_LOOPS not in flags:
        # XLA would keep only the last of two such flags, so ours joins the user's list.
        flags, joined = re.subn(_EXTRA, f"{_EXTRA}{_SMALL_LOOPS}={_LOOP_BYTES},", flags)
        ours = "" if joined else f"{_EXTRA}{_SMALL_LOOPS}={_LOOP_BYTES}"
        os.environ["XLA_FLAGS"] = f"{flags} {ours}".strip()


def unshared(tree: T) -> T:
    """New views of a pytree's NumPy arrays.

    JAX remembers an array's dtype by the object's identity. So one that the user's own float32
    `jit` has closed over would reach our float64 programs as float32.
    """
    return jax.tree.map(lambda x: x.view() if type(x) is np.ndarray else x, tree)


def compiled(function: Callable[..., Any], over_rows: bool = False) -> Callable[..., Any]:
    """`jax.jit` for a whole program, which nothing else traces. The user's `XLA_FLAGS` win."""
    flags = os.environ.get("XLA_FLAGS", "")
    options = _OPTIONS if over_rows else _OPTIONS | _FOR_ALGEBRA
    options = {name: value for name, value in options.items() if name not in flags}
    programs = jax.jit(function), jax.jit(function, compiler_options=options)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return programs[on_cpu()](*unshared(args))

    return call


def compiled_over_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a program whose work is mostly features."""
    return compiled(function, over_rows=True)

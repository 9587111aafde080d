"""Running calls side by side. XLA spreads the algebra of small matrices poorly over cores."""

import collections
import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import threadpoolctl

J = TypeVar("J")
T = TypeVar("T")

_BLAS_LOCK, _BLAS_USERS, _BLAS_LIMIT = threading.Lock(), list[None](), contextlib.ExitStack()


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[J], T], jobs: Sequence[J], threads: int) -> Iterator[T]:
    """Each job's result, with only a few computed ahead."""
    started: collections.deque[Future[T]] = collections.deque()
    with serial_blas(), ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            started.append(pool.submit(function, job))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        yield from (future.result() for future in started)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS's own threads from competing with ours, which halves the speed."""
    # The limit is process-wide, so the first caller sets it and the last one restores it.
    with _BLAS_LOCK:
        if not _BLAS_USERS:
            _BLAS_LIMIT.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _BLAS_USERS.append(None)
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _BLAS_USERS.pop()
            if not _BLAS_USERS:
                _BLAS_LIMIT.close()


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    importlib.import_module("scipy.linalg")  # whose LAPACK jaxlib calls
    return threadpoolctl.ThreadpoolController()

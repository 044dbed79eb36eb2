"""One BLAS thread a task: faster than sharing a pool, and the same bits on any number of cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits = ExitStack()
_holders = 0


@cache
def _controller() -> ThreadpoolController:
    import numpy  # noqa: F401  (its BLAS must be loaded before the scan)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the first task in sets it and the last one out restores it."""
    global _holders
    with _lock:
        if not _holders:
            _limits.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()

"""One BLAS thread a task: faster than sharing a pool, and the same bits on any number of cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_found: list[int] = []
_holders = 0


@cache
def _libraries() -> list[Any]:
    import numpy  # noqa: F401  (its BLAS must be loaded before the scan)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit may be process-wide, so only the last task to leave restores it."""
    global _holders
    with _lock:
        if not _holders:
            _found[:] = [library.num_threads for library in _libraries()]
        _set_threads([1] * len(_found))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _set_threads(_found)


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        if library.num_threads != count:
            # From 3.8, threadpoolctl silently ignores all but the first thread to set OpenBLAS.
            release = getattr(library, "clear_controlling_thread", lambda force: None)
            release(force=True)
            library.set_num_threads(count)
            release(force=True)

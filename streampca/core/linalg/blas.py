"""One BLAS thread a task: faster than sharing a pool, and the same bits on any number of cores."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from streampca.upstream import set_blas_threads

_lock = threading.Lock()
_found: dict[str, tuple[Any, int]] = {}  # by file: each library, and its threads before we came
_holders = 0


@cache
def _libraries(with_scipy: bool) -> list[Any]:
    """Find the BLAS libraries. SciPy brings its own, so the scan is repeated once it is there."""
    import numpy  # noqa: F401  (its BLAS must be loaded before the scan)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread. The limit is process-wide, so the last to leave restores it."""
    global _holders
    with _lock:
        for library in _libraries("scipy.linalg" in sys.modules):
            if (threads := library.num_threads) != 1:
                _found.setdefault(library.filepath, (library, threads))
                set_blas_threads(library, 1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            while _found and not _holders:
                set_blas_threads(*_found.popitem()[1])

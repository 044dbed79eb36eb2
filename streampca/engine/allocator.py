"""Letting a task reuse the memory that it frees, on a worker that is set to give it back at once.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_. glibc then maps fresh pages for every buffer
of 128 kB or more, and touching them doubles the time of a download.
"""

import ctypes
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
# The thresholds that glibc moves to by itself in an ordinary process.
_ORDINARY_TRIM_BYTES, _ORDINARY_MMAP_BYTES = 64 << 20, 32 << 20
# Where the second stays, once the first is set.
_FIXED_MMAP_BYTES = 128 << 10

_lock = threading.Lock()
_holders = 0


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Allocate as an ordinary process does. The last to leave restores the worker's settings."""
    global _holders
    workers_threshold = _trim_threshold_at_start()
    if workers_threshold is None:
        yield
        return
    with _lock:
        _holders += 1
        _set_thresholds(trim=_ORDINARY_TRIM_BYTES, mmap=_ORDINARY_MMAP_BYTES)
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _set_thresholds(trim=workers_threshold, mmap=_FIXED_MMAP_BYTES)


@cache
def _trim_threshold_at_start() -> int | None:
    """Return the threshold that glibc was started with, if that was its only MALLOC_*_ setting.

    `os.environ` cannot tell: Dask also leaves the variable in the client, where it has no effect.
    """
    try:
        variables = Path("/proc/self/environ").read_bytes()
    except OSError:  # it is not Linux
        return None
    settings = dict(re.findall(rb"(?:^|\0)MALLOC_(\w+)_=(\d+)", variables))
    if list(settings) != [b"TRIM_THRESHOLD"] or not hasattr(_libc(), "mallopt"):
        return None
    return int(settings[b"TRIM_THRESHOLD"])


def _set_thresholds(*, trim: int, mmap: int) -> None:
    _libc().mallopt(_M_TRIM_THRESHOLD, trim)
    _libc().mallopt(_M_MMAP_THRESHOLD, mmap)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)

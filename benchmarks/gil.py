"""The share of a one-thread fit during which the GIL is held. Threads gain at most its inverse.

    python -m benchmarks.gil [NAME ...] [--copies 10]

A compiled loop on another core watches the word in which CPython 3.11 marks the GIL as taken.
"""

import argparse
import ctypes
import sys
import threading
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from numba import njit

from benchmarks.data import make, repeated
from benchmarks.stores import path_of
from benchmarks.workloads import BY_NAME, Workload
from streampca import PCA

INPUTS = [
    Workload("npy-2.4Mx48", "npy", 2_400_000, 48, k=8),
    BY_NAME["parquet-1.8Mx56"],
    Workload("zarr-800kx300", "zarr", 800_000, 300, k=8),
    Workload("zarr-2.4Mx48", "zarr", 2_400_000, 48, k=8),
    Workload("zarr-250kx1024", "zarr", 250_000, 1024, k=8),
]
_SEARCHED_WORDS = 128  # of _PyRuntime, which has the GIL near its start
_RUNS = 3
_TARGET = 0.03


@njit(nogil=True)
def _watch(locked, stop, counts):
    """Count the samples, those in which the GIL is held, and the times that it was taken."""
    before = 0
    while not stop[0]:
        now = locked[0]
        # These stores might overlap the words that are watched, so those are read afresh.
        counts[0] += 1
        counts[1] += now
        counts[2] += now & (1 - before)
        before = now


def _locked_word():
    """Return the GIL's `locked` field. It follows the switch interval and the last holder."""
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    words = np.ctypeslib.as_array((ctypes.c_int64 * _SEARCHED_WORDS).from_address(runtime))
    (found,) = np.flatnonzero(words == round(sys.getswitchinterval() * 1e6))
    return words[found + 2 :].view(np.int32)


def measure(job):
    """Return the job's seconds, the share of them with the GIL held, and how often it is taken."""
    stop, counts = np.zeros(1, np.int32), np.zeros(3, np.int64)
    watcher = threading.Thread(target=_watch, args=(_locked_word(), stop, counts))
    watcher.start()
    while not counts[0]:
        time.sleep(0.01)
    before, started = counts.copy(), time.perf_counter()
    try:
        job()
        seconds, (samples, held, taken) = time.perf_counter() - started, counts - before
    finally:
        stop[0] = 1
        watcher.join()
    return seconds, held / samples, taken


def main():
    """Print a line for each input."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="these five, or any workload that is a file")
    parser.add_argument("--data", type=Path, default="benchmarks/data")
    parser.add_argument("--copies", type=int, help="fit a folder with so many copies of each")
    arguments = parser.parse_args()
    if sys.version_info[:2] != (3, 11):
        parser.error("this needs Python 3.11, whose layout it knows")
    known = BY_NAME | {workload.name: workload for workload in INPUTS}
    for workload in [known[name] for name in arguments.names] or INPUTS:
        make(workload, arguments.data)
        pca = PCA(workload.k, missing="mean" if workload.gaps else "error", n_jobs=1)
        with (
            repeated(workload, arguments.data, arguments.copies)
            if arguments.copies
            else nullcontext(path_of(workload, arguments.data))
        ) as path:
            fit = partial(pca.fit, path)
            fit()  # for the imports and the page cache
            seconds, share, taken = min(measure(fit) for _ in range(_RUNS))
        print(
            f"{workload.name}: GIL held for {share:.1%} of {seconds:.3f} s "
            f"(target {_TARGET:.0%}; {1000 * share * seconds:.1f} ms), taken {taken:,} times",
            flush=True,
        )


if __name__ == "__main__":
    main()

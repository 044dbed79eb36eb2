"""One contender on some workloads, in this process. Prints a line of JSON for each."""

import gc
import json
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks import limit, ours, peers
from benchmarks.stores import STORES, path_of
from benchmarks.workloads import BY_NAME


def _resident(field):
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024
    return 0


def _warm_page_cache(path):
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb", buffering=0) as stream:
            while stream.read(1 << 20):
                pass


def measure(contender, workload, folder):
    """The better of two runs, or of more if they are very short.

    On a virtual machine, the first touch of a page of memory can cost more than the arithmetic.
    """
    X, times, memory = STORES[workload.store].given(path_of(workload, folder)), [], None
    while not times or (len(times) < 2 and times[0] < 8) or sum(times) < 0.02:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            job = contender(workload, X, Path(scratch))
            gc.collect()  # or the collection that the imports have made due falls in some run
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
            before, started = _resident("VmRSS"), time.perf_counter()
            variances = job()
            times.append(time.perf_counter() - started)
            memory = _resident("VmHWM") - before if memory is None else memory
    variances = None if variances is None else [float(value) for value in variances]
    return {"seconds": min(times), "memory": memory, "variances": variances}


def whole_script(contender, workload, X, scratch):
    """A peer as the command line is timed: in a new process, with its imports and its exit."""
    script = (
        "from benchmarks import peers, workloads; import pathlib; "
        f"peers.{contender}(workloads.BY_NAME[{workload.name!r}], {X!r}, "
        f"pathlib.Path({str(scratch)!r}))()"
    )
    return lambda: ours.ignore(subprocess.check_call([sys.executable, "-c", script]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, folder, *workloads = sys.argv[1:]
    peer, is_script, _ = name.partition(" script")
    known = vars(limit) | vars(ours) | vars(peers)
    contender = partial(whole_script, peer) if is_script else known[name]
    for workload in map(BY_NAME.get, workloads):
        _warm_page_cache(path_of(workload, folder))
        if name != "cli" and not is_script:
            measure(contender, workload.tiny(), folder)
        print(json.dumps(measure(contender, workload, folder)), flush=True)

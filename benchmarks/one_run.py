"""One contender on one workload, in this process. Prints JSON."""

import json
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

from benchmarks import data, ours, peers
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
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        job = contender(
            workload, data.given(workload, data.path_of(workload, folder)), Path(scratch)
        )
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        before, times = _resident("VmRSS"), []
        while not times or (
            sum(times) < 0.05 and workload.operation == "fit" and workload.store == "memory"
        ):
            started = time.perf_counter()
            variances = job()
            times.append(time.perf_counter() - started)
    variances = None if variances is None else [float(value) for value in variances]
    return {"seconds": min(times), "memory": _resident("VmHWM") - before, "variances": variances}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, workload, folder = sys.argv[1], BY_NAME[sys.argv[2]], sys.argv[3]
    contender = getattr(ours, name, None) or getattr(peers, name)
    _warm_page_cache(data.path_of(workload, folder))
    measure(contender, workload.tiny(), folder)
    print(json.dumps(measure(contender, workload, folder)))

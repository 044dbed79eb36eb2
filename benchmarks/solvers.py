"""The solvers: "auto" against each over a grid of shapes, or two large inputs beside ARPACK."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.stores import STORES, path_of
from benchmarks.workloads import Workload

# Rows, columns, k, density.
GRID = [
    (300, 600, 10, 1),
    (200, 20_000, 10, 1),
    (1000, 5000, 10, 1),
    (2000, 3000, 100, 1),
    (3000, 3000, 10, 1),
    (4000, 20_000, 10, 1),
    (20_000, 1000, 10, 1),
    (10_000, 4000, 10, 1),
    (10_000, 4000, 100, 1),
    (50_000, 6000, 30, 0.01),
    (3000, 20_000, 30, 0.03),
]
LARGE = [
    Workload("atlas", "h5ad", 500_000, 20_000, k=50, density=0.03),
    Workload("square", "zarr", 30_000, 30_000, k=20, chunks=(250, 30_000)),
]


def grid():
    from streampca import PCA

    print("| Shape | k | covariance | gram | iterative | auto takes | To the fastest |")
    print("|---" * 7 + "|")
    for rows, width, k, density in GRID:
        X = data.generate(Workload("", "memory", rows, width, density=density))
        hopeless = {"covariance": width > 8000, "gram": rows > 8000}
        seconds, chosen = {}, PCA(k).fit(X).solver_
        for solver in [s for s in ("covariance", "gram", "iterative") if not hopeless.get(s)] * 2:
            started = time.perf_counter()
            PCA(k, solver=solver).fit(X)
            seconds[solver] = min(time.perf_counter() - started, seconds.get(solver, np.inf))
        cells = [
            f"{seconds[s]:.2f} s" if s in seconds else ""
            for s in ("covariance", "gram", "iterative")
        ]
        shape = f"{rows:,}×{width:,}" + (f", {density:.0%} full" if density < 1 else "")
        ratio = seconds[chosen] / min(seconds.values())
        print(f"| {shape} | {k} | {' | '.join(cells)} | {chosen} | {ratio:.2f}× |", flush=True)


def prepare(workload, path):
    """Write the data, and time ARPACK on it in float64 and in memory."""
    X = data.generate(workload)
    STORES[workload.store].write(workload, X, path)
    X = X.astype(np.float64)
    started = time.perf_counter()
    values = data.arpack_variances(X, workload.k)
    answer = {"variances": values.tolist(), "seconds": time.perf_counter() - started}
    Path(f"{path}.json").write_text(json.dumps(answer))


def large(folder):
    from concurrent.futures import ProcessPoolExecutor

    for workload in LARGE:
        path = path_of(workload, folder)
        if not Path(f"{path}.json").exists():
            with ProcessPoolExecutor(1) as elsewhere:  # so that its memory is given back
                elsewhere.submit(prepare, workload, path).result()
        arpack = json.loads(Path(f"{path}.json").read_text())
        words = ["fit", path, "-k", str(workload.k), "-o", f"{path}.npz", "--overwrite", "--json"]
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "streampca", *words, "--memory-limit", "2GB"],
            stdout=subprocess.PIPE,
        ) as ours:
            result = json.load(ours.stdout)
            peak = os.wait4(ours.pid, 0)[2].ru_maxrss * 1024
        error = np.abs(np.array(result["explained_variance"]) / arpack["variances"] - 1).max()
        print(
            f"{path.name}: {result['solver']}, {result['passes']} passes, "
            f"{time.perf_counter() - started:.0f} s, {peak / 1e6:,.0f} MB with imports; "
            f"ARPACK {arpack['seconds']:.0f} s; they differ by {error:.0e}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", metavar="FOLDER", help="needs 6 GB there, and 12 GB of memory")
    folder = parser.parse_args().large
    large(folder) if folder else grid()

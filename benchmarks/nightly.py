"""Whole commands: adding one partition against a refit, and a night with nothing new."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

REFIT = """
import polars, sklearn.decomposition
X = polars.read_parquet("events", hive_partitioning=False).to_numpy()
sklearn.decomposition.PCA(16, svd_solver="covariance_eigh").fit(X)
"""
UPDATE = [sys.executable, "-m", "streampca", "update", "state", "events", "-k", "16", "-o", "m.npz"]


def add_days(folder, days, rows):
    values = np.random.default_rng(days[0]).standard_normal((50, rows)) / np.arange(1, 51)[:, None]
    for day in days:
        (partition := Path(folder, f"events/day={day}")).mkdir(parents=True)
        table = pa.table({f"x{at}": column + day / 1e4 for at, column in enumerate(values)})
        pq.write_table(table, partition / "part.parquet", use_dictionary=False)


def seconds(words, folder):
    started = time.perf_counter()
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def nights(folder, stored, rows):
    add_days(folder, range(stored), rows)
    first, added = seconds(UPDATE, folder), []
    for day in range(stored, stored + 3):
        add_days(folder, [day], rows)
        added.append(seconds(UPDATE, folder))
    idle = min(seconds(UPDATE, folder) for _ in range(3))
    print(f"{stored:,} partitions of {rows * 400 / 1e6:g} MB: first run {first:.2f} s, ", end="")
    print(f"one more {min(added):.2f} s, nothing new {idle:.2f} s", flush=True)
    return min(added)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="refit with Polars, in 20 GB of memory")
    peers = parser.parse_args().peers
    with tempfile.TemporaryDirectory() as folder:
        added = nights(folder, 90, 250_000)
        if peers:
            refit = seconds([str(Path(peers).absolute()), "-c", REFIT], folder)
            print(f"Polars and scikit-learn refit in {refit:.1f} s, {refit / added:.0f}× as long")
        shutil.rmtree(f"{folder}/events")
    with tempfile.TemporaryDirectory() as folder:
        nights(folder, 3650, 100)

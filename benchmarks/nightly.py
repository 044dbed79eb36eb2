"""A night that adds one partition: `update` against a refit, and scoring against all of it."""

import argparse
import os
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
SCORE = [sys.executable, "-m", "streampca", "transform", "m.npz", "events", "--keep", "user_id"]
TARGET_SHARE = 1 / 20  # of the time to score every partition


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


def delta_table_of_a_year(folder, rows):
    """Make a table whose 365 days are links to one file, and return that day's rows.

    The file stays in the page cache, which only helps the full run.
    """
    from deltalake import convert_to_deltalake
    from deltalake.schema import Field, Schema

    values = np.random.default_rng(0).standard_normal((50, rows)) / np.arange(1, 51)[:, None]
    table = pa.table({"user_id": np.arange(rows), **{f"x{at}": x for at, x in enumerate(values)}})
    pq.write_table(table, f"{folder}/day.parquet", use_dictionary=False)
    for day in range(365):
        os.makedirs(f"{folder}/events/day={day}")
        os.link(f"{folder}/day.parquet", f"{folder}/events/day={day}/part.parquet")
    keys = Schema([Field("day", "long")])
    convert_to_deltalake(f"{folder}/events", partition_by=keys, partition_strategy="hive")
    return table


def scoring_nights(folder, rows):
    """Time a full transform, and then nights that add one day, as commands and in Python."""
    from deltalake import write_deltalake

    import streampca

    table = delta_table_of_a_year(folder, rows)
    pca = streampca.PCA(8).fit(f"{folder}/day.parquet")
    pca.save(f"{folder}/m.npz")

    def as_command(incremental):
        return seconds([*SCORE, "-o", "s.parquet", *["--incremental"] * incremental], folder)

    def in_python(incremental):
        started = time.perf_counter()
        events = streampca.open(f"{folder}/events", keep="user_id")
        pca.write_scores(events, f"{folder}/s.parquet", incremental=incremental)
        return time.perf_counter() - started

    full = {}
    for way in (as_command, in_python):
        full[way] = way(incremental=False)
        shutil.rmtree(f"{folder}/s.parquet")
    first = as_command(incremental=True)
    print(f"Scoring 365 partitions of {rows * 400 / 1e6:g} MB: first night {first:.2f} s")
    days = iter(range(365, 400))
    for way, whole in full.items():
        added = []
        for _ in range(3):
            day = table.append_column("day", pa.repeat(next(days), rows))
            write_deltalake(f"{folder}/events", day, mode="append")
            added.append(way(incremental=True))
        print(
            f"  {way.__name__.replace('_', ' ')}: all {whole:.2f} s, one more {min(added):.3f} s, "
            f"1/{whole / min(added):.0f} (target 1/{1 / TARGET_SHARE:.0f})",
            flush=True,
        )


def updating_nights(peers):
    with tempfile.TemporaryDirectory() as folder:
        added = nights(folder, 90, 250_000)
        if peers:
            refit = seconds([str(Path(peers).absolute()), "-c", REFIT], folder)
            print(f"Polars and scikit-learn refit in {refit:.1f} s, {refit / added:.0f}× as long")
    with tempfile.TemporaryDirectory() as folder:
        nights(folder, 3650, 100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="refit with Polars, in 20 GB of memory")
    parser.add_argument("--only", choices=["update", "scores"])
    parser.add_argument("--rows", type=int, default=100_000, help="of a partition that is scored")
    arguments = parser.parse_args()
    if arguments.only != "scores":
        updating_nights(arguments.peers)
    if arguments.only != "update":
        with tempfile.TemporaryDirectory() as scratch:
            scoring_nights(scratch, arguments.rows)

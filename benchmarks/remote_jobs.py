"""Jobs behind a slow link: `transform` beside its peers, `update`, and a fit in little memory.

Run as `python -m benchmarks.remote_jobs [zarr] [parquet] [hive] [update] [memory]`. Imports are
not timed.
"""

import argparse
import io
import os
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import s3fs
from pyarrow import parquet

import streampca
from benchmarks.data import make, repeated
from benchmarks.object_store import object_store
from benchmarks.stores import DIRECT_ENDPOINT, STORES, path_of
from benchmarks.workloads import BY_NAME
from tests.memory import peak_bytes

COMPONENTS = 8
LARGE_BYTES, SMALL_LIMIT = 5e9, "256MB"


def rows(count, width, seed=0):
    return np.random.default_rng(seed).standard_normal((count, width), np.float32)


def table(values):
    return pa.table({f"x{number}": column for number, column in enumerate(values.T)})


def parquet_bytes(values):
    parquet.write_table(table(values), file := io.BytesIO(), use_dictionary=False)
    return file.getvalue()


def direct():
    """The store without the slow link, to put the inputs there."""
    return s3fs.S3FileSystem(endpoint_url=os.environ[DIRECT_ENDPOINT])


def seconds(job, *arguments):
    started = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - started


def compare(name, suffix, ours, peer_name, peer, runs):
    """Print the best time of each. Every run writes a new output."""
    times = [
        [seconds(job, f"s3://bucket/{uuid.uuid4().hex}{suffix}") for job in (ours, peer)]
        for _ in range(runs)
    ]
    mine, theirs = np.min(times, axis=0)
    print(f"| {name} | {mine:.2f} s | {peer_name} {theirs:.2f} s | {theirs / mine:.2f}× |")


def zarr_to_zarr(options):
    import dask.array as da
    import zarr

    values, source = rows(300_000, 256), "s3://bucket/x.zarr"
    place = {"endpoint_url": os.environ[DIRECT_ENDPOINT]}
    zarr.create_array(source, data=values, chunks=(4096, 256), storage_options=place)
    pca = streampca.PCA(COMPONENTS).fit(values[:10_000])

    def with_dask(target):
        mean, axes = pca.mean_.astype(np.float32), pca.components_.T.astype(np.float32)
        ((da.from_zarr(source) - mean) @ axes).to_zarr(target)

    def ours(target):
        pca.write_scores(source, target)

    compare("Zarr to Zarr, 300 MB", ".zarr", ours, "Dask", with_dask, options.runs)


def parquet_to_parquet(options, *, hive):
    import polars as pl

    width, source = 100, f"s3://bucket/{'hive' if hive else 'flat'}"
    names = (f"day={n}/part.parquet" if hive else f"part-{n}.parquet" for n in range(100))
    direct().pipe(
        {f"{source}/{name}": parquet_bytes(rows(5000, width, n)) for n, name in enumerate(names)}
    )
    pca = streampca.PCA(COMPONENTS).fit(table(rows(10_000, width)).to_pandas())
    mean, axes = pca.mean_.astype(np.float32), pca.components_.T.astype(np.float32)
    features, scores = list(pca.feature_names_in_), [f"pc{n + 1}" for n in range(COMPONENTS)]

    def with_polars(target):
        frame = pl.read_parquet(f"{source}/**/*.parquet", hive_partitioning=hive)
        result = pl.from_numpy((frame[features].to_numpy() - mean) @ axes, scores)
        if hive:
            result.with_columns(frame["day"]).write_parquet(target, partition_by="day")
        else:
            result.write_parquet(target)

    def ours(target):
        pca.write_scores(source, target)

    name = f"100 Parquet files, 200 MB, to {'100 partitions' if hive else 'one file'}"
    compare(name, ".parquet", ours, "Polars", with_polars, options.runs)


def update(options):
    source, count = "s3://bucket/events", options.partitions

    def add_days(days):
        direct().pipe(
            {f"{source}/day={n}/x.parquet": parquet_bytes(rows(200, 16, n)) for n in days}
        )

    def night():
        streampca.update("s3://bucket/state", source, streampca.PCA(COMPONENTS))

    add_days(range(count))
    print(f"| First update of {count:,} partitions | {seconds(night):.2f} s | | |", flush=True)
    print(f"| Idle update | {min(seconds(night) for _ in range(options.runs)):.2f} s | | |")
    add_days([count])
    print(f"| Update with one new partition | {seconds(night):.2f} s | | |")


def in_little_memory(options):
    """Fit 5 GB from the store under a small limit, and compare the bits with a fit from disk."""
    for workload in map(BY_NAME.get, ("s3-zarr-300MB", "s3-parquet-4-files")):
        make(workload, options.data)
        uploaded = STORES[workload.store].given
        copies = round(LARGE_BYTES / (4 * workload.rows * workload.width) + 0.5)
        with (
            repeated(workload, options.data, copies) as folder,
            tempfile.TemporaryDirectory() as models,
        ):
            small, large = uploaded(path_of(workload, options.data)), uploaded(folder)
            fit = f"fit -k {COMPONENTS} --memory-limit {SMALL_LIMIT} -o {models}"
            peak = peak_bytes(f"{fit}/large.npz {large}", warm_up=f"{fit}/small.npz {small}")
            remote = streampca.load(f"{models}/large.npz")
            local = streampca.PCA(COMPONENTS, memory_limit=SMALL_LIMIT).fit(folder)
            direct().rm(large, recursive=True)
        is_same = np.array_equal(remote.components_, local.components_)
        print(
            f"| {copies} copies of {workload.name} under {SMALL_LIMIT} | {peak / 1e6:.0f} MB | "
            f"{'the same bits' if is_same else 'OTHER BITS'} as from disk | |",
            flush=True,
        )


JOBS = {
    "zarr": zarr_to_zarr,
    "parquet": lambda options: parquet_to_parquet(options, hive=False),
    "hive": lambda options: parquet_to_parquet(options, hive=True),
    "update": update,
    "memory": in_little_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--partitions", type=int, default=3650)
    parser.add_argument("--data", type=Path, default="benchmarks/data")
    chosen = parser.parse_args()
    with object_store(slow_link=True):
        print("| Job | streampca | Peer | Lead |\n|---|---|---|---|")
        for job in chosen.jobs:
            JOBS[job](chosen)

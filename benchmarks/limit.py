"""The machine's limit for a covariance fit."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.ours import CORES

_RANGE_BYTES = 8 << 20


def limit(workload, X, scratch):
    """A pass that only reads and decodes, plus the bare SYRK in the cheapest type that could do."""
    from threadpoolctl import threadpool_limits

    narrow = np.dtype(workload.dtype).itemsize == 1 or workload.dtype in ("float16", "float32")
    rows = 4096 if workload.width > 64 else 1024
    tile = np.ones((rows, workload.width), np.float32 if narrow else np.float64)
    read = _reader(workload, X)

    def share(core):
        read(core)
        out = np.empty((workload.width,) * 2, tile.dtype)
        for _ in range(round(workload.rows / rows / CORES)):
            np.matmul(tile.T, tile, out=out)

    def job():
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(share, range(CORES)))

    threadpool_limits(1)
    return job


def download(workload, X, scratch):
    """The link's limit: a plain concurrent download of a remote input, with nothing decoded."""
    import s3fs

    store = s3fs.S3FileSystem(use_listings_cache=False, config_kwargs={"max_pool_connections": 32})

    def job():
        ranges = [
            (path, start, min(start + _RANGE_BYTES, found["size"]))
            for path, found in store.find(X, detail=True).items()
            for start in range(0, found["size"], _RANGE_BYTES)
        ]
        store.cat_ranges(*map(list, zip(*ranges, strict=True)), batch_size=32, on_error="raise")

    return job


def _reader(workload, X):
    if workload.store == "memory":
        return lambda core: np.array_split(X, CORES)[core].view(np.uint8).max()
    if workload.store == "npy":
        return lambda core: _read_range(X, core)
    if workload.store == "parquet":
        from pyarrow import parquet

        files = sorted(Path(X).iterdir())

        def decode(core):
            for file in map(parquet.ParquetFile, files[core::CORES]):
                long = file.metadata.num_rows > 30_000  # then one column at a time is faster
                for names in [[name] for name in file.schema.names] if long else [None]:
                    file.read(names, use_threads=False)

        return decode
    import numcodecs
    import zarr

    files = sorted(file for file in Path(X, "c").rglob("*") if file.is_file())
    size = int(np.prod(zarr.open_array(X, mode="r").chunks)) * np.dtype(workload.dtype).itemsize
    codec = None if workload.codec == "none" else numcodecs.get_codec({"id": workload.codec})

    def read(core):
        raw, out = np.empty(size + 65536, np.uint8), np.empty(size, np.uint8)
        for file in files[core::CORES]:
            with open(file, "rb", buffering=0) as stream:
                stored = raw[: stream.readinto(raw)]
            if codec:
                codec.decode(stored, out)

    return read


def _read_range(path, core):
    share, buffer = os.path.getsize(path) // CORES, np.empty(1 << 19, np.uint8)
    with open(path, "rb", buffering=0) as stream:
        stream.seek(core * share)
        for _ in range(share // len(buffer)):
            stream.readinto(buffer)

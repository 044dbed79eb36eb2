"""Each kind of source: how it is written, what a user has of it, and how a peer reads that."""

import io
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PIECE_ROWS = 65536
DIRECT_ENDPOINT = "BENCHMARK_S3_DIRECT"  # names the environment variable


def _write_zarr(workload, X, path):
    import zarr
    from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

    codecs = {"zstd": ZstdCodec(), "blosc": BloscCodec(), "gzip": GzipCodec(level=1), "none": None}
    chunks = workload.chunks or (min((16 << 20) // X[0].nbytes, len(X)), workload.width)
    zarr.create_array(
        path, data=X, chunks=chunks, shards=workload.shards, compressors=codecs[workload.codec]
    )


def _table(workload, X):
    import pyarrow as pa

    prefix = "pc" if workload.are_scores else "x"
    return pa.table({f"{prefix}{at}": column for at, column in enumerate(X.T, 1)})


def _write_parquet(workload, X, path):
    from pyarrow import parquet

    path.mkdir()
    table, step = _table(workload, X), workload.rows // workload.files
    for number in range(workload.files):
        parquet.write_table(table[number * step :][:step], path / f"part-{number}.parquet")


def _write_csv(workload, X, path):
    from pyarrow import csv

    csv.write_csv(_table(workload, X), path)


def _write_hdf5(workload, X, path):
    import h5py

    with h5py.File(path, "w") as file:
        file["X"] = X


def _write_netcdf(workload, X, path):
    import xarray

    grid = xarray.DataArray(X.reshape(len(X), 4, -1), dims=("time", "lat", "lon"), name="X")
    grid.to_netcdf(path, engine="h5netcdf")


def _write_h5ad(workload, X, path):
    import anndata

    anndata.AnnData(X).write_h5ad(path)


def _write_csr(workload, X, path):
    from scipy import sparse

    sparse.save_npz(path, X, compressed=False)


def _write_npy(workload, X, path):
    np.save(path, X)


def _write_arrow(workload, X, path):
    """As a stream, which is what Hugging Face's datasets are."""
    from pyarrow import ipc

    table = _table(workload, X)
    with ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 8192)


def _write_json_lines(workload, X, path):
    _call("polars:from_arrow")(_table(workload, X)).write_ndjson(path)


def _write_json_vectors(workload, X, path):
    """Write an id and a list on each line, as a script that saves embeddings does."""
    with path.open("w") as file:
        for number, row in enumerate(X):
            print(json.dumps({"id": f"doc-{number}", "vector": row.tolist()}), file=file)


def _load_json_vectors(path):
    vectors = _call("polars:read_ndjson")(path)["vector"]
    return vectors.list.to_array(len(vectors[0])).to_numpy()


def _write_safetensors(workload, X, path):
    from safetensors.numpy import save_file

    save_file({"X": X}, path)


def _call(name, **options):
    """A library's function, imported when it is first used."""
    from pkgutil import resolve_name

    return lambda argument: resolve_name(name)(argument, **options)


def _uploaded(path):
    """Its URL in the benchmark's own store. The upload goes around any slow link."""
    import s3fs

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    store, url = (
        s3fs.S3FileSystem(endpoint_url=os.environ[DIRECT_ENDPOINT]),
        f"s3://bucket/{path.name}",
    )
    if not store.exists(url):
        store.put(str(path), url, recursive=True, batch_size=4)  # each file is held whole
    return url


def _downloaded(load):
    """Loads a remote file from its bytes, which s3fs fetches in concurrent ranges."""

    def from_url(url):
        import s3fs

        return load(io.BytesIO(s3fs.S3FileSystem().cat_file(url)))

    return from_url


class Batches:
    """An iterable that starts again for each run."""

    def __init__(self, path):
        self.rows = np.load(path)

    def __iter__(self):
        return slices(self.rows, 1000)


class Tensor:
    """An array that shows itself through DLPack alone."""

    def __init__(self, path):
        self.values = np.load(path)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def _columns(path):
    table = _call("pyarrow.parquet:read_table")(path)
    return {name: table[name].to_numpy() for name in table.column_names}


def _arrow_pieces(reader):
    return (np.asarray(batch.to_tensor()) for batch in reader)


def _arrow_matrix(table):
    return np.column_stack(table.columns)


def slices(array, rows=PIECE_ROWS):
    return (array[start : start + rows] for start in range(0, array.shape[0], rows))


def _zarr_pieces(path):
    stored = _open_zarr(path)
    return slices(
        stored, stored.chunks[0] * max((32 << 20) // stored[0].nbytes // stored.chunks[0], 1)
    )


def _polars_pieces(scan):
    def pieces(path):
        batches = _call(f"polars:scan_{scan}")(path).collect_batches(chunk_size=PIECE_ROWS)
        return (batch.to_numpy() for batch in batches)

    return pieces


def _hdf5_pieces(path):
    import h5py

    with h5py.File(path) as file:
        yield from (piece.reshape(len(piece), -1) for piece in slices(file["X"]))


def _load_hdf5(path):
    import h5py

    with h5py.File(path) as file:
        return file["X"][:].reshape(len(file["X"]), -1)


def _h5ad_pieces(path):
    return (
        piece.toarray() for piece in slices(_call("anndata:read_h5ad", backed="r")(path).X, 8192)
    )


def _unchanged(given):
    return given


@dataclass(frozen=True)
class Store:
    suffix: str
    write: Callable
    given: Callable = str  # what every contender starts from, made before the clock starts
    load: Callable = _unchanged  # all of it, as a peer takes it
    pieces: Callable | None = None
    on_workers: bool = True  # whether a cluster would be used
    needs: str = "numpy"  # a module without which the matrix leaves it out

    @property
    def is_remote(self):
        return self.given is _uploaded

    @property
    def is_path(self):
        return self.given in (str, _uploaded)


_read_h5ad = _call("anndata:read_h5ad")
_open_zarr = _call("zarr:open_array", mode="r")
_ZARR = {"load": lambda path: _open_zarr(path)[:], "pieces": _zarr_pieces}
_HDF5 = {"load": _load_hdf5, "pieces": _hdf5_pieces}


def _polars(format):
    read = _call(f"polars:read_{format}")
    return {"load": lambda path: read(path).to_numpy(), "pieces": _polars_pieces(format)}


STORES = {
    "zarr": Store("zarr", _write_zarr, **_ZARR),
    "s3": Store("zarr", _write_zarr, _uploaded, **_ZARR),
    "s3-parquet": Store(
        "parquet",
        _write_parquet,
        _uploaded,
        lambda url: _polars("parquet")["load"](f"{url}/*.parquet"),
    ),
    "s3-csv": Store("csv", _write_csv, _uploaded, _polars("csv")["load"]),
    "s3-npy": Store("npy", _write_npy, _uploaded, _downloaded(np.load)),
    "s3-hdf5": Store("h5", _write_hdf5, _uploaded, _downloaded(_load_hdf5)),
    "npy": Store("npy", _write_npy, str, np.load, lambda p: slices(np.load(p, mmap_mode="r"))),
    "parquet": Store("parquet", _write_parquet, **_polars("parquet")),
    "csv": Store("csv", _write_csv, **_polars("csv")),
    "hdf5": Store("h5", _write_hdf5, **_HDF5),
    "netcdf": Store("nc", _write_netcdf, **_HDF5),
    "h5ad": Store("h5ad", _write_h5ad, str, lambda path: _read_h5ad(path).X, _h5ad_pieces),
    "arrow": Store(
        "arrow",
        _write_arrow,
        load=lambda path: _call("polars:read_ipc_stream")(path).to_numpy(),
        pieces=lambda path: _arrow_pieces(_call("pyarrow.ipc:open_stream")(path)),
    ),
    "jsonl": Store("jsonl", _write_json_lines, **_polars("ndjson")),
    "jsonl-vectors": Store("jsonl", _write_json_vectors, load=_load_json_vectors),
    "npz": Store("npz", lambda _, X, path: np.savez(path, X=X), load=lambda p: np.load(p)["X"]),
    "safetensors": Store(
        "safetensors",
        _write_safetensors,
        load=lambda path: _call("safetensors.numpy:load_file")(path)["X"],
    ),
    "duckdb": Store(
        "parquet",
        _write_parquet,
        given=lambda path: _call("duckdb:read_parquet")(f"{path}/*.parquet"),
        load=lambda query: _arrow_matrix(query.to_arrow_table()),
        pieces=lambda query: _arrow_pieces(query.to_arrow_reader(PIECE_ROWS)),
        on_workers=False,
    ),
    "hugging-face": Store(
        "arrow",
        _write_arrow,
        given=lambda path: _call("datasets:Dataset.from_file")(str(path)),
        load=lambda dataset: _arrow_matrix(dataset.with_format("arrow")[:]),
        on_workers=False,
        needs="datasets",
    ),
    "dict": Store(
        "parquet",
        _write_parquet,
        given=_columns,
        load=lambda columns: np.column_stack(list(columns.values())),
        on_workers=False,
    ),
    "tensor": Store("npy", _write_npy, given=Tensor, load=np.from_dlpack, on_workers=False),
    "dask-array": Store(
        "zarr",
        _write_zarr,
        lambda path: _call("dask.array:from_zarr")(str(path)),
        np.asarray,
        lambda lazy: map(np.asarray, lazy.blocks.ravel()),
    ),
    "dask-frame": Store(
        "parquet",
        _write_parquet,
        _call("dask.dataframe:read_parquet"),
        lambda lazy: lazy.compute(),
        lambda lazy: (each.compute() for each in lazy.partitions),
    ),
    "batches": Store("npy", _write_npy, Batches, lambda b: np.vstack(list(b)), iter, False),
    "memory": Store("npy", _write_npy, np.load, on_workers=False),
    "pandas": Store("parquet", _write_parquet, _call("pandas:read_parquet"), on_workers=False),
    "polars": Store("parquet", _write_parquet, _call("polars:read_parquet"), on_workers=False),
    "csr": Store("npz", _write_csr, _call("scipy.sparse:load_npz"), on_workers=False),
}


def path_of(workload, folder):
    return Path(folder) / f"{workload.data_name}.{STORES[workload.store].suffix}"

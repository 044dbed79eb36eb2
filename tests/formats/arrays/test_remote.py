"""Arrays in a real store: the same bits as on a disk, from few requests and each byte once."""

import os
from pathlib import Path

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
import s3fs
import xarray as xr
import zarr
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated
from tests.relay import relayed

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
X = correlated(30_000, 24, dtype=np.float32)


@pytest.fixture(scope="module")
def server(options):
    with relayed(options["endpoint_url"]) as relay:
        yield options, relay


@pytest.fixture
def remote(server, tmp_path):
    """Uploads a file or store, and returns it opened through the relay, and the requests."""
    options, relay = server

    def upload(path, **reading):
        url = f"s3://bucket/{tmp_path.name}/{path}"
        s3fs.S3FileSystem(**options).put(path, url, recursive=True)
        relay.requests.clear()
        through_relay = options | {"endpoint_url": relay.url}
        return streampca.open(url, storage_options=through_relay, **reading), relay.requests

    return upload


def in_zarr(**options):
    return lambda path: zarr.create_array(path, data=X, **options)


def in_hdf5(**options):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=X, **options)

    return write


def in_netcdf(format, **options):
    def write(path):
        with netCDF4.Dataset(path, "w", format=format) as file:
            file.createDimension("time", None), file.createDimension("x", 24)
            file.createVariable("x", "f4", ("x",))[:] = np.arange(24)
            file.createVariable("v", "f4", ("time", "x"), **options)[:] = X

    return write


def in_xarray(path):
    coords = {"time": np.arange(len(X)), "y": np.arange(4), "x": np.arange(6)}
    xr.DataArray(X.reshape(-1, 4, 6), coords, name="v").chunk(time=5000).to_zarr(path)


WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "x.zarr": in_zarr(chunks=(4000, 10)),
    "shards.zarr": in_zarr(chunks=(1000, 24), shards=(8000, 24)),
    "grid.zarr": in_xarray,
    "x.h5": in_hdf5(),
    "chunks.h5": in_hdf5(chunks=(1000, 24), compression="gzip"),
    "lzf.h5": in_hdf5(chunks=(1000, 24), compression="lzf"),
    "3.nc": in_netcdf("NETCDF3_CLASSIC"),
    "4.nc": in_netcdf("NETCDF4", chunksizes=(1000, 24), zlib=True, fletcher32=True),
    "csr.h5ad": lambda path: anndata.AnnData(sparse.csr_matrix(X)).write_h5ad(path),
    "csc.h5ad": lambda path: anndata.AnnData(sparse.csc_matrix(X)).write_h5ad(path),
    "csr.zarr": lambda path: anndata.AnnData(sparse.csr_matrix(X)).write_zarr(path),
}


def size_of(path):
    return sum(each.stat().st_size for each in [Path(path), *Path(path).rglob("*")])


@pytest.mark.parametrize("path", WRITERS)
def test_a_remote_fit_has_the_bits_of_the_local_one(path, remote):
    WRITERS[path](path)
    data, requests = remote(path)
    there, here = PCA(3).fit(data), PCA(3).fit(path)
    assert_right(here, X.astype(float), rtol=1e-6, atol=1e-5)
    assert there.components_.tobytes() == here.components_.tobytes()
    assert there.explained_variance_.tobytes() == here.explained_variance_.tobytes()
    if path != "lzf.h5":  # h5py reads that one, after a look at its header
        assert sum(request.reply_bytes for request in requests) < size_of(path) + 1_500_000


def reads_in(requests):
    return [each for each in requests if each.method == "GET" and "list-type" not in each.path]


@pytest.mark.parametrize("path", ["x.npy", "x.h5", "3.nc", "x.zarr", "shards.zarr", "grid.zarr"])
def test_opening_asks_for_nothing_twice_and_for_nothing_absent(path, remote):
    WRITERS[path](path)
    data, requests = remote(path)
    PCA(3).fit(data)
    asked = [(each.path, each.range) for each in reads_in(requests)]
    assert len(asked) == len(set(asked))
    assert all(os.path.exists(path + name.partition(path)[2]) for name, _ in asked)
    assert sum("list-type" in each.path for each in requests) <= 2  # before and after the pass


def test_a_shard_takes_one_request_for_its_index_and_few_for_its_chunks(remote):
    WRITERS["shards.zarr"]("x.zarr")
    data, requests = remote("x.zarr")
    PCA(3).fit(data)
    assert sum(each.path.endswith("c/1/0") for each in reads_in(requests)) <= 3


@pytest.mark.parametrize("shards", [None, (8000, 24)])
def test_absent_chunks_in_a_store(shards, remote):
    array = zarr.create_array("x.zarr", shape=X.shape, dtype="f4", chunks=(1000, 24), shards=shards)
    array[:3000], array[16_000:] = X[:3000], X[16_000:]
    with pytest.raises(StreamPCAError, match=r"index \[3000, 0\] is absent"):
        PCA(3).fit(remote("x.zarr")[0])
    pca = PCA(3, missing="drop").fit(remote("x.zarr", absent="gap")[0])
    assert_right(pca, np.delete(X, np.s_[3000:16_000], 0).astype(float), rtol=1e-6, atol=1e-5)


def test_a_virtual_dataset_in_a_store_is_refused(remote):
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource("x.h5", "x", X.shape)
    with h5py.File("v.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(StreamPCAError, match="other files.*absent"):
        PCA(2).fit(remote("v.h5")[0])

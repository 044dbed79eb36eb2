"""Chunks that were never written, or are lost, are never passed off as numbers."""

import os
import shutil

import anndata
import dask.array as da
import fsspec
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated, save_zarr

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
X = np.round(correlated(95, 6) * 8) + 100
WRITTEN = np.r_[0:20, 30:95]
ZEROED = X.copy()
ZEROED[20:30] = 0


def partly_written(array):
    array[:20], array[30:] = X[:20], X[30:]
    return array


def zarr_array(dtype="f8", store="x.zarr", **options):
    return partly_written(
        zarr.create_array(store, shape=X.shape, dtype=dtype, chunks=(10, 3), **options)
    )


def zarr_path(**options):
    zarr_array(**options)
    return "x.zarr"


def hdf5(**options):
    with h5py.File("x.h5", "w") as file:
        partly_written(file.create_dataset("x", X.shape, "i4", chunks=(10, 3), **options))
    return "x.h5"


def virtual(lose=True):
    layout = h5py.VirtualLayout(X.shape, "f8")
    for name, rows in {"a": slice(0, 20), "b": slice(20, 30), "c": slice(30, 95)}.items():
        with h5py.File(f"{name}.h5", "w") as file:
            layout[rows] = h5py.VirtualSource(file.create_dataset("x", data=X[rows]))
    with h5py.File("v.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    if lose:
        os.remove("b.h5")
    return "v.h5"


SOURCES = {
    "Zarr 3": zarr_path,
    "Zarr 2 of integers": lambda: zarr_path(zarr_format=2, dtype="i2"),
    "within a shard": lambda: zarr_path(shards=(40, 6), dtype="u1"),
    "zipped": lambda: shutil.make_archive("x", "zip", ".", zarr_path()),
    "in memory": lambda: zarr_array(store={}),
    "from_zarr": lambda: da.from_zarr(zarr_path()),
    "from_zarr, within a shard": lambda: da.from_zarr(zarr_path(shards=(40, 6))),
    "HDF5": hdf5,
    "HDF5 that never fills": lambda: hdf5(fill_time="never"),
    "from_array of h5py": lambda: da.from_array(h5py.File(hdf5())["x"], (40, 6)),
    "virtual": virtual,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_the_option_decides(kind):
    data = SOURCES[kind]()
    with pytest.raises(StreamPCAError, match="is absent.*--absent"):
        PCA(2, missing="drop").fit(data)
    assert_right(PCA(2).fit(streampca.open(data, absent="fill")), ZEROED)
    assert_right(PCA(2, missing="drop").fit(streampca.open(data, absent="gap")), X[WRITTEN])


@pytest.mark.parametrize("fill", [np.nan, -9999])
@pytest.mark.parametrize("shards", [None, (40, 6)])
def test_a_fill_value_that_marks_a_gap_needs_no_option(fill, shards):
    path = zarr_path(fill_value=fill, shards=shards)
    assert_right(PCA(2, missing="drop").fit(path), X[WRITTEN])
    with pytest.raises(StreamPCAError, match=r"index \[20, 0\] is absent"):
        PCA(2, missing="drop").fit(streampca.open(path, absent="error"))


def test_written_chunks_are_never_taken_for_absent():
    values = ZEROED.astype("u1")
    values[40:50] = 0xA5
    save_zarr("x.zarr", values, chunks=(10, 3), shards=(40, 6), config={"write_empty_chunks": True})
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(10, 3))
    for data in ("x.zarr", da.from_zarr("x.zarr") * 1, "x.h5"):
        assert_right(PCA(2).fit(data), values.astype(float))


def test_absent_chunks_behind_a_computation():
    xr.DataArray(ZEROED.astype("i4"), name="v").chunk(10).to_zarr("g.zarr")
    for data in (da.from_zarr(zarr_path()) * 1, xr.open_zarr("g.zarr", chunks=None)):
        with pytest.raises(StreamPCAError, match="is absent"):
            PCA(2).fit(data)
        assert_right(PCA(2).fit(streampca.open(data, absent="fill")), ZEROED)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_land_that_xarray_did_not_write(zarr_format):
    field = xr.DataArray(np.c_[X, X * np.nan], {"x": np.arange(12)}, ("time", "x"), name="v")
    field.assign_coords(level=0).chunk(x=6).to_zarr("g.zarr", zarr_format=zarr_format)
    for data in ("g.zarr", xr.open_zarr("g.zarr")):
        assert_right(PCA(2).fit(data), np.c_[X, X * 0])


def test_netcdf_without_filling():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("time", 95), file.createDimension("x", 6)
        options = {"fill_value": False, "chunksizes": (10, 6)}
        partly_written(file.createVariable("v", "f8", ("time", "x"), **options))
    for data in ("x.nc", xr.open_dataset("x.nc"), xr.open_dataset("x.nc", chunks={})):
        with pytest.raises(StreamPCAError, match="is absent"):
            PCA(2).fit(data)


def test_a_contiguous_dataset_that_was_never_written():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", X.shape, "f8")
    with pytest.raises(StreamPCAError, match="is absent"):
        PCA(2).fit(X).transform("x.h5").compute()


def test_a_virtual_dataset_is_read_from_any_directory(monkeypatch):
    path = os.path.abspath(virtual(lose=False))
    os.mkdir("elsewhere"), monkeypatch.chdir("elsewhere")
    assert_right(PCA(2).fit(path), X)


def test_a_virtual_dataset_over_unwritten_chunks():
    layout = h5py.VirtualLayout(X.shape, "i4")
    layout[:] = h5py.VirtualSource(hdf5(), "x", X.shape)
    with h5py.File("v.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(StreamPCAError, match="x.h5.*is absent"):
        PCA(2).fit("v.h5")
    assert_right(PCA(2).fit(streampca.open("v.h5", absent="fill")), ZEROED)


def test_a_remote_virtual_dataset_is_refused():
    url = f"memory://{os.getcwd()}/v.h5"
    fsspec.filesystem("memory").put(virtual(lose=False), url)
    with pytest.raises(StreamPCAError, match="other files.*absent"):
        PCA(2).fit(url)


def sparse_store(dense):
    anndata.AnnData(sparse.csr_matrix(dense)).write_zarr("x.zarr")
    group = zarr.open_group("x.zarr/X", mode="a", use_consolidated=False)
    for key in ("data", "indices", "indptr"):
        options = {"chunks": (10,), "chunk_key_encoding": {"name": "v2", "separator": "."}}
        group.create_array(key, data=group[key][:], overwrite=True, **options)
    return "x.zarr"


def test_index_chunks_of_zeros_prove_themselves():
    dense = X.copy()
    dense[:15], dense[15:40, 1:] = 0, 0
    path = sparse_store(dense)
    assert not os.path.exists("x.zarr/X/indptr/0") and not os.path.exists("x.zarr/X/indices/0")
    assert_right(PCA(2).fit(path), dense)


@pytest.mark.parametrize("chunk", ["indptr/0", "indptr/3", "indices/4", "data/4"])
def test_a_lost_chunk_of_a_sparse_matrix(chunk):
    os.remove(f"{sparse_store(X)}/X/{chunk}")
    with pytest.raises(StreamPCAError, match="absent|corrupt"):
        PCA(2).fit("x.zarr")


def test_the_option_is_refused_where_nothing_can_be_absent():
    np.save("x.npy", X)
    for data in (X, "x.npy", sparse.csr_array(X), da.from_array(X), xr.DataArray(X)):
        with pytest.raises(StreamPCAError, match="absent .*does not apply"):
            PCA(2).fit(streampca.open(data, absent="fill"))
    assert PCA(2).fit(streampca.open(zarr_path(), absent="fill")).transform(X).shape == (95, 2)


def test_a_dry_run_reads_no_chunk(cli):
    zarr.create_array("x.zarr", shape=(10**9, 100), dtype="f4", chunks=(10**5, 100))
    assert "1,000,000,000" in cli("fit", "x.zarr", "-k", 2, "--dry-run", "-o", "m.npz").output


def test_chunks_of_zeros_in_our_own_output_and_in_a_dense_h5ad():
    pca = PCA(2).fit(X)
    pca.write_scores(np.tile(pca.mean_, (5, 1)), "scores.zarr")
    np.testing.assert_allclose(pca.inverse_transform("scores.zarr"), np.tile(pca.mean_, (5, 1)))
    padded = np.vstack([X, np.zeros((2000, 6))])
    anndata.AnnData(padded).write_h5ad("x.h5ad", compression="gzip")
    assert_right(PCA(2).fit("x.h5ad"), padded)

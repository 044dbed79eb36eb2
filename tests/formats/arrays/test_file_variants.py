"""Less common but ordinary files and objects are read rightly, and ambiguous ones refused."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anndata
import fsspec
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
import zarr
from distributed import Client
from zarr.codecs import GzipCodec

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated, save_zarr

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
X = correlated(100, 4)


def hdf5(path="x.h5", values=X, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **options)
    return path


def categorical_genes():
    genes = pd.DataFrame(index=pd.CategoricalIndex(list("dcba")))
    anndata.AnnData(X, var=genes).write_h5ad("x.h5ad")
    return "x.h5ad"


def siblings_of_other_lengths():
    group = zarr.open_group("g.zarr", mode="w")
    group.create_array("x", data=X, dimension_names=["n", "m"])
    group.create_array("other", data=np.arange(1, 8), dimension_names=["n"])
    return "g.zarr"


def gzip_members():
    save_zarr("x.zarr", X, chunks=X.shape, compressors=GzipCodec())
    members = gzip.compress(X[:50].tobytes()) + gzip.compress(X[50:].tobytes())
    Path("x.zarr/c/0/0").write_bytes(members)
    return "x.zarr"


def linked(key=None):
    with h5py.File("links.h5", "w") as file:
        file["outside"] = h5py.ExternalLink(hdf5(), "/x")
        file["alias"] = h5py.SoftLink("/outside")
    return streampca.open("links.h5", key=key)


def with_siblings():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("n", 100), file.createDimension("m", 4)
        ragged = file.createVariable("ragged", file.createVLType("i4", "list"), ("n",))
        ragged[0] = np.arange(3, dtype="i4")
        file.createVariable("m", str, ("m",))[:] = np.array(list("abcd"), object)
        file.createGroup("inner").createVariable("v", "f8", ("n", "m"))[:] = X
    return "x.nc"


def classic_with_labels():
    xr.DataArray(X, {"m": ["a", "bb", "c", "d"]}, ("n", "m")).to_netcdf("x.nc", engine="scipy")
    return "x.nc"


def matlab():
    with h5py.File("x.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", data=X.T, chunks=(2, 30)).attrs["MATLAB_class"] = np.bytes_(
            "double"
        )
        file["#refs#/a"] = np.ones((2, 2))
    with open("x.h5", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return "x.h5"


class Tensor:
    """Behaves as PyTorch's does while it records gradients."""

    def __init__(self, requires_grad=True):
        self.requires_grad, self.shape = requires_grad, X.shape

    def detach(self):
        return Tensor(requires_grad=False)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return X


SOURCES = {
    "categorical genes": categorical_genes,
    "siblings of other lengths": siblings_of_other_lengths,
    "gzip members": gzip_members,
    "an attribute 'pickle'": lambda: save_zarr("x.zarr", X, attributes={"food": "pickle"}),
    "links": linked,
    "a soft link by key": lambda: linked("alias"),
    "a handle without locking": lambda: h5py.File(hdf5(), locking=False)["x"],
    "external storage": lambda: hdf5(external=[("x.bin", 0, X.nbytes)]),
    "ragged siblings": with_siblings,
    "NetCDF-3 with labels": classic_with_labels,
    "MATLAB": matlab,
    "a Series of vectors": lambda: pd.Series(list(X)),
    "a tensor": Tensor,
}
NAMES = {"categorical genes": "dcba", "ragged siblings": "abcd", "NetCDF-3 with labels": "abbcd"}


@pytest.mark.parametrize("kind", SOURCES)
def test_ordinary_input_is_read(kind):
    data = SOURCES[kind]()
    pca = PCA(3).fit(data)
    assert_right(pca, X)
    scores = np.asarray(pca.transform(data))
    np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=1e-12)
    assert "".join(getattr(pca, "feature_names_in_", "")) == NAMES.get(kind, "")


def test_plugin_filters_are_loaded_when_needed():
    hdf5(values=X[:50], **hdf5plugin.LZ4())
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("n", 50), file.createDimension("m", 4)
        file.createVariable("v", "f8", ("n", "m"), compression="zstd")[:] = X[50:]
    environment = {key: value for key, value in os.environ.items() if key != "HDF5_PLUGIN_PATH"}
    words = [sys.executable, "-m", "streampca", "fit", "x.h5", "x.nc", "-k", "3", "-o", "m.npz"]
    subprocess.run(words, env=environment, check=True, capture_output=True)
    assert_right(streampca.load("m.npz"), X)


def test_a_handle_keeps_its_file_after_chdir(monkeypatch):
    with h5py.File(hdf5()) as file:
        os.mkdir("other"), monkeypatch.chdir("other")
        hdf5(values=X[::-1] * 2)
        assert_right(PCA(3).fit(file["x"]), X)


def test_lazy_scores_of_a_writable_handle_on_a_cluster(cluster):
    with h5py.File("x.h5", "w") as file, Client(cluster):
        dataset = file.create_dataset("x", data=X)
        pca = PCA(3).fit(dataset)
        scores = np.asarray(pca.transform(dataset))
    np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=1e-12)


@pytest.mark.parametrize("library", [pd, pl])
def test_large_integers_beside_floats_are_not_rounded(library):
    small = np.random.default_rng(0).integers(0, 1000, 100)
    frame = library.DataFrame({"t": small + 1_700_000_000_000_000_000, "x": X[:, 0]})
    assert_right(PCA(2).fit(frame), np.c_[small, X[:, 0]])


def test_a_zip_of_two_stores_is_refused():
    save_zarr("both/a.zarr", X), save_zarr("both/b.zarr", X)
    with pytest.raises(StreamPCAError, match="several Zarr stores: ..zarr, ..zarr"):
        PCA(2).fit(shutil.make_archive("both", "zip", "both"))


def test_values_after_the_first_array_of_a_file_are_not_passed_over():
    with open("a.npy", "wb") as several, open("b.npy", "wb") as appended:
        np.save(several, X), np.save(several, X)
        np.save(appended, X), appended.write(X.tobytes())
    for path, problem in {"a.npy": "several arrays", "b.npy": "more than its header"}.items():
        with pytest.raises(StreamPCAError, match=problem):
            PCA(2).fit(path)


def test_truncated_files_are_not_padded_with_zeros():
    os.truncate(classic_with_labels(), 2000)
    hdf5(external=[("x.bin", 0, X.nbytes)]), os.truncate("x.bin", 2000)
    for path in ("x.nc", "x.h5"):
        with pytest.raises(StreamPCAError, match="truncated"):
            PCA(2).fit(path)


@pytest.mark.parametrize(
    ("shape", "chunks", "what"),
    [
        ((10, 10**12), (10, 10**6), "columns"),
        ((10**15, 10), (10**9, 10), "rows"),
        ((10**10, 10), (1, 10), "chunks"),
    ],
)
def test_absurd_shapes_are_refused(cli, shape, chunks, what):
    metadata = Path(save_zarr("x.zarr", X), "zarr.json")
    declared = json.loads(metadata.read_text()) | {"shape": shape}
    declared["chunk_grid"]["configuration"]["chunk_shape"] = chunks
    metadata.write_text(json.dumps(declared))
    result = cli("fit", "x.zarr", "--exclude", 0, "--dry-run", "-o", "m.npz", code=2)
    assert f"{what}, and streampca reads at most" in result.stderr


@pytest.mark.parametrize("width", [3, 3000])
@pytest.mark.parametrize("place", ["x.nc", "memory://records/x.nc"])
def test_netcdf3_records_of_several_variables(width, place):
    values = correlated(40, 2 * width)
    with netCDF4.Dataset("x.nc", "w", format="NETCDF3_64BIT_OFFSET") as file:
        for dim, size in {"time": None, "y": 2, "x": width}.items():
            file.createDimension(dim, size)
        file.createVariable("flag", "i1", ("time",))[:] = np.ones(40)
        file.createVariable("v", "f8", ("time", "y", "x"))[:] = values.reshape(40, 2, width)
    fsspec.filesystem("memory").put("x.nc", "records/x.nc")
    assert_right(PCA(3, solver="gram").fit(place), values)
    pixels = values.reshape(40, 2, width).transpose(2, 0, 1).reshape(width, -1)
    assert_right(PCA(2).fit(streampca.open(place, sample_dims="x")), pixels)


def test_rectilinear_chunks_are_read_or_the_release_that_reads_them_is_named():
    metadata = Path(save_zarr("x.zarr", X, chunks=(50, 4)), "zarr.json")
    settings = {"kind": "inline", "chunk_shapes": [[50, 50], [4]]}
    grid = {"chunk_grid": {"name": "rectilinear", "configuration": settings}}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | grid))
    if not hasattr(zarr.Array, "read_chunk_sizes"):
        with pytest.raises(StreamPCAError, match="rectilinear.*zarr 3.2"):
            PCA(2).fit("x.zarr")
        return
    with zarr.config.set({"array.rectilinear_chunks": True}):
        uneven = save_zarr("y.zarr", X, chunks=[[10, 60, 30], [1, 3]])
    for path in ("x.zarr", uneven):
        assert_right(PCA(2).fit(path), X)
    os.remove("y.zarr/c/1/1")
    with pytest.raises(StreamPCAError, match=r"\[10, 1\] is absent"):
        PCA(2).fit(uneven)


def test_zarr_on_a_server_that_lists_nothing():
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

    save_zarr("x.zarr", X), xr.DataArray(X, name="v").to_zarr("g.zarr")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            for name in ("x.zarr", "g.zarr"):
                assert_right(PCA(2).fit(f"http://127.0.0.1:{server.server_port}/{name}"), X)
        finally:
            server.shutdown()


def test_a_sparse_matlab_variable_is_refused_by_name():
    with h5py.File(matlab(), "a") as file:
        group = file.create_group("counts")
        group.attrs["MATLAB_class"], group.attrs["MATLAB_sparse"] = np.bytes_("double"), 2
        group["data"], group["ir"], group["jc"] = [1.0], [0], [0, 1, 1]
    for key in (None, "counts"):
        with pytest.raises(StreamPCAError, match='"counts" is a sparse MATLAB matrix'):
            PCA(2).fit(streampca.open("x.h5", key=key))
    assert_right(PCA(3).fit(streampca.open("x.h5", key="x")), X)


def test_large_python_integers_are_exact():
    small = np.round(X * 8)
    objects = small.astype(np.int64).astype(object)
    objects[:, 1] += 2**60
    for data in (objects, pd.DataFrame(objects), pd.DataFrame(objects).astype({0: float})):
        expected = np.linalg.eigvalsh(np.cov(small.T))[::-1][:2]
        np.testing.assert_allclose(PCA(2).fit(data).explained_variance_, expected, rtol=1e-9)


def test_a_polars_column_with_no_value_is_a_gap():
    pca = PCA(2, missing="mean").fit(pl.DataFrame(X))
    row = pl.DataFrame(X[:1]).with_columns(column_1=None)
    filled = np.where(np.arange(X.shape[1]) == 1, X.mean(axis=0), X[:1])
    np.testing.assert_allclose(pca.transform(row), (filled - pca.mean_) @ pca.components_.T)

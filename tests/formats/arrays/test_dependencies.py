"""Everything that an array's values depend on is watched, and kept from being overwritten."""

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated, mean_filled, save_zarr

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
X = np.round(correlated(60, 4) * 64)
FIELD = xr.DataArray(X, {"x": np.arange(1.0, 5)}, ("time", "x"), name="v")


def source_file(values=X):
    with h5py.File("source.h5", "w") as file:
        file["x"] = values
    return "source.h5"


def virtual():
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(source_file(), "x", X.shape)
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return "x.h5", "source.h5"


def external_link():
    with h5py.File("x.h5", "w") as file:
        file["x"] = h5py.ExternalLink(source_file(), "x")
    return "x.h5", "source.h5"


def external_storage():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=X, external=[("x.bin", 0, X.nbytes)])
    return "x.h5", "x.bin"


def netcdf(opener):
    FIELD.to_netcdf("x.nc")
    return opener("x.nc"), "x.nc"


def store(opener, file):
    FIELD.to_zarr("g.zarr")
    return opener("g.zarr"), f"g.zarr/{file}"


def backed():
    anndata.AnnData(sparse.csr_matrix(X)).write_h5ad("x.h5ad")
    return anndata.read_h5ad("x.h5ad", backed="r"), "x.h5ad"


SOURCES = {
    "virtual": virtual,
    "external link": external_link,
    "external storage": external_storage,
    "from_zarr": lambda: (da.from_zarr(save_zarr("x.zarr", X)) + 1, "x.zarr/c/0/0"),
    "from_array": lambda: (da.from_array(h5py.File(source_file())["x"]) + 1, "source.h5"),
    "open_dataset": lambda: netcdf(xr.open_dataset),
    "open_mfdataset": lambda: netcdf(lambda path: xr.open_mfdataset([path]) + 1),
    "open_zarr": lambda: store(xr.open_zarr, "v/c/0/0"),
    "a variable of a store": lambda: store(lambda path: f"{path}/v", "v/zarr.json"),
    "backed AnnData": backed,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_lazy_scores_notice_a_change_behind_the_input(kind):
    data, behind = SOURCES[kind]()
    scores = PCA(2).fit(data).transform(data)
    # Written again, but sound: a damaged chunk could fail in Dask's own task before our check.
    with open(behind, "r+b") as file:
        content = file.read()
        file.seek(0)
        file.write(content)
    with pytest.raises(StreamPCAError, match="changed"):
        scores.compute()


def test_a_model_cannot_replace_a_source_of_its_input(cli):
    path, behind = virtual()
    cli("fit", path, "-o", behind, "--overwrite", code=2)
    assert_right(PCA(2).fit(path), X)


def test_update_reads_again_when_a_source_is_rewritten():
    path, _ = virtual()
    streampca.update("state", path, PCA(2))
    source_file(X[:, ::-1])
    assert_right(streampca.update("state", path, PCA(2)), X[:, ::-1], any_signs=True)


@pytest.mark.parametrize("attribute", ["_FillValue", "nodata", "valid_min"])
def test_update_reads_again_when_the_markers_change(attribute):
    stored = X.copy()
    stored[5, 1] = -9999
    streampca.update("state", save_zarr("x.zarr", stored), PCA(2, missing="mean"))
    zarr.open_array("x.zarr").attrs[attribute] = -9000 if attribute == "valid_min" else -9999
    stored[5, 1] = np.nan
    pca = streampca.update("state", "x.zarr", PCA(2, missing="mean"))
    assert_right(pca, mean_filled(stored), any_signs=True)


def test_lazy_scores_can_be_added_to_the_store_that_they_come_from():
    FIELD.assign_coords(time=np.arange(1, 61)).to_zarr("g.zarr")
    pca = PCA(2).fit("g.zarr")
    pca.transform("g.zarr").to_dataset(name="scores").to_zarr("g.zarr", mode="a")
    np.testing.assert_allclose(xr.open_zarr("g.zarr").scores, pca.transform(X), atol=1e-10)


def test_update_notices_a_change_in_the_coordinates_beside_a_variable():
    FIELD.rename(x="lat").to_zarr("g.zarr")
    data = streampca.open("g.zarr/v", feature_weights="coslat")
    streampca.update("state", data, PCA(2))
    zarr.open_array("g.zarr/lat")[:] = [10.0, 30, 50, 70]
    with pytest.raises(StreamPCAError, match='"lat" coordinates differ'):
        streampca.update("state", data, PCA(2))


def test_files_behind_views_and_dask_frames_are_not_written_over(tmp_path):
    np.save("x.npy", X)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.to_parquet("x.parquet"), frame.to_csv("x.csv", index=False)
    readers = {
        "x.npy": [np.asarray(np.load("x.npy", mmap_mode="r"))[5:]],
        "x.csv": [dd.read_csv("x.csv").to_dask_array(lengths=True)],
        "x.parquet": [
            dd.read_parquet(tmp_path / "x.parquet", filesystem=kind).to_dask_array(lengths=True) * 2
            for kind in ("fsspec", "arrow")
        ],
    }
    pca = PCA(2).fit(X)
    for path, inputs in readers.items():
        for data in inputs:
            with pytest.raises(StreamPCAError, match="input"):
                pca.write_scores(data, path, overwrite=True)

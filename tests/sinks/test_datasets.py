"""Scores and rebuilt variables as NetCDF, and as Zarr that xarray opens."""

import datetime
import os

import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rioxarray
import xarray as xr
import zarr

import streampca
from streampca import PCA, StreamPCAError
from tests.engine.test_survival import Counted
from tests.grids import CRS, climate, write_scene
from tests.memory import peak_bytes
from tests.reference import correlated

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
either_format = pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
FIELDS = climate()
X = correlated(40, 3)


@either_format
def test_statistics_are_variables_and_scores_are_read_back(cli, name):
    write_scene("scene.tif")
    cli("fit", "scene.tif", "--missing", "drop", "-k", "6", "-o", "m.npz")
    cli("transform", "m.npz", "scene.tif", "--outliers", "-o", name)
    cli("transform", "m.npz", "scene.tif", "--outliers", "-o", "s.npy")
    written, expected = xr.load_dataset(name), np.load("s.npy").reshape(50, 70, 9)
    np.testing.assert_array_equal(written.scores, expected[..., :6])
    for column, variable in enumerate(("t2", "q", "outlier"), 6):
        np.testing.assert_array_equal(written[variable], expected[..., column])
    cli("transform", "m.npz", name, "--inverse", "--dtype", "float32", "-o", f"back-{name}")
    back = xr.load_dataset(f"back-{name}").band_data
    scene = rioxarray.open_rasterio("scene.tif", masked=True).transpose("y", "x", "band")
    xr.testing.assert_allclose(back, scene.where(scene.notnull().all("band")))
    assert (back.dtype, back.rio.crs) == (np.float32, CRS)


@either_format
def test_rebuilt_variables_have_their_names_attributes_and_land(name):
    packed = {"slp": {"dtype": "int16", "scale_factor": 0.125, "_FillValue": -32768}}
    FIELDS.to_netcdf("x.nc", encoding=packed)
    pca = PCA().fit(streampca.open("x.nc", key="sst,slp"))
    pca.write_inverse(pca.transform("x.nc"), name)
    back = xr.load_dataset(name)
    xr.testing.assert_allclose(back, xr.load_dataset("x.nc"), atol=1e-6)
    assert (back.sst.attrs, back.lat.attrs) == (FIELDS.sst.attrs, FIELDS.lat.attrs)


@either_format
def test_bare_scores_and_chosen_cells_go_back_on_the_grid(name):
    pca = PCA().fit(streampca.open(FIELDS.slp, columns=[1, 8]))
    pca.write_inverse(pca.transform(FIELDS.slp).values, name)
    back = xr.load_dataset(name).slp
    np.testing.assert_allclose(back[:, 1, 2], FIELDS.slp[:, 1, 2])
    assert (back.dims, back.count()) == (FIELDS.slp.dims, 2 * 48)


@either_format
@pytest.mark.parametrize("chunks", [{"time": 2}, {"time": (1, 3, 1)}])
def test_even_and_uneven_parts_give_the_lazy_result(name, chunks):
    values = correlated(5 * 301 * 200, 3).reshape(5, 301, 200, 3)
    cube = xr.DataArray(values, dims=("time", "y", "x", "band"))
    pca = PCA(2).fit(streampca.open(cube, sample_dims=["time", "y", "x"]))
    if chunks["time"] != 2:
        pca.set_params(memory_limit="28MB")
    pca.write_scores(cube.chunk(chunks), name)
    np.testing.assert_allclose(xr.load_dataset(name).scores, pca.transform(cube), atol=1e-12)


@either_format
def test_an_interrupted_write_leaves_no_output_and_resumes(name):
    data, counting = xr.DataArray(correlated(160_000, 48), dims=("time", "z")), Counted()
    data.to_dataset(name="v").to_zarr("x.zarr", encoding={"v": {"chunks": (2000, 48)}})
    opened = streampca.open("x.zarr", preprocess=counting)
    pca = PCA(2, n_jobs=1).fit(opened).set_params(checkpoint="progress")
    counting.rows, counting.fail_after = 0, 100_000
    with pytest.raises(KeyboardInterrupt):
        pca.write_scores(opened, name)
    assert not os.path.exists(name)
    counting.rows, counting.fail_after = 0, np.inf
    pca.set_params(memory_limit="40MB").write_scores(opened, name)
    assert 0 < counting.rows < len(data)
    expected = (data.values - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(xr.load_dataset(name).scores, expected, atol=1e-9)


def test_a_store_is_replaced_only_while_it_is_all_ours():
    pca = PCA(2).fit(FIELDS.slp)
    pca.write_scores(FIELDS.slp, "s.zarr")
    pca.write_scores(FIELDS.slp, "s.zarr", overwrite=True, dtype="float16")
    assert xr.open_zarr("s.zarr", consolidated=True).scores.dtype == np.float16
    zarr.open_group("s.zarr").create_array("mine", data=X)
    with pytest.raises(StreamPCAError, match="did not write"):
        pca.write_scores(FIELDS.slp, "s.zarr", overwrite=True)


def test_kept_columns_are_coordinates():
    kept = {
        "id": 2**60 + np.arange(40),
        "city": ["Tromsø", "=1+1", None, "007"] * 10,
        "count": [1, None] * 20,
        "day": [datetime.date(2025, 1, 31), None] * 20,
        "seen": [True, False] * 20,
    }
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1], **kept}), "x.parquet", row_group_size=9)
    pca = PCA(2).fit(streampca.open("x.parquet", columns=["a", "b"]))
    pca.write_scores(streampca.open("x.parquet", keep=list(kept)), "s.nc")
    scores = xr.load_dataset("s.nc").scores
    np.testing.assert_allclose(scores, pca.transform("x.parquet"))
    np.testing.assert_array_equal(scores.id, kept["id"], strict=True)
    np.testing.assert_array_equal(scores.seen, kept["seen"], strict=True)
    np.testing.assert_array_equal(scores["count"][:2], [1, np.nan])
    np.testing.assert_array_equal(scores.day[:2], pd.to_datetime(["2025-01-31", None]))
    with netCDF4.Dataset("s.nc") as file:
        assert list(file["city"][:4]) == ["Tromsø", "=1+1", "", "007"]


def test_rows_without_labels_are_samples():
    pca = PCA(2).fit(X)
    pca.write_scores(iter([X[:25], X[25:]]), "s.nc")
    scores = xr.load_dataset("s.nc").scores
    assert scores.dims == ("sample", "component")
    np.testing.assert_allclose(scores, pca.transform(X))


def test_what_a_dataset_cannot_hold_is_refused_before_any_work():
    frame = pd.DataFrame(X, columns=["a", "b", "scores"])
    pca = PCA(1).fit(frame[["a", "b"]])
    with pytest.raises(StreamPCAError, match='"scores" has the name of a variable'):
        pca.write_scores(streampca.open(frame, keep="scores"), "s.nc")
    with pytest.raises(StreamPCAError, match="NetCDF has no float16"):
        pca.write_scores(frame[["a", "b"]], "s.nc", dtype="float16")
    with pytest.raises(StreamPCAError, match="need the name scores"):
        PCA(1).fit(FIELDS.slp).write_scores(FIELDS.slp.rename(month="scores"), "s.zarr")
    assert not os.listdir()


@pytest.mark.parametrize("job", ["x.nc -o out.zarr", "s.nc --inverse -o out.nc"])
def test_variables_are_scored_and_rebuilt_within_the_memory_limit(job):
    rng, dims = np.random.default_rng(0), ("time", "y", "x")
    fields = xr.Dataset({key: (dims, rng.random((1200, 90, 100), "f4")) for key in "ab"})
    fields.to_netcdf("x.nc")
    fields.isel(time=slice(9)).to_netcdf("few-x.nc")
    pca = PCA(2).fit(streampca.open("few-x.nc", key="a,b"))
    pca.save("m.npz")
    pca.write_scores("x.nc", "s.nc")
    pca.write_scores("few-x.nc", "few-s.nc")
    warm_up = f"transform m.npz few-{job.replace('out.', 'warm.')}"
    assert peak_bytes(f"transform m.npz {job} --memory-limit 48MB", warm_up=warm_up) < 48e6


@either_format
def test_odd_attributes_stop_nothing(name):
    odd = {"flag": True, "none": None, "nested": {"a": 1}, "empty": [], "nan": np.nan}
    odd |= {"latin": "caf\udce9", "words": ("a", "b"), "levels": np.arange(3), "NAME": "x"}
    field = FIELDS.slp.assign_attrs(odd).assign_coords(lat=FIELDS.lat.assign_attrs(odd))
    PCA(2).fit(field).save("m.npz")
    pca = streampca.load("m.npz")
    pca.write_inverse(pca.transform(field), name)
    back = xr.load_dataset(name).slp
    for attrs in (back.attrs, back.lat.attrs):
        assert (attrs["flag"], attrs["words"], list(attrs["levels"])) == (1, ["a", "b"], [0, 1, 2])

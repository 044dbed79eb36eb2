"""An output neither replaces a file hidden behind the input, nor becomes a part of the input."""

import os
import threading
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import netCDF4
import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pytest
import xarray as xr
import zarr

from streampca import PCA, StreamPCAError
from tests.fs.scores import MODEL, TABLE, X, assert_scores, save_partitions, snapshot
from tests.reference import assert_right, mean_filled

WHOLE = PCA().fit(X)


def delayed_rows(function, *arguments):
    return da.from_delayed(dask.delayed(function)(*arguments), X.shape, X.dtype)


MAPPED = {
    "from_array": lambda mapped: da.from_array(mapped, chunks=30),
    "a view": lambda mapped: da.from_array(mapped[10::2, ::-1], chunks=30),
    "a plain view": lambda mapped: da.from_array(np.asarray(mapped), chunks=30) + 1,
    "inlined": lambda mapped: da.from_array(mapped, chunks=30, inline_array=True),
    "xarray": lambda mapped: xr.DataArray(mapped),
    "chunked xarray": lambda mapped: xr.DataArray(mapped).chunk(30),
    "an argument": lambda mapped: delayed_rows(np.negative, np.asarray(mapped)),
    "a closure": lambda mapped: delayed_rows(lambda: mapped[:]),
    "many views": lambda mapped: delayed_rows(lambda views=[mapped] * 500: views[0][:]),
    "many paths": lambda mapped: delayed_rows(lambda paths=["x.npy"] * 500: np.load(paths[0])),
    "a path": lambda mapped: delayed_rows(lambda: np.load("x.npy")),
}


@pytest.mark.parametrize("how", MAPPED)
def test_a_mapped_file_is_not_replaced(how):
    np.save("x.npy", X)
    data = MAPPED[how](np.load("x.npy", mmap_mode="r"))
    with pytest.raises(StreamPCAError, match="x.npy: overlaps the input"):
        WHOLE.write_scores(data, "x.npy", overwrite=True)
    np.testing.assert_array_equal(np.load("x.npy"), X)
    for _ in range(2):  # earlier scores of the same shape are no input
        WHOLE.write_scores(data, "scores.npy", overwrite=True)


def test_a_long_table_in_a_closure_is_not_searched_for_files(monkeypatch):
    factors, asked, isfile = {f"id{number}": 1.0 for number in range(20_000)}, [], os.path.isfile
    data = da.from_array(X, chunks=30).map_blocks(lambda block: block * factors["id0"])
    monkeypatch.setattr(os.path, "isfile", lambda path: asked.append(path) or isfile(path))
    assert_right(PCA().fit(data), X)
    assert len(asked) < 2000


@pytest.mark.parametrize("how", ["inlined", "an open file", "netCDF4"])
def test_an_open_file_is_not_replaced(how):
    xr.Dataset({"x": (("row", "column"), X)}).to_netcdf("x.nc")
    before, lock = snapshot(), threading.Lock()
    with (netCDF4.Dataset if how == "netCDF4" else h5py.File)("x.nc") as file:
        if how == "an open file":
            data = delayed_rows(lambda: (lock, file["x"][:])[1])
        else:
            data = da.from_array(file["x"], chunks=30, inline_array=True, name=False)
        with pytest.raises(StreamPCAError, match="overlaps the input"):
            WHOLE.write_scores(data, "x.nc", overwrite=True)
    assert snapshot() == before


def test_a_store_that_is_inlined_in_the_tasks_is_seen():
    WHOLE.write_scores(X, "scores.zarr")
    with pytest.raises(StreamPCAError, match="overlaps the input"):
        scores = da.from_zarr("scores.zarr", inline_array=True)
        WHOLE.write_inverse(scores, "scores.zarr", overwrite=True)
    marked = np.where(np.arange(X.size).reshape(X.shape) % 7, X, -9999)
    zarr.create_array("x.zarr", data=marked, chunks=(30, 4), attributes={"nodata": -9999})
    pca = PCA(missing="mean").fit(da.from_zarr("x.zarr", inline_array=True))
    assert_right(pca, mean_filled(np.where(marked == -9999, np.nan, X)))


@pytest.mark.parametrize(
    ("glob", "target"),
    [
        ("flat/*.parquet", "flat/scores.parquet"),
        ("flat/*.parquet", "link/scores.parquet"),
        ("link/*.parquet", "flat/scores.parquet"),
        ("fl*", "flow/scores.csv"),
        ("events/*/*.parquet", "events/new/scores.parquet"),
        ("events/**/part-*.parquet", "events/scores.parquet"),
        ("flat", "flat/scores.parquet"),
    ],
)
def test_an_output_that_the_next_run_would_read_is_refused(glob, target):
    for path in ("flat/a.parquet", "events/day=1/part-0.parquet"):
        Path(path).parent.mkdir(parents=True)
        TABLE.to_parquet(path)
    os.symlink("flat", "link")
    before = snapshot()
    with pytest.raises(StreamPCAError, match="(matches|overlaps) the input"):
        MODEL.write_scores(glob, target)
    assert snapshot() == before


@pytest.mark.parametrize("target", ["scores.parquet", "day-scores.csv", "out/day-1.parquet"])
def test_an_output_beside_what_a_glob_matches_is_written(target):
    TABLE.to_parquet("day-1.parquet")
    MODEL.write_scores("day-*.parquet", target)
    assert_scores(target)


@pytest.mark.parametrize("scan", [dd.read_parquet, pl.scan_parquet, ds.dataset])
def test_an_output_in_the_partitioned_table_behind_a_lazy_frame_is_refused(scan):
    with pytest.raises(StreamPCAError, match="overlaps the input"):
        MODEL.write_scores(scan(save_partitions()), "events/scores.parquet")

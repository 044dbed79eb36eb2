"""Declared markers and `na_values` become gaps, in every array source."""

import shutil

import anndata
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated, mean_filled, save_zarr

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
CLEAN = np.round(correlated(50, 12) * 8) + 200
STORED, GAPS = CLEAN.copy(), CLEAN.copy()
STORED[7, 3], GAPS[7, 3] = -9999, np.nan
NETCDF_FORMATS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def assert_read_as(data, expected):
    """Fit with gaps filled in, and compare with the same treatment of the expected values."""
    pca = PCA(3, missing="mean").fit(data)
    assert_right(pca, mean_filled(np.asarray(expected, np.float64)))
    return pca


def netcdf(values, dtype, format="NETCDF4", fill_value=None, **attributes):
    with netCDF4.Dataset("x.nc", "w", format=format) as file:
        file.createDimension("time", None)
        file.createDimension("x", values.shape[1])
        file.createVariable("time", "i2", ("time",))[:] = np.arange(len(values))
        variable = file.createVariable("v", dtype, ("time", "x"), fill_value=fill_value)
        variable[:] = values
        variable.setncatts(attributes)
    return "x.nc"


def as_netcdf4_reads(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype(np.float64).filled(np.nan)


VARIABLES = {
    "default fill": (np.ma.masked_equal(STORED, -9999), "f4", {}),
    "default fill of integers": (np.ma.masked_equal(STORED, -9999), "i2", {}),
    "default fill, packed": (np.ma.masked_equal(STORED, -9999), "i2", {"scale_factor": 0.5}),
    "valid_range": (STORED, "f4", {"valid_range": np.float32([0, 999])}),
    "valid_min, packed": (STORED, "i2", {"valid_min": np.int16(0), "scale_factor": 0.25}),
    "two missing values": (STORED, "f8", {"missing_value": [1e20, -9999]}),
    "unsigned": ((CLEAN - 70).astype("u1").view("i1"), "i1", {"_Unsigned": "True"}),
    "integer scale": (CLEAN, "i2", {"scale_factor": np.int32(1000)}),
}


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("kind", VARIABLES)
def test_netcdf_is_read_as_its_library_reads_it(kind, format):
    values, dtype, attributes = VARIABLES[kind]
    path = netcdf(values, dtype, format, **attributes)
    assert_read_as(path, as_netcdf4_reads(path))


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("kind", list(VARIABLES)[:5])
def test_gaps_that_xarray_leaves_undecoded(kind, chunks):
    values, dtype, attributes = VARIABLES[kind]
    expected = as_netcdf4_reads(netcdf(values, dtype, **attributes))
    with xr.open_dataset("x.nc", chunks=chunks, engine="h5netcdf") as dataset:
        assert_read_as(dataset, expected)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT_DATA"])
def test_bytes_have_no_default_fill(format):
    values = (CLEAN - 70).astype("u1")
    values[7, 3] = 255
    assert_right(PCA(3).fit(netcdf(values, "u1", format)), values.astype(float))


def test_booleans_are_no_gaps():
    flags = np.median(CLEAN, axis=0) < CLEAN
    xr.DataArray(flags, name="v").to_netcdf("x.nc", engine="netcdf4")
    for path in ("x.nc", save_zarr("x.zarr", flags, fill_value=True)):
        assert_right(PCA(3).fit(path), flags.astype(float))


def test_a_valid_range_in_the_unpacked_units():
    path = netcdf(STORED, "i2", scale_factor=0.5, add_offset=9.0, valid_range=[0.0, 170.0])
    assert_read_as(path, GAPS * 0.5 + 9)


def test_anomalies_do_not_keep_the_range_of_their_field():
    field = xr.DataArray(STORED, attrs={"valid_range": [100, 350]})
    assert_read_as(field, GAPS)
    assert_right(PCA(3).fit(field.copy(data=CLEAN - 200)), CLEAN - 200)


def copied_out(zarr_format):
    encoding = {"v": {"_FillValue": -9999.0}}
    xr.DataArray(GAPS, name="v").to_zarr("g.zarr", zarr_format=zarr_format, encoding=encoding)
    return shutil.copytree("g.zarr/v", "alone.zarr")


def hdf5(**options):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=STORED, **options)
    return "x.h5"


DECLARED = {
    "nodata": lambda: save_zarr("x.zarr", STORED.astype("i2"), attributes={"nodata": -9999}),
    "fill_value": lambda: save_zarr("x.zarr", STORED, fill_value=-9999),
    "from_zarr": lambda: da.from_zarr(save_zarr("x.zarr", STORED, fill_value=-9999)),
    "out of Zarr 2": lambda: copied_out(2),
    "out of Zarr 3": lambda: copied_out(3),
    "HDF5 fillvalue": lambda: hdf5(fillvalue=-9999),
    "DataArray": lambda: xr.DataArray(STORED, attrs={"_FillValue": -9999}),
}


@pytest.mark.parametrize("kind", DECLARED)
def test_declared_markers_are_gaps_unless_na_values_says_otherwise(kind):
    data = DECLARED[kind]()
    assert_read_as(data, GAPS)
    assert_right(PCA(3).fit(streampca.open(data, na_values=[])), STORED)


def h5ad():
    anndata.AnnData(sparse.csc_matrix(STORED)).write_h5ad("x.h5ad")
    return "x.h5ad"


UNDECLARED = {
    "NumPy": lambda: STORED.astype("i2"),
    "npy": lambda: np.save("x.npy", STORED.astype(">f4")) or "x.npy",
    "Dask": lambda: da.from_array(STORED, (20, 5)),
    "sparse": lambda: sparse.csr_array(STORED.astype("i4")),
    "AnnData": lambda: anndata.AnnData(STORED),
    "h5ad": h5ad,
    "HDF5": hdf5,
    "Zarr in memory": lambda: zarr.array(STORED),
    "DataArray": lambda: xr.DataArray(STORED).chunk(20),
    "batches": lambda: [STORED[:20], STORED[20:]],
}


@pytest.mark.parametrize("kind", UNDECLARED)
def test_na_values_work_everywhere_and_are_remembered(kind):
    data = UNDECLARED[kind]()
    pca = assert_read_as(streampca.open(data, na_values=[-9999, 0.5]), GAPS)
    expected = centred(mean_filled(GAPS)) @ pca.components_.T
    np.testing.assert_allclose(np.asarray(pca.transform(data)), expected, atol=1e-4)
    frame = pd.DataFrame(STORED, columns=getattr(pca, "feature_names_in_", None))
    np.testing.assert_allclose(pca.transform(frame), expected, atol=1e-9)


def test_na_values_name_stored_values_and_come_before_preprocess():
    path = netcdf(STORED, "i2", scale_factor=0.5)
    half = float(CLEAN[0, 0] / 2)
    assert half not in CLEAN
    data = streampca.open(path, na_values=[-9999, half], preprocess="log1p")
    assert_read_as(data, np.log1p(GAPS / 2))
    assert_read_as(streampca.open(xr.open_dataset(path), na_values=-9999), GAPS / 2)


@pytest.mark.parametrize("solver", ["gram", "iterative"])
def test_markers_are_gaps_for_every_solver(solver):
    data = streampca.open(STORED, na_values=-9999)
    assert_right(PCA(2, missing="mean", solver=solver).fit(data), mean_filled(GAPS), atol=1e-5)
    assert STORED[7, 3] == -9999


def test_zero_cannot_mark_gaps_in_a_sparse_matrix():
    with pytest.raises(StreamPCAError, match="na_values.*sparse"):
        PCA(2).fit(streampca.open(sparse.csr_array(STORED), na_values=0))


@pytest.mark.parametrize("format", NETCDF_FORMATS)
def test_a_record_variable_shorter_than_time(format):
    with netCDF4.Dataset(netcdf(CLEAN, "f8", format), "a") as file:
        file["time"][50:53] = [50, 51, 52]
    pca = PCA(3, missing="drop").fit("x.nc")
    assert_right(pca, CLEAN)
    assert np.isnan(pca.transform("x.nc")[:, 0].values).tolist() == [False] * 50 + [True] * 3


def test_computed_values_are_not_cut_to_the_range_of_their_file():
    path = netcdf(CLEAN, "f8", valid_range=[0.0, 350.0])
    shift = np.median(CLEAN)
    for chunks in (None, {}):
        with xr.open_dataarray(path, chunks=chunks) as field:
            assert_right(PCA(3).fit(field - shift), CLEAN - shift)
            moved = field.copy()
            moved -= 1000
            assert_right(PCA(3).fit(moved), CLEAN - 1000)
    changed = xr.load_dataset(path).v.copy(data=CLEAN - shift)
    with pytest.raises(StreamPCAError, match=r"outside its valid_range.*na_values=\[\]"):
        PCA(3, missing="mean").fit(changed)
    assert_right(PCA(3).fit(streampca.open(changed, na_values=[])), CLEAN - shift)
    assert_read_as(xr.load_dataset(netcdf(STORED, "f8", valid_range=[0.0, 350.0])), GAPS)


@pytest.mark.parametrize("spelling", ["true", "True"])
def test_the_valid_range_of_unsigned_bytes(spelling):
    values = (CLEAN - 70).astype("u1")
    values[7, 3] = 253
    attributes = {"_Unsigned": spelling, "valid_range": np.int8([0, -6])}
    path = netcdf(values.view("i1"), "i1", "NETCDF3_CLASSIC", **attributes)
    for data in (path, xr.open_dataset(path)):
        assert_read_as(data, GAPS - 70)


def test_a_whole_scale_that_xarray_has_applied():
    path = netcdf(CLEAN, "i2", scale_factor=np.int16(2))
    assert_right(PCA(3).fit(xr.open_dataset(path)), CLEAN * 2)


def test_markers_behind_dask_are_applied_or_refused():
    lazy = da.from_zarr(save_zarr("x.zarr", STORED.astype("i2"), fill_value=-9999))
    assert_read_as(lazy[:40].rechunk(7).astype("f8"), GAPS[:40])
    assert_read_as(da.where(lazy == -9999, np.nan, lazy) * 2, GAPS * 2)
    with pytest.raises(StreamPCAError, match=r"a stored -9999 marks a gap.*na_values=\[\]"):
        PCA(3).fit(lazy * 2)
    assert_right(PCA(3).fit(streampca.open(lazy * 2.0, na_values=[])), STORED * 2)


def test_the_refusal_of_a_gap_names_its_marker():
    with pytest.raises(StreamPCAError, match=r"row 7 .*a stored -9999 is a gap.*na_values=\[\]"):
        PCA(3).fit(save_zarr("x.zarr", STORED, fill_value=-9999))

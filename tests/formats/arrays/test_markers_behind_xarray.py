"""Lazy arithmetic in xarray is refused if it takes a marker of gaps for a number."""

import numpy as np
import pytest
import xarray as xr

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated, mean_filled, with_gaps

GAPS = with_gaps(correlated(60, 3))
STORED = np.nan_to_num(GAPS, nan=-9999)


def opened(name, values, attributes, encoding, **options):
    dataset = xr.Dataset({"v": (("time", "x"), values, attributes)})
    write = dataset.to_zarr if name.endswith(".zarr") else dataset.to_netcdf
    write(name, encoding={"v": encoding}, **options)
    return xr.open_dataset(name, chunks={}).v


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("name", "attributes", "encoding"),
    [
        ("x.zarr", {"nodata": -9999}, {}),
        ("x.nc", {"nodata": -9999}, {}),
        ("x.zarr", {}, {"fill_value": -9999, "_FillValue": None}),
    ],
)
def test_a_marker_that_xarray_leaves_must_be_masked_first(name, attributes, encoding):
    field, pca = opened(name, STORED, attributes, encoding), PCA(missing="mean")
    with pytest.raises(StreamPCAError, match="a stored -9999 marks a gap"):
        pca.fit(field - field.mean("time"))
    assert_right(pca.fit(field.where(field != -9999) * 2), mean_filled(GAPS * 2))
    assert_right(pca.fit(streampca.open(field * 2, na_values=[])), STORED * 2)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("name", "options"), [("x.nc", {}), ("x.zarr", {}), ("x.zarr", {"zarr_format": 2})]
)
@pytest.mark.parametrize("marker", [-9999.0, np.nan])
def test_a_marker_that_xarray_decodes_is_no_obstacle(name, options, marker):
    field = opened(name, GAPS, {"nodata": marker}, {"_FillValue": marker}, **options)
    assert_right(PCA(missing="mean").fit(field * 2), mean_filled(GAPS * 2))

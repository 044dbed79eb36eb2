"""Which dimensions of a labelled array are rows, and what may be stacked with what."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
X = correlated(12, 20)
TIMES = xr.date_range("2020", periods=12, freq="MS")
LATITUDES = np.array([-60.0, 0, 30, 75])
FIELD = xr.DataArray(
    X.reshape(12, 4, 5), {"time": TIMES, "lat": LATITUDES, "lon": np.arange(5.0)}, name="v"
)
LAST = FIELD.transpose(..., "time")
TIME_LAST = {
    "name": LAST.drop_vars("time"),
    "dtype": LAST.rename(time="when"),
    "calendar": LAST.assign_coords(
        time=xr.date_range("2020", periods=12, calendar="360_day")
    ).rename(time="when"),
    "axis": LAST.rename(time="k").assign_coords(k=("k", np.arange(12), {"axis": "T"})),
    "auxiliary": LAST.drop_vars("time").rename(time="step").assign_coords(time=("step", TIMES)),
}


@pytest.mark.parametrize("kind", TIME_LAST)
def test_time_is_the_rows_wherever_it_lies(kind):
    field = TIME_LAST[kind]
    field.to_netcdf("x.nc"), field.to_netcdf("y.nc", engine="scipy"), field.to_zarr("x.zarr")
    for data in (field, "x.nc", "y.nc", "x.zarr"):
        assert_right(PCA(3).fit(data), X)


@pytest.mark.parametrize("form", ["netcdf4", "scipy", "zarr", "memory", "dask", "lazy"])
def test_a_scalar_time_makes_one_row(form):
    data = [FIELD[month] for month in range(12)]
    for month, field in enumerate(data):
        if form == "zarr":
            field.to_zarr(f"{month}.zarr")
            data[month] = f"{month}.zarr"
        elif form == "dask":
            data[month] = field.chunk()
        elif form != "memory":
            field.to_netcdf(f"{month}.nc", engine="scipy" if form == "lazy" else form)
            data[month] = xr.open_dataarray(f"{month}.nc") if form == "lazy" else f"{month}.nc"
    pca = PCA(3).fit(data)
    assert_right(pca, X)
    scores = pca.transform(data)
    np.testing.assert_array_equal(scores.time, TIMES)
    np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=1e-12)
    np.testing.assert_allclose(pca.transform(FIELD), scores, atol=1e-12)


def test_pixels_are_the_rows_of_an_image_and_the_summary_says_so(cli):
    FIELD.drop_vars("time").rename(time="band").to_netcdf("x.nc")
    assert "lat × lon" in cli("fit", "x.nc", "-k", 3, "-o", "m.npz").output
    assert_right(streampca.load("m.npz"), X.T)


def test_sample_dims_overrule_the_default():
    field = FIELD[3]
    pca = PCA(2).fit(streampca.open(field, sample_dims="lat"))
    assert_right(pca, field.values)
    assert pca.transform(field).dims == ("lat", "component")


def test_other_quantities_are_not_stacked():
    with pytest.raises(StreamPCAError, match='"u".*"v"'):
        PCA(2).fit([FIELD, FIELD.rename("u")])
    for name, units in {"a": "K", "b": "kelvin", "c": "degC"}.items():
        FIELD.assign_attrs(units=units).to_netcdf(f"{name}.nc")
    assert_right(PCA(2).fit(["a.nc", "b.nc"]), np.r_[X, X])
    with pytest.raises(StreamPCAError, match='"degC".*"K"'):
        PCA(2).fit(["a.nc", "c.nc"])


def test_names_that_dask_makes_up_do_not_count():
    halves = [xr.DataArray(half.chunk().data) for half in (FIELD[:6], FIELD[6:])]
    assert_right(PCA(2).fit(halves), X)


def test_area_weights_by_units_and_weights_that_span_time():
    weights = np.sqrt(np.cos(np.radians(LATITUDES)))
    weighted = X * weights.repeat(5)
    field = FIELD.rename(lat="y").assign_coords(y=("y", LATITUDES, {"units": "degrees_north"}))
    field.to_netcdf("x.nc")
    assert_right(PCA(2).fit(streampca.open("x.nc", feature_weights="coslat")), weighted)
    spanning = xr.ones_like(FIELD) * xr.DataArray(weights, {"lat": LATITUDES})
    assert_right(PCA(2).fit(streampca.open(FIELD, feature_weights=spanning)), weighted)
    with pytest.raises(StreamPCAError, match='varies along "time"'):
        PCA(2).fit(streampca.open(FIELD, feature_weights=abs(FIELD)))


@pytest.mark.parametrize(
    "weights", [[True, False, True], np.ones((5, 4)), xr.DataArray(np.ones(7), dims="lat")]
)
def test_weights_of_another_shape_are_refused(weights):
    with pytest.raises(StreamPCAError, match="feature_weights"):
        PCA(2).fit(streampca.open(FIELD, exclude=[0], feature_weights=weights))


@pytest.mark.parametrize("time_dims", [(), ("time",)])
def test_a_time_that_the_variable_does_not_name(time_dims):
    paths = [f"{month}.nc" for month in range(12)]
    for month, path in enumerate(paths):
        with netCDF4.Dataset(path, "w") as file:
            for dim, size in {"time": 1, "lat": 4, "lon": 5}.items():
                file.createDimension(dim if time_dims or dim != "time" else "unused", size)
            file.createVariable("time", "f8", time_dims)[...] = month
            file.createVariable("v", "f8", ("lat", "lon"))[:] = FIELD[month].values
    for data in (paths, map(xr.load_dataset, paths)):
        assert_right(PCA(3).fit(data), X)


def test_a_dimension_that_comes_twice():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("n", 12)
        file.createVariable("v", "f8", ("n", "n"))[:] = X[:, :12]
    assert_right(PCA(3).fit("x.nc"), X[:, :12])


def test_a_date_that_is_not_the_time_of_the_values_leaves_the_rows_alone():
    years = FIELD.drop_vars("time").rename(time="year").assign_coords(reftime=TIMES[0])
    years.to_netcdf("x.nc")
    for data in (years, "x.nc"):
        assert_right(PCA(3).fit(data), X)
    assert_right(PCA(3).fit(list(FIELD.rename(time="date"))), X)

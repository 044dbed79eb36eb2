"""Coordinates along the rows choose, weigh and label them, and results keep their attributes."""

import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import xarray as xr

import streampca
from streampca import PCA, StreamPCAError
from tests.grids import CRS, climate, flat
from tests.reference import assert_right, assert_same, correlated

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
SLP = climate().slp
IMAGE = xr.DataArray(
    correlated(12 * 10, 4).reshape(12, 10, 4),
    {"y": 100 - 10.0 * np.arange(12), "x": 10.0 * np.arange(10)},
    ("y", "x", "band"),
).rio.write_crs(CRS)
IMAGE = IMAGE.rio.write_transform()


def test_times_and_other_coordinates_choose_rows_in_many_files(cli):
    for year, some in SLP.groupby("time.year"):
        some.to_netcdf(f"{year}.nc")
    where = ["--where", "time>=2001-02-01", "--where", "month in 12,1,2"]
    winters = SLP.sel(time=(SLP.time >= np.datetime64("2001-02-01")) & SLP.month.isin([12, 1, 2]))
    cli("fit", "2*.nc", *where, "-k", "2", "-o", "m.npz")
    pca = streampca.load("m.npz")
    assert_right(pca, flat(winters))
    cli("transform", "m.npz", "2*.nc", *where, "-o", "s.parquet")
    cli("transform", "m.npz", "2*.nc", *where, "-o", "s.nc")
    table = pd.read_parquet("s.parquet")
    assert list(table) == ["time", "month", "pc1", "pc2"]
    np.testing.assert_array_equal(table.time, winters.time)
    xr.testing.assert_allclose(xr.load_dataset("s.nc").scores, pca.transform(winters))


def test_dates_of_other_calendars_in_files_with_a_scalar_time(cli):
    times = xr.date_range("2000-02-26", periods=8, calendar="360_day", use_cftime=True)
    days = SLP[:8].drop_vars("month").assign_coords(time=times)
    for number, day in enumerate(days):
        day.to_netcdf(f"day{number}.nc")
    cli("fit", "day*.nc", "-k", "2", "-o", "m.npz")
    for name in ("s.csv", "s.nc"):
        cli("transform", "m.npz", "day*.nc", "--where", "time>=2000-02-30", "-o", name)
    assert list(pd.read_csv("s.csv").time.str[:10][:2]) == ["2000-02-30", "2000-03-01"]
    xr.testing.assert_equal(xr.load_dataset("s.nc").time, days.time[4:])


def test_a_coordinate_weighs_the_rows():
    weighed = PCA(2).fit(streampca.open(SLP, weights="month"))
    assert_same(weighed, PCA(2).fit(np.repeat(flat(SLP), SLP.month, axis=0)))


def test_an_unknown_name_lists_the_coordinates():
    with pytest.raises(StreamPCAError, match="The names are: time, month"):
        PCA(2).fit(streampca.open(SLP, where=[("lat", ">", 0)]))


@pytest.mark.parametrize("data", [IMAGE, IMAGE.chunk(y=5)])
def test_rows_that_form_a_box_keep_their_dimensions(data):
    pca = PCA(2).fit(IMAGE)
    scores = pca.transform(streampca.open(data, where=[("y", "<=", 50), ("x", ">", 25)]))
    expected = pca.transform(IMAGE).sel(y=slice(50, None), x=slice(25, None))
    xr.testing.assert_allclose(scores, expected)
    assert scores.rio.crs == CRS
    assert scores.rio.transform() == IMAGE[5:, 3:].rio.transform(recalc=True)


@pytest.mark.parametrize("data", [IMAGE, IMAGE.chunk(y=5)])
def test_a_mask_leaves_holes_in_a_regular_grid(data):
    mask = (IMAGE[..., 0] > IMAGE[..., 0].median()) & (IMAGE.y != 50) & (IMAGE.x > 0)
    pca, given = PCA(2).fit(IMAGE), streampca.open(data, where=mask.values.ravel())
    expected = pca.transform(IMAGE).where(mask).isel(x=slice(1, None))
    xr.testing.assert_allclose(pca.transform(given), expected)
    for name in ("s.zarr", "s.nc"):
        pca.write_scores(given, name)
        xr.testing.assert_allclose(xr.load_dataset(name).scores, expected)
    pca.write_scores(given, "s.parquet")
    rows = expected.stack(row=("y", "x")).dropna("row")
    np.testing.assert_allclose(pd.read_parquet("s.parquet"), np.c_[rows.y, rows.x, rows.T])


def test_a_mask_and_the_labels_of_its_rows_agree_with_numpy():
    from streampca.data.labels import ChosenRows
    from streampca.data.options import Input
    from streampca.formats.opening import open_source

    first, second = np.arange(120) % 3 > 0, np.arange(80) % 7 > 1
    labels = open_source(Input(IMAGE)).labels
    labels = labels.only(ChosenRows.of([first])).only(ChosenRows.of([second]))
    xs = np.tile(IMAGE.x, 12)[first][second]
    np.testing.assert_array_equal(labels.recipe(["x"], 5, 41)()["x"], xs[5:41])


def test_a_coordinate_for_each_pixel_stays_in_its_file():
    shape = (1100, 1000)
    lat = np.add.outer(np.linspace(0, 10, shape[0]), np.linspace(0, 1, shape[1]))
    values = np.random.default_rng(0).integers(0, 99, (*shape, 2), np.uint8)
    swath = xr.DataArray(values, {"lat": (("y", "x"), lat)}, ("y", "x", "band"), name="counts")
    swath.to_netcdf("swath.nc")
    given = streampca.open("swath.nc", where=[("lat", ">", 10.5)])
    pca = PCA(1).fit(given)
    assert_right(pca, values[lat > 10.5])
    assert "LazilyIndexedArray" in repr(pca.transform("swath.nc").lat.variable._data)
    expected = swath.where(swath.lat > 10.5, drop=True)
    for name in ("s.zarr", "s.nc"):
        pca.write_scores(given, name)
        scores = xr.load_dataset(name).scores
        np.testing.assert_array_equal(scores.lat, expected.lat)
        np.testing.assert_array_equal(scores[..., 0].isnull(), expected[..., 0].isnull())


def test_attributes_scalars_and_the_grid_mapping_go_where_they_hold():
    field = SLP.assign_coords(level=xr.Variable((), 500, {"units": "hPa"})).rio.write_crs(4326)
    field.time.attrs["long_name"] = "start of the month"
    field.to_netcdf("x.nc")
    for data in (field, "x.nc", xr.load_dataset("x.nc")):
        PCA(2).fit(data).save("m.npz")
        pca = streampca.load("m.npz")
        maps, scores = pca.component_maps(), pca.transform(data)
        assert (maps.rio.crs, maps.lat.attrs, maps.level.item()) == (4326, SLP.lat.attrs, 500)
        assert set(scores.coords) == {"time", "month", "level", "component"}
        assert scores.time.attrs == field.time.attrs
        rebuilt = pca.inverse_transform(scores)
        assert (rebuilt.name, rebuilt.units, rebuilt.rio.crs) == ("slp", "Pa", 4326)
    assert PCA(2).fit(IMAGE).component_maps().rio.crs is None


def test_a_scalar_that_differs_among_files_labels_their_rows():
    for member in (1, 2):
        SLP.assign_coords(member=member).to_netcdf(f"{member}.nc")
    pca = PCA(2).fit("*.nc")
    assert "member" not in pca.component_maps().coords
    np.testing.assert_array_equal(pca.transform("*.nc").member, np.repeat([1, 2], 48))


@pytest.mark.filterwarnings("ignore:Unable to decode time")
def test_a_run_whose_later_files_lie_past_the_dates_of_numpy(cli):
    times = xr.date_range("2260", periods=48, freq="MS", use_cftime=True)
    run = SLP.drop_vars("month").assign_coords(time=times)
    run[:24].assign_coords(version=("time", [1] * 24)).to_netcdf("a.nc")
    run[24:].to_netcdf("b.nc")
    cli("fit", "?.nc", "-k", "2", "-o", "m.npz")
    for name in ("out.csv", "out.nc"):
        cli("transform", "m.npz", "?.nc", "--where", "time>=2261-01-01", "-o", name)
    assert list(pd.read_csv("out.csv").time) == list(map(str, times[12:]))
    xr.testing.assert_equal(xr.load_dataset("out.nc").time, run.time[12:])


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (pd.interval_range(0, 2), ["(0, 1]", "(1, 2]"]),
        (pd.CategoricalIndex(["=a", "b"]), ["=a", "b"]),
        (np.array([b"a", b"bc"]), ["a", "bc"]),
        (pd.to_timedelta([1, 2], "h"), pd.to_timedelta([1, 2], "h")),
        (
            pd.date_range("2000-01-01T01", periods=2, tz="Europe/Oslo"),
            pd.date_range("2000-01-01", periods=2),
        ),
    ],
)
def test_labels_of_any_type_are_written(labels, written):
    data = xr.DataArray(correlated(2, 3), {"row": labels}, ("row", "z"))
    pca = PCA(1).fit(data)
    for name in ("s.nc", "s.zarr", "s.parquet"):
        pca.write_scores(data, name)
        back = pd.read_parquet(name) if name == "s.parquet" else xr.load_dataset(name)
        np.testing.assert_array_equal(back["row"], written)


def in_calendar(calendar, start="2000-02-27"):
    """Return four days of pressure, as a climate model with this calendar has them."""
    times = xr.date_range(start, periods=4, calendar=calendar, use_cftime=True)
    return SLP[:4].drop_vars("month").assign_coords(time=times)


def test_a_file_without_rows_leaves_the_dates_of_the_others_as_they_are():
    field = in_calendar("noleap")
    encoding = {"time": {"units": "days since 1850-01-01"}}
    field.to_netcdf("a.nc", encoding=encoding)
    with xr.open_dataset("a.nc", decode_times=False) as stored:
        stored.isel(time=slice(0)).drop_encoding().to_netcdf("b.nc", unlimited_dims=["time"])
    scores = PCA(2).fit("*.nc").transform("*.nc")
    assert scores.time.equals(field.time)


@pytest.mark.parametrize("other", ["360_day", "standard"])
def test_dates_of_several_calendars_are_kept_as_text(other):
    fields = [in_calendar("noleap"), in_calendar(other)]
    for name, field in zip(("a.nc", "b.nc"), fields, strict=True):
        field.to_netcdf(name)
    PCA(2).fit("?.nc").write_scores("?.nc", "scores.nc")
    expected = [str(time) for field in fields for time in field.time.values]
    assert xr.load_dataset("scores.nc").time.values.tolist() == expected


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_dates_run_on_past_the_last_that_numpy_has():
    fields = [in_calendar("standard"), in_calendar("standard", "2300-01-01")]
    for name, field in zip(("a.nc", "b.nc"), fields, strict=True):
        field.to_netcdf(name)
    assert PCA(2).fit("?.nc").transform("?.nc").time.equals(xr.concat(fields, "time").time)


def test_only_results_in_the_units_of_the_data_have_them():
    pca = PCA(2, standardize=True).fit(streampca.open(climate(), key=["sst", "slp"]))
    assert [each.attrs for each in pca.loadings("regression").values()] == [
        {"units": "K"},
        {"units": "Pa"},
    ]
    assert pca.loadings("correlation").sst.attrs == {}
    normalised = PCA(2).fit(streampca.open(SLP, preprocess="l2"))
    assert normalised.loadings("regression").attrs == {}
    scores = normalised.transform(SLP)
    normalised.write_inverse(scores, "rebuilt.nc")
    assert normalised.inverse_transform(scores).attrs == {}
    assert xr.load_dataset("rebuilt.nc").slp.attrs == {}
    assert PCA(2).fit(SLP).outlier_scores(SLP).contributions("q").attrs == {}

import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray as xr

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
LATITUDES = np.linspace(-60, 90, 6)
VALUES = np.round(correlated(40, 48) * 1024).reshape(40, 6, 8) / 1024
VALUES[:, 1:3, 2:5] = np.nan
FIELD = xr.DataArray(
    VALUES,
    {"time": xr.date_range("2020", periods=40), "lat": LATITUDES, "lon": np.arange(8) * 45.0},
    name="sst",
)
X = np.nan_to_num(VALUES.reshape(40, -1))
PACKED = {
    "sst": {"dtype": "int16", "scale_factor": 2.0**-10, "add_offset": 5.0, "_FillValue": -32768}
}


def saved(path, field=FIELD, **options):
    method = field.to_zarr if path.endswith(".zarr") else field.to_netcdf
    method(path, **options)
    return path


SOURCES = {
    "DataArray": lambda: FIELD,
    "Dataset": lambda: FIELD.to_dataset(),
    "dask": lambda: FIELD.chunk(time=7, lon=3),
    "opened lazily": lambda: xr.open_dataset(saved("x.nc", engine="h5netcdf")),
    "NetCDF-3": lambda: saved(
        "x.nc", engine="scipy", encoding={"sst": {"missing_value": 1e20, "_FillValue": None}}
    ),
    "NetCDF-4, packed": lambda: saved("x.nc", engine="h5netcdf", encoding=PACKED),
    "Zarr 2, packed": lambda: saved("x.zarr", zarr_format=2, encoding=PACKED),
    "Zarr 3, packed": lambda: saved("x.zarr", encoding=PACKED),
    "inside Zarr": lambda: saved("x.zarr", zarr_format=2, encoding=PACKED) + "/sst",
    "time last": lambda: streampca.open(
        saved("x.zarr", FIELD.transpose(..., "time")), sample_dims="time"
    ),
    "files, one flipped": lambda: [
        saved("a.nc", FIELD[:15], engine="h5netcdf"),
        saved("b.nc", FIELD[15:, ::-1].transpose("time", "lon", "lat"), engine="scipy"),
    ],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_grid_gives_the_same_labelled_results(kind):
    data = SOURCES[kind]()
    PCA(4).fit(data).save("m.npz")
    pca = streampca.load("m.npz")
    assert_right(pca, X)
    scores = pca.transform(data)
    assert scores.dims == ("time", "component")
    np.testing.assert_array_equal(scores.time, FIELD.time)
    np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=1e-12)
    maps = pca.component_maps()
    xr.testing.assert_equal(
        maps[0].isnull().drop_vars("component"), FIELD[0].isnull().drop_vars("time")
    )
    xr.testing.assert_allclose(
        pca.inverse_transform(scores),
        (scores * maps).sum("component", skipna=False) + FIELD.mean("time"),
    )


def test_area_weights_and_a_pole():
    pca = PCA(3).fit(streampca.open(FIELD, feature_weights="coslat"))
    weights = np.sqrt(np.cos(np.radians(LATITUDES)).round(15))
    weighted = X * weights.repeat(8)
    assert_right(pca, weighted)
    np.testing.assert_allclose(
        pca.transform(FIELD), centred(weighted) @ pca.components_.T, atol=1e-12
    )
    assert np.isfinite(pca.inverse_transform(pca.transform(FIELD))[:, -1]).all()
    for given in (xr.DataArray(weights, {"lat": LATITUDES})[::-1], weights[:, None]):
        assert_right(PCA(3).fit(streampca.open(FIELD, feature_weights=given)), weighted)


def test_area_weights_from_latitudes_in_radians():
    latitudes = ("lat", np.radians(LATITUDES), {"units": "radians"})
    stored = saved("x.nc", FIELD.assign_coords(lat=latitudes))
    weighted = X * np.sqrt(np.cos(np.radians(LATITUDES)).round(15)).repeat(8)
    assert_right(PCA(3).fit(streampca.open(stored, feature_weights="coslat")), weighted)


def test_files_of_different_variables_are_not_added_up():
    files = [saved("a.nc", FIELD[:15]), saved("b.nc", FIELD[15:].rename("rain"))]
    streampca.update("state", "a*.nc", PCA(3))
    for attempt in (
        lambda: PCA(3).fit(files),
        lambda: PCA(3).fit(iter(files)),
        lambda: PCA(3).partial_fit(files[0]).partial_fit(files[1]),
        lambda: streampca.Moments.of(files[0]) + streampca.Moments.of(files[1]),
        lambda: streampca.update("state", "*.nc", PCA(3)),
    ):
        with pytest.raises(StreamPCAError, match='variable "rain", but .* "sst"'):
            attempt()
    assert_right(PCA(3).fit([xr.open_dataarray(file).rename("sst") for file in files]), X)
    assert PCA(3).fit(files[0]).transform(files[1]).shape == (25, 3)


def test_pixels_as_rows():
    image = FIELD.rename(time="band").assign_coords(band=[f"b{at}" for at in range(40)])
    pca = PCA(2, missing="drop").fit(streampca.open(image, sample_dims=["lat", "lon"]))
    pixels = VALUES.reshape(40, -1).T
    assert_right(pca, pixels[~np.isnan(pixels[:, 0])])
    scores = pca.transform(image[::-1].chunk(lat=2))
    assert scores.dims == ("lat", "lon", "component")
    np.testing.assert_allclose(
        scores.values.reshape(48, 2), (pixels - pca.mean_) @ pca.components_.T
    )
    by_axis = PCA(2, missing="drop").fit(streampca.open(VALUES, sample_dims=[1, 2]))
    np.testing.assert_allclose(by_axis.components_, pca.components_)


def test_new_data_is_aligned_or_refused():
    pca = PCA(3).fit(FIELD)
    turned = FIELD[:, ::-1].roll(lon=3, roll_coords=True).transpose("lon", "time", "lat")
    xr.testing.assert_allclose(pca.transform(turned), pca.transform(FIELD))
    for other in (
        FIELD.assign_coords(lon=FIELD.lon - 180),
        FIELD[:, 1:],
        FIELD.rename(lat="y"),
        FIELD.assign_coords(y=FIELD.lat).drop_vars("lat"),
    ):
        with pytest.raises(StreamPCAError, match="same grid"):
            pca.transform(other)


@pytest.mark.parametrize(
    "options",
    [{"exclude": [0, 9], "feature_weights": "coslat"}, {"preprocess": lambda b: b[:, :9]}],
)
def test_chosen_or_prepared_cells_are_aligned_too(options):
    files = [saved("a.nc", FIELD[:15]), saved("b.nc", FIELD[15:, ::-1])]
    expected = PCA(3).fit(streampca.open(FIELD, **options))
    PCA(3).fit(streampca.open(files, **options)).save("m.npz")
    flipped = streampca.open(FIELD[:, ::-1], preprocess=options.get("preprocess"))
    xr.testing.assert_allclose(
        streampca.load("m.npz").transform(flipped), expected.transform(FIELD)
    )


def test_stacked_dimensions():
    assert_right(PCA(3).fit(FIELD.stack(cell=("lat", "lon"))), X)


def test_a_cell_that_is_sometimes_land_is_named():
    field = FIELD.copy()
    field[9, 1, 2] = 1.0
    with pytest.raises(
        StreamPCAError, match=r"row 0: column 10 \(lat=-30.0, lon=90.0\) is missing"
    ):
        PCA(2).fit(field)


def test_several_variables_bounds_and_times_that_do_not_decode(cli):
    dataset = FIELD.assign_coords(time=np.arange(40)).to_dataset()
    dataset.time.attrs.update(units="months since the flood", bounds="time_bnds")
    dataset["time_bnds"] = (("time", "two"), np.zeros((40, 2)))
    cli("fit", saved("x.nc", dataset, engine="h5netcdf"), "-k", 2, "-o", "m.npz")
    saved("y.nc", dataset.assign(ice=dataset.sst), engine="scipy")
    assert "several arrays: ice, sst" in cli("fit", "y.nc", "-o", "n.npz", code=2).stderr


def test_plain_hdf5_by_path_and_by_handle():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("deep/x", data=X.astype(">f8"), chunks=(7, 10), compression="gzip")
        assert_right(PCA(3).fit(file["deep/x"]), X)
    assert_right(PCA(3).fit("x.h5"), X)


def test_a_missing_extra_gives_the_install_command():
    hide = (
        "import sys; sys.modules['xarray'] = None; from streampca.cli.commands import main; main()"
    )
    words = [sys.executable, "-c", hide, "fit", saved("x.zarr", encoding=PACKED), "-o", "m.npz"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2
    assert 'pip install ".[grids]"' in done.stderr


def test_a_latitude_in_radians_is_known_by_its_standard_name():
    attrs = {"standard_name": "latitude", "units": "radian"}
    field = FIELD.rename(lat="y").assign_coords(y=("y", np.radians(LATITUDES), attrs))
    opened = (streampca.open(each, feature_weights="coslat") for each in (field, FIELD))
    found, expected = (PCA(3).fit(each) for each in opened)
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_files_that_overlap_in_time_get_a_warning(calendar, caplog):
    field = FIELD.assign_coords(time=xr.date_range("2020", periods=40, calendar=calendar))
    first, second = field[:25], field[19:]
    PCA(3).fit([saved("a.nc", first), saved("b.nc", field[25:])])
    PCA(3).fit(
        [saved("c.nc", first.assign_coords(run=1)), saved("d.nc", second.assign_coords(run=2))]
    )
    assert "more than one file" not in caplog.text
    PCA(3).fit(["a.nc", saved("e.nc", second)])
    assert "6 times are in more than one file" in caplog.text


def test_scoring_another_level_gets_a_warning(caplog):
    def at(level, member):
        return FIELD.assign_coords(level=((), level, {"units": "hPa"}), member=member)

    PCA(3).fit(at(500, 1)).save("m.npz")
    streampca.load("m.npz").transform(at(500.0, 2))
    assert not caplog.text
    streampca.load("m.npz").transform(at(850, 1))
    assert "level=850 hPa" in caplog.text

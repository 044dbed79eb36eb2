import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import streampca
from streampca import PCA, plot

RNG = np.random.default_rng(0)
# Latitudes fall, longitudes cross the date line, and the two are stored the other way round.
FIELD = xr.DataArray(
    RNG.normal(size=(30, 4, 3)),
    {
        "time": pd.date_range("2000-01-01", periods=30),
        "lon": ("lon", [160.0, 170, -180, -170], {"units": "degrees_east"}),
        "lat": ("lat", [20.0, 10, 0], {"units": "degrees_north"}),
    },
    attrs={"units": r"$\K"},
)
FIELD[:, 0, 0] = np.nan


def axes():
    return Figure(layout="constrained").subplots()


def test_a_grid_is_a_map_with_north_up_and_land_blank():
    pca = PCA(2).fit(FIELD)
    ax = plot.loadings(pca, 2, kind="regression", ax=axes())
    ax.figure.draw_without_rendering()
    (mesh,) = ax.collections
    scores = pca.transform(FIELD)[:, 1]
    expected = (xr.cov(FIELD, scores, "time") / scores.std(ddof=1)).sortby("lat").T
    np.testing.assert_allclose(mesh.get_array().filled(np.nan), expected)
    assert (ax.get_xlim(), ax.get_ylim()) == ((155, 195), (-5, 25))
    assert mesh.norm.vmax == -mesh.norm.vmin == pytest.approx(float(abs(expected).max()))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon (°E)", "lat (°N)")
    assert mesh.colorbar.ax.get_ylabel() == r"regression ($\K)"


def test_each_variable_has_a_panel():
    both = xr.Dataset({"sst": FIELD, "zonal": FIELD.mean("lon")})
    pca = PCA(2).fit(streampca.open(both, key=["sst", "zonal"]))
    first, second = plot.loadings(pca, ax=axes()).figure.axes
    assert [ax.get_title("left").split(" · ")[1] for ax in (first, second)] == ["sst", "zonal"]
    np.testing.assert_array_equal(second.lines[0].get_ydata(), pca.components_[0, :-4:-1])


def test_variables_are_matched_by_name_and_each_by_its_coordinates():
    both = xr.Dataset({"sst": FIELD, "zonal": FIELD.mean("lon")})
    pca = PCA(2).fit(streampca.open(both, key=["sst", "zonal"]))
    turned = streampca.open(both.sortby("lat"), key=["zonal", "sst"])
    np.testing.assert_allclose(pca.transform(turned), pca.transform(both), atol=1e-12)
    with pytest.raises(streampca.StreamPCAError, match="holds the variables sst, zonal"):
        pca.transform(streampca.open(both, key="sst"))


def test_wavelengths_make_a_line():
    values, wavelengths = RNG.normal(size=(20, 15)), np.arange(400, 700, 20)
    labelled = xr.DataArray(values, {"wavelength": wavelengths}, ("sample", "wavelength"))
    for X in (labelled, pd.DataFrame(values, columns=wavelengths.astype(str))):
        pca = PCA(2).fit(X)
        line = plot.loadings(pca, ax=axes()).lines[0].get_xydata()
        np.testing.assert_array_equal(line.T, [wavelengths, pca.components_[0]])


def test_scores_along_time_make_a_series():
    pca = PCA(2).fit(FIELD)
    line = plot.scores(pca, FIELD, 2, ax=axes()).lines[0]
    np.testing.assert_array_equal(line.get_xdata(), FIELD["time"])
    np.testing.assert_allclose(line.get_ydata(), pca.transform(FIELD)[:, 1])


@pytest.mark.parametrize(("width", "merged"), [(40, 1), (1024, 2)])
def test_a_rasters_scores_make_an_image_of_all_its_pixels(width, merged):
    coords = {"band": [1, 2, 3], "y": 4e6 - 30 * np.arange(20), "x": np.arange(width) + 0.5}
    raster = xr.DataArray(RNG.normal(size=(3, 20, width)), coords)
    raster[:, :5, :8] = np.nan
    pca = PCA(2, missing="drop").fit(raster)
    ax = plot.scores(pca, raster.chunk(y=6), 1, max_points=10, ax=axes())
    expected = pca.transform(raster)[..., 0].coarsen(x=merged).mean().sortby("y")
    np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), expected, atol=1e-12)
    assert not ax.yaxis_inverted()

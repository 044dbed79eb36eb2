"""Rasters through rioxarray, other engines of xarray, and OME-Zarr."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import s3fs
import tifffile
import xarray as xr
import zarr
from matplotlib.figure import Figure

import streampca
from streampca import PCA, StreamPCAError, plot
from streampca.data.source import WHOLE
from streampca.formats.opening import open_source
from tests.grids import CRS, TRANSFORM, write_scene
from tests.reference import assert_right, assert_same, correlated

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(zarr|Zarr|Consolidated|differ across bands|matmul)"
)
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def pixels_of(path):
    """Return a row for each pixel, as rioxarray decodes them."""
    with rioxarray.open_rasterio(path, mask_and_scale=True) as scene:
        return scene.values.reshape(len(scene), -1).T.astype(np.float64)


def complete(pixels):
    return pixels[~np.isnan(pixels).any(axis=1)]


@pytest.mark.parametrize("layout", [{}, TILED | {"compress": "deflate", "interleave": "band"}])
def test_the_raster_recipe_agrees_with_rioxarray_and_numpy(cli, layout):
    write_scene("scene.tif", **layout)
    cli("fit", "scene.tif", "--missing", "drop", "-k", "5", "-o", "bands.npz")
    cli("transform", "bands.npz", "scene.tif", "-o", "cube.zarr")

    pixels = pixels_of("scene.tif")
    mean = complete(pixels).mean(axis=0)
    axes = np.linalg.svd(complete(pixels) - mean, full_matrices=False)[2][:5]
    expected = (pixels - mean) @ axes.T
    for options in ({}, {"decode_coords": "all"}):
        cube = xr.open_zarr("cube.zarr", **options).scores
        assert (cube.rio.crs, cube.rio.transform()) == (CRS, TRANSFORM)
    assert cube.dims == ("y", "x", "component")
    scores = cube.values.reshape(-1, 5)
    signs = np.sign(np.nansum(scores * expected, axis=0))
    np.testing.assert_allclose(scores * signs, expected, atol=1e-6)


def test_wide_rasters_are_read_in_windows(monkeypatch):
    from streampca.formats.arrays.engines import rasters

    write_scene("scene.tif", **TILED)
    monkeypatch.setattr(rasters, "_CACHED_BYTES", 1)
    monkeypatch.setattr(rasters, "_LEAST_BOX_BYTES", 1)
    monkeypatch.setattr(rasters, "_MOST_BOX_BYTES", 4000)
    assert_right(PCA(missing="drop").fit("scene.tif"), complete(pixels_of("scene.tif")))


@pytest.mark.parametrize("scales", [[0.5] * 6, [1, 2, 4, 0.5, 0.25, 8]])
def test_scales_offsets_and_descriptions(scales):
    stored = write_scene("scene.tif")
    names = ("blue", "green", "red", "nir", "swir1", "swir2")
    with rasterio.open("scene.tif", "r+") as file:
        file.scales, file.offsets, file.descriptions = scales, [-100] * 6, names
    pca = PCA(missing="drop").fit("scene.tif")
    assert_right(pca, complete(pixels_of("scene.tif")))
    assert tuple(pca.feature_names_in_) == names
    opened = rioxarray.open_rasterio("scene.tif", mask_and_scale=True)
    np.testing.assert_allclose(pca.transform(opened), pca.transform("scene.tif"), atol=1e-2)
    some = streampca.open("scene.tif", columns=["red", "nir"], na_values=[])
    assert_right(PCA().fit(some), stored.reshape(6, -1).T[:, 2:4] * np.array(scales[2:4]) - 100)


def test_a_mask_beside_the_file_marks_gaps_and_is_watched():
    write_scene("scene.tif", nodata=None)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open("scene.tif", "r+") as file:
        file.write_mask(np.arange(50 * 70).reshape(50, 70) % 9 > 0)
    pca = PCA(missing="drop").fit(".")
    assert_right(pca, complete(pixels_of("scene.tif")))
    scores = pca.transform("scene.tif")
    os.remove("scene.tif.msk")
    with pytest.raises(StreamPCAError, match="scene.tif.msk: changed"):
        scores.compute()


def test_a_rotated_raster_keeps_its_transform():
    rotated = TRANSFORM * rasterio.Affine.rotation(20)
    write_scene("scene.tif", transform=rotated)
    PCA(2, missing="drop").fit("scene.tif").write_scores("scene.tif", "cube.nc")
    assert xr.load_dataset("cube.nc").scores.rio.transform().almost_equals(rotated)


def test_a_window_keeps_its_place_without_the_help_of_coordinates():
    rotated = TRANSFORM * rasterio.Affine.rotation(20)
    write_scene("rotated.tif", transform=rotated)
    write_scene("upright.tif")
    pca = PCA(2, missing="drop").fit("upright.tif")
    window = streampca.open("rotated.tif", where=[("x", ">=", 10), ("y", ">=", 5)])
    column = streampca.open("upright.tif", where=[("x", "==", (TRANSFORM * (10.5, 0))[0])])
    for some, expected in (
        (window, rotated * rasterio.Affine.translation(10, 5)),
        (column, TRANSFORM * rasterio.Affine.translation(10, 0)),
    ):
        pca.write_scores(some, "cube.nc", overwrite=True)
        assert xr.load_dataset("cube.nc").scores.rio.transform().almost_equals(expected)
    with pytest.raises(StreamPCAError, match="leaves no rows"):
        pca.write_scores(streampca.open("upright.tif", where=[("x", "<", 0)]), "none.zarr")


@pytest.mark.parametrize("degrees", [0, 20])
def test_scenes_of_one_place_stay_on_their_map(cli, degrees):
    transform = TRANSFORM * rasterio.Affine.rotation(degrees)
    os.mkdir("scenes")
    write_scene("scenes/april.tif", transform=transform)
    write_scene("scenes/may.tif", transform=transform, nodata=None)
    cli("fit", "scenes", "--missing", "drop", "-o", "bands.npz")
    cli("transform", "bands.npz", "scenes", "-o", "cube.zarr")
    cli("transform", "bands.npz", "cube.zarr", "--inverse", "--where", "scene==1", "-o", "may.nc")
    cli("report", "bands.npz", "scenes", "-o", "report.html")

    cube, may = xr.open_zarr("cube.zarr").scores, xr.load_dataset("may.nc").band_data
    assert dict(cube.sizes) == {"scene": 2, "y": 50, "x": 70, "component": 6}
    assert cube.rio.crs == CRS
    assert cube.rio.transform().almost_equals(transform)
    np.testing.assert_allclose(may.values.reshape(-1, 6), pixels_of("scenes/may.tif"), atol=1e-6)


def test_tiles_say_that_they_form_no_grid(caplog):
    write_scene("west.tif")
    write_scene("east.tif", transform=TRANSFORM * rasterio.Affine.translation(70, 0))
    with caplog.at_level("INFO", "streampca"):
        PCA(2, missing="drop").fit("*.tif")
    assert "do not form one grid" in caplog.text


def test_a_vrt_is_read_as_a_raster_but_never_beside_its_tiles():
    write_scene("scene.tif")
    rasterio.shutil.copy("scene.tif", "mosaic.vrt", driver="VRT")
    pca = PCA(missing="drop").fit("mosaic.vrt")
    assert_right(pca, complete(pixels_of("scene.tif")))
    assert pca.transform("*.vrt").rio.transform() == TRANSFORM
    with pytest.raises(StreamPCAError, match="mosaic.vrt: may hold rows"):
        pca.transform(".")
    os.remove("scene.tif")
    with pytest.raises(StreamPCAError, match="mosaic.vrt: cannot be read"):
        PCA(missing="drop").fit("mosaic.vrt")


def test_bands_keep_their_descriptions_or_their_numbers(cli):
    write_scene("scene.tif")
    cli("fit", "scene.tif", "--columns", "2,4", "--missing", "drop", "-o", "some.npz")
    printed = cli("inspect", "some.npz", "--loadings", "weight", "--json")
    assert json.loads(printed.stdout)["loadings"]["features"] == ["band=3", "band=5"]

    names = ["blue", "green", "red", "nir", "swir1", "swir2"]
    with rasterio.open("scene.tif", "r+") as file:
        file.descriptions = names
    pca = PCA(missing="drop").fit("scene.tif")
    bars = plot.loadings(pca, 1, ax=Figure().subplots())
    assert {label.get_text() for label in bars.get_yticklabels()} == set(names)
    scores = pca.transform("scene.tif")
    pca.write_inverse(scores, "rebuilt.nc")
    for result in (pca.loadings(), pca.inverse_transform(scores), xr.load_dataset("rebuilt.nc")):
        assert result.feature.values.tolist() == names
        assert result.band.values.tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(pca.transform("rebuilt.nc"), scores, atol=1e-6)


def test_a_raster_in_a_store_goes_to_a_cube_there_on_a_cluster(cluster, options):
    from distributed import Client

    write_scene("scene.tif", nodata=None, **TILED)
    bands = (
        f'<PAMRasterBand band="{n}"><NoDataValue>0</NoDataValue></PAMRasterBand>' for n in "123456"
    )
    Path("scene.tif.aux.xml").write_text(f"<PAMDataset>{''.join(bands)}</PAMDataset>")
    local = PCA(3, missing="drop").fit("scene.tif")
    assert local.n_samples_ == 50 * 70 - 46
    store = s3fs.S3FileSystem(**options)
    for name in ("scene.tif", "scene.tif.aux.xml"):
        store.put(name, f"bucket/{name}")
    given = streampca.open("s3://bucket/scene.tif", storage_options=options)
    with Client(cluster):
        pca = PCA(3, missing="drop").fit(given)
        for name in ("cube.zarr", "cube.zarr", "cube.nc"):
            pca.write_scores(given, f"s3://bucket/{name}", overwrite=True)
    store.invalidate_cache()
    for name in ("cube.zarr", "cube.nc"):
        store.get(f"bucket/{name}", name, recursive=True)
    source = open_source(given)
    store.rm("bucket/scene.tif.aux.xml")
    with pytest.raises(StreamPCAError, match="scene.tif: cannot be read"):
        [list(part.read()) for part in source.parts(WHOLE)]
    store.pipe("bucket/short.tif", Path("scene.tif").read_bytes()[:-3000])
    with pytest.raises(StreamPCAError, match="short.tif: cannot be read"):
        PCA(2).fit(streampca.open("s3://bucket/short.tif", storage_options=options))
    assert_same(pca, local)
    for name in ("cube.zarr", "cube.nc"):
        xr.testing.assert_allclose(xr.load_dataset(name).scores, local.transform("scene.tif"))


def test_what_is_no_single_sound_raster_is_refused():
    tifffile.imwrite("stack.tif", np.ones((7, 20, 20), np.uint8), photometric="minisblack")
    with pytest.raises(StreamPCAError, match="holds 7 images"):
        PCA().fit("stack.tif")
    write_scene("scene.tif")
    with pytest.raises(StreamPCAError, match="key .* does not apply to a raster"):
        PCA().fit(streampca.open("scene.tif", key="red"))
    os.truncate("scene.tif", os.path.getsize("scene.tif") // 2)
    with pytest.raises(StreamPCAError, match="scene.tif: cannot be read"):
        PCA(missing="drop").fit("scene.tif")


ENGINE = """
import numpy as np, xarray

class Engine(xarray.backends.BackendEntrypoint):
    def guess_can_open(self, path):
        return str(path).endswith(".cube")

    def open_dataset(self, path, *, drop_variables=None):
        return xarray.Dataset({"v": (("time", "z"), np.fromfile(path).reshape(-1, 4))})
"""


def test_any_installed_engine_opens_its_files(monkeypatch, request):
    Path("site/toy-1.dist-info").mkdir(parents=True)
    Path("site/toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    Path("site/toy-1.dist-info/entry_points.txt").write_text("[xarray.backends]\ntoy=toy:Engine\n")
    Path("site/toy.py").write_text(ENGINE)
    request.addfinalizer(xr.backends.refresh_engines)
    monkeypatch.syspath_prepend(Path("site").absolute())
    xr.backends.refresh_engines()
    correlated(30, 4).tofile("x.cube")
    assert_right(PCA().fit("x.cube"), correlated(30, 4))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_gives_a_row_for_each_pixel_of_the_full_resolution(version):
    X = correlated(8 * 6, 3)
    image = X.T.reshape(1, 3, 8, 6)
    axes = json.loads(
        '[{"name": "t", "type": "time"}, {"name": "c", "type": "channel"},'
        '{"name": "y", "type": "space", "unit": "micrometer"}, {"name": "x", "type": "space"}]'
    )
    group, datasets = zarr.open_group("i.zarr", zarr_format=2 if version == "0.4" else 3), []
    for path, step in (("s0", 1), ("s1", 2)):
        group.create_array(path, data=image[..., ::step, ::step])
        scale = {"type": "scale", "scale": [1, 1, 0.5 * step, 0.5 * step]}
        datasets.append({"path": path, "coordinateTransformations": [scale]})
    described = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": name} for name in ("DAPI", "CD3", "CD20")]},
    }
    group.attrs.update(described if version == "0.4" else {"ome": described})
    pca = PCA().fit("i.zarr")
    assert_right(pca, X)
    assert list(pca.feature_names_in_) == ["DAPI", "CD3", "CD20"]
    scores = pca.transform(streampca.open("i.zarr", key="s1"))
    assert scores.dims == ("t", "y", "x", "component")
    assert (list(scores.y), scores.y.units) == ([0, 1, 2, 3], "micrometer")

"""OME-Zarr as the ome-zarr library writes it, and the climate recipe beside xeofs."""

import numpy as np
import pytest
import xarray as xr
import xeofs
import zarr
from ome_zarr.format import FormatV04, FormatV05
from ome_zarr.writer import write_image

from streampca import PCA
from tests.grids import climate
from tests.reference import assert_right, correlated


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [FormatV04(), FormatV05()])
def test_the_channels_of_an_image_are_its_features(version):
    X = correlated(64 * 48, 4)
    group = zarr.open_group("image.ome.zarr", zarr_format=version.zarr_format)
    write_image(X.T.reshape(4, 64, 48), group, axes="cyx", fmt=version)
    pca = PCA(2).fit("image.ome.zarr")
    assert_right(pca, X)
    pca.write_scores("image.ome.zarr", "cube.zarr")
    scores = xr.open_zarr("cube.zarr").scores
    assert scores.dims == ("y", "x", "component")
    np.testing.assert_allclose(scores.values.reshape(-1, 2), pca.transform(X), atol=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_the_climate_recipe_agrees_with_xeofs(cli):
    fields = climate().drop_vars("month")
    fields.to_netcdf("anomalies.nc")
    recipe = "--key sst,slp --standardize --feature-weights coslat -k 10 -o eofs.npz"
    cli("fit", "anomalies.nc", *recipe.split())
    cli("transform", "eofs.npz", "anomalies.nc", "-o", "pcs.nc")
    cli("inspect", "eofs.npz", "--loadings", "weight", "-o", "maps.nc")

    peer = xeofs.single.EOF(10, standardize=True, use_coslat=True, solver="full")
    peer.fit(fields, dim="time")
    # xeofs divides by n for a standard deviation, and streampca by n - 1.
    expected = peer.scores().transpose("time", "mode").values * np.sqrt(47 / 48)
    scores, maps = xr.load_dataset("pcs.nc").scores.values, xr.load_dataset("maps.nc")
    signs = np.sign((scores * expected).sum(axis=0))
    np.testing.assert_allclose(scores * signs, expected, atol=1e-6)
    for name, patterns in peer.components().items():
        ours = maps[name] * signs[:, None, None]
        np.testing.assert_allclose(ours, patterns.transpose("mode", "lat", "lon"), atol=1e-6)

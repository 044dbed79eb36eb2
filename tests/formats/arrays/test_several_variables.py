"""Several variables side by side, and the climate recipe beside eofs."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from eofs.multivariate.standard import MultivariateEof

import streampca
from streampca import PCA, StreamPCAError
from tests.grids import climate, flat
from tests.reference import assert_right, correlated

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")
FIELDS = climate()
SEA = FIELDS.fillna(1.0) + 0 * FIELDS.slp
SEA["sst"] = SEA.sst + FIELDS.slp.roll(time=1) / 900


def by_year(dataset, name):
    Path(name).parent.mkdir(exist_ok=True)
    for year, some in dataset.groupby("time.year"):
        some.to_netcdf(name.format(year))


def test_the_climate_recipe_agrees_with_eofs(cli):
    by_year(FIELDS, "anomalies/{}.nc")
    recipe = "--key sst,slp --standardize --feature-weights coslat -k 10 -o eofs.npz"
    cli("fit", "anomalies/*.nc", *recipe.split())
    cli("transform", "eofs.npz", "anomalies/*.nc", "-o", "pcs.nc")
    cli("inspect", "eofs.npz", "--loadings", "correlation", "-o", "maps.nc")

    scaled = (FIELDS - FIELDS.mean("time")) / FIELDS.std("time", ddof=1)
    weights = np.sqrt(np.cos(np.radians(FIELDS.lat.values)))[:, None]
    solver = MultivariateEof([scaled.sst.values, scaled.slp.values], weights=[weights, weights])
    pcs, maps = xr.load_dataset("pcs.nc"), xr.load_dataset("maps.nc")
    signs = np.sign((pcs.scores.values * solver.pcs(npcs=10)).sum(axis=0))
    np.testing.assert_allclose(pcs.scores * signs, solver.pcs(npcs=10), atol=1e-6)
    for name, expected in zip(("sst", "slp"), solver.eofsAsCorrelation(neofs=10), strict=True):
        np.testing.assert_allclose(maps[name] * signs[:, None, None], expected, atol=1e-6)
    xr.testing.assert_equal(pcs.time, FIELDS.time)
    assert maps.lat.attrs == FIELDS.lat.attrs


def in_one_file():
    SEA.to_netcdf("x.nc", format="NETCDF3_64BIT")
    return "x.nc"


def in_a_store_with_unlike_chunks():
    chunks = {"sst": {"chunks": (7, 5, 6)}, "slp": {"chunks": (20, 2, 3)}}
    SEA.to_zarr("x.zarr", encoding=chunks)
    return "x.zarr"


def in_files_of_their_own():
    by_year(SEA[["sst"]], "parts/sst_{}.nc")
    SEA[["slp"]].to_netcdf("parts/pressure.nc")
    return "parts"


def half_in_dask():
    return SEA.assign(slp=SEA.slp.chunk(time=11, lat=2))


INPUTS = [in_one_file, in_a_store_with_unlike_chunks, in_files_of_their_own, half_in_dask, SEA.copy]


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("make", INPUTS)
def test_variables_are_joined_wherever_they_lie(make, solver):
    given = streampca.open(make(), key=["sst", "slp"])
    pca = PCA(3, standardize=True, solver=solver).fit(given)
    assert_right(pca, flat(SEA.sst, SEA.slp), standardize=True)
    scores = pca.transform(given)
    np.testing.assert_allclose(scores, pca.transform(flat(SEA.sst, SEA.slp)), atol=1e-9)
    xr.testing.assert_equal(scores.time, SEA.time)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_parts_that_are_cut_differently_meet_on_a_cluster(cluster, solver):
    from distributed import Client

    X = correlated(900, 1100, dtype=np.float32)
    arrays = {"a": (("time", "i"), X[:, :700]), "b": (("time", "j"), X[:, 700:])}
    chunks = {"a": {"chunks": (170, 100)}, "b": {"chunks": (64, 400)}}
    xr.Dataset(arrays).to_zarr("x.zarr", encoding=chunks)
    with Client(cluster):
        pca = PCA(2, solver=solver, memory_limit="80MB").fit(streampca.open("x.zarr", key="a,b"))
    assert_right(pca, X, rtol=1e-6, atol=1e-5)


def test_a_narrow_variable_in_one_chunk_does_not_make_the_others_be_held_whole():
    X = correlated(60_000, 101)
    arrays = {"field": (("time", "i"), X[:, :100]), "index": ("time", X[:, 100])}
    chunks = {"field": {"chunks": (500, 100)}, "index": {"chunks": (60_000,)}}
    xr.Dataset(arrays).to_zarr("x.zarr", encoding=chunks)
    pca = PCA(2, memory_limit="30MB").fit(streampca.open("x.zarr", key="field,index"))
    np.testing.assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-3:-1])


def test_variables_on_different_grids_come_back_on_them():
    coarse = SEA.slp.isel(lat=slice(0, None, 2))
    SEA[["sst"]].to_netcdf("sst.nc"), coarse.to_netcdf("slp.nc")
    given = streampca.open(["sst.nc", "slp.nc"], key="sst,slp", feature_weights="coslat")
    PCA(standardize=True).fit(given).save("m.npz")
    pca = streampca.load("m.npz")
    pca.write_scores(["sst.nc", "slp.nc"], "scores.nc")
    pca.write_inverse("scores.nc", "back.nc")
    back = xr.load_dataset("back.nc")
    assert back.slp.dims == ("time", "lat_slp", "lon")
    np.testing.assert_allclose(back.slp, coarse, atol=1e-6)
    np.testing.assert_array_equal(back.lat_slp, coarse.lat)
    xr.testing.assert_allclose(back.sst, SEA.sst)
    assert set(pca.component_maps().data_vars) == {"sst", "slp"}


def test_new_data_is_matched_by_variable_and_by_coordinates():
    pca = PCA(3).fit(streampca.open(FIELDS, key="sst,slp"))
    turned = streampca.open(FIELDS.sortby("lat", ascending=False), key="slp,sst")
    np.testing.assert_allclose(pca.transform(turned), pca.transform(FIELDS), atol=1e-9)
    with pytest.raises(StreamPCAError, match='has the units "hPa"'):
        pca.transform(FIELDS.assign(slp=FIELDS.slp.assign_attrs(units="hPa")))
    with pytest.raises(StreamPCAError, match='no array "slp"'):
        pca.transform(FIELDS[["sst"]])


def test_a_variable_may_be_a_single_feature():
    X = correlated(12 * 9, 3)
    names = ["red", "green", "nir"]
    scene = xr.Dataset({name: (("y", "x"), X[:, i].reshape(12, 9)) for i, name in enumerate(names)})
    scene.to_netcdf("scene.nc")
    for data in (scene, scene.chunk(y=5), "scene.nc"):
        pca = PCA().fit(streampca.open(data, key=names, sample_dims=["y", "x"]))
        assert_right(pca, X)
        assert list(pca.feature_names_in_) == names
        xr.testing.assert_allclose(pca.inverse_transform(pca.transform(data)), scene)


def test_a_name_may_hold_a_comma():
    X = correlated(40, 7)
    with h5py.File("x.h5", "w") as file:
        file["a,b"], file["a"], file["c"] = X[:, :3], X[:, 3:5], X[:, 5:]
    assert_right(PCA().fit(streampca.open("x.h5", key="a,b")), X[:, :3])
    assert_right(PCA().fit(streampca.open("x.h5", key=["a,b", "a", "c"])), X)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (SEA.slp[1:], "one has 48, and the other 47"),
        (SEA.slp.assign_coords(time=SEA.time + np.timedelta64(1, "D")), '"time" coordinates'),
        (SEA.slp.isel(time=0, drop=True), "along time, and those of the other along lat"),
        (SEA.slp.rename("psl"), 'no array "sst"'),
    ],
)
def test_variables_on_different_rows_are_refused(other, message):
    SEA.sst.to_netcdf("a.nc"), other.to_netcdf("b.nc")
    with pytest.raises(StreamPCAError, match=message):
        PCA(2).fit(streampca.open("*.nc", key="sst,slp"))


def test_a_file_that_lacks_a_variable_is_named():
    SEA.isel(time=slice(24)).to_netcdf("a.nc")
    SEA[["sst"]].isel(time=slice(24, None)).to_netcdf("b.nc")
    with pytest.raises(StreamPCAError, match='b.nc: has no array "slp"'):
        PCA(2).fit(streampca.open("*.nc", key="sst,slp"))


def test_an_update_follows_a_store_that_grows(cli):
    chunks = {"sst": {"chunks": (6, 5, 6)}, "slp": {"chunks": (12, 5, 6)}}
    FIELDS.isel(time=slice(30)).to_zarr("x.zarr", encoding=chunks)
    cli("update", "state", "x.zarr", "--key", "sst,slp", "-k", "3", "-o", "m.npz")
    FIELDS.isel(time=slice(30, None)).to_zarr("x.zarr", append_dim="time")
    cli("update", "state", "x.zarr", "--key", "sst,slp", "-k", "3", "-o", "m.npz")
    X = np.nan_to_num(flat(FIELDS.sst, FIELDS.slp))
    np.testing.assert_allclose(
        streampca.load("m.npz").explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-4:-1]
    )

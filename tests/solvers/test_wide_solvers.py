import dask.array as da
import numpy as np
import pytest
from distributed import Client
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.source import WHOLE
from streampca.formats.opening import open_source
from streampca.solvers.iterative import solver as iterative
from tests.reference import (
    assert_right,
    assert_same,
    centred,
    correlated,
    mean_filled,
    save_zarr,
    svd_pca,
    with_gaps,
    with_singular_values,
)

X = correlated(120, 700, decay=0.9, offset=1e3)
WIDE = ["gram", "iterative"]
TOLERANCE = {"covariance": {}, "gram": {}, "iterative": {"rtol": 1e-6, "atol": 1e-5}}


@pytest.mark.parametrize("solver", TOLERANCE)
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_every_solver_honours_the_options(solver, center, missing):
    data, weights = with_gaps(X - 1e3, 0.0004), np.arange(120) % 3
    counted = data.repeat(weights, axis=0)
    mended = mean_filled(counted) if missing == "mean" else counted[~np.isnan(counted).any(axis=1)]
    land = np.column_stack([data, np.full((120, 2), np.nan)])
    pca = PCA(6, center=center, standardize=True, missing=missing, solver=solver)
    pca.fit(save_zarr("x.zarr", land, (7, 300)), sample_weight=weights)
    padded = np.column_stack([mended, np.zeros((len(mended), 2))])
    assert_right(pca, padded, standardize=True, center=center, **TOLERANCE[solver])
    assert (pca.solver_, pca.empty_features_.sum()) == (solver, 2)


def npy_files():
    for number, piece in enumerate(np.split(X, 3)):
        np.save(f"{number}.npy", piece.reshape(-1, 7, 100))
    return "*.npy"


SOURCES = {
    "row chunks": lambda: save_zarr("x.zarr", X, (1, 700)),
    "column chunks": lambda: save_zarr("x.zarr", X, (120, 9)),
    "grids in files": npy_files,
    "csv": lambda: np.savetxt("x.csv", X, delimiter=",") or "x.csv",
    "dask": lambda: da.from_array(X.reshape(120, 7, 100), (50, 2, 30)),
    "sparse": lambda: sparse.csr_array(X),
    "prepared": lambda: streampca.open(np.expm1(X - 1e3), preprocess="log1p"),
}


@pytest.mark.parametrize("solver", WIDE)
@pytest.mark.parametrize("kind", SOURCES)
def test_however_the_data_is_stored(solver, kind):
    assert_right(PCA(5, solver=solver).fit(SOURCES[kind]()), X, **TOLERANCE[solver])


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_gram_in_many_slabs_when_memory_is_short(kind):
    data = correlated(60, 40_000, decay=0.8)
    stored = save_zarr("x.zarr", data, (1, 40_000))
    stored = stored if kind is np.asarray else da.from_zarr(stored)
    assert_right(PCA(3, solver="gram", memory_limit="48MB").fit(stored), data)


@pytest.mark.parametrize("solver", WIDE)
def test_a_cluster_gives_the_same_bits(solver, cluster):
    stored = save_zarr("x.zarr", correlated(300, 9000, decay=0.9), (100, 1000))
    on_threads = PCA(4, solver=solver).fit(stored)
    with Client(cluster):
        assert_same(PCA(4, solver=solver).fit(stored), on_threads, rtol=0)


@pytest.mark.parametrize("solver", TOLERANCE)
@pytest.mark.parametrize("spectrum", ["flat", "repeated"])
def test_flat_and_repeated_spectra(solver, spectrum):
    if spectrum == "flat":
        data = np.random.default_rng(0).standard_normal((500, 450))
    else:
        data = with_singular_values(np.r_[[3.0] * 6, [2.0] * 9, np.linspace(1, 0.5, 435)], 500)
    pca = PCA(10, solver=solver).fit(data)
    np.testing.assert_allclose(pca.explained_variance_, svd_pca(data)[0][:10], rtol=1e-9)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(10), atol=1e-12)
    np.testing.assert_allclose(
        np.cov(pca.transform(data).T), np.diag(pca.explained_variance_), atol=1e-12
    )


@pytest.mark.parametrize("solver", WIDE)
def test_a_fraction_and_more_components_than_rank(solver):
    data = correlated(300, 500, decay=0.97)
    expected = PCA(0.95, solver="covariance").fit(data)
    pca = PCA(0.95, solver=solver).fit(data)
    assert pca.n_components_ == expected.n_components_
    assert pca.noise_variance_ == pytest.approx(expected.noise_variance_)
    low = data[:, :4] @ np.random.default_rng(0).standard_normal((4, 500))
    pca = PCA(8, solver=solver).fit(low)
    np.testing.assert_allclose(pca.explained_variance_[:4], svd_pca(low)[0][:4], rtol=1e-9)
    assert not pca.explained_variance_[4:].any()


@pytest.mark.parametrize("solver", WIDE)
def test_constant_data(solver):
    assert not PCA(2, solver=solver).fit(np.full((5, 900), 0.3)).explained_variance_.any()


def test_gram_resolves_small_variances_and_float32():
    data = with_singular_values(np.logspace(0, -9, 40), 900).T
    pca = PCA(39, solver="gram").fit(data)
    np.testing.assert_allclose(pca.explained_variance_[:38], svd_pca(data)[0][:38], rtol=1e-6)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(39), atol=1e-12)
    narrow = correlated(300, 30_000, decay=0.95, offset=50, dtype=np.float32)
    pca, Z = PCA(5).fit(narrow), centred(narrow)
    assert (pca.solver_, pca.n_passes_) == ("gram", 2)
    expected = np.linalg.eigvalsh(Z @ Z.T)[::-1][:5] / 299
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("size", "offset", "decay"), [(1, 1e4, 0.95), (1, 3, 0.6), (1e-25, 0, 0.95), (1e25, 3, 0.95)]
)
def test_float32_products_cost_no_accuracy(size, offset, decay):
    data = (size * correlated(300, 25_000, decay=decay, offset=offset)).astype(np.float32)
    variances, components = svd_pca(data)
    for solver in WIDE:
        pca = PCA(8, solver=solver).fit(data)
        np.testing.assert_allclose(pca.explained_variance_, variances[:8], 1e-6, err_msg=solver)
        np.testing.assert_allclose(pca.components_, components[:8], atol=1e-5, err_msg=solver)


@pytest.mark.parametrize("center", [True, False])
def test_gram_scales_each_slab_as_the_whole_would_be(center):
    data = with_gaps(correlated(40, 15_000, decay=0.9), 0.01)
    data[:, :5000], data[:, 5000:5003] = np.nan, 7.0
    weights = np.linspace(0, 2, 15_000)
    given = streampca.open(save_zarr("x.zarr", data, (9, 5000)), feature_weights=weights)
    pca = PCA(5, center=center, standardize=True, missing="mean").fit(given)
    scaled = centred(mean_filled(data), True, center) * weights
    assert_right(pca, scaled, center=False)
    assert (pca.solver_, pca.n_passes_, pca.empty_features_.sum()) == ("gram", 2, 5000)


@pytest.mark.parametrize(("rows", "value"), [(33, np.inf), (33, np.nan), (slice(9), np.nan)])
def test_gram_names_a_bad_cell_in_any_slab(rows, value):
    data = correlated(40, 15_000)
    data[rows, 12_345] = value
    with pytest.raises(StreamPCAError, match=f"x.zarr, row {33 * (rows == 33)}: column 12345 is"):
        PCA(2, solver="gram").fit(save_zarr("x.zarr", data, (9, 5000)))


def test_the_iterative_solver_says_when_it_cannot_keep_the_promise(monkeypatch):
    steep = with_singular_values(np.logspace(0, -40, 400), 500)
    steep = steep @ np.linalg.qr(np.random.default_rng(1).standard_normal((2000, 400)))[0].T
    pca = PCA(45, solver="iterative").fit(steep)
    np.testing.assert_allclose(pca.explained_variance_, svd_pca(steep)[0][:45], rtol=1e-6)
    with pytest.raises(StreamPCAError, match="cannot resolve"):
        PCA(70, solver="iterative").fit(steep)
    monkeypatch.setattr(iterative, "MOST_PASSES", 3)
    with pytest.raises(StreamPCAError, match="did not converge in 3 passes"):
        PCA(5, solver="iterative").fit(np.random.default_rng(0).standard_normal((500, 450)))


def test_auto_takes_a_solver_that_serves_the_options_and_fits():
    wide, square = correlated(50, 5000), correlated(1500, 1400, decay=0.9)
    assert PCA(3).fit(wide).solver_ == "gram"
    assert PCA(3, memory_limit="30MB").fit(square).solver_ == "iterative"
    with pytest.raises(StreamPCAError, match="needs .* MB"):
        PCA("mle", memory_limit="30MB").fit(square)
    with pytest.raises(StreamPCAError, match="mle"):
        PCA("mle", solver="iterative").fit(square)


def test_auto_soon_gives_up_iterating_on_a_flat_spectrum(caplog):
    noise = np.random.default_rng(0).standard_normal((10_000, 1200))
    with caplog.at_level("INFO", "streampca"):
        pca = PCA(2).fit(noise)
    assert "iterative solver gives way" in caplog.text
    assert pca.n_passes_ <= 12
    expected = np.linalg.eigvalsh(np.cov(noise.T))[:-3:-1]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-6)


@pytest.mark.parametrize("solver", TOLERANCE)
def test_rows_of_no_weight_may_hold_a_fill_value(solver):
    data, weights = (1e-4 * correlated(400, 60)).astype(np.float32), np.arange(400) % 9 > 0
    data[~weights] = -3.4e38
    pca = PCA(3, solver=solver).fit(data, sample_weight=weights)
    assert_right(pca, data[weights], rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("preprocess", ["log1p", np.log1p])
def test_slabs_that_are_prepared_cell_by_cell_read_only_their_own_features(preprocess):
    data = correlated(40, 15_000, decay=0.9)
    source = open_source(
        streampca.open(save_zarr("x.zarr", np.expm1(data), (40, 5000)), preprocess=preprocess)
    )
    assert sum(part.nbytes for part in source.narrowed(WHOLE, slice(5000, 10_000))) == 40 * 5000 * 8
    pca = PCA(4, solver="gram").fit(streampca.open("x.zarr", preprocess=preprocess))
    assert_right(pca, data)


def test_a_slab_names_the_column_that_log1p_refuses():
    data = correlated(40, 15_000)
    data[7, 12_345] = -2
    given = streampca.open(save_zarr("x.zarr", data, (40, 5000)), preprocess="log1p")
    with pytest.raises(StreamPCAError, match="row 7: column 12345 is -2"):
        PCA(2, solver="gram").fit(given)

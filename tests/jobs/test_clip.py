"""`clip` gives the PCA of the standardised, capped values, however they are stored or solved."""

import json

import numpy as np
import pytest
from scipy import sparse

import streampca
from streampca import PCA
from streampca.errors import InputError
from tests.reference import centred, mean_filled, save_zarr, svd_pca, with_gaps


def heavy_tailed(rows=400, width=12, seed=0):
    """Half zeros, but for one nearly full column whose zeros lie far below its mean."""
    rng = np.random.default_rng(seed)
    X = rng.standard_t(2, (rows, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(rows, width))
    X[rng.random(X.shape) < 0.5] = 0
    X[:, 4] = np.where(rng.random(rows) < 0.03, 0, 50 + X[:, 0] / 10)
    X[:, 7] = 0
    return X


def capped(X, clip=2.0, **options):
    return np.clip(centred(X, standardize=True, **options), -clip, clip)


def assert_fits(pca, Z, given, rtol=1e-9, center=True):
    """Check the model against the SVD of Z, and the scores of `given` against those of Z."""
    variances, components = (each[: pca.n_components_] for each in svd_pca(Z, center=center))
    np.testing.assert_allclose(pca.explained_variance_, variances, rtol=rtol)
    np.testing.assert_allclose(pca.components_, components, atol=100 * rtol)
    scores = centred(Z, center=center) @ components.T
    np.testing.assert_allclose(np.asarray(pca.transform(given)), scores, atol=1000 * rtol)


def clipping(count=3, clip=2.0, **options):
    return PCA(count, standardize=True, clip=clip, **options)


@pytest.mark.parametrize("solver", ["covariance", "gram", "iterative"])
@pytest.mark.parametrize("store", [np.array, sparse.csr_array, lambda X: save_zarr("x.zarr", X)])
def test_every_solver_fits_the_capped_values(solver, store):
    X = heavy_tailed()
    given = store(X)
    pca = clipping(solver=solver).fit(given)
    assert_fits(pca, capped(X), given, rtol=1e-6 if solver == "iterative" else 1e-9)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("offset", "dtype"), [(1e12, "f8"), (1e4, "f4"), (2**60, "i8")])
def test_the_promise_holds_at_any_offset(store, offset, dtype):
    X = (heavy_tailed() * (1000 if dtype == "i8" else 1)).astype(dtype) + np.array(offset, dtype)
    pca = clipping(clip=0.7).fit(store(X))
    assert_fits(pca, capped(X, 0.7), store(X), rtol=1e-8 if dtype == "f4" else 1e-9)


def test_without_centring_the_cap_is_about_zero():
    X = heavy_tailed()
    assert_fits(clipping(center=False).fit(X), capped(X, center=False), X, center=False)


def test_weights_are_repeats_and_feature_weights_come_after_the_cap():
    X, rng = heavy_tailed(), np.random.default_rng(1)
    repeats, factors = rng.integers(0, 4, len(X)), rng.uniform(0.5, 3, X.shape[1])
    pca = clipping().fit(streampca.open(X, feature_weights=factors), sample_weight=repeats)
    repeated = np.repeat(X, repeats, axis=0)
    assert_fits(pca, capped(repeated) * factors, repeated)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_gaps_are_filled_or_dropped_before_the_cap(store):
    X = with_gaps(heavy_tailed(), 0.02)
    filled = clipping(missing="mean").fit(store(X))
    assert_fits(filled, capped(mean_filled(X)), store(X))
    assert filled.n_cells_filled_ == np.isnan(X).sum()
    np.testing.assert_allclose(filled.outlier_scores(X).q, filled.outlier_scores(mean_filled(X)).q)
    complete = X[~np.isnan(X).any(axis=1)]
    assert_fits(clipping(missing="drop").fit(store(X)), capped(complete), complete)


def test_a_fit_through_gaps_caps_by_the_scale_of_the_observed_cells():
    X = with_gaps(np.delete(heavy_tailed(), 7, axis=1), 0.1)
    Z = np.clip((X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0, ddof=1), -2, 2)
    pca, plain = clipping(2, missing="model").fit(X), PCA(2, missing="model").fit(Z)
    np.testing.assert_allclose(pca.explained_variance_, plain.explained_variance_, rtol=1e-7)
    np.testing.assert_allclose(pca.transform(X), plain.transform(Z), atol=1e-6)
    np.testing.assert_allclose(pca.score_samples(X), plain.score_samples(Z), rtol=1e-6)


def test_a_feature_with_no_value_is_left_out():
    X = heavy_tailed()
    land = np.column_stack([X, np.full(len(X), np.nan)])
    np.testing.assert_allclose(clipping().fit_transform(land), clipping().fit_transform(X))


def test_a_saved_model_caps_new_rows_in_every_use():
    X, new = heavy_tailed(), 3 * heavy_tailed(50, seed=1)
    clipping().fit(X).save("model.npz")
    pca, plain = streampca.load("model.npz"), PCA(3).fit(capped(X))
    mean, scale = X.mean(axis=0), np.where(X.any(axis=0), X.std(axis=0, ddof=1), 1)
    Z = np.clip((new - mean) / scale, -2, 2)
    assert pca.clip == 2
    scores = pca.transform(new)
    np.testing.assert_allclose(scores, plain.transform(Z), atol=1e-9)
    np.testing.assert_allclose(pca.outlier_scores(new).t2, plain.outlier_scores(Z).t2)
    np.testing.assert_allclose(
        pca.outlier_scores(sparse.csr_array(new)).q, plain.outlier_scores(Z).q
    )
    rebuilt = plain.inverse_transform(scores) * scale + mean
    np.testing.assert_allclose(pca.inverse_transform(scores), rebuilt, atol=1e-9)
    new[3, 5] = np.inf
    for given in (new, sparse.csr_array(new)):
        with pytest.raises(InputError, match="row 3"):
            pca.transform(given)


def test_drift_compares_capped_rows_with_capped_rows():
    X = heavy_tailed(2000)
    pca = clipping(clip=1.0).fit(X)
    same = streampca.drift(pca, X)
    assert not same.drifted
    assert same.mean_shift < 1e-9
    assert same.explained_current == pytest.approx(pca.explained_variance_ratio_.sum())
    assert streampca.drift(pca, X + X.std(axis=0)).drifted
    with pytest.raises(InputError, match="clip"):
        streampca.drift(pca, streampca.Moments.of(X))


def test_batches_that_can_be_read_once_are_fitted():
    X = heavy_tailed()
    assert_fits(clipping().fit(iter(np.array_split(X, 5))), capped(X), X)


def test_a_checkpoint_of_another_cap_is_not_used():
    X = heavy_tailed()
    np.save("gaps.npy", with_gaps(X))
    with pytest.raises(InputError, match="needs a count"):  # after passes that are kept
        clipping(0.9, clip=1.0, missing="model", checkpoint="kept").fit("gaps.npy")
    resumed = clipping(missing="mean", checkpoint="kept").fit("gaps.npy")
    assert_fits(resumed, capped(mean_filled(with_gaps(X))), "gaps.npy")


def test_what_cannot_be_exact_is_refused(cli):
    X = heavy_tailed()
    np.save("x.npy", X)
    with pytest.raises(InputError, match="clip"):
        clipping().partial_fit(X)
    with pytest.raises(InputError, match="partial_fit cannot|clip"):
        clipping().fit(X).partial_fit(X)
    with pytest.raises(InputError, match="clip"):
        clipping().fit(streampca.Moments.of(X))
    with pytest.raises(InputError, match="standardize"):
        PCA(clip=3).fit(X)
    planned = cli(
        *[
            "fit",
            "x.npy",
            "--standardize",
            "--clip",
            "2",
            "-k",
            "3",
            "-o",
            "m.npz",
            "--dry-run",
            "--json",
        ]
    )
    assert json.loads(planned.stdout)["passes"] == clipping().fit("x.npy").n_passes_ == 2


@pytest.mark.parametrize("kind", ["csv", "sparse", "dense"])
def test_what_is_slow_to_decode_is_decoded_once(kind):
    X, path, seen = heavy_tailed(), "x.csv" if kind == "csv" else "x.h5ad", []
    if kind == "csv":
        np.savetxt(path, X, delimiter=",")
    else:
        cells = pytest.importorskip("anndata").AnnData(
            sparse.csr_matrix(X) if kind == "sparse" else X
        )
        cells.write_h5ad(path, compression="gzip")

    def counted(block):
        seen.append(block.shape[0])
        return block

    given = streampca.open(path, preprocess=counted)
    pca = clipping(solver="covariance").fit(given)
    assert len(X) <= sum(seen) < 2 * len(X)
    assert_fits(pca, capped(X), given)

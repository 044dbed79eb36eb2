"""missing="mean" keeps the promise where row weights make a column's gaps outweigh its values."""

import numpy as np
import pytest

import streampca
from streampca import PCA, Moments, StreamPCAError


def with_heavy_gaps(ratio, columns, rows=150_000):
    """Sorted rows, so that the tiles have different means, and their exact standardised PCA."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, 4)) + np.linspace(0, 5, rows)[:, None]
    heavy = rng.random(rows) < 0.3
    weights = rng.uniform(0.5, 1.5, rows) * np.where(heavy, ratio, 1)
    X[np.ix_(heavy, columns)] = np.nan
    X[rng.random(rows) < 0.1, 1] = np.nan
    seen = weights[:, None].astype(np.longdouble) * ~np.isnan(X)
    mean = (seen * np.nan_to_num(X)).sum(axis=0) / seen.sum(axis=0)
    Z = np.sqrt(seen) * np.nan_to_num(X - mean)
    Z /= np.sqrt((Z**2).sum(axis=0))
    return X, weights, mean.astype(float), np.linalg.svd(Z.astype(float), compute_uv=False) ** 2


@pytest.mark.parametrize("ratio", [1e7, 1e12, 1e17])
@pytest.mark.parametrize("columns", [[1], [1, 2]])
def test_a_fit_is_exact(ratio, columns):
    X, weights, mean, variances = with_heavy_gaps(ratio, columns)
    pca = PCA(standardize=True, missing="mean").fit(X, sample_weight=weights)
    np.testing.assert_allclose(pca.mean_, mean, rtol=1e-12)
    np.testing.assert_allclose(pca.explained_variance_, variances, rtol=1e-9)


def test_saved_moments_merge_exactly():
    X, weights, _, variances = with_heavy_gaps(1e12, [1], rows=2000)
    Moments.of(X[:900], missing="mean", sample_weight=weights[:900]).save("first.npz")
    rest = Moments.of(X[900:], missing="mean", sample_weight=weights[900:])
    pca = PCA(standardize=True, missing="mean").fit(Moments.load("first.npz") + rest)
    np.testing.assert_allclose(pca.explained_variance_, variances, rtol=1e-9)


def in_one_pass(how, X, weights):
    """Return the standardised variances of rows that come in ten batches."""
    pca, cuts = PCA(standardize=True, missing="mean"), np.split(np.arange(len(X)), 10)
    if how == "moments":
        pca.fit(sum(Moments.of(X[cut], weights[cut], missing="mean") for cut in cuts))
    elif how == "iterator":
        table = np.column_stack([X, weights])
        pca.fit(streampca.open((table[cut] for cut in cuts), weights=4))
    else:
        for cut in cuts:
            pca.partial_fit(X[cut], sample_weight=weights[cut])
    return pca.explained_variance_


@pytest.mark.parametrize("how", ["moments", "iterator", "partial_fit"])
@pytest.mark.parametrize("ratio", [1e5, 1e9, 1e17])
def test_one_pass_over_shared_gaps_is_exact_or_refused(how, ratio):
    X, weights, _, variances = with_heavy_gaps(ratio, [1, 2], rows=3000)
    try:
        np.testing.assert_allclose(in_one_pass(how, X, weights), variances, rtol=1e-9)
    except StreamPCAError as error:
        assert ratio > 1e5 and "far outweigh their values" in str(error)

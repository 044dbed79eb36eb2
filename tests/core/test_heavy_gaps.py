"""missing="mean" keeps the promise where row weights make a column's gaps outweigh its values."""

import numpy as np
import pytest

from streampca import PCA, Moments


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

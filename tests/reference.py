"""Data, and answers that share no code with the package."""

import numpy as np
import zarr


def correlated(rows=600, width=12, seed=0, decay=0.75, offset=5.0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((width, min(rows, width))))[0]
    spread = decay ** np.arange(axes.shape[1])
    return (rng.standard_normal((rows, len(spread))) * spread @ axes.T + offset).astype(dtype)


def with_singular_values(values, rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((rows, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * values @ np.linalg.qr(rng.standard_normal((len(values),) * 2))[0]


def centred(X, standardize=False, center=True):
    Z = np.asarray(X).astype(np.longdouble)
    if center:
        Z -= Z[0].copy()
        Z -= Z.mean(axis=0)
    if standardize:
        scale = np.sqrt((Z**2).sum(axis=0) / (len(Z) - 1))
        Z /= np.where(scale > 0, scale, 1)
    return Z.astype(np.float64)


def svd_pca(X, **options):
    """Variances and components, by an SVD of data centred in extended precision."""
    Z = centred(X, **options)
    if len(Z) < Z.shape[1]:  # LAPACK is twice as fast on a tall matrix
        axes, roots, _ = np.linalg.svd(Z.T, full_matrices=False)
        components = axes.T
    else:
        _, roots, components = np.linalg.svd(Z, full_matrices=False)
    # The largest loading is positive. Of loadings that tie to 1e-6, the first decides.
    leaders = [row[np.abs(row) >= (1 - 1e-6) * np.abs(row).max()][0] for row in components]
    return roots**2 / (len(X) - 1), components * np.sign(leaders)[:, None]


def singular_values(Z):
    """Those of a very tall matrix. Factoring it by blocks that fit in cache saves half the time."""
    triangles = [np.linalg.qr(Z[start : start + 2000], "r") for start in range(0, len(Z), 2000)]
    return np.linalg.svd(np.vstack(triangles), compute_uv=False)


def expected_count(pca, X, variances):
    """The number of components that the estimator's `n_components` asks for."""
    wanted = pca.n_components
    if wanted is None:
        return min(len(X), np.shape(X)[1] - pca.empty_features_.sum())
    if isinstance(wanted, float):
        return 1 + np.count_nonzero(np.cumsum(variances) <= wanted * variances.sum())
    return wanted


def assert_right(pca, X, rtol=1e-9, atol=1e-7, *, count=None, any_signs=False, **options):
    """Check the number of components, their variances, their directions and their signs.

    `count` is needed only for "mle". `any_signs` is for a model that follows the signs of an
    earlier one, as those from `update` do.
    """
    variances, components = svd_pca(X, **options)
    count = count or expected_count(pca, X, variances)
    assert pca.n_components_ == count
    assert pca.components_.shape == (count, np.shape(X)[1])
    variances, components = variances[:count], components[:count]
    if any_signs:
        components *= np.sign(np.sum(pca.components_ * components, axis=1))[:, None]
    np.testing.assert_allclose(pca.explained_variance_, variances, rtol=rtol)
    np.testing.assert_allclose(pca.components_, components, atol=atol)


def assert_same(first, second, rtol=1e-9):
    np.testing.assert_allclose(first.explained_variance_, second.explained_variance_, rtol=rtol)
    np.testing.assert_allclose(first.components_, second.components_, atol=100 * rtol)
    np.testing.assert_allclose(first.mean_, second.mean_, rtol=rtol, atol=rtol)


def mean_filled(X, weights=None):
    means = np.ma.average(np.ma.masked_invalid(X), axis=0, weights=weights).filled(0)
    return np.where(np.isnan(X), means, X)


def with_gaps(X, share=0.05, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def save_zarr(path, X, chunks=None, **options):
    chunks = chunks or (100, *X.shape[1:])
    array = zarr.create_array(path, shape=X.shape, dtype=X.dtype, chunks=chunks, **options)
    array[...] = X
    return path

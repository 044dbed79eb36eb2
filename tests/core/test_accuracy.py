"""The accuracy promise, on the inputs that break other tools."""

import numpy as np
import pytest
from scipy.linalg import svd

from streampca import PCA, Moments, StreamPCAError
from streampca.core.linalg.eigen import leading_pairs
from tests.reference import (
    assert_right,
    centred,
    correlated,
    mean_filled,
    singular_values,
    svd_pca,
    with_gaps,
    with_singular_values,
)


def batches(X, size=257):
    return (X[start : start + size] for start in range(0, len(X), size))


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e4), ("f8", 1e8), ("f8", 1e13)])
@pytest.mark.parametrize("order", ["shuffled", "sorted", "step"])
def test_any_offset_and_row_order(dtype, offset, order):
    X = correlated(30_000, 6, offset=offset)
    if order == "sorted":
        X = X[X[:, 0].argsort()]
    elif order == "step":
        X[:50] += 300
    X = X.astype(dtype)
    assert_right(PCA().fit(X), X)
    assert_right(PCA().fit(batches(X)), X)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", ">i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("order", "CF")
def test_integers_over_their_whole_range(dtype, order):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    X = np.frombuffer(rng.bytes(5000 * 5 * dtype.itemsize), "u1" if dtype.kind == "b" else dtype)
    X = np.array((X > 200 if dtype.kind == "b" else X).reshape(5000, 5), order=order)
    assert_right(PCA().fit(X), X)


@pytest.mark.parametrize("dtype", ["f2", ">f4", ">f8", np.longdouble])
@pytest.mark.parametrize("order", "CF")
def test_every_float(dtype, order):
    X = np.array(correlated(), dtype, order=order)
    pca = PCA(5).fit(X)
    assert_right(pca, X)
    np.testing.assert_allclose(pca.transform(X), centred(X) @ pca.components_.T, atol=2e-6)


def test_nanosecond_timestamps_keep_their_last_digits():
    small = (correlated(offset=0) * 50).astype(np.int64)
    X = small + 1_800_000_000_000_000_123
    pca = PCA(4).fit(X)
    assert_right(pca, small)
    np.testing.assert_allclose(pca.transform(X), centred(small) @ pca.components_.T, atol=1e-9)


def test_bytes_that_hardly_vary():
    X = (np.random.default_rng(0).random((20_000, 6)) < 1e-3).astype(np.uint8) + 254
    assert_right(PCA(standardize=True).fit(X), X, standardize=True, rtol=1e-13)


@pytest.mark.parametrize("size", [1e-30, 1e-22, 1e18, 1e30])
def test_float32_whose_squares_leave_its_range(size):
    X = (correlated(40_000, 256, decay=0.97, offset=0) * size).astype(np.float32)
    pca = PCA(4).fit(X)
    expected = np.linalg.eigvalsh(np.cov(X.T.astype(float)))[::-1][:4]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-6)
    scores = centred(X) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(X), scores, atol=3e-6 * size)


def test_float64_whose_squares_leave_its_range():
    X = correlated(width=4)
    extreme = X * [2.0**-900, 1, 2.0**900, 2.0**-500]
    for data in (extreme, batches(extreme), Moments.of(extreme[:1]) + Moments.of(extreme[1:])):
        assert_right(PCA(standardize=True).fit(data), X, standardize=True)
    with pytest.raises(StreamPCAError, match="standardize"):
        PCA().fit(extreme)


@pytest.mark.parametrize("width", [20, 50, 200])
def test_a_second_pass_resolves_small_variances(width):
    X = with_singular_values(np.logspace(0, -9, width))
    pca = PCA().fit(X)
    expected = svd_pca(X)[0]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-6)
    large = expected > 1e-6 * expected[0]
    np.testing.assert_allclose(pca.explained_variance_[large], expected[large], rtol=1e-9)
    assert (pca.n_passes_, PCA(width // 5).fit(X).n_passes_) == (2, 1)


def test_input_read_once_keeps_its_own_promise():
    X = with_singular_values(np.logspace(0, -9, 37), rows=20_000) + 3
    found, expected = PCA().fit(batches(X)).explained_variance_, svd_pca(X)[0]
    for down_to, tolerance in ((1e-6, 1e-9), (1e-9, 1e-6)):
        judged = expected >= down_to * expected[0]
        np.testing.assert_allclose(found[judged], expected[judged], rtol=tolerance)
    np.testing.assert_allclose(found, expected, atol=2e-15 * expected[0], rtol=1e-9)


def test_uncentred_data_with_a_large_mean():
    X = correlated(offset=1e6)
    assert_right(PCA(center=False).fit(X), X, center=False, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_badly_scaled_columns(seed):
    scales = np.random.default_rng(seed).permutation(np.logspace(-6, 9, 50))
    X = correlated(2000, 50, seed, decay=0.95, offset=0) * scales
    # With the columns by falling scale, QR iteration keeps the small singular values.
    roots = svd(centred(X)[:, np.argsort(-scales)], compute_uv=False, lapack_driver="gesvd")
    for data in (X, batches(X)):
        pca = PCA().fit(data)
        np.testing.assert_allclose(pca.singular_values_, roots, rtol=1e-9)
        assert pca.n_passes_ == 1


@pytest.mark.parametrize("once", [False, True])
def test_singular_covariance(once):
    base = correlated(width=5)
    X = np.column_stack([base, base[:, 0], -2 * base[:, 1], np.full(600, 0.1)])
    pca = PCA(whiten=True).fit(batches(X) if once else X)
    np.testing.assert_allclose(pca.explained_variance_[:5], svd_pca(X)[0][:5], rtol=1e-9)
    assert not pca.explained_variance_[5:].any()
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(8), atol=1e-12)
    np.testing.assert_allclose(pca.transform(X).var(axis=0, ddof=1), [1] * 5 + [0] * 3, atol=1e-9)
    assert PCA(standardize=True).fit(X).scale_[-1] == 1


def test_constant_data():
    pca = PCA(0.9).fit(np.full((9, 3), 0.7))
    assert pca.explained_variance_ratio_.tolist() == [0.0]
    assert not pca.transform(np.full((2, 3), 0.7)).any()


def test_opposite_columns_get_the_same_signs_in_any_order():
    base = correlated(width=3)
    X = np.column_stack([9 * base[:, 0], -9 * base[:, 0], base[:, 1:]])
    shuffles = (np.random.default_rng(seed).permutation(X) for seed in range(20))
    assert all(PCA(1).fit(rows).components_[0, 0] > 0 for rows in shuffles)


def test_float32_scores_are_centred_before_the_product():
    X = correlated(50_000, 8, offset=1e4, dtype=np.float32)
    pca = PCA(4).fit(X)
    scores = pca.transform(X)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=2e-6)


def _float32_cases():
    rng, shape = np.random.default_rng(0), (40_000, 256)
    yield "gentle", 16, correlated(*shape, decay=0.95, offset=1e3)
    yield "steep", 40, correlated(*shape, decay=0.75)
    yield "two values", 16, np.where(correlated(*shape, decay=0.95, offset=0) > 0, 0.7, 0.1)
    same = np.where(rng.random((shape[0], 4)) < 0.5, 1.37, -0.113).repeat(64, axis=1)
    yield (
        "copies",
        4,
        same * np.r_[[1] * 200, [0] * 56] + 0.1 * rng.normal(size=shape) * (np.arange(256) >= 200),
    )
    late = correlated(*shape, decay=0.95)
    late[5000:] += 300 * np.outer(rng.normal(size=35_000), rng.normal(size=256))
    yield "unlike its first rows", 16, late


def test_cheap_products_are_kept_only_where_they_are_enough():
    passes = {}
    for name, count, X in _float32_cases():
        X = X.astype(np.float32)
        pca = PCA(count).fit(X)
        expected = singular_values(centred(X))[:count]
        np.testing.assert_allclose(pca.singular_values_**2, expected**2, rtol=1e-6, err_msg=name)
        passes[name] = pca.n_passes_
    assert passes["gentle"] == passes["steep"] == 1
    assert passes["unlike its first rows"] > 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", ["counts", "one heavy row far away", "tiny at first"])
def test_weights_of_any_size(dtype, kind):
    X, weights = correlated(40_000, 256, decay=0.95, offset=1e3), 1.0 + np.arange(40_000) % 7
    if kind == "one heavy row far away":
        X[30_000], weights[30_000] = X[30_000] + 40, 1e15
    elif kind == "tiny at first":
        weights[:25_000] = 1e-60
        X[:25_000] += 1e5
    X = X.astype(dtype)
    Z = X.astype(np.longdouble)
    Z -= X[30_000]
    Z -= np.einsum("i,ij->j", weights, Z) / weights.sum()
    Z *= np.sqrt(weights)[:, None]
    roots = singular_values(Z.astype(float))[:8]
    for data, given in ((X, weights), (Moments.of(X, weights), None)):
        pca = PCA(8).fit(data, sample_weight=given)
        rtol = 1e-6 if dtype == "f4" else 1e-9
        np.testing.assert_allclose(pca.singular_values_**2, roots**2, rtol=rtol)


@pytest.mark.parametrize("share", [0.005, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_gaps_in_long_data_and_columns_that_start_late(share, weighted):
    X = with_gaps(correlated(12_000, 80, decay=0.9, offset=1e6), share)
    X[:9000, 3:9] = X[4000:, 20] = X[:, 50] = np.nan
    weights = 1 + np.arange(12_000) % 3 if weighted else None
    counted = X if weights is None else X.repeat(weights, axis=0)
    pca = PCA(8, missing="mean").fit(X, sample_weight=weights)
    assert_right(pca, mean_filled(counted - 1e6))
    assert pca.n_cells_filled_ == np.isnan(X).sum() - len(X)


@pytest.mark.parametrize("later", ["alike", "far away", "two values"])
def test_float64_goes_unshifted_only_where_that_is_enough(later):
    X = correlated(150_000, 128, decay=0.97, offset=1.0)
    if later == "far away":
        X[3000:, 0] += 1e7
    elif later == "two values":
        X = np.where(X > 1, 4.7, 3.9)
    expected = singular_values(centred(X))[:6] ** 2
    for order in "CF":
        pca = PCA(6).fit(np.asarray(X, order=order))
        np.testing.assert_allclose(pca.singular_values_**2, expected, rtol=1e-9, err_msg=order)
        assert later == "far away" or pca.n_passes_ == 1


@pytest.mark.parametrize("count", [12, 60])
def test_leading_pairs_finds_every_copy_of_a_repeated_value(count):
    values = np.r_[[9.0] * 7, [5.0] * 8, np.linspace(1, 0.1, 585)]
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((600, 600)))[0]
    found, vectors = leading_pairs(axes * values @ axes.T, count)
    np.testing.assert_allclose(found[:count], values[:count], rtol=1e-12)
    np.testing.assert_allclose((vectors.T @ vectors)[:count, :count], np.eye(count), atol=1e-12)

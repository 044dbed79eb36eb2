"""Fast products must never give, or leave behind, a result that is less exact than promised."""

import numpy as np
import pytest

from streampca import PCA, StreamPCAError
from streampca.core.kernels import protocol
from streampca.core.kernels.accumulator import Accumulator
from streampca.core.kernels.float32_error import Float32Error
from streampca.core.kernels.precision import FastProducts
from streampca.solvers import refine
from tests.reference import centred, correlated

ROWS, WIDTH = 32_768, 128  # sixteen tiles


@pytest.fixture(autouse=True)
def _small_data_gets_fast_products(monkeypatch):
    monkeypatch.setattr(refine, "_WORTH_FAST_PRODUCTS", 0)


def three_strong_columns():
    X = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    X[:, :3] *= [30, 20, 10]
    return X


def in_turn(size, length):
    return size * (-1.0) ** np.arange(length)


def exact_variances(X, standardize=False):
    Z = X.astype(np.float64)
    Z -= Z.mean(axis=0)
    if standardize:
        Z /= Z.std(axis=0, ddof=1)
    return np.linalg.eigvalsh(Z.T @ Z if len(Z) > Z.shape[1] else Z @ Z.T)[::-1] / (len(Z) - 1)


def assert_keeps_promise(pca, X, rtol=1e-6):
    expected = exact_variances(X, pca.standardize)[: pca.n_components]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=rtol)


@pytest.mark.parametrize("start", [0, 4096, 11_000, ROWS - 6000])
@pytest.mark.parametrize("columns", [[0], [77], [5, 6]])
def test_a_burst_anywhere(start, columns):
    X = three_strong_columns()
    X[start : start + 6000, columns] = in_turn(327.67, 6000)[:, None] * [1, 0.83][: len(columns)]
    assert_keeps_promise(PCA(1).fit(X), X)


@pytest.mark.parametrize("kind", ["float16", "by column", "weighted", "gram", "standardized"])
def test_a_burst_on_every_path(kind):
    X, weights = three_strong_columns(), None
    X[4096:10_096, 0] = in_turn(327.67, 6000)
    if kind == "float16":
        X = X.astype(np.float16)
    elif kind == "by column":
        X = np.asfortranarray(X)
    elif kind == "weighted":
        weights = 1 + np.arange(ROWS) // 20_000
    elif kind == "gram":
        X[:, 1] = -X[:, 0]  # so that centring the features leaves the two values
        X = X.T
    else:
        X[:, 1:4] += X[:, :1]
    pca = PCA(1, standardize=kind == "standardized").fit(X, sample_weight=weights)
    assert_keeps_promise(pca, X if weights is None else X.repeat(weights, axis=0))


def test_two_values_that_hide_behind_the_usual_variance():
    X = three_strong_columns()
    X[:, 0] *= 327.67 / 30
    hidden = np.arange(ROWS) // 2048 % 8 > 0
    X[hidden, 0] = in_turn(327.67, hidden.sum())
    assert_keeps_promise(PCA(1).fit(X), X)


@pytest.mark.parametrize("kind", ["continuous", "whole numbers", "some flags"])
def test_ordinary_data_needs_one_pass(kind):
    X = three_strong_columns()
    if kind == "whole numbers":
        X = X.round()
    elif kind == "some flags":
        X[:, 90:] = X[:, 90:] > 1
    pca = PCA(3).fit(X)
    assert pca.n_passes_ == 1
    assert_keeps_promise(pca, X)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [7, 2048, 2055])
def test_the_error_of_a_tile_is_measured(order, rows):
    tile = np.asarray(np.random.default_rng(0).standard_normal((rows, 20), np.float32), order=order)
    squares = (tile.astype(np.float64) ** 2).sum(axis=0)
    error = Float32Error(20)
    error.add(tile, squares=squares * (1 + 1e-6), weight=rows)
    np.testing.assert_allclose(error.measured / squares, 1e-6, rtol=0.05)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_estimate_covers_short_bursts_in_a_task_of_two_tiles(compiled, monkeypatch):
    monkeypatch.setattr(protocol, "product_rows", lambda width: 2048)
    rng, usual = np.random.default_rng(1), three_strong_columns()[:4096, :16]
    for _ in range(200):
        X, length = usual.copy(), int(30 * 60 ** rng.random())
        start, columns = rng.integers(len(X) - length), rng.choice(16, 3, replace=False)
        X[start : start + length, columns] = in_turn(rng.uniform(300, 900, (3, 1)), length).T
        sums = Accumulator(16, fast=FastProducts(count=1), compiled=compiled)
        sums.add(X)
        scatter = sums.result()
        values, vectors = np.linalg.eigh(scatter.products)
        error = abs(values[-1] / (exact_variances(X)[0] * (len(X) - 1)) - 1)
        estimate = scatter.error_scale() / scatter.squares @ vectors[:, -1] ** 2
        assert error < estimate


def test_float64_that_leaves_zero_after_the_first_tile():
    X = three_strong_columns().astype(np.float64)
    X[2048:, 1] += 1e6 + 0.1
    Z = centred(X)
    expected = np.linalg.svd(np.linalg.qr(Z, "r"), compute_uv=False)[:3] ** 2
    np.testing.assert_allclose(PCA(3).fit(X).singular_values_ ** 2, expected, rtol=1e-6)


def test_gram_does_not_trust_slabs_rounded_to_float32_for_weak_components():
    X = correlated(100, 3000, decay=0.6, offset=0, dtype=np.float32)
    expected = np.linalg.svd(centred(X), compute_uv=False)[:18] ** 2
    pca = PCA(18, solver="gram").fit(X)
    np.testing.assert_allclose(pca.singular_values_**2, expected, rtol=1e-6)


def test_float32_scores_of_a_burst():
    X = three_strong_columns() + np.float32(1e3)
    pca = PCA(3).fit(X)
    X[5000:6000] = 1e3 + in_turn(327.67, 1000)[:, None]
    Z = X - pca.mean_
    errors = np.abs(pca.transform(X) - Z @ pca.components_.T).max(axis=1)
    rounding_of_a_dot_product = 2 * np.sqrt(WIDTH) * np.finfo(np.float32).eps
    assert (errors < rounding_of_a_dot_product * np.linalg.norm(Z, axis=1)).all()


def falling(dtype):
    return correlated(8000, WIDTH, decay=0.87, offset=0.1, dtype=dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("later", [{}, {"whiten": True}, {"standardize": True}])
def test_partial_fit_goes_on_with_the_same_few_components(dtype, later):
    X = falling(dtype)
    pca = PCA(4).fit(X[:6000]).set_params(**later).partial_fit(X[6000:])
    assert_keeps_promise(pca, X, rtol=1e-6 if dtype == "f4" else 1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("wanted", [100, None, "mle"])
def test_partial_fit_refuses_components_that_fit_did_not_resolve(dtype, wanted):
    X = falling(dtype)
    pca = PCA(4).fit(X[:6000]).set_params(n_components=wanted)
    with pytest.raises(StreamPCAError, match="Call fit again"):
        pca.partial_fit(X[6000:]).transform(X[:5])


def test_the_count_that_a_refusal_offers_is_accurate():
    X = falling("f4")
    pca = PCA(4).fit(X[:6000]).set_params(n_components=100).partial_fit(X[6000:7000])
    with pytest.raises(StreamPCAError, match=r"n_components to \d+ or fewer") as refusal:
        pca.transform(X[:5])
    count = int(str(refusal.value).split()[-3])
    assert count >= 4
    assert_keeps_promise(pca.set_params(n_components=count).partial_fit(X[7000:]), X)


def test_later_batches_may_change_which_directions_lead():
    X = falling("f4")
    X[6000:, -4:] *= 1000
    assert_keeps_promise(PCA(4).fit(X[:6000]).partial_fit(X[6000:]), X)


def test_plain_summaries_are_never_refused():
    X = falling("f4")
    pca = PCA(4).partial_fit(X[:6000]).set_params(n_components=None).partial_fit(X[6000:])
    np.testing.assert_allclose(pca.explained_variance_[:60], exact_variances(X)[:60], rtol=1e-6)


def test_a_fit_that_needed_more_passes_leaves_plain_moments():
    X = falling("f4")
    X[3000:] += 1e4 * np.outer(X[3000:, 0], np.ones(WIDTH, np.float32))
    pca = PCA(4).fit(X[:7000])
    assert pca.n_passes_ > 1
    expected = np.linalg.svd(centred(X), compute_uv=False)[:4] ** 2
    np.testing.assert_allclose(pca.partial_fit(X[7000:]).singular_values_ ** 2, expected, rtol=1e-6)

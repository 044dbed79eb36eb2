"""Narrow float32 blocks, packed sparse rows and the shorter side must cost no accuracy."""

import numpy as np
import pytest
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from streampca.core.linalg.lanczos import Search
from tests.reference import (
    assert_same,
    centred,
    correlated,
    mean_filled,
    save_zarr,
    with_gaps,
    with_singular_values,
)

TAIL = np.linspace(1, 0.3, 300) ** 4
SPECTRA = {
    "flat": np.linspace(1, 0.9, 300),
    "repeated more often than a block is wide": np.r_[5.0, [3.0] * 25, TAIL],
    "repeated across the cut": np.r_[5.0, [3.0] * 45, TAIL],
    "clustered within the residuals": np.r_[3 + np.linspace(2e-5, 0, 25), TAIL],
    "clustered": np.r_[3 + np.linspace(3e-3, 0, 25), TAIL],
    "too steep for float32": np.arange(1.0, 301) ** -4,
}


@pytest.fixture(params=["BLAS", "compiled"])
def either_loop(request, monkeypatch):
    """Run a test with BLAS, and with the loop that only large dense inputs get."""
    if request.param == "compiled":
        monkeypatch.setattr("streampca.core.products.dense.CELLS_WORTH_COMPILING", 0)


def assert_promise(pca, Z):
    """Check the variances of centred rows Z, and that the components are their eigenvectors."""
    count, components = pca.n_components_, pca.components_
    small = Z @ Z.T if len(Z) < Z.shape[1] else Z.T @ Z
    variances = np.linalg.eigvalsh(small)[::-1][:count] / (len(Z) - 1)
    assert pca.solver_ == "iterative"
    np.testing.assert_allclose(pca.explained_variance_, variances, rtol=1e-7)
    np.testing.assert_allclose(components @ components.T, np.eye(count), atol=1e-12)
    residuals = (components @ Z.T) @ Z / (len(Z) - 1) - variances[:, None] * components
    assert (np.linalg.norm(residuals, axis=1) <= 1.01e-5 * variances).all()


def counts(rows, width, density, seed=0):
    """Return dense counts of a few kinds of row, with some columns nearly full."""
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 1, width) * rng.lognormal(0, 0.7, (5, width))
    return rng.poisson(rates[rng.integers(5, size=rows)] * density / rates.mean())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_a_narrow_block_finds_every_value(spectrum, dtype):
    values = np.r_[SPECTRA[spectrum], np.zeros(700)]
    found = Search(
        apply=lambda vectors: (values[:, None] * vectors).astype(dtype).astype(float),
        size=len(values),
        dtype=dtype,
        how_many=lambda _: 30,
        block_for=lambda _: 16,
        may_go_on=lambda *_: True,
    ).from_random_start()
    rounding = 10 * np.finfo(dtype).eps * values[0]
    np.testing.assert_allclose(found.values[:30], values[:30], rtol=5e-7, atol=rounding)


def test_one_value_just_above_many_equal_ones():
    scales = np.sqrt(np.r_[1 + 3e-6, np.ones(2999)])
    pca = PCA(1, center=False, solver="iterative").fit(sparse.diags_array(scales))
    np.testing.assert_allclose(pca.explained_variance_, [(1 + 3e-6) / 2999], rtol=1e-7)


def test_a_fraction_that_ends_in_variances_too_weak_for_float32():
    data = with_singular_values(np.r_[np.ones(20), np.full(280, 1e-4)], 400).astype(np.float32)
    pca = PCA(0.99, solver="iterative").fit(data)
    assert pca.n_components_ == 20
    assert_promise(pca, centred(data))


@pytest.mark.parametrize("layout", ["tall", "wide", "sparse"])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_hard_spectra_in_float32(spectrum, layout):
    data = with_singular_values(np.sqrt(SPECTRA[spectrum]), 1000)
    data = np.ascontiguousarray(data.T if layout == "wide" else data, np.float32)
    given = sparse.csr_array(data) if layout == "sparse" else data
    pca = PCA(30, center=False, solver="iterative").fit(given)
    assert_promise(pca, centred(data, center=False))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, bool])
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_rows_in_several_panels_and_tiles(dtype, standardize):
    data = counts(1100, 4200, 0.05).astype(dtype)
    data[5:9] = 0
    pca = PCA(7, standardize=standardize, solver="iterative").fit(sparse.csr_array(data))
    Z = (data - pca.mean_) / (pca.scale_ if standardize else 1)
    assert_promise(pca, Z)
    scores = pca.transform(sparse.csr_array(data))
    np.testing.assert_allclose(scores, Z @ pca.components_.T, rtol=1e-6, atol=1e-10)


def test_sparse_rows_too_wide_for_16_bit_columns():
    rng = np.random.default_rng(0)
    narrow, used = counts(200, 60, 0.3).astype(np.float32), np.sort(rng.permutation(70_000)[:60])
    found = sparse.csr_array(narrow)
    wide = sparse.csr_array((found.data, used[found.indices], found.indptr), (200, 70_000))
    assert used.max() > 1 << 16
    pca = PCA(3, solver="iterative").fit(wide)
    expected = PCA(3, solver="covariance").fit(narrow)
    np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-7)
    np.testing.assert_allclose(pca.transform(wide), expected.transform(narrow), atol=1e-4)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1e11)])
def test_weights_gaps_and_large_offsets_together(missing, layout, dtype, offset, either_loop):
    data, weights = counts(600, 300, 0.2).astype(dtype), np.arange(600) % 3
    data[:, [0, 17, 299]] += offset
    data = with_gaps(data, 0.0005)
    counted = data.repeat(weights, axis=0).astype(np.longdouble)
    counted[:, [0, 17, 299]] -= offset
    mended = mean_filled(counted) if missing == "mean" else counted[~np.isnan(counted).any(axis=1)]
    data[weights == 0, 3] = -3e38
    pca = PCA(5, standardize=True, missing=missing, solver="iterative")
    assert_promise(pca.fit(layout(data), sample_weight=weights), centred(mended, standardize=True))


def test_sparse_integers_that_float64_cannot_hold():
    data = counts(200, 40, 0.3)
    shifted = data + (np.arange(40) == 7) * 2**60
    assert_promise(PCA(4, solver="iterative").fit(sparse.csr_array(shifted)), centred(data))


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_sparse_scores_treat_gaps_as_dense_ones_do(missing):
    data = counts(50, 30, 0.5).astype(float)
    pca = PCA(3, missing=missing).fit(data)
    data[11, 4] = np.nan
    if missing == "error":
        with pytest.raises(StreamPCAError, match="row 11: column 4 is missing"):
            pca.transform(sparse.csr_array(data))
    else:
        scores = pca.transform(sparse.csr_array(data))
        np.testing.assert_allclose(scores, pca.transform(data), atol=1e-12)
    data[11, 4] = np.inf
    with pytest.raises(StreamPCAError, match="row 11: column 4 is infinite"):
        pca.transform(sparse.csr_array(data))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "u1", "i8", "?"])
def test_tall_rows_of_any_type_and_order(dtype, order, either_loop):
    data, weights = np.asarray(counts(1031, 301, 0.5), dtype, order), np.arange(1031) % 3
    pca = PCA(5, solver="iterative").fit(data, sample_weight=weights)
    assert_promise(pca, centred(data.repeat(weights, axis=0)))


WIDE = correlated(140, 6000, decay=0.9, offset=0.01)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(
    "data",
    [
        WIDE,
        WIDE.astype(np.float32),
        (WIDE + 30).astype(np.float32),
        WIDE.astype(np.float16),
        (WIDE * 200).astype(np.int8),
        np.asfortranarray(with_gaps(WIDE, 0.02), np.float32),
    ],
    ids=["float64", "float32", "offset", "float16", "int8", "gaps"],
)
def test_the_shorter_side(data, center, either_loop):
    if not center and data.min() > 1:
        data = data - 29.9
    pca = PCA(5, center=center, standardize=center, missing="mean", solver="iterative").fit(data)
    assert_promise(pca, centred(mean_filled(data.astype(float)), center, center))


@pytest.mark.parametrize("offset", [0.0, 2.0])
@pytest.mark.parametrize("missing", ["error", "mean"])
@pytest.mark.parametrize("layout", ["wide", "tall"])
def test_a_field_with_land_and_an_offset(layout, missing, offset, either_loop):
    data = (correlated(140, 700, decay=0.9, offset=0) / 10 + offset).astype(np.float32)
    data = np.ascontiguousarray(data if layout == "wide" else data.T)
    data[:, ::3] = np.nan
    pca = PCA(5, missing=missing, solver="iterative").fit(data)
    assert_promise(pca, centred(np.nan_to_num(data)))


def test_the_shorter_side_over_several_files_with_land_and_feature_weights():
    data, weights = WIDE.astype(np.float32), np.linspace(0, 2, 6000)
    data[:, 1000:3500] = np.nan
    for number, piece in enumerate(np.split(data, 4)):
        np.save(f"{number}.npy", piece)
    pca = PCA(5, solver="iterative").fit(streampca.open("*.npy", feature_weights=weights))
    assert_promise(pca, centred(np.nan_to_num(data)) * weights)
    data[80, 4321] = np.inf
    np.save("2.npy", data[70:105])
    with pytest.raises(StreamPCAError, match="2.npy, row 10: column 4321 is infinite"):
        PCA(5, solver="iterative").fit("*.npy")


@pytest.mark.parametrize("varying", [3, 6000])
def test_the_shorter_side_with_more_components_than_rank(varying):
    rng, data = np.random.default_rng(0), np.ones((140, 6000), np.float32)
    data[:, :varying] = rng.integers(9, size=(140, 3)) @ rng.integers(-5, 5, (3, varying))
    pca = PCA(6, solver="iterative").fit(data)
    expected = np.linalg.svd(centred(data), compute_uv=False)[:3] ** 2 / 139
    np.testing.assert_allclose(pca.explained_variance_, np.r_[expected, 0, 0, 0], rtol=1e-7)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-12)


@pytest.mark.parametrize("layout", ["sparse", "tall", "wide"])
def test_any_number_of_threads_gives_the_same_bits(layout):
    if layout == "sparse":
        data = sparse.random_array((40_000, 600), density=0.08, dtype=np.float32, rng=0)
        data = data.tocsr() @ sparse.diags_array(np.arange(1, 601, dtype=np.float32) ** -0.5)
    else:
        shape = (300, 20_000) if layout == "wide" else (20_000, 300)
        data = save_zarr("x.zarr", correlated(*shape, decay=0.9, dtype=np.float32), (300, 2000))
    alone, together = (PCA(4, solver="iterative", n_jobs=jobs).fit(data) for jobs in (1, 3))
    assert_same(alone, together, rtol=0)

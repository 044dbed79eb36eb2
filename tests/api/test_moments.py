import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.reference import assert_right, centred, correlated, mean_filled, with_gaps

cuts = st.lists(st.integers(0, 60), min_size=2, max_size=2).map(sorted)


def assert_describes(moments, X, weights=None):
    X = X if weights is None else X.repeat(weights, axis=0)
    Z = centred(X)
    assert moments.count == len(X)
    np.testing.assert_allclose(moments.mean, X.astype(np.longdouble).mean(axis=0), 1e-15, 1e-15)
    np.testing.assert_allclose(moments.covariance(), Z.T @ Z / (len(X) - 1), atol=1e-13)


@given(st.integers(0, 999), cuts, st.sampled_from([0, 1e8]))
def test_merging_in_any_order_equals_reading_everything(seed, cuts, offset):
    X = correlated(60, 4, seed, offset=offset)
    weights = np.random.default_rng(seed).integers(0, 4, 60)
    a, b, c = map(Moments.of, np.split(X, cuts), np.split(weights, cuts))
    nothing = Moments.of(X[:0])
    for merged in ((a + b) + c, a + (b + c), c + a + b, sum([nothing, a, b, nothing, c])):
        assert_describes(merged, X, weights)


@given(st.integers(0, 999), cuts, st.sampled_from(["mean", "drop"]))
def test_merging_with_gaps_equals_mending_the_whole(seed, cuts, missing):
    X = with_gaps(correlated(60, 4, seed), 0.15, seed)
    X[: cuts[0] // 2, 1] = np.nan
    weights = np.random.default_rng(seed).integers(1, 4, 60)
    pieces = zip(np.split(X, cuts), np.split(weights, cuts), strict=True)
    a, b, c = (Moments.of(*piece, missing=missing) for piece in pieces)
    whole = ~np.isnan(X).any(axis=1)
    for merged in ((a + b) + c, a + (c + b)):
        if missing == "mean":
            assert_describes(merged, mean_filled(X, weights), weights)
            assert PCA(1).fit(merged).n_cells_filled_ == np.isnan(X).sum()
        else:
            assert_describes(merged, X[whole], weights[whole])
            assert PCA(1).fit(merged).n_rows_dropped_ == (~whole).sum()


def test_merging_changes_neither_side():
    X = correlated()
    a, b = Moments.of(X[:100]), Moments.of(X[100:])
    (a + b).covariance().fill(0)
    a.mean.fill(0)
    assert_describes(a, X[:100])
    assert_describes(b, X[100:])


def test_one_heavy_row():
    X, weights = correlated(offset=0), np.r_[1e12, np.ones(599)]
    expected = np.cov((X - X[0]).T.astype(np.longdouble), fweights=weights.astype(np.int64))
    np.testing.assert_allclose(Moments.of(X, weights).covariance(), expected, rtol=1e-11)


def test_select_equals_reading_those_columns_and_still_merges():
    X = with_gaps(correlated())
    halves = [Moments.of(half, missing="mean").select([7, 2, 3]) for half in np.split(X, 2)]
    assert_describes(sum(halves), mean_filled(X[:, [7, 2, 3]]))
    pca = PCA(2).fit(sum(halves))
    np.testing.assert_array_equal(pca.transform(X), pca.transform(X[:, [7, 2, 3]]))


def test_saved_moments_fit_without_data():
    X = correlated(offset=1e8)
    Moments.of(X[:200]).save("part.npz")
    pca = PCA(5).fit(Moments.load("part.npz") + Moments.of(X[200:]))
    assert_right(pca, X)
    assert pca.n_passes_ == 0


def test_moments_that_do_not_belong_together():
    X = correlated()
    with pytest.raises(StreamPCAError, match="features"):
        Moments.of(X) + Moments.of(X[:, :3])
    with pytest.raises(StreamPCAError, match="preprocess"):
        Moments.of(X) + Moments.of(streampca.open(X, preprocess="l2"))
    for options in ({"columns": [[0, 1], [2, 3]]}, {"preprocess": [lambda b: b, lambda b: 9 * b]}):
        ((name, values),) = options.items()
        with pytest.raises(StreamPCAError, match="different"):
            sum(Moments.of(streampca.open(X, **{name: value})) for value in values)
    with pytest.raises(StreamPCAError, match="missing"):
        Moments.of(with_gaps(X), missing="drop") + Moments.of(with_gaps(X), missing="mean")

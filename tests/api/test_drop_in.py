"""What a program written for scikit-learn's or dask-ml's PCA relies on."""

import numpy as np
import pytest
import sklearn.decomposition

from streampca import PCA, StreamPCAError
from tests.reference import assert_same, correlated

X = correlated()


def test_their_arguments_are_taken_and_change_nothing():
    theirs = sklearn.decomposition.PCA(
        3, svd_solver="randomized", random_state=42, copy=False, tol=0.1, iterated_power=0
    )
    rows = X.copy()
    pca = PCA(**theirs.get_params()).fit(rows)
    assert pca.get_params().items() >= theirs.get_params().items()
    assert_same(pca, PCA(3).fit(X), rtol=0)
    assert_same(pca, PCA(3, svd_solver="tsqr").fit(X), rtol=0)
    assert pca.n_samples_ == len(X)
    np.testing.assert_array_equal(rows, X)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("svd_solver", "gram"),
        ("copy", "no"),
        ("tol", -1),
        ("iterated_power", "many"),
        ("n_oversamples", 0),
        ("power_iteration_normalizer", "qr"),
    ],
)
def test_what_they_refuse_is_refused(method, name, value):
    with pytest.raises(ValueError, match=name):
        sklearn.decomposition.PCA(**{name: value}).fit(X)
    with pytest.raises(ValueError, match=name):
        getattr(PCA(**{name: value}), method)(X)


@pytest.mark.parametrize(("rows", "k"), [(600, 3), (600, 12), (8, 3)])
def test_covariance_and_precision_are_theirs(rows, k):
    theirs = sklearn.decomposition.PCA(k, svd_solver="full").fit(X[:rows])
    for pca in (PCA(k).fit(X[:rows]), PCA(k, whiten=True).fit(X[:rows])):
        np.testing.assert_allclose(pca.get_covariance(), theirs.get_covariance(), atol=1e-12)
        np.testing.assert_allclose(pca.get_precision(), theirs.get_precision(), atol=1e-8)


def test_a_feature_without_values_is_left_out_of_both():
    pca, without = PCA(3).fit(np.c_[X, np.full(len(X), np.nan)]), PCA(3).fit(X)
    np.testing.assert_allclose(pca.get_covariance(), np.pad(without.get_covariance(), (0, 1)))
    np.testing.assert_allclose(pca.get_precision(), np.pad(without.get_precision(), (0, 1)))


@pytest.mark.parametrize("k", [None, 12])
def test_a_singular_covariance_has_no_precision(k):
    with pytest.raises(StreamPCAError, match="only 12 of 13 directions"):
        PCA(k).fit(np.c_[X, X[:, 0]]).get_precision()


def test_a_covariance_past_the_memory_limit_is_refused():
    pca = PCA(2).fit(correlated(5, 4000)).set_params(memory_limit="100MB")
    with pytest.raises(StreamPCAError, match="4,000 × 4,000 matrix needs 128 MB"):
        pca.get_covariance()


def test_their_cumulative_share_gives_their_count():
    theirs = sklearn.decomposition.PCA(svd_solver="full")
    for share in theirs.fit(X).explained_variance_ratio_.cumsum()[:-1]:
        expected = theirs.set_params(n_components=share).fit(X).n_components_
        assert PCA(share).fit(X).n_components_ == expected

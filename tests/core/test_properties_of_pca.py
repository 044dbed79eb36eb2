import numpy as np
import pytest
from sklearn import decomposition

from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated, svd_pca

X = correlated()


def rival_axes(pca):
    """Random orthonormal rows, some far from the fitted ones and some very near."""
    rng = np.random.default_rng(0)
    for size in np.logspace(-4, 1, 60):
        moved = pca.components_ + size * rng.standard_normal(pca.components_.shape)
        yield np.linalg.qr(moved.T)[0].T


def test_scores_are_uncorrelated_with_the_stated_variances():
    pca = PCA().fit(X)
    np.testing.assert_allclose(
        np.cov(pca.transform(X).T), np.diag(pca.explained_variance_), atol=1e-13
    )


def test_no_other_axes_hold_more_variance():
    pca = PCA(4).fit(X)
    best = pca.transform(X).var(axis=0).sum()
    assert all((X @ axes.T).var(axis=0).sum() < best for axes in rival_axes(pca))


def test_no_other_axes_reconstruct_better():
    pca, Z = PCA(4).fit(X), centred(X)
    least = ((pca.inverse_transform(pca.transform(X)) - X) ** 2).sum()
    assert least == pytest.approx(svd_pca(X)[0][4:].sum() * (len(X) - 1))
    assert all(((Z @ axes.T @ axes - Z) ** 2).sum() > least for axes in rival_axes(pca))


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
def test_options_match_the_svd_and_invert(center, standardize, whiten):
    pca = PCA(center=center, standardize=standardize, whiten=whiten).fit(X)
    assert_right(pca, X, center=center, standardize=standardize)
    scores = centred(X, standardize, center) @ pca.components_.T
    expected = scores / np.sqrt(pca.explained_variance_) if whiten else scores
    np.testing.assert_allclose(pca.transform(X), expected, atol=1e-9)
    np.testing.assert_allclose(pca.inverse_transform(expected), X, atol=1e-10)


@pytest.mark.parametrize("wanted", [3, 0.5, 0.95, "mle", None])
def test_attributes_follow_scikit_learn(wanted):
    data = correlated(decay=0.4) + 0.05 * np.random.default_rng(1).standard_normal((600, 12))
    ours, theirs = PCA(wanted).fit(data), decomposition.PCA(wanted, svd_solver="full").fit(data)
    for name in (
        "n_components_",
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "noise_variance_",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-10)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-8)
    assert ours.score(data) == pytest.approx(theirs.score(data), rel=1e-10)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize("seed", range(8))
def test_mle_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    data = correlated(80, 15, seed, decay=0.7) + rng.uniform(0.02, 0.4) * rng.normal(size=(80, 15))
    assert PCA("mle").fit(data).n_components_ == decomposition.PCA("mle").fit(data).n_components_


def test_weight_three_is_the_row_three_times():
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    pca = PCA(standardize=True).fit(X, sample_weight=weights)
    assert_right(pca, X.repeat(weights, axis=0), standardize=True)
    assert pca.n_samples_seen_ == weights.sum()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (-np.ones(600), "negative"),
        (np.full(600, 1 / 1200), "more than 1"),
        (np.ones(3), "each row"),
    ],
)
def test_wrong_weights_are_refused(weights, message):
    with pytest.raises(StreamPCAError, match=message):
        PCA().fit(X, sample_weight=weights)

"""The four kinds of loadings, against their definitions and against published figures."""

import numpy as np
import pandas as pd
import pytest
import xarray
from eofs.standard import Eof
from sklearn.datasets import load_wine

import streampca
from streampca import PCA, DataWarning, StreamPCAError
from tests.reference import correlated, mean_filled, with_gaps

X = correlated(200, 6) * [1, 10, 0.1, 5, 1, 100]


def assert_as_defined(pca, rows, counts=None):
    """Check loadings against NumPy's covariance of the rows with their scores."""
    width = rows.shape[1]
    covariance = np.cov(np.c_[rows, pca.transform(rows)].T, fweights=counts)
    deviations = np.sqrt(covariance.diagonal())
    regression = covariance[:width, width:] / deviations[width:]
    np.testing.assert_allclose(pca.loadings("regression"), regression, rtol=1e-7, atol=1e-9)
    correlation = regression / deviations[:width, None]
    np.testing.assert_allclose(pca.loadings("correlation"), correlation, atol=1e-9)
    np.testing.assert_array_equal(pca.loadings(), pca.components_.T)
    np.testing.assert_allclose(pca.loadings("contribution").sum(), 1)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("feature_weights", [None, [1, 2, 3, 0.5, 1, 0.1]])
def test_loadings_follow_their_definitions(center, standardize, feature_weights):
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    pca = PCA(3, center=center, standardize=standardize, whiten=standardize)
    pca.fit(streampca.open(X, feature_weights=feature_weights), sample_weight=counts)
    assert_as_defined(pca, X, counts)


@pytest.mark.parametrize("center", [True, False])
def test_gaps_count_as_they_were_filled(center):
    rows = with_gaps(X, 0.2)
    assert_as_defined(PCA(3, center=center, missing="mean").fit(rows), mean_filled(rows))
    complete = rows[~np.isnan(rows).any(axis=1)]
    assert_as_defined(PCA(3, center=center, missing="drop").fit(rows), complete)


def test_a_model_of_the_observed_cells_estimates_the_complete_correlations():
    rows = correlated(2000, 10, decay=0.4)
    found = PCA(4, missing="model").fit(with_gaps(rows, 0.1)).loadings("correlation")
    expected = PCA(4).fit(rows).loadings("correlation")
    np.testing.assert_allclose(found.iloc[:, :2], expected.iloc[:, :2], atol=0.02)


@pytest.mark.parametrize("center", [True, False])
def test_with_clip_the_features_are_the_capped_ones(center):
    middle = X.mean(axis=0) if center else 0
    bound = 1.1 * np.sqrt(((X - middle) ** 2).sum(axis=0) / (len(X) - 1))
    capped = np.clip(X, middle - bound, middle + bound)
    assert_as_defined(PCA(3, center=center, standardize=True, clip=1.1).fit(X), capped)


@pytest.mark.parametrize("center", [True, False])
def test_what_has_no_meaning_is_nan(center):
    rows = np.c_[X, np.full(len(X), 7.0), np.full(len(X), np.nan)]
    pca = PCA(2, center=center).fit(streampca.open(rows, feature_weights=[0, *[1] * 7]))

    def undefined(kind):
        return np.flatnonzero(pca.loadings(kind).isna().any(axis=1)).tolist()

    assert undefined("weight") == undefined("contribution") == [7]
    assert undefined("correlation") == [0, 6, 7]
    assert undefined("regression") == [0, 7]
    assert (pca.loadings("regression").loc["x6"] == 0).all()


def test_a_component_without_variance_has_no_correlation():
    pca = PCA().fit(np.c_[X, X[:, 0]])
    assert pca.loadings("correlation").isna().all().tolist() == [False] * 6 + [True]
    assert (pca.loadings("regression")["pc7"] == 0).all()


def test_correlations_that_huge_means_would_spoil_are_not_given():
    with pytest.warns(DataWarning, match="pc1, pc2 are NaN"):
        assert PCA(2, center=False).fit(X + 1e9).loadings("correlation").isna().all(axis=None)


def test_contributions_are_squared_correlations_over_the_variance():
    table = load_wine(as_frame=True).data
    pca = PCA(3, standardize=True).fit(table)
    found = pca.loadings("contribution")
    assert isinstance(found, pd.DataFrame)
    assert (list(found.index), list(found.columns)) == (list(table), ["pc1", "pc2", "pc3"])
    squares = np.corrcoef(table.T, pca.transform(table).T)[:13, 13:] ** 2
    np.testing.assert_allclose(found, squares / np.linalg.eigvalsh(table.corr())[:-4:-1])


def test_maps_and_sampling_errors_agree_with_eofs():
    values = correlated(60, 20).reshape(60, 4, 5)
    values[:, 0, :2] = np.nan
    lat = np.array([-30.0, 0, 30, 60])
    field = xarray.DataArray(values, {"lat": lat}, ("time", "lat", "lon"))
    pca = PCA(3).fit(streampca.open(field, feature_weights="coslat"))
    theirs = Eof(values, weights=np.sqrt(np.cos(np.radians(lat)))[:, None])
    signs = np.sign(np.nansum(theirs.eofs(neofs=3) * pca.loadings().values, (1, 2), keepdims=True))

    correlation = pca.loadings("correlation")
    assert correlation.dims == ("component", "lat", "lon")
    np.testing.assert_array_equal(correlation["lat"], lat)
    np.testing.assert_allclose(correlation * signs, theirs.eofsAsCorrelation(neofs=3), atol=1e-9)
    np.testing.assert_allclose(
        pca.loadings("regression") * signs, theirs.eofsAsCovariance(neofs=3), atol=1e-9
    )
    np.testing.assert_allclose(pca.model_.summary()["sampling_error"], theirs.northTest(neigs=3))


def test_an_unknown_kind_lists_the_kinds():
    with pytest.raises(StreamPCAError, match='"weight", "correlation"'):
        PCA(2).fit(X).loadings("covariance")


def test_chosen_columns_of_an_array_are_called_by_their_places_in_it():
    pca = PCA(2).fit(streampca.open(X, columns=[4, 2]))
    assert pca.loadings().index.tolist() == ["x4", "x2"]

"""A model as a matrix, and objects as a prompt shows them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import correlated

X = correlated()


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
def test_the_affine_map_is_transform(center, whiten):
    rows = np.c_[X, np.ones(len(X))]
    pca = PCA(4, center=center, standardize=True, whiten=whiten)
    expected = pca.fit(streampca.open(rows, feature_weights=np.arange(13.0))).transform(rows)
    W, b = pca.affine()
    np.testing.assert_allclose(rows @ W + b, expected, atol=1e-11)
    W[:] = 0  # it is the caller's own
    np.testing.assert_array_equal(pca.transform(rows), expected)


def test_the_affine_map_takes_preprocessed_rows():
    pca = PCA(3).fit(streampca.open(X, preprocess="l2"))
    W, b = pca.affine()
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    np.testing.assert_allclose(unit_rows @ W + b, pca.transform(X), atol=1e-12)


def test_a_model_with_clip_is_not_affine():
    with pytest.raises(StreamPCAError, match="clip=2"):
        PCA(3, standardize=True, clip=2).fit(X).affine()


def test_a_frame_that_lacks_a_feature_is_scored_only_if_gaps_are_filled():
    table = pd.DataFrame(X).add_prefix("v")
    pca = PCA(3).fit(table)
    with pytest.raises(StreamPCAError, match=r'(?s)v4.*missing="mean"'):
        pca.transform(table.drop(columns="v4"))
    scores = pca.set_params(missing="mean").transform(table.drop(columns="v4"))
    expected = pca.transform(table.assign(v4=table["v4"].mean()))
    np.testing.assert_allclose(scores, expected, atol=1e-12)


def test_outliers_and_drift_show_their_verdicts():
    pca = PCA(3).fit(X)
    found = pca.outlier_scores(X)
    assert repr(found).startswith(f"<Outliers: {found.outlier.sum()} of 600 rows have t2 above 1")
    assert repr(pca.outlier_scores(da.from_array(X))).startswith("<Outliers: not computed yet")
    moved = streampca.drift(pca, X + 1)
    assert moved.reasons[0] in repr(moved)
    assert len(repr(moved)) < 400


def test_what_open_returns_shows_no_credentials_and_no_values():
    url = "https://ann:hunter2@127.0.0.1:9/x.parquet?signature=hunter2"
    opened = streampca.open([url], columns=["a"], storage_options={"secret": "hunter2"})
    assert "hunter2" not in repr(opened)
    assert "x.parquet" in repr(opened)
    assert repr(streampca.open(X, preprocess="l2")) == "streampca.open(<ndarray>, preprocess='l2')"


def test_a_second_open_adds_its_filter_to_the_first():
    table = pd.DataFrame(X).add_prefix("v")
    high, low = X[:, 0] > 5, X[:, 1] < 5
    for first, second in [([("v0", ">", 5)], [("v1", "<", 5)]), (high, low)]:
        opened = streampca.open(streampca.open(table, where=first), where=second)
        np.testing.assert_allclose(streampca.Moments.of(opened).mean, X[high & low].mean(axis=0))
    with pytest.raises(StreamPCAError, match="has 5 values"):
        streampca.open(opened, where=np.ones(5, bool))
    with pytest.raises(StreamPCAError, match="not both"):
        streampca.open(opened, where=[("v0", ">", 5)])

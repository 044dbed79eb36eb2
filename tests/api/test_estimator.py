import pickle

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import streampca
from streampca import PCA, StreamPCAError
from streampca.jobs import partial_fit
from tests.reference import assert_right, assert_same, correlated, save_zarr, with_gaps

X = correlated()


@estimator_checks.parametrize_with_checks([PCA(), PCA(2, standardize=True, missing="mean")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_estimators_partial_fit_n_features",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_checks_that_scikit_learn_leaves_out(name):
    getattr(estimator_checks, name)("PCA", PCA())


def test_grid_search_over_a_pipeline():
    y = PCA(3).fit_transform(X)[:, 2]
    search = GridSearchCV(make_pipeline(PCA(), Ridge()), {"pca__n_components": [1, 2, 4]})
    assert search.fit(X, y).best_params_ == {"pca__n_components": 4}


@pytest.mark.parametrize("size", [1, 7, 599])
def test_partial_fit_equals_fit(size):
    pca, reused = PCA(5, standardize=True), np.empty((size, 12))
    for start in range(0, len(X), size):
        batch = X[start : start + size]
        reused[: len(batch)] = batch
        pca.partial_fit(reused[: len(batch)])
    assert_right(pickle.loads(pickle.dumps(pca)), X, standardize=True)
    assert pca.n_samples_seen_ == 600


def test_partial_fit_over_more_than_it_holds_back():
    data, pca = correlated(60_000, 100, decay=0.9), PCA(5)
    for batch in np.split(data, 60):
        pca.partial_fit(batch)
    assert_right(pca, data)


def test_partial_fit_solves_only_when_asked(monkeypatch):
    solves, solve = [], partial_fit.fit_moments
    monkeypatch.setattr(
        partial_fit, "fit_moments", lambda *a, **k: solves.append(1) or solve(*a, **k)
    )
    pca = PCA(3)
    for batch in np.split(X, 20):
        pca.partial_fit(batch)
    assert not solves
    pca.transform(X), pca.components_
    assert len(solves) == 1


def test_partial_fit_continues_a_fit_and_survives_a_bad_batch():
    pca = PCA(3).fit(X[:200])
    for bad in (np.full((1, 12), np.nan), np.r_[X[:4], np.full((1, 12), np.inf)], X[:, :5]):
        with pytest.raises(StreamPCAError):
            pca.partial_fit(bad)
    assert_right(pca.partial_fit(X[200:400]).partial_fit(save_zarr("rest.zarr", X[400:])), X)


def test_too_few_rows_so_far():
    pca = PCA(3).partial_fit(X[:2])
    with pytest.raises(StreamPCAError, match="too large"):
        pca.transform(X)
    assert pca.partial_fit(X[2:]).n_components_ == 3


def test_lazy_in_lazy_out():
    reads = []
    lazy = da.from_array(X, (100, 12)).map_blocks(lambda b: reads.append(1) or b, meta=X[:0])
    pca = PCA(12).set_output(transform="pandas").fit(X)
    rebuilt = pca.inverse_transform(pca.transform(lazy))
    assert isinstance(rebuilt, da.Array)
    assert not reads
    np.testing.assert_allclose(rebuilt.compute(), X)


def test_batches_are_scored_one_by_one_and_never_silently_used_up():
    pca = PCA(3).fit(X)
    assert [len(scores) for scores in pca.transform(iter(np.split(X, 3)))] == [200] * 3
    with pytest.raises(StreamPCAError, match="twice"):
        PCA(3).fit_transform(iter(np.split(X, 3)))


def test_fit_transform_runs_a_query_twice():
    query = duckdb.connect().from_df(pd.DataFrame(X).add_prefix("v"))
    np.testing.assert_allclose(PCA(3).fit_transform(query), PCA(3).fit_transform(X), atol=1e-12)


def test_the_model_file_round_trips_and_needs_only_numpy():
    pca = PCA(4, standardize=True).fit(X)
    pca.save("model.npz")
    pca.save("model.npz")
    loaded, stored = streampca.load("model.npz"), np.load("model.npz")
    assert_same(loaded, pca, rtol=0)
    assert loaded.get_params() == pca.get_params()
    by_hand = np.nan_to_num((X - stored["mean"]) / stored["scale"]) @ stored["components"].T
    np.testing.assert_allclose(loaded.transform(X), by_hand, atol=1e-12)
    with pytest.raises(StreamPCAError, match="cannot continue"):
        loaded.partial_fit(X)


def test_save_never_replaces_other_files():
    np.savez("data.npz", X=X)
    with pytest.raises(StreamPCAError, match="not a streampca model"):
        PCA(2).fit(X).save("data.npz")
    np.testing.assert_array_equal(np.load("data.npz")["X"], X)


def test_a_preprocess_function_must_be_given_again():
    def squares(block):
        return np.hstack([block, block**2])

    pca = PCA(3).fit(streampca.open(X, preprocess=squares))
    assert_right(pca, squares(X))
    pca.save("model.npz")
    loaded = streampca.load("model.npz")
    with pytest.raises(StreamPCAError, match="preprocess=squares"):
        loaded.transform(X)
    again = loaded.transform(streampca.open(X, preprocess=squares))
    np.testing.assert_array_equal(again, pca.transform(X))


def test_an_opened_frame_keeps_its_index():
    table = pd.DataFrame(correlated(20, 3), columns=list("abc")).assign(note="text")[::-1]
    scores = PCA(2).set_output(transform="pandas").fit_transform(streampca.open(table))
    assert scores.index.equals(table.index)


@pytest.mark.parametrize("as_mask", [False, True])
def test_a_filtered_frame_keeps_the_index_of_its_rows(as_mask):
    table = pd.DataFrame(correlated(20, 3), columns=list("abc")).assign(number=range(20))[::-1]
    chosen = table["a"] > 5
    pca = PCA(2).set_output(transform="pandas").fit(streampca.open(table, keep=["number"]))
    scores = pca.transform(streampca.open(table, where=chosen if as_mask else [("a", ">", 5)]))
    pd.testing.assert_frame_equal(scores, pca.transform(streampca.open(table))[chosen])


def test_new_rows_need_the_function_that_the_fit_had():
    rows = correlated(20, 3)
    pca = PCA(2).fit(streampca.open(rows, preprocess=lambda block: block**2))
    again = pca.transform(streampca.open(rows, preprocess=lambda block: block * block))
    np.testing.assert_allclose(again, PCA(2).fit_transform(rows**2), atol=1e-12)
    with pytest.raises(StreamPCAError, match="different results"):
        pca.transform(streampca.open(rows, preprocess=lambda block: block**3))


def test_gaps_can_be_refused_again_after_the_fit():
    rows = with_gaps(correlated(50, 3))
    assert np.isfinite(PCA(2).fit(streampca.Moments.of(rows, missing="mean")).transform(rows)).all()
    with pytest.raises(StreamPCAError, match="is missing"):
        PCA(2, missing="mean").fit(rows).set_params(missing="error").transform(rows)

"""A truncated model is the model that a fit would give, and a model's id says which it is."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, assert_same, correlated, with_gaps

X = correlated()


@pytest.mark.parametrize("k", [1, 4, 0.9])
@pytest.mark.parametrize("held", [8, None])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "whiten": True},
        {"center": False},
        {"standardize": True, "clip": 2},
    ],
    ids=str,
)
def test_truncating_equals_fitting(k, held, options):
    found, expected = PCA(held, **options).fit(X).truncate(k), PCA(k, **options).fit(X)
    assert found.get_params() == expected.get_params()
    assert_same(found, expected)
    assert found.noise_variance_ == pytest.approx(expected.noise_variance_, rel=1e-9)
    np.testing.assert_allclose(found.transform(X), expected.transform(X), atol=1e-9)
    np.testing.assert_allclose(found.score_samples(X), expected.score_samples(X), rtol=1e-9)
    ours, theirs = found.outlier_scores(X), expected.outlier_scores(X)
    assert (ours.t2_limit, ours.q_limit) == pytest.approx((theirs.t2_limit, theirs.q_limit))


def test_truncating_leaves_the_original_and_keeps_names_and_output():
    table = pd.DataFrame(X).add_prefix("v")
    pca = PCA(5).set_output(transform="pandas").fit(table)
    scores = pca.truncate(2).transform(table)
    pd.testing.assert_frame_equal(scores, pca.transform(table).iloc[:, :2])
    assert_right(pca.partial_fit(table), np.r_[X, X])


def test_a_fraction_equal_to_a_cumulative_share_keeps_one_more():
    pca = PCA().fit(X)
    for count, share in enumerate(pca.explained_variance_ratio_.cumsum()[:-1], 1):
        assert pca.truncate(share).n_components_ == PCA(share).fit(X).n_components_ == count + 1


@pytest.mark.parametrize(
    ("k", "message"),
    [(4, "has 3 components"), (0.99, "hold 8"), ("mle", "count or a fraction"), (0, "between")],
)
def test_what_the_model_cannot_give_is_refused(k, message):
    with pytest.raises(StreamPCAError, match=message):
        PCA(3).fit(X).truncate(k)


def test_a_model_fitted_through_gaps_keeps_its_count():
    pca = PCA(3, missing="model").fit(with_gaps(X))
    with pytest.raises(StreamPCAError, match="Fit again with n_components=2"):
        pca.truncate(2)
    assert_same(pca.truncate(), pca, rtol=0)
    assert_right(PCA(3, missing="model").fit(X).truncate(2), X)


def test_the_truncated_estimator_pickles_without_its_sums():
    rows = correlated(400, 300)
    pca = PCA(16).fit(rows)
    small = pickle.dumps(pca.truncate())
    assert len(small) < 2 * pca.components_.nbytes < len(pickle.dumps(pca)) / 5
    np.testing.assert_array_equal(pickle.loads(small).transform(rows), pca.transform(rows))


def test_transform_takes_fewer_components(cli):
    np.save("x.npy", X)
    PCA(5).fit(X).save("model.npz")
    cli("transform", "model.npz", "x.npy", "-k", 2, "-o", "scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), PCA(2).fit_transform(X), atol=1e-12)
    refused = cli("transform", "model.npz", "x.npy", "-k", 6, "-o", "more.npy", code=2)
    assert "has 5 components" in refused.stderr


def test_the_id_survives_saving_and_tells_models_apart(cli):
    pd.DataFrame(X).add_prefix("v").to_parquet("x.parquet")
    fitted = cli("fit", "x.parquet", "--exclude", "v0", "-k", 3, "-o", "model.npz", "--json")
    pca = streampca.load("model.npz")
    pca.save("again.npz")
    inspected = cli("inspect", "again.npz", "--json")
    ids = {json.loads(result.stdout)["model_id"] for result in (fitted, inspected)}
    assert ids == {pca.model_.model_id, pca.truncate().model_.model_id}
    assert len(ids) == 1
    ids.add(pca.truncate(2).model_.model_id)
    ids.add(pca.set_params(whiten=True).model_.model_id)
    ids.add(pca.set_params(missing="mean").model_.model_id)
    assert len(ids) == 4


def test_update_and_its_outputs_give_the_same_id(cli):
    np.save("x.npy", X)
    words = ("update", "state", "x.npy", "-k", 3, "-o", "model.npz", "--overwrite", "--json")
    first, again = (json.loads(cli(*words).stdout)["model_id"] for _ in range(2))
    cli("transform", "model.npz", "x.npy", "-o", "scores.parquet")
    recorded = pq.read_metadata("scores.parquet").metadata[b"streampca_model"].decode()
    assert first == again == recorded == streampca.load("model.npz").model_.model_id


def test_the_id_of_a_stored_model_never_changes():
    stored = Path(__file__).parent.parent / "store/format_1/model-table.npz"
    assert streampca.load(stored).model_.model_id == "36b07afdba38083df72f66b893d12d4a"

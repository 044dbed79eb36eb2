"""A few rows skip the readers, and get just what the readers would have given them."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streampca
from streampca import PCA
from streampca.errors import InputError
from streampca.jobs.prepared import prepared_for

COUNTS = np.random.default_rng(0).poisson(np.arange(3, 9), (200, 6)).astype(float)


def through_readers(method, X):
    return method(streampca.open(X))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"na_values": [4]},
        {"preprocess": "lognorm"},
        {"preprocess": np.sqrt},
        {"columns": [5, 4, 3, 2, 1, 0]},
        {"columns": [0, 2, 4]},
        {"exclude": [1]},
        {"weights": 5},
        {"feature_weights": np.arange(1.0, 7.0)},
        {"sample_dims": [0]},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_remembered_options_apply_to_a_few_rows(options):
    whole = streampca.open(COUNTS, **options)
    pca = PCA(2, missing="mean").fit(whole)
    np.testing.assert_allclose(pca.transform(COUNTS[:9]), pca.transform(whole)[:9], atol=1e-12)

    batched = PCA(2, missing="mean").partial_fit(streampca.open(COUNTS[:50], **options))
    for batch in np.array_split(COUNTS[50:], 5):
        batched.partial_fit(batch)
    np.testing.assert_allclose(batched.explained_variance_, pca.explained_variance_, rtol=1e-10)


def test_a_matrix_whose_rows_were_its_second_axis_is_still_read_that_way():
    pca = PCA(2).fit(streampca.open(COUNTS.T, sample_dims=[1]))
    square = COUNTS[:6]
    expected = (square - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(square.T), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "g", "i1", "u8", "?"])
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_dtypes_and_bits_are_those_of_the_readers(dtype, rows):
    pca = PCA(3, whiten=True).fit(COUNTS)
    for method, X in ((pca.transform, COUNTS), (pca.inverse_transform, COUNTS[:, :3])):
        X = X[:rows].astype(dtype)
        np.testing.assert_array_equal(method(X), through_readers(method, X), strict=True)


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("options", [{}, {"na_values": [4]}, {"exclude": ["b"]}])
def test_a_few_rows_of_a_frame(frame_of, options):
    columns = dict(zip("abcdef", COUNTS.T, strict=True))
    columns["c"] = columns["c"].astype(np.int64)
    frame = frame_of(columns)
    whole = streampca.open(frame, **options)
    pca = PCA(2, missing="mean").fit(whole)
    np.testing.assert_allclose(pca.transform(frame[:3]), pca.transform(whole)[:3], atol=1e-12)
    with pytest.raises(InputError, match='"c" holds'):
        pca.transform(frame_of(columns | {"c": ["text"] * len(COUNTS)}))


def test_bad_cells_are_named_and_masks_are_gaps():
    frame = pd.DataFrame(COUNTS, columns=list("abcdef"))
    pca, bad = PCA(2).fit(frame), COUNTS[:3].copy()
    bad[2, 1] = np.nan
    with (
        pytest.warns(UserWarning, match="feature names"),
        pytest.raises(InputError, match='row 2: column "b" is missing'),
    ):
        pca.transform(bad)
    with pytest.raises(InputError, match='row 0: column "pc2" is infinite'):
        pca.inverse_transform(np.array([[0.0, np.inf]]))
    with pytest.raises(InputError, match="row 0: column 0 is missing"):
        PCA(2).fit(COUNTS).transform(np.ma.masked_all((1, 6)))
    with pytest.raises(InputError, match="Complex"):
        PCA(2).fit(COUNTS).transform(COUNTS[:1].astype(complex))


def test_new_settings_and_batches_reach_a_model_that_was_used():
    pca, row = PCA(2).partial_fit(COUNTS[:100]), COUNTS[:1]
    pca.transform(row)
    pca.partial_fit(COUNTS[100:])
    scores = (row - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(row), scores)
    pca.set_params(whiten=True, missing="drop")
    np.testing.assert_allclose(pca.transform(row), scores / np.sqrt(pca.explained_variance_))
    assert np.isnan(pca.transform(row * np.nan)).all()
    assert prepared_for(pca.model_) is prepared_for(pca.model_)


def test_what_is_prepared_is_not_pickled_and_goes_with_the_model():
    pca = PCA(2).fit(COUNTS).set_params(whiten=True)
    before = pickle.dumps(pca)
    pca.inverse_transform(pca.transform(COUNTS))
    pca.outlier_scores(COUNTS)
    assert pickle.dumps(pca) == before
    prepared = weakref.ref(prepared_for(pca.model_))
    del pca
    gc.collect()
    assert prepared() is None


@pytest.mark.parametrize("rows", [1, 300])
def test_a_large_mean_costs_rebuilt_float32_rows_one_rounding(rows):
    X = (np.random.default_rng(0).normal(size=(900, 70)) + 1e4).astype("f4")
    pca = PCA(67).fit(X)
    scores = pca.transform(X[:rows])
    exact = scores.astype("f8") @ pca.components_ + pca.mean_
    assert np.abs(pca.inverse_transform(scores) - exact).max() < 1.5 * np.spacing(np.float32(1e4))

"""Tables whose files gain and lose columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.options import ReadOptions
from streampca.data.source import WHOLE
from streampca.formats.opening import open_as_fitted, open_source
from tests.reference import assert_right, correlated

X = correlated(60, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.fixture(params=["parquet", "csv"])
def store(request):
    def store(*frames):
        Path("data").mkdir()
        for number, frame in enumerate(frames):
            getattr(frame, f"to_{request.param}")(f"data/{number}.{request.param}", index=False)
        return "data"

    return store


def opened(data, like=FRAME, **reading):
    """Return the rows and the source of data that is opened as `update` opens a partition."""
    source = open_as_fitted(
        streampca.open(data, **reading),
        open_source(streampca.open(like)).schema,
        ReadOptions(),
        to_fit=True,
        lacking_are_gaps=True,
        passes_over_new_columns=True,
    )
    blocks = [block.values.copy() for part in source.parts(WHOLE) for block in part.read()]
    return np.vstack(blocks), source


@pytest.mark.parametrize("having", [0, 1])
def test_a_column_that_only_some_files_have_can_be_excluded(store, having):
    frames = [FRAME[:30], FRAME[30:]]
    frames[having] = frames[having].assign(extra=1.5)
    assert_right(PCA(2).fit(streampca.open(store(*frames), exclude="extra")), X)
    with pytest.raises(StreamPCAError, match='no column "extar"'):
        PCA(2).fit(streampca.open("data", exclude="extar"))


@pytest.mark.parametrize("reading", [{}, {"exclude": "other"}, {"columns": list("abc")}])
def test_lacking_features_are_gaps_and_new_columns_are_passed_over(store, reading):
    data = store(FRAME[:20][["c", "b"]], FRAME[20:40].assign(new=0.5), FRAME[40:][["a", "c"]])
    expected = X.copy()
    expected[:20, 0] = expected[40:, 1] = np.nan
    rows, source = opened(data, **reading)
    np.testing.assert_allclose(rows, expected)
    assert "lacks 2 of the 3 features" in source.notes[-1]
    assert source.new_columns == (() if "columns" in reading else ("new",))


def test_a_lacking_vector_is_as_many_gaps(store):
    rows, source = opened(store(FRAME[["a"]]), like=FRAME[["a"]].assign(v=list(X)))
    np.testing.assert_allclose(rows, np.c_[X[:, 0], np.full((60, 3), np.nan)])
    assert "lacks 3 of the 4 features" in source.notes[-1]


def test_a_frame_may_lack_features_too():
    rows, _ = opened(FRAME[["b"]].assign(new=1.0))
    np.testing.assert_array_equal(np.isnan(rows).all(axis=0), [True, False, True])


def test_a_file_with_none_of_the_features_is_refused(store):
    with pytest.raises(StreamPCAError, match=r"1\..*none of the features"):
        opened(store(FRAME, FRAME.add_prefix("x")))


def test_a_column_beside_a_feature_that_differs_only_in_case_is_new(store):
    data = store(FRAME[:30], FRAME[30:].assign(B=1.5))
    with pytest.raises(StreamPCAError, match='has the numeric column "B"'):
        PCA(2).fit(data)
    assert_right(PCA(2).fit(streampca.open(data, exclude="B")), X)


def test_a_lacking_feature_is_not_read_from_one_that_differs_only_in_case(store):
    frame = FRAME.rename(columns={"c": "B"})
    data = store(frame[:30], frame[30:].drop(columns="b"))
    with pytest.raises(StreamPCAError, match='lacks the column "b"'):
        PCA(2).fit(data)
    np.testing.assert_allclose(opened(data, like=frame)[0], frame.assign(b=frame["b"][:30]))


def test_a_lacking_feature_is_not_read_from_an_excluded_column(store):
    data = store(FRAME[:30].assign(A=1e6), FRAME[30:].drop(columns="a").assign(A=1e6))
    with pytest.raises(StreamPCAError, match='lacks the column "a"'):
        PCA(2).fit(streampca.open(data, exclude="A"))
    first, second = sorted(map(str, Path(data).iterdir()))
    pca = PCA(2, missing="mean").fit(streampca.open(first, exclude="A"))
    filled = FRAME[30:].assign(a=pca.mean_[0]).to_numpy()
    np.testing.assert_allclose(pca.transform(second), (filled - pca.mean_) @ pca.components_.T)
    for files in ([first], [first, second]):
        night = streampca.open(files, exclude="A")
        updated = streampca.update("state", night, PCA(2, missing="mean"))
    assert_right(updated, np.vstack([X[:30], filled]))


@pytest.mark.parametrize("columns", [None, "vector"])
def test_vectors_as_text_are_named_as_the_cause(store, columns):
    data = store(FRAME.assign(vector=[str(row) for row in X.tolist()]))
    with pytest.raises(StreamPCAError, match='"vector" holds vectors as text'):
        PCA(2).fit(streampca.open(data, columns=columns))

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

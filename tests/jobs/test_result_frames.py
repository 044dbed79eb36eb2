"""A transform that is asked to keep columns gives a table: a lazy one for stored data."""

from datetime import date
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import correlated

X = correlated(40, 3)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(name=[f"n{row}" for row in range(40)])
MODEL = PCA(2).fit(streampca.open(FRAME))
SCORES = (X - X.mean(axis=0)) @ MODEL.components_.T
CHOSEN = X[:, 0] > 5


def stored(suffix):
    path = Path(f"x.{suffix}").absolute()
    getattr(FRAME, f"to_{suffix}")(path, index=False)
    return str(path)


INPUTS = {
    "parquet": (lambda: stored("parquet"), dd.DataFrame),
    "csv": (lambda: stored("csv"), dd.DataFrame),
    "dataset": (lambda: ds.dataset(stored("parquet")), dd.DataFrame),
    "lazy polars": (lambda: pl.scan_parquet(stored("parquet")), dd.DataFrame),
    "dask": (lambda: dd.from_pandas(FRAME, 3), dd.DataFrame),
    "pandas": (lambda: FRAME, pd.DataFrame),
    "list": (lambda: [FRAME[:9], FRAME[9:]], pd.DataFrame),
    "polars": (lambda: pl.from_pandas(FRAME), pl.DataFrame),
    "arrow": (lambda: pa.table(FRAME), pa.Table),
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("where", [None, "a>5"])
def test_the_kept_columns_come_before_the_scores(kind, where):
    make, result_type = INPUTS[kind]
    result = MODEL.transform(streampca.open(make(), keep="name", where=where))
    assert isinstance(result, result_type)
    result = result.compute() if result_type is dd.DataFrame else result
    frame = result if isinstance(result, pd.DataFrame) else result.to_pandas()
    rows = CHOSEN if where else slice(None)
    assert list(frame) == ["name", "pc1", "pc2"]
    assert list(frame["name"]) == list(FRAME["name"][rows])
    np.testing.assert_allclose(frame[["pc1", "pc2"]], SCORES[rows], atol=1e-12)


@pytest.mark.parametrize("where", ["a>5", CHOSEN])
def test_a_pandas_frame_keeps_its_index(where):
    result = MODEL.transform(streampca.open(FRAME, keep="name", where=where))
    assert list(result.index) == list(np.flatnonzero(CHOSEN))


def test_a_keep_that_the_model_only_remembers_leaves_an_array():
    pca = PCA(2).fit(streampca.open(stored("parquet"), keep="name"))
    assert isinstance(pca.transform("x.parquet"), da.Array)


def test_kept_values_survive_and_a_stored_index_is_the_index(cluster):
    from distributed import Client

    kept = {
        "user_id": [None, *range(2**60, 2**60 + 39)],
        "day": [date(2025, 1, 1)] * 40,
        "tags": [["x", "y"]] * 40,
    }
    table = pa.table(FRAME.set_index("name"))
    for name, values in kept.items():
        table = table.append_column(name, pa.array(values))
    pq.write_table(table, "x.parquet")
    lazy = MODEL.transform(streampca.open("x.parquet", keep=list(kept)))
    with Client(cluster):
        result = lazy.compute()
    assert pa.table(result).select(list(kept)).to_pydict() == kept
    assert list(result.index) == list(FRAME["name"])


def test_a_file_that_has_changed_is_refused():
    lazy = MODEL.transform(streampca.open(stored("parquet"), keep="name"))
    FRAME[1:].to_parquet("x.parquet")
    with pytest.raises(StreamPCAError, match="changed"):
        lazy.compute()


@pytest.mark.parametrize("make", [lambda frame: frame, pa.table])
def test_a_kept_column_cannot_have_the_name_of_a_score(make):
    with pytest.raises(StreamPCAError, match='"pc1" cannot be kept'):
        MODEL.transform(streampca.open(make(FRAME.assign(pc1="x")), keep="pc1"))

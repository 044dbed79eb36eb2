"""Objects are read by their protocols: Arrow's stream, DLPack, and dicts of columns."""

from functools import partial

import duckdb
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated

X = correlated(5000, 6)
IDS = [f"{row:05}" for row in range(len(X))]
TABLE = pa.table({"doc_id": IDS, "embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), 6)})
MODEL = PCA(3).fit(X)
SCORES = centred(X) @ MODEL.components_.T


class OnlyStream:
    def __init__(self, inner):
        self.inner = inner

    def __arrow_c_stream__(self, requested_schema=None):
        return self.inner.__arrow_c_stream__(requested_schema)


class OnlyDlpack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


def query(table=TABLE):
    return duckdb.connect().from_arrow(table)


def dict_batches():
    for start in range(0, len(X), 700):
        yield {"doc_id": IDS[start : start + 700], "embedding": X[start : start + 700]}


def delta_scan():
    write_deltalake("lake", TABLE, mode="ignore")
    return DeltaTable("lake").scan()


TABLES = {
    "DuckDB": query,
    "two queries": lambda: [query(TABLE[:3000]), query(TABLE[3000:])],
    "stream protocol": lambda: OnlyStream(TABLE),
    "stream that is read once": lambda: OnlyStream(TABLE.to_reader(100)),
    "Arrow scanner": lambda: ds.dataset(TABLE).scanner(batch_size=64),
    "Delta scan": delta_scan,
    "dict": lambda: {"doc_id": np.array(IDS), "embedding": OnlyDlpack(X)},
    "dict of lists": lambda: {"doc_id": IDS, "embedding": X.tolist()},
    "dict batches": dict_batches,
    "list of dicts": lambda: list(dict_batches()),
}


@pytest.mark.parametrize("kind", TABLES)
def test_the_same_rows_give_the_same_model_and_scores(kind):
    make = TABLES[kind]
    pca = PCA(3).fit(make())
    assert_right(pca, X)
    np.testing.assert_allclose(np.asarray(pca.transform(make())), SCORES, atol=1e-11)
    pca.write_scores(streampca.open(make(), keep="doc_id"), "s.parquet", vector="v")
    written = pq.read_table("s.parquet").to_pydict()
    assert written["doc_id"] == IDS
    np.testing.assert_allclose(written["v"], SCORES, atol=1e-11)


def test_the_scores_of_a_query_can_be_read_again():
    scores = MODEL.transform(query())
    for found in (scores.compute(), np.vstack(list(scores)), np.asarray(scores)):
        np.testing.assert_allclose(found, SCORES, atol=1e-11)


def test_a_stream_that_is_used_up_is_not_taken_for_no_rows():
    once = OnlyStream(TABLE.to_reader(100))
    pca = PCA(3).fit(once)
    with pytest.raises(StreamPCAError, match="used up"):
        list(pca.transform(once))


@pytest.mark.parametrize(("columns", "said"), [("absent", "absent"), ("a", "which starts at row")])
def test_a_refusal_leaves_the_connection_free(columns, said):
    connection = duckdb.connect()
    relation = connection.sql("select nullif(range, 900000)::double a from range(30000000)")
    with pytest.raises(StreamPCAError, match=said) as refusal:
        PCA(1).fit(streampca.open(relation, columns=columns))
    assert refusal.traceback and connection.sql("select 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (iter([{"id": 3, "embedding": [1.0, 2.0]}]), "gather the rows into batches"),
        ({"a": X[:, 0], "b": X[:9, 1]}, 'different lengths .*"b" 9'),
        ({"a": [[1.0, 2.0], [1.0], [3.0, 4.0]]}, "row 1: .* has 1 values"),
        ({"a": [1.0, "x"]}, '"a": is not a column'),
    ],
)
def test_a_dict_that_is_no_table_is_refused(data, said):
    with pytest.raises(StreamPCAError, match=said):
        PCA(1).fit(data)


def test_tensors_come_through_dlpack():
    assert_right(PCA(3).fit(OnlyDlpack(X)), X)
    assert_right(PCA(3).fit(map(OnlyDlpack, np.array_split(X, 3))), X)


def test_bfloat16_is_widened_exactly():
    short = X.astype(ml_dtypes.bfloat16)
    wide = short.astype(np.float32)
    for data in (short, {"v": short}, iter(np.array_split(short, 3))):
        found, expected = PCA(3).fit(data), PCA(3).fit(wide)
        np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, 1e-6)
    np.testing.assert_allclose(MODEL.transform(short), MODEL.transform(wide), atol=1e-5)


def test_a_mask_runs_over_all_the_batches():
    mask = X[:, 0] > 5
    scores = MODEL.transform(streampca.open(dict_batches(), where=mask))
    np.testing.assert_allclose(scores, SCORES[mask], atol=1e-11)


def test_the_scores_of_batches_keep_their_ids():
    scores = MODEL.transform(streampca.open(dict_batches(), keep="doc_id")).compute()
    assert scores["doc_id"].to_pylist() == IDS
    np.testing.assert_allclose(scores["pc2"], SCORES[:, 1], atol=1e-11)


@pytest.mark.parametrize("make", [dict, pa.table, partial(pd.DataFrame, copy=False)])
def test_kept_columns_outlast_a_buffer_that_the_producer_reuses(make):
    values = np.random.default_rng(0).normal(size=30)

    def batches():
        ids = np.empty(10, np.int64)
        for start in range(0, 30, 10):
            ids[:] = range(start, start + 10)
            yield make({"id": ids, "a": values[ids]})

    pca = PCA(1).fit(streampca.open(batches()))
    pca.write_scores(streampca.open(batches(), keep="id"), "s.parquet")
    computed = pca.transform(streampca.open(batches(), keep="id")).compute()
    for scores in (pd.read_parquet("s.parquet"), computed):
        np.testing.assert_array_equal(scores["id"], range(30))

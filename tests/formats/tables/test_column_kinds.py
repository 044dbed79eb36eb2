"""A column that holds numbers is used exactly, or refused. It is never passed over."""

import os
import sqlite3
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated, mean_filled

X = correlated(60, 5, offset=0).round(2)
X[::3, 2] = 0
VECTORS = X[:, 1:]
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="needs an extended float"
)


def spark(is_sparse):
    def vector(number, row):
        if not is_sparse(number):
            return {"type": 1, "values": row}
        return {"type": 0, "size": 4, "indices": np.flatnonzero(row), "values": row[row != 0]}

    return pa.array([vector(number, row) for number, row in enumerate(VECTORS)], SPARK)


def parquet(table, path="x.parquet", **options):
    pq.write_table(table, path, **options)
    return path


def files(*tables):
    os.mkdir("in")
    for number, table in enumerate(tables):
        parquet(table, f"in/{number}.parquet")
    return "in"


CARRIERS = {
    "table": lambda table: table,
    "reader": lambda table: table.to_reader(25),
    "parquet": parquet,
    "dataset": lambda table: ds.dataset(parquet(table)),
}
NUMERIC = {
    "dense Spark vector": spark(lambda number: False),
    "sparse Spark vector": spark(lambda number: True),
    "mixed Spark vector": spark(lambda number: number % 3 == 0),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS.reshape(-1, 2, 2).copy()),
    "list view": pa.array(VECTORS.tolist(), pa.list_view(pa.float64())),
    "nested lists": pa.array(VECTORS.reshape(-1, 2, 2).tolist()),
    "list of decimals": pa.array([[Decimal(str(cell)) for cell in row] for row in VECTORS]),
    "dictionary": pa.array(X[:, 1]).dictionary_encode(),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("kind", NUMERIC)
def test_numbers_in_any_wrapping_are_features(kind, carrier):
    table = pa.table({"a": X[:, 0], "v": NUMERIC[kind]})[3:]
    assert_right(PCA(2).fit(CARRIERS[carrier](table)), X[3:, : 2 if kind == "dictionary" else 5])


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.table({"a": X[:, 0], "b": pc.run_end_encode(pa.array(X[:, 1]))}),
        lambda: pd.DataFrame({"a": X[:, 0], "b": pd.Categorical(X[:, 1])}),
        lambda: pd.DataFrame({"a": X[:, 0], "b": pd.arrays.SparseArray(X[:, 1], fill_value=0)}),
        lambda: pd.DataFrame({"a": X[:, 0], "b": [Decimal(str(cell)) for cell in X[:, 1]]}),
        lambda: pd.DataFrame({"a": X[:, 0], "b": [Decimal(str(X[0, 1])), *X[1:, 1]]}),
        lambda: pd.DataFrame({"v": list(X[:, :2].reshape(-1, 1, 2))}),
        lambda: pd.Series(list(X[:, :2])),
        lambda: pl.Series(X[:, :2]),
        lambda: pa.array(X[:, :2].tolist()),
        lambda: pl.DataFrame({"v": X[:, :2].reshape(-1, 1, 2)}).lazy(),
        lambda: pl.DataFrame({"a": X[:, 0], "b": pl.Series(list(X[:, 1]), dtype=pl.Object)}),
        lambda: dd.from_pandas(pd.DataFrame({"a": X[:, 0], "b": pd.Categorical(X[:, 1])}), 2),
    ],
)
def test_the_kinds_of_each_library(make):
    assert_right(PCA().fit(streampca.open(make())), X[:, :2])


def test_a_lance_dataset():
    lance = pytest.importorskip("lance")
    table = pa.table({"a": X[:, 0], "v": VECTORS.tolist(), "note": ["x"] * 60})
    assert_right(PCA().fit(lance.write_dataset(table, "x.lance")), X)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([{"x": cell, "unit": "m"} for cell in X[:, 1]]),
        pa.array([[("x", cell)] for cell in X[:, 1]], pa.map_(pa.string(), pa.float64())),
        pa.array([[{"x": cell}] for cell in X[:, 1]]),
        pa.array(X[:, 1].astype(str)),
        pa.array(["?", *map(str, range(59))]).dictionary_encode(),
        pa.array([str(row) for row in VECTORS.tolist()]),
    ],
)
def test_other_numbers_are_refused_until_they_are_excluded(column):
    path = parquet(pa.table({"a": X[:, 0], "v": column, "b": X[:, 1]}))
    with pytest.raises(StreamPCAError, match='column "v" holds .*--exclude'):
        PCA().fit(path)
    assert_right(PCA().fit(streampca.open(path, exclude="v")), X[:, :2])


def test_vectors_that_were_turned_into_text_and_complex_numbers_are_refused():
    frame = pd.DataFrame({"a": X[:, 0], "v": list(VECTORS)})
    frame.to_csv("x.csv")
    for data in ("x.csv", dd.from_pandas(frame, 2), frame.assign(v=X[:, 1] * 1j)):
        with pytest.raises(StreamPCAError, match='column "v" holds'):
            PCA().fit(streampca.open(data))


def test_a_sparse_vector_with_an_index_beyond_its_size():
    rows = [{"type": 0, "size": 2, "indices": [index], "values": [1.0]} for index in (0, 1, 2)]
    with pytest.raises(StreamPCAError, match="row 2: .*indices do not fit"):
        PCA().fit(pa.table({"v": pa.array(rows, SPARK)}))


def test_partition_keys_and_periods_stay_labels():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "day": np.arange(60) // 20})
    frame["month"] = pd.period_range("2020-01", periods=60, freq="M")
    frame.to_parquet("events", partition_cols="day")
    for read in (str, pq.read_table, pd.read_parquet, dd.read_parquet, pl.scan_parquet):
        assert_right(PCA().fit(streampca.open(read("events"))), X[:, :2])


def test_escaped_key_names():
    for day in (1, 2):
        os.makedirs(f"events/a%3Ab={day}")
        parquet(pa.table({"x": X[:, 0]}), f"events/a%3Ab={day}/0.parquet")
    pca = PCA().fit(streampca.open("events", columns=["x", "a:b"]))
    np.testing.assert_allclose(pca.mean_, [X[:, 0].mean(), 1.5])


def _sql_chunks(first, second):
    database = sqlite3.connect(":memory:")
    pa.concat_tables([first, second], promote_options="default").to_pandas().to_sql(
        "t", database, index=False
    )
    return pd.read_sql("select * from t", database, chunksize=len(first))


def _delta(first, second):
    for day, table in enumerate((first.cast(second.schema), second)):
        dated = table.append_column("day", pa.repeat(day, len(table)))
        write_deltalake("delta", dated, mode="append", partition_by="day")
    return DeltaTable("delta").to_pyarrow_dataset()


def _dask(first, second):
    pieces = [dask.delayed(table.to_pandas().astype({"b": object})) for table in (first, second)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(pieces)


@pytest.mark.parametrize(
    "carry",
    [
        _sql_chunks,
        _delta,
        lambda *tables: _delta(*tables).filter(ds.field("day") >= 0),
        _dask,
        files,
        lambda *tables: ds.dataset(files(*tables)),
        lambda *tables: iter(tables),
    ],
)
def test_a_column_that_is_all_null_at_first(carry):
    first = pa.table({"a": X[:20, 0], "b": pa.nulls(20)})
    second = pa.table({"a": X[20:, 0], "b": X[20:, 1]})
    expected = X[:, :2].copy()
    expected[:20, 1] = np.nan
    assert_right(PCA(missing="mean").fit(carry(first, second)), mean_filled(expected))


def test_numbers_far_down_a_column_that_was_not_taken_are_refused():
    late = np.where(np.arange(2000) < 1500, np.nan, 1.5)
    folder = files(pa.table({"a": X[:, 0]}), pa.table({"a": np.arange(2000.0), "b": late}))
    Path("x.csv").write_text("1.5,,2.5\n3.5,,1.25\n" * 10_000 + "1,2,3\n")
    for data in (folder, "x.csv"):
        with pytest.raises(StreamPCAError, match='has the numeric column "[b1]"'):
            PCA(missing="mean").fit(data)


@pytest.mark.parametrize("carry", [str, dd.read_parquet, ds.dataset, pl.scan_parquet, "batches"])
def test_a_stray_word_in_a_later_file(carry):
    digits = [str(number) for number in range(60)]
    tables = [pa.table({"a": X[:, 0], "b": cells}) for cells in (digits, [*digits[1:], "oops"])]
    with pytest.raises(StreamPCAError, match="column \"b\" holds 'oops'"):
        PCA().fit(iter(tables) if carry == "batches" else carry(files(*tables)))


def _csv(table):
    table.to_pandas(integer_object_nulls=True).to_csv("x.csv", index=False)
    return "x.csv"


@needs_long_double
@pytest.mark.parametrize(
    "carry",
    [_csv, parquet, lambda table: streampca.open(pl.from_arrow(table)), CARRIERS["reader"]],
)
@pytest.mark.parametrize("kind", [pa.int64(), pa.decimal128(38, 0)])
def test_long_integers_beside_floats(carry, kind):
    small = np.random.default_rng(0).integers(0, 1000, 60)
    cells = [None, *(17 * 10**17 + int(value) for value in small[1:])]
    pca = PCA(missing="drop").fit(carry(pa.table({"t": pa.array(cells, kind), "a": X[:, 0]})))
    expected = PCA().fit(np.column_stack([small, X[:, 0]])[1:])
    np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-10)


@needs_long_double
def test_long_integers_in_a_vector_and_digits_beyond_any_float():
    small = np.random.default_rng(0).integers(0, 1000, (60, 2))
    pca = PCA().fit(pa.table({"v": (small + 17 * 10**17).tolist(), "a": X[:, 0]}))
    assert_right(pca, np.column_stack([small, X[:, 0]]))
    with pytest.raises(StreamPCAError, match="Subtract a constant"):
        PCA().fit(pa.table({"d": [Decimal(10**25 + number) for number in range(9)]}))


@needs_long_double
@pytest.mark.parametrize("carry", [_csv, parquet, CARRIERS["table"], CARRIERS["reader"]])
def test_na_values_are_compared_with_the_stored_features(carry):
    columns = {
        "single": pa.array([-999.9, 1, 2, 4, 8], pa.float32()),
        "double": [1, -999.9, 2, 5, 3],
        "long": [0, 2, 2**62 + 1, 1, 2**62],
        "weight": [1, 1, 1, 7, 1],
    }
    data = streampca.open(
        carry(pa.table(columns)), weights="weight", na_values=[-999.9, 2**62 + 1, 7]
    )
    pca = PCA(1, missing="drop").fit(data)
    np.testing.assert_allclose(pca.mean_, [36 / 8, 38 / 8, (7 + 2**62) / 8])


def test_absent_is_refused_by_name():
    with pytest.raises(StreamPCAError, match="absent .* does not apply"):
        PCA().fit(streampca.open(parquet(pa.table({"a": X[:, 0]})), absent="gap"))


@pytest.mark.parametrize(
    "times",
    [
        pa.array([datetime(2020, 1, 1), None, datetime(9999, 12, 31)]),
        pa.array([1, None, 1_700_000_000_123_456_789], pa.timestamp("ns")),
    ],
)
def test_int96_times_are_kept_unchanged(times):
    path = parquet(pa.table({"a": X[:3, 0], "t": times}), use_deprecated_int96_timestamps=True)
    PCA().fit(path).write_scores(streampca.open(path, keep="t"), "s.parquet")
    assert pq.read_table("s.parquet")["t"].combine_chunks().equals(times)


@pytest.mark.parametrize("carry", [iter, list])
@pytest.mark.parametrize("order", [1, -1])
def test_later_batches_show_what_a_column_of_nulls_holds(carry, order):
    frame = pd.DataFrame({"a": X[:, 0], "v": list(VECTORS), "note": "x", "never": None})
    frame = frame.rename_axis("number")
    batches = [frame[:20].assign(v=None, note=None), frame[20:]][::order]
    pca = PCA(missing="drop").fit(carry(batches))
    assert_right(pca, X[20:])


def test_a_model_reads_the_columns_that_it_was_fitted_with():
    pca = PCA().fit(parquet(pa.table({"a": X[:, 0], "b": X[:, 1]})))
    more = {"v": NUMERIC["tensor"], "about": [{"x": 1.5}] * 60, "text": X[:, 2].astype(str)}
    path = parquet(pa.table({"a": X[:, 0], "b": X[:, 1], **more}), "more.parquet")
    for data in (path, streampca.open(path, exclude="text")):
        scores = np.asarray(pca.transform(data))
        np.testing.assert_allclose(scores, centred(X[:, :2]) @ pca.components_.T)

"""`where` chooses the same rows of every kind of table, and reads little else."""

from datetime import date, datetime
from pathlib import Path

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
from streampca.data.options import ReadOptions
from streampca.data.source import WHOLE, PartSizing
from streampca.formats.format import Request
from streampca.formats.listing import list_inputs
from streampca.formats.tables.csv import parser
from streampca.formats.tables.parquet import footer, open_parquet, parts
from tests.reference import assert_right, correlated

X = correlated(300, 3)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    city=np.resize(["Oslo", "Bergen", None, "Tromsø"], 300),
    day=pd.date_range("2025-01-01", periods=300),
    user_id=2**60 + np.arange(300),
)
CHOICES = [
    (["a>5"], FRAME.a > 5),
    ([("city", "in", ["Oslo", "Tromsø"])], FRAME.city.isin(["Oslo", "Tromsø"])),
    (["city!=Oslo"], FRAME.city.isin(["Bergen", "Tromsø"])),
    ([("day", ">=", date(2025, 7, 1)), "b<6"], (FRAME.day >= "2025-07-01") & (FRAME.b < 6)),
    ([("user_id", "<", 2**60 + 101)], FRAME.index < 101),
]


def parquet(frame):
    frame.to_parquet("x.parquet", row_group_size=40)
    return "x.parquet"


def small_files(frame):
    Path("data").mkdir(exist_ok=True)
    for start in range(0, len(frame), 60):
        frame[start : start + 60].to_parquet(f"data/{start}.parquet", index=False)
    return "data"


def text(frame, **options):
    frame.to_csv("x.csv", index=False, **options)
    return "x.csv"


TABLES = {
    "parquet": parquet,
    "small files": small_files,
    "csv": text,
    "csv with commas": lambda frame: text(frame, sep=";", decimal=",", na_rep="N/A"),
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "dask": lambda frame: dd.from_pandas(frame, 3),
    "arrow": pa.table,
    "dataset": lambda frame: ds.dataset(parquet(frame)),
    "list": lambda frame: [frame[:7], frame[7:150], frame[150:]],
    "stream": lambda frame: iter([frame[:7], frame[7:150], frame[150:]]),
}


def rows_of(data, **reading):
    """Return the rows that are read, by way of a model that loses nothing."""
    pca = PCA().fit(FRAME[list("abc")])
    return pca.inverse_transform(np.asarray(pca.transform(streampca.open(data, **reading))))


@pytest.mark.parametrize("table", TABLES)
def test_every_table_gives_the_rows_that_pandas_does(table):
    for where, chosen in CHOICES:
        assert_right(PCA(2).fit(streampca.open(TABLES[table](FRAME), where=where)), X[chosen])
    np.testing.assert_allclose(rows_of(TABLES[table](FRAME), where=where), X[chosen])
    with pytest.raises(StreamPCAError, match=r'"town".*a, b, c, city, day, user_id'):
        PCA().fit(streampca.open(TABLES[table](FRAME), where="town==Oslo"))


@pytest.mark.parametrize("table", ["parquet", "csv", "pandas", "dataset", "dask"])
def test_a_filter_that_leaves_no_rows_is_refused(table):
    given = streampca.open(TABLES[table](FRAME), where="a>1e9")
    with pytest.raises(StreamPCAError, match="no rows"):
        PCA().fit(given)
    with pytest.raises(StreamPCAError, match="no rows"):
        PCA().fit(FRAME[list("abc")]).write_scores(given, "scores.parquet")


@pytest.mark.parametrize("table", ["parquet", "pandas", "dask", "arrow"])
@pytest.mark.parametrize("name", [None, "row"])
@pytest.mark.parametrize("index", [range(300), np.arange(300)])
def test_an_index_can_be_named(table, name, index):
    data = TABLES[table](FRAME.set_axis(pd.Index(index, name=name)))
    np.testing.assert_allclose(rows_of(data, where=[(name or "index", ">=", 170)]), X[170:])


@pytest.mark.parametrize("opened", [str, lambda path: ds.dataset(path, partitioning="hive")])
def test_partitions_that_are_ruled_out_are_not_read(opened):
    FRAME.assign(month=FRAME.day.dt.month).to_parquet("data", partition_cols="month")
    data = opened("data")
    next(Path("data/month=3").iterdir()).write_bytes(b"damaged")
    chosen = (FRAME.day.dt.month == 10) & (FRAME.a > 5)
    assert_right(PCA(2).fit(streampca.open(data, where=["month>9", "a>5"])), X[chosen])


@pytest.mark.parametrize("table", ["parquet", "small files", "csv", "pandas", "dataset"])
def test_only_a_bad_cell_in_a_chosen_row_stops_the_run_and_has_its_true_place(table):
    frame = FRAME.copy()
    frame.loc[[3, 130, 253], "b"] = np.inf
    where = ["day>=2025-09-01", "city==Bergen"]
    place = {"csv": "line 255", "small files": "240.parquet, row 13"}.get(table, "row 253")
    with pytest.raises(StreamPCAError, match=rf'{place}\b.*"b"'):
        PCA().fit(streampca.open(TABLES[table](frame), where=where))
    pca = PCA(2).fit(streampca.open(TABLES[table](frame), where="city==Oslo"))
    assert_right(pca, X[::4])


def test_words_among_the_numbers_of_other_rows_stop_nothing():
    frame = FRAME.astype({"a": object})
    frame.loc[[201, 205], "a"] = "broken"
    frame.loc[300] = [1.0, 2.0, 3.0, "Total", None, None]
    text(frame[["city", *"abc"]])
    chosen = (FRAME.city == "Oslo") & (FRAME.a > 4)
    assert_right(PCA(2).fit(streampca.open("x.csv", where=["a>4", "city==Oslo"])), X[chosen])
    with pytest.raises(StreamPCAError, match=r"line 203: column \"a\" holds 'broken'"):
        PCA().fit(streampca.open("x.csv", where=["a>4", "city==Bergen"]))


@pytest.mark.parametrize("most_for_arrow", [0, 100])
@pytest.mark.parametrize(
    ("cells", "where", "passing"),
    [
        (["TRUE", "false", "tRUE", "NA"], ("x", "==", True), [0, 2]),
        (["TRUE", "false", "True", ""], "x==false", [1]),
        (["9", "10", "NA", "1e2"], "x>9", [1, 3]),
        (["9,5", "10,25", "-", "1,0"], "x<10", [0, 3]),
        (["1", "nan", "2", "3"], "x!=2", [0, 3]),
        (["NA", "NO", "SE", ""], "x==NA", [0]),
        (["NA", "NO", " SE ", ""], "x!=NO", [2]),
        (["0150", "150", "0151", "7"], "x==0150", [0]),
        (["1", "2", "3", "A1"], "x in A1,2", [1, 3]),
        (["2025-01-02", "NA", "2025-1-10", "2024-12-31"], "x>2025-01-01", [0, 2]),
    ],
)
def test_text_is_compared_as_what_it_holds(cells, where, passing, most_for_arrow, monkeypatch):
    monkeypatch.setattr(parser, "_MOST_COLUMNS_FOR_ARROW", most_for_arrow)
    lines = [f"{row};1;2;{cell}" for row, cell in enumerate(cells)]
    Path("x.csv").write_text("\n".join(["a;b;c;x", *lines]))
    assert list(rows_of("x.csv", where=where)[:, 0].round()) == passing


def test_a_marked_gap_meets_no_condition():
    frame = FRAME.copy()
    frame.loc[::2, "a"] = -9999
    pca = PCA(2).fit(streampca.open(parquet(frame), where="a<100", na_values=[-9999]))
    assert_right(pca, X[1::2])


def test_a_table_too_wide_for_one_reader(monkeypatch):
    monkeypatch.setattr(parts, "MOST_COLUMNS_AT_ONCE", 2)
    frame = FRAME.set_axis(range(1000, 1300))
    frame.loc[1255, "c"] = np.inf
    given = streampca.open(parquet(frame), where="city==Oslo", keep="city")
    PCA().fit(given).write_scores(given, "scores.parquet")
    assert list(pd.read_parquet("scores.parquet")["index"]) == list(range(1000, 1300, 4))
    assert_right(PCA(2).fit(given), X[::4])
    with pytest.raises(StreamPCAError, match="row 255"):
        PCA().fit(streampca.open("x.parquet", where="city==Tromsø", keep="city"))


def groups_read(column, where, **options):
    """Return the row groups, of two rows each, that statistics leave to be read."""
    table = pa.table({"a": np.arange(len(column)) / 2, "x": column})
    pq.write_table(table, "x.parquet", row_group_size=2, **options)
    request = Request(reading=ReadOptions(columns="a", where=where))
    source = open_parquet(list_inputs(["x.parquet"], None).files, request)
    return source.nbytes // 16


NANOSECONDS = pa.array([1, 2, 3, 4, 5, 6], pa.timestamp("ns", "UTC"))


@pytest.mark.parametrize("largest_unmapped", [0, 1 << 20])
@pytest.mark.parametrize(
    ("column", "where", "count"),
    [
        ([1.0, np.nan, np.nan, np.nan, 3.0, 4.0], "x>2", 2),  # NaN alone has no statistics
        ([1, None, None, None, 3, 4], "x<2", 1),
        ([1, None, None, None, 3, 4], "x not in 1", 3),
        (pa.array([1, 2, 3, 2**63 + 5, 2**63 + 6, 2**64 - 1], pa.uint64()), f"x>{2**63 + 5}", 1),
        (["a", "b", "c", "z", "å", "ø"], "x in b,ø", 2),
        (["a", "b" * 5000, "c", "d", "e", "f"], "x==e", 2),  # too long for statistics
        (["10", "9", "100", "99", "7", "8"], "x>9", 3),
        (NANOSECONDS, "x>1970-01-01T00:00:00.000000003", 2),
        ([date(2025, 1, day) for day in range(1, 7)], "x==2025-01-03", 1),
        (pa.array(list("aabbcc")).dictionary_encode(), "x==b", 1),
        ([True, True, False, False, True, False], "x==true", 2),
    ],
)
def test_statistics_rule_out_what_they_can(column, where, count, largest_unmapped, monkeypatch):
    monkeypatch.setattr(footer, "_LARGEST_UNMAPPED_FOOTER", largest_unmapped)
    assert groups_read(column, where) == count
    assert groups_read(column, where, write_statistics=False) == 3


def test_statistics_that_are_cut_short_lose_no_row():
    import duckdb

    names = ["x" * 300 + "é" * 3 + letter for letter in "abcd"]
    frame = FRAME[list("abc")].assign(name=np.repeat(names, 75))
    duckdb.from_df(frame).to_parquet("x.parquet")
    np.testing.assert_allclose(rows_of("x.parquet", where=[("name", "==", names[3])]), X[225:])


@pytest.mark.parametrize("solver", ["covariance", "gram", "iterative"])
@pytest.mark.parametrize("table", ["parquet", "pandas"])
def test_every_solver_copes(solver, table):
    pca = PCA(2, solver=solver).fit(streampca.open(TABLES[table](FRAME), where="a>5"))
    assert_right(pca, X[FRAME.a > 5], rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("suffix", ["npy", "zarr", "csv", "parquet"])
def test_every_sink_copes(suffix):
    given = streampca.open(parquet(FRAME), where=["a>5", "day>2025-03-01"])
    pca = PCA().fit(given)
    pca.write_scores(given, f"scores.{suffix}")
    chosen = (FRAME.a > 5) & (FRAME.day > "2025-03-01")
    np.testing.assert_allclose(np.asarray(pca.inverse_transform(f"scores.{suffix}")), X[chosen])


def test_a_cluster_gives_the_same(cluster):
    from distributed import Client

    given = streampca.open(ds.dataset(Path(parquet(FRAME)).absolute()), where="day>2025-03-01")
    with Client(cluster):
        assert_right(PCA(2).fit(given), X[60:])


@pytest.mark.parametrize("table", ["parquet", "small files"])
def test_a_pass_can_resume_where_another_cut_of_it_stopped(table):
    request = Request(reading=ReadOptions(where="day>2025-03-25"))
    source = open_parquet(list_inputs([TABLES[table](FRAME)], None).files, request)
    assert len(list(source.parts(WHOLE))) == 1
    boundary = 120 * 3 * 8
    sizing = PartSizing(part_bytes=1 << 30, block_rows=1, room=1 << 30, boundary=boundary)
    assert next(source.parts(sizing)).extent == boundary


@pytest.mark.parametrize("largest_unmapped", [0, 1 << 20])
def test_spark_times_beyond_nanoseconds_are_compared_and_kept(largest_unmapped, monkeypatch):
    monkeypatch.setattr(footer, "_LARGEST_UNMAPPED_FOOTER", largest_unmapped)
    ends = [datetime(9999, 12, 31), datetime(2020, 1, 1)] * 150
    table = pa.table([*X.T, ends, [[end] for end in ends]], names=[*"abc", "end", "ends"])
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(table, "x.parquet", **options)
    pca = PCA(2).fit(streampca.open("x.parquet", where="end>2025-01-01"))
    assert_right(pca, X[::2])
    pca.write_scores(streampca.open("x.parquet", keep="ends"), "scores.parquet")
    assert pq.read_table("scores.parquet")["ends"].to_pylist() == table["ends"].to_pylist()


@pytest.mark.parametrize("table", ["parquet", "pandas", "dataset"])
def test_vectors_of_another_length_can_be_left_out(table):
    is_new = np.arange(300) % 3 == 2
    vectors = [row if new else row[:2] for row, new in zip(X, is_new, strict=True)]
    frame = pd.DataFrame({"v": vectors, "model": np.where(is_new, "new", "old")})
    assert_right(PCA(2).fit(streampca.open(TABLES[table](frame), where="model==new")), X[is_new])


@pytest.mark.parametrize(
    ("kind", "levels"),
    [(kind, ["low", "mid", "high"]) for kind in TABLES if not kind.startswith("csv")]
    + [("pandas", [30, 10, 20])],
)
def test_ordered_categories_are_compared_by_their_order(kind, levels):
    dose = pd.Categorical.from_codes(np.arange(300) // 100, levels, ordered=True)
    frame = FRAME.assign(dose=dose)
    make = TABLES[kind]
    if "polars" in kind:
        frame = pl.from_pandas(frame).with_columns(pl.col("dose").cast(pl.Enum(levels)))
        make = pl.DataFrame.lazy if "lazy" in kind else pl.DataFrame
    for operator, wanted in ((">=", X[100:]), ("<", X[:100])):
        rows = rows_of(make(frame), where=[("dose", operator, levels[1])])
        np.testing.assert_allclose(rows, wanted, atol=1e-9)


def test_a_bound_that_is_none_of_the_ordered_categories_is_refused():
    frame = FRAME.assign(dose=pd.Categorical(["low"] * 300, ["low", "high"], ordered=True))
    with pytest.raises(StreamPCAError, match="ordered categories, which are low, high"):
        rows_of(frame, where=["dose>mid"])


@pytest.mark.parametrize("make", [text, parquet])
@pytest.mark.parametrize(
    "bound",
    ["2025-03-30 06:00", "2025-03-30T04:00Z", "2025-03-29T23:00-05", "2025-03-30 09:30+0530"],
)
def test_times_with_offsets_are_compared_as_pandas_does(make, bound):
    times = pd.date_range("2025-03-25", periods=300, freq="h", tz="Europe/Oslo")
    table, moment = make(FRAME.assign(day=times)), pd.Timestamp("2025-03-30T04:00Z")
    for operator, wanted in (("<", times < moment), ("==", times == moment)):
        rows = rows_of(table, where=[("day", operator, bound)])
        np.testing.assert_allclose(rows, X[wanted], atol=1e-9)

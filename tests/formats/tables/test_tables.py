import json
import os
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from distributed import Client

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated, mean_filled, save_zarr, with_gaps

X = correlated(300, 4)
NAMES = ["a", "b", "c", "d"]


def frame(values=X):
    rows = np.arange(len(values))
    labels = {"user_id": 2**62 + rows, "zip": [f"{row:05}" for row in rows], "day": rows // 25}
    table = pd.DataFrame(labels | dict(zip(NAMES, values.T, strict=True)))
    return table.assign(when=pd.Timestamp("2024-05-01"))


def flat(values):
    return frame(values).drop(columns="day")


def hive(values):
    frame(values).to_parquet("events", partition_cols=["day"])
    for stray in ("_SUCCESS", "README.md", "day=3/.part.crc"):
        Path("events", stray).write_text("no data")
    return "events"


def written(method, path, **options):
    return lambda values: getattr(flat(values), method)(path, **options) or path


def reordered_files(values):
    os.mkdir("parts")
    for number, rows in enumerate(np.array_split(np.arange(len(values)), 12)):
        flat(values).iloc[rows, :: (-1) ** number].to_parquet(f"parts/part.{number}.parquet")
    return streampca.open("parts/*.parquet", columns=NAMES)


def arrow(values):
    return pa.Table.from_pandas(flat(values))


KINDS = {
    "zarr": lambda values: save_zarr("x.zarr", values),
    "parquet": written("to_parquet", "x.parquet", row_group_size=70),
    "parquet, named index": lambda v: frame(v).set_index("day").to_parquet("x") or "x",
    "hive folder": hive,
    "files in other column orders": reordered_files,
    "csv": written("to_csv", "x.csv"),
    "csv, compressed": written("to_csv", "x.tsv.gz", sep="\t", na_rep="NA"),
    "feather": written("to_feather", "x.feather", chunksize=70),
    "json lines": lambda v: pl.from_pandas(flat(v)).write_ndjson("x.jsonl") or "x.jsonl",
    "dict": lambda values: dict(flat(values).items()),
    "duckdb": lambda values: duckdb.connect().from_arrow(arrow(values)),
    "pandas": lambda values: flat(values)[NAMES],
    "pandas, opened": lambda values: streampca.open(flat(values)),
    "polars": lambda values: pl.from_pandas(flat(values)[NAMES]),
    "polars, opened": lambda values: streampca.open(pl.from_pandas(flat(values))),
    "polars, lazy": lambda values: pl.from_pandas(flat(values)).lazy(),
    "arrow table": arrow,
    "arrow dataset": lambda v: ds.dataset(pq.write_table(arrow(v), "x.parquet") or "x.parquet"),
    "arrow reader": lambda values: arrow(values).to_reader(64),
    "pandas chunks": lambda v: pd.read_csv(
        flat(v).drop(columns="zip").to_csv("x.csv") or "x.csv",
        chunksize=64,
        float_precision="round_trip",
    ),
    "dask": lambda values: dd.from_pandas(flat(values), npartitions=4),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_the_same_table_gives_the_same_model_and_scores(kind, missing, monkeypatch):
    values = X if missing == "error" else with_gaps(X)
    whole = ~np.isnan(values).any(axis=1)
    mended = mean_filled(values) if missing == "mean" else values[whole]
    pca = PCA(3, standardize=True, missing=missing).fit(KINDS[kind](values))
    assert_right(pca, mended, standardize=True)
    assert pca.n_passes_ == 1
    assert pca.n_rows_dropped_ == len(X) - len(mended)
    assert kind == "zarr" or list(pca.feature_names_in_) == NAMES

    expected = np.full((len(X), 3), np.nan)
    expected[whole | (missing == "mean")] = centred(mended, True) @ pca.components_.T
    os.mkdir("again")
    monkeypatch.chdir("again")
    np.testing.assert_allclose(np.asarray(pca.transform(KINDS[kind](values))), expected, atol=1e-11)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_scores_join_back_to_their_rows(cli, suffix):
    source = written(f"to_{suffix}", f"x.{suffix}", index=False)(X)
    note = cli("fit", source, "-k", 2, "-o", "m.npz").stderr
    assert "using 4 features (a, b, c, d); not using user_id, zip, when" in note
    expected = centred(X) @ streampca.load("m.npz").components_.T
    for output, read in (
        ("s.parquet", pd.read_parquet),
        ("s.csv", lambda p: pd.read_csv(p, dtype=str)),
    ):
        cli("transform", "m.npz", source, "--keep", "zip,user_id", "-o", output)
        scores = read(output)
        assert list(scores) == ["zip", "user_id", "pc1", "pc2"]
        assert (
            scores[["zip", "user_id"]].astype(str).values.tolist()
            == frame()[["zip", "user_id"]].astype(str).values.tolist()
        )
        np.testing.assert_allclose(scores[["pc1", "pc2"]].astype(float), expected, atol=1e-12)
        cli("transform", "m.npz", output, "--inverse", "-o", "back.csv", "--overwrite")
        assert list(pd.read_csv("back.csv")) == NAMES


def test_partitions_give_partitions_on_a_cluster(cluster):
    with Client(cluster):
        pca = PCA(2).fit(hive(X))
        for _ in range(2):
            pca.write_scores(
                streampca.open("events", keep=["user_id", "day"]), "s.parquet", overwrite=True
            )
    assert set(os.listdir("s.parquet")) == {"_SUCCESS", *(f"day={day}" for day in range(12))}
    scores = pd.read_parquet("s.parquet").sort_values("user_id")
    assert scores["day"].tolist() == frame()["day"].tolist()
    np.testing.assert_allclose(scores[["pc1", "pc2"]], centred(X) @ pca.components_.T, atol=1e-12)


def test_a_dask_frame_gives_a_lazy_frame_with_its_index():
    table = flat(X).set_index("user_id")
    lazy = dd.from_pandas(table, npartitions=3)
    pca = PCA(2).fit(lazy)
    scores = pca.transform(lazy)
    assert scores.divisions == lazy.divisions
    expected = pd.DataFrame(pca.transform(table[NAMES]), table.index, ["pc1", "pc2"])
    pd.testing.assert_frame_equal(scores.compute(), expected)
    assert list(pca.inverse_transform(scores).compute()) == NAMES
    assert pca.outlier_scores(lazy).q.compute().index.equals(table.index)


def test_files_are_matched_by_name_and_frames_by_scikit_learns_rules():
    pca = PCA(2).fit(flat(X)[NAMES])
    shuffled = flat(X).assign(more=1.5).iloc[:, ::-1].rename(columns={"a": "A "})
    shuffled.to_parquet("x.parquet")
    for data in ("x.parquet", streampca.open(shuffled)):
        np.testing.assert_allclose(np.asarray(pca.transform(data)), centred(X) @ pca.components_.T)
    with pytest.raises(ValueError, match="feature names should match"):
        pca.transform(flat(X)[NAMES[::-1]])
    with pytest.raises(StreamPCAError, match=r'"(zip|when)".*streampca.open'):
        PCA().fit(flat(X))


def test_every_numeric_type_and_files_that_differ_in_type():
    whole = np.round(X * 8).astype(int)
    decimals = [Decimal(int(value)) / 4 for value in whole[:, 2]]
    table = pa.table({"i": whole[:, 0], "h": X[:, 1].astype("f2"), "d": decimals, "b": X[:, 3] > 5})
    pq.write_table(table[:100], "1.parquet")
    pq.write_table(table[100:].set_column(0, "i", pa.array(whole[100:, 0] + 0.5)), "2.parquet")
    first = whole[:, 0] + 0.5 * (np.arange(300) >= 100)
    expected = np.column_stack([first, X[:, 1].astype("f2"), whole[:, 2] / 4, X[:, 3] > 5])
    assert_right(PCA().fit("*.parquet"), expected)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs an extended float")
def test_integers_beyond_float64():
    small = np.round(X * 50).astype(np.int64)
    assert_right(PCA().fit(pa.table(dict(zip(NAMES, (small + 2**62).T, strict=True)))), small)


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.list_(pa.float64(), 3)])
def test_embeddings_expand_even_when_sliced_or_null(kind):
    rows = [None if at == 20 else list(row) for at, row in enumerate(X[:, 1:])]
    table = pa.table({"a": X[:, 0], "vector": pa.array(rows, kind)})[7:]
    pca = PCA(missing="drop").fit(table)
    assert_right(pca, np.delete(X, 20, axis=0)[7:])
    assert list(pca.feature_names_in_) == ["a", "vector[0]", "vector[1]", "vector[2]"]
    assert np.isnan(pca.transform(table)[13]).all()


def test_weights_from_a_column_are_not_needed_for_scores(cli):
    flat(X).assign(count=np.arange(300) % 3).to_parquet("x.parquet")
    result = cli("fit", "x.parquet", "--weights", "count", "-o", "m.npz", "--json")
    assert json.loads(result.stdout)["feature_names"] == NAMES
    assert_right(streampca.load("m.npz"), X.repeat(np.arange(300) % 3, axis=0))
    cli("transform", "m.npz", written("to_csv", "new.csv")(X), "-o", "s.npy")


def test_ids_with_a_gap_are_still_ids_and_every_data_file_counts(cli):
    os.mkdir("c=3")
    table = flat(X).assign(user_id=123456789012345 + np.arange(300))
    table[:150].assign(user_id=table["user_id"].where(table.index != 7)).to_parquet("c=3/a.parquet")
    table[150:].to_parquet("c=3/licensed.parquet")
    cli("fit", "c=3", "-o", "m.npz")
    assert_right(streampca.load("m.npz"), X)
    cli("transform", "m.npz", "c=3", "--keep", "user_id", "-o", "s.csv")
    assert "\n123456789012345," in Path("s.csv").read_text()


def test_feature_weights_by_name():
    weights = pd.Series([4, 3, 2, 1], NAMES[::-1])
    assert_right(PCA().fit(streampca.open(flat(X), feature_weights=weights)), X * [1, 2, 3, 4])


@pytest.mark.parametrize("suffix", ["parquet", "npy"])
def test_lazy_scores_of_a_file_that_now_has_another_shape(suffix):
    def store(values):
        flat(values)[NAMES].to_parquet("x.parquet"), np.save("x.npy", values)

    store(X)
    scores = PCA(2).fit(f"x.{suffix}").transform(f"x.{suffix}")
    store(X[:200] if suffix == "parquet" else np.asfortranarray(X))
    with pytest.raises(StreamPCAError, match="since it was opened"):
        scores.compute()


def test_long_row_groups_with_nulls():
    long = with_gaps(correlated(100_000, 4))
    flat(long)[NAMES].to_parquet("x.parquet", row_group_size=50_000)
    assert_right(PCA(missing="mean").fit("x.parquet"), mean_filled(long))


def test_more_columns_than_their_readers_have_room_for():
    wide = correlated(30_000, 60, decay=0.9)
    pq.write_table(pa.table({f"x{at}": column for at, column in enumerate(wide.T)}), "x.parquet")
    assert_right(PCA(3, memory_limit="50MB").fit("x.parquet"), wide)


def test_formulas_are_escaped_in_csv_unless_asked_not_to(cli):
    texts = ["=1+1", "@cmd", "-5", "+x", "plain"]
    flat(X[:5]).assign(**{"=note": texts}).to_parquet("x.parquet")
    cli("fit", "x.parquet", "-k", 1, "-o", "m.npz", "--keep", "=note")
    assert "4 text cells" in cli("transform", "m.npz", "x.parquet", "-o", "s.csv").stderr
    assert pd.read_csv("s.csv")["'=note"].tolist() == ["'=1+1", "'@cmd", "-5", "'+x", "plain"]
    cli("transform", "m.npz", "x.parquet", "-o", "v.csv", "--verbatim")
    assert pd.read_csv("v.csv")["=note"].tolist() == texts


def _stray_word():
    texts = X[:, 0].astype(str)
    texts[177] = "oops"
    return pa.table({"a": texts, "b": X[:, 1]})


@pytest.mark.parametrize("kind", [str, ds.dataset, pl.scan_parquet, pq.read_table, dd.read_parquet])
def test_a_stray_word_far_down_does_not_drop_its_column(kind):
    texts = np.arange(70_000).astype(str).astype(object)
    texts[69_000] = "oops"
    pq.write_table(pa.table({"a": texts, "b": np.arange(70_000.0)}), "x.parquet")
    with pytest.raises(StreamPCAError, match="row 69,000: column \"a\" holds 'oops'"):
        PCA().fit(kind("x.parquet"))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([arrow(X), arrow(X).drop_columns("c")], '1.parquet: lacks the column "c"'),
        ([arrow(X).drop_columns("c"), arrow(X)], '1.parquet: has the numeric column "c"'),
        ([pa.table({"v": [[1.0, 2], [3, 4], [5], [6, 7, 8]]})], 'row 2: column "v" has 1 values'),
        ([pa.table([X[:, 0], X[:, 1]], ["a", "a"])], 'more than one column named "a"'),
        ([pa.table({"word": ["x", "y"]})], "no numeric column"),
        ([arrow(X)[:0]], "at least 2 rows"),
        ([arrow(X), arrow(with_gaps(X))], '1.parquet, row 2: column "b" is missing'),
        ([pa.table({"a": X[:, 0], "void": X[:, 0] * np.nan})], 'column "void" is missing'),
        ([_stray_word()], "row 177: column \"a\" holds 'oops'"),
        ([_stray_word()[170:179], pa.table({"a": X[:, 0], "b": X[:, 1]})], '"a"'),
        ([pa.table({"a": ["x"], "b": [1]}), pa.table({"a": [2], "b": [3]})], "holds as text"),
        ([arrow(X), None], "1.parquet: cannot be read"),
    ],
)
def test_bad_parquet(cli, tables, message):
    os.mkdir("in")
    for number, table in enumerate(tables):
        pq.write_table(arrow(X) if table is None else table, f"in/{number}.parquet")
        if table is None:
            os.truncate(f"in/{number}.parquet", 3000)
    assert message in cli("fit", "in", "-o", "m.npz", code=2).stderr
    assert os.listdir() == ["in"]


def test_table_formats_are_refused_by_name(cli):
    path = Path(hive(X), "metadata/v1.metadata.json")
    path.parent.mkdir()
    path.write_text("{}")
    message = cli("fit", "events", "-o", "m.npz", code=2).stderr
    assert "Iceberg" in message
    assert "Arrow dataset" in message

"""Scores as one list column, in a chosen float type, and with the id of their model."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import centred, correlated

X = correlated(300, 8).astype(np.float32)
IDS = [f"{row:05}" for row in range(len(X))]
MODEL = PCA(4).fit(X)
SCORES = centred(X) @ MODEL.components_.T


def save_docs(values=X, **options):
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    table = pa.table({"doc_id": IDS, "day": np.arange(len(X)) // 100, "embedding": vectors})
    pq.write_to_dataset(table, "docs", **options)
    return streampca.open("docs", columns="embedding", keep="doc_id")


def matrix(column):
    return np.array(column.to_pylist())


@pytest.mark.parametrize("partitions", [None, ["day"]])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_scores_become_one_list_column(dtype, partitions):
    docs = save_docs(partition_cols=partitions)
    MODEL.write_scores(docs, "s.parquet", vector="embedding", dtype=dtype)
    table = pq.read_table("s.parquet")
    assert table["embedding"].type == pa.list_(pa.from_numpy_dtype(dtype), 4)
    assert table["doc_id"].to_pylist() == IDS
    error = np.abs(matrix(table["embedding"]) - SCORES).max() / np.abs(SCORES).max()
    assert error < 4 * np.finfo(dtype).eps
    for file in Path("s.parquet").rglob("*.parquet") if partitions else ["s.parquet"]:
        for described in (pq.read_metadata(file), pq.read_schema(file)):
            assert described.metadata[b"streampca_model"].decode() == MODEL.model_.model_id


READERS = {
    "npy": np.load,
    "zarr": lambda path: zarr.open_array(path)[:],
    "parquet": lambda path: pd.read_parquet(path).to_numpy(),
    "csv": lambda path: pd.read_csv(path, dtype=np.float32).to_numpy().astype(np.float16),
}


@pytest.mark.parametrize("suffix", READERS)
def test_every_format_takes_a_dtype_and_refuses_an_overflow(suffix):
    path = f"s.{suffix}"
    MODEL.write_scores(X, path, dtype=np.float16)
    far = X.copy()
    far[217] *= 1e6
    with pytest.raises(StreamPCAError, match="row 217: .* would overflow float16"):
        MODEL.write_scores(far, path, dtype="float16", overwrite=True)
    assert os.listdir() == [path]
    expected = MODEL.transform(X).astype(np.float16)
    np.testing.assert_array_equal(READERS[suffix](path), expected, strict=True)


@pytest.mark.parametrize("vector", [None, "scores"])
def test_statistics_keep_their_range(vector):
    far = X.copy()
    far[5] *= 1000
    MODEL.write_scores(far, "s.parquet", vector=vector, dtype="float16", outliers=True)
    table = pq.read_table("s.parquet")
    assert table.column_names[-3:] == ["t2", "q", "outlier"]
    assert "halffloat" in str(table.schema.types[0])
    assert table["t2"][5].as_py() > 65504
    np.testing.assert_allclose(table["t2"], MODEL.outlier_scores(far).t2, rtol=1e-6)


@pytest.mark.parametrize(
    ("path", "options", "said"),
    [
        ("s.csv", {"vector": "v"}, "vector .* does not apply"),
        ("s.npy", {"vector": "v"}, "vector .* does not apply"),
        ("s.parquet", {"vector": ""}, "takes a column's name"),
        ("s.parquet", {"vector": "doc_id"}, "cannot be kept"),
        ("s.parquet", {"vector": "t2", "outliers": True}, "a statistic"),
        ("s.parquet", {"dtype": "int8"}, "float16, float32 or float64"),
        ("s.npy", {"dtype": "float16", "outliers": True}, "lacks the range"),
    ],
)
def test_what_cannot_be_written_is_refused(path, options, said):
    data = X if path == "s.npy" else save_docs()
    with pytest.raises(StreamPCAError, match=said):
        MODEL.write_scores(data, path, **options)
    assert not Path(path).exists()


def test_a_filter_that_leaves_no_rows_writes_nothing():
    nothing = streampca.open(X, where=np.zeros(len(X), bool))
    with pytest.raises(StreamPCAError, match="leaves no rows"):
        MODEL.write_scores(nothing, "s.parquet")
    with pytest.raises(StreamPCAError, match="leaves no rows"):
        MODEL.transform(nothing)
    assert os.listdir() == []


def rebuilt(count):
    return SCORES[:, :count] @ MODEL.components_[:count] + MODEL.mean_


def test_a_shortened_vector_is_rebuilt_into_a_vector(cli):
    save_docs()
    for command in (
        "fit docs --columns embedding -k 4 -o m.npz",
        "transform m.npz docs -k 2 --keep doc_id,day --vector small -o s.parquet",
        "transform m.npz s.parquet --inverse --keep doc_id --vector big -o x.parquet --json",
    ):
        said = cli(*command.split())
    assert json.loads(said.stdout)["columns"] == ["big"]
    table = pq.read_table("x.parquet")
    assert table.column_names == ["doc_id", "big"]
    np.testing.assert_allclose(matrix(table["big"]), rebuilt(2), atol=1e-4)
    for frame in (pd.read_parquet("s.parquet"), pl.read_parquet("s.parquet")):
        np.testing.assert_allclose(MODEL.inverse_transform(frame), rebuilt(2), atol=1e-4)


@pytest.mark.parametrize("suffix", READERS)
def test_fewer_scores_than_components_are_rebuilt(suffix):
    MODEL.truncate(3).write_scores(X, f"s.{suffix}", outliers=suffix != "npy")
    MODEL.write_inverse(f"s.{suffix}", "x.npy")
    np.testing.assert_allclose(np.load("x.npy"), rebuilt(3), atol=1e-4)


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        (pa.table({"pc1": [1.0], "pc3": [1.0]}), "pc2"),
        (pd.DataFrame({"pc2": [1.0], "pc3": [1.0]}), "pc1"),
        (pa.table({"price": [1.0], "age": [1.0]}), "lacks the column pc1"),
        (pa.table({"a": [[1.0]], "b": [[1.0]]}), "several columns of vectors"),
        (pa.table({"a": [[1.0] * 5]}), "at most 4"),
        (np.ones((2, 5)), "at most 4"),
    ],
)
def test_what_is_not_the_first_scores_is_refused(scores, said):
    with pytest.raises(StreamPCAError, match=said):
        MODEL.inverse_transform(scores)


def test_a_zarr_array_records_its_model():
    MODEL.write_scores(X, "s.zarr")
    assert zarr.open_array("s.zarr").attrs["streampca_model"] == MODEL.model_.model_id


def test_nested_text_that_polars_wrote_is_kept_so_that_pandas_reads_it():
    tags = [{"words": ["a", "b"]}, {"words": []}, {"words": ["c"]}]
    pl.DataFrame({"a": [1.0, 2.0, 4.0], "tags": tags}).write_ipc("rows.arrow")
    data = streampca.open("rows.arrow", keep="tags")
    PCA(1).fit(data).write_scores(data, "scores.parquet")
    kept = pd.read_parquet("scores.parquet").tags
    assert [list(each["words"]) for each in kept] == [each["words"] for each in tags]

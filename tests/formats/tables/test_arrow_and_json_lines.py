"""Arrow IPC and JSON Lines: cut into parts, from a store, on workers, and with bad rows."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from distributed import Client
from pyarrow import feather
from safetensors.numpy import save_file

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.options import Input
from streampca.data.source import PartSizing
from streampca.formats.opening import open_source
from tests.memory import peak_bytes
from tests.reference import assert_right, centred, correlated

X = correlated(6000, 8)
IDS = [f"{row:05}" for row in range(len(X))]
SMALL_PARTS = {"part_bytes": 50_000, "block_rows": 64, "room": 1 << 20}


def table(values=X):
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.table({"doc_id": IDS[: len(values)], "embedding": vectors})


def write_stream(path, rows):
    with pa.ipc.new_stream(path, rows.schema) as writer:
        writer.write_table(rows, 500)


def write_coded_stream(path, rows):
    write_stream(path, rows.set_column(0, "doc_id", rows["doc_id"].dictionary_encode()))


def write_lines(path, rows):
    text = "".join(json.dumps(row) + "\n" for row in rows.to_pylist()).encode()
    Path(path).write_bytes(gzip.compress(text, 1) if path.endswith(".gz") else text)


WRITERS = {
    "x.feather": lambda path, rows: feather.write_feather(rows, path, chunksize=500),
    "x.arrow": lambda path, rows: feather.write_feather(rows, path, "uncompressed", chunksize=500),
    "x.arrows": write_stream,
    "coded.arrows": write_coded_stream,
    "x.jsonl": write_lines,
    "x.json.gz": write_lines,
}
CUT = ["x.feather", "x.arrow", "x.arrows", "x.jsonl"]


@pytest.mark.parametrize("path", WRITERS)
def test_embeddings_keep_their_ids(path):
    WRITERS[path](path, table())
    pca = PCA(3).fit(path)
    assert_right(pca, X)
    pca.write_scores(streampca.open(path, keep="doc_id"), "s.parquet", vector="v")
    written = pq.read_table("s.parquet").to_pydict()
    assert written["doc_id"] == IDS
    np.testing.assert_allclose(written["v"], centred(X) @ pca.components_.T, atol=1e-11)
    assert_right(PCA(3).fit(streampca.open(path, where="doc_id<'01000'")), X[:1000])


@pytest.mark.parametrize("path", CUT)
def test_parts_hold_each_row_once_and_know_its_place(path):
    WRITERS[path](path, table())
    source = open_source(Input(path))
    parts = list(source.parts(PartSizing(**SMALL_PARTS)))
    blocks = [block for part in parts for block in part.read()]
    assert len(parts) > 3
    np.testing.assert_array_equal(np.vstack([block.values for block in blocks]), X)
    last = blocks[-1].place(len(blocks[-1].values) - 1)
    assert last == (f"{path}, line 6,000" if "json" in path else f"{path}, row 5,999")
    resumed = PartSizing(**SMALL_PARTS | {"part_bytes": 1 << 30}, boundary=parts[0].nbytes)
    assert next(source.parts(resumed)).nbytes == parts[0].nbytes


@pytest.mark.parametrize("path", CUT)
def test_a_file_that_is_cut_short_is_refused(path):
    WRITERS[path](path, table())
    os.truncate(path, os.path.getsize(path) - 50)
    with pytest.raises(StreamPCAError, match=path):
        PCA(2).fit(path)


@pytest.mark.parametrize("name", ["x.feather", "x.jsonl"])
def test_partitions_are_columns_and_folders(name):
    for day in range(3):
        Path(f"in/day={day}").mkdir(parents=True)
        WRITERS[name](f"in/day={day}/{name}", table()[2000 * day :][:2000])
    pca = PCA(3).fit(streampca.open("in", where="day>0"))
    assert_right(pca, X[2000:])
    pca.write_scores(streampca.open("in", keep=["day", "doc_id"]), "s.parquet")
    assert pq.read_table("s.parquet/day=1")["doc_id"].to_pylist() == IDS[2000:4000]


def test_workers_read_each_format_from_a_store(cluster, options):
    for path, write in WRITERS.items():
        write(path, table())
    np.savez("x.npz", X), np.savez_compressed("small.npz", X), save_file({"x": X}, "x.safetensors")
    paths = os.listdir()
    with Client(cluster):
        for path in paths:
            s3fs.S3FileSystem(**options).put(path, f"bucket/{path}")
            assert_right(
                PCA(3).fit(streampca.open(f"s3://bucket/{path}", storage_options=options)), X
            )


def test_one_long_batch_is_read_within_the_memory_limit():
    for name, rows in (("small", 2000), ("long", 120_000)):
        values = np.random.default_rng(0).random(rows * 256, np.float32)
        column = pa.FixedSizeListArray.from_arrays(values, 256)
        feather.write_feather(pa.table({"v": column}), name, "uncompressed", chunksize=rows)
    options = "-k 3 --memory-limit 80MB"
    peak = peak_bytes(f"fit long -o m.npz {options}", warm_up=f"fit small -o s.npz {options}")
    assert peak < 80e6


def with_line(number, line):
    lines = [json.dumps(row) for row in table(X[:3000]).to_pylist()]
    lines[number - 1] = line
    lines[0] = ""  # a blank line counts, though it is no row
    Path("x.jsonl").write_text("\n".join(lines))
    return "x.jsonl"


VECTOR = json.dumps(X[0].tolist())


@pytest.mark.parametrize("number", [3, 2900])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"doc_id": "x", "embedding": [1, 2]}', "has 2 values"),
        ('{"doc_id": "x", "embedding": "none"}', 'holds "none"'),
        ('{"doc_id": "x", "embedding": [1, "2", 3, 4, 5, 6, 7, 8]}', "holds"),
        ('{"doc_id": "x"}', "missing"),
        ('{"doc_id": "x", "embedding": [NaN, 2, 3, 4, 5, 6, 7, 8]}', "missing"),
        (VECTOR, "not a JSON object"),
        ("null", "not a JSON object"),
        ('{"doc_id": "x", "embedding": [1, 2', "not valid JSON"),
    ],
)
def test_a_line_of_another_shape_is_named(number, line, said):
    with pytest.raises(StreamPCAError, match=f"x.jsonl, line {number:,}: .*{said}"):
        PCA(2).fit(with_line(number, line))


def test_a_comment_on_the_first_line_does_not_make_it_csv():
    Path("x.jsonl").write_text('# export\n{"a": 1, "b": [1, 2, 3]}\n{"a": 2, "b": [4, 7, 6]}\n')
    with pytest.raises(StreamPCAError, match="line 1: is not valid JSON"):
        PCA(1).fit("x.jsonl")


def test_a_new_key_with_numbers_needs_a_decision():
    path = with_line(2900, f'{{"doc_id": "7", "embedding": {VECTOR}, "price": 2}}')
    with pytest.raises(StreamPCAError, match='line 2,900: has the numeric column "price"'):
        PCA(2).fit(path)
    for choice in ({"columns": "embedding"}, {"exclude": "price"}):
        assert PCA(2).fit(streampca.open(path, **choice)).n_samples_ == 2999


def test_whole_numbers_may_be_followed_by_fractions_and_text_stays_text():
    values = np.r_[X[:5000].round(), X[5000:]][:, :2]
    with open("x.ndjson", "w", newline="\r\n", encoding="utf-8-sig") as file:
        for row, pair in enumerate(values):
            a, b = (int(value) if value % 1 == 0 else value for value in pair)
            print(json.dumps({"id": 2**63 + row, "when": "2024-05-01", "a": a, "b": b}), file=file)
    pca = PCA(2).fit("x.ndjson")
    assert_right(pca, values)
    pca.write_scores(streampca.open("x.ndjson", keep=["id", "when"]), "s.parquet")
    last = pq.read_table("s.parquet").to_pylist()[-1]
    assert (last["id"], last["when"]) == (2**63 + 5999, "2024-05-01")


def test_a_part_with_one_line_is_not_taken_for_metadata():
    Path("in").mkdir()
    write_lines("in/part-00000.json", table()[:99])
    write_lines("in/part-00001.json", table()[99:100])
    assert_right(PCA(2).fit("in"), X[:100])


def save_like_hugging_face(folder, rows):
    Path(folder).mkdir(parents=True)
    for name in ("data-00000-of-00001", "data-00001-of-00002", "cache-0123456789abcdef"):
        write_stream(f"{folder}/{name}.arrow", rows)
    Path(folder, "dataset_info.json").write_text("{}")
    state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    Path(folder, "state.json").write_text(json.dumps(state))


def test_a_saved_dataset_counts_each_row_once_and_keeps_its_splits_apart():
    save_like_hugging_face("saved/train", table(X[:100]))
    save_like_hugging_face("saved/test", table(X[100:200]))
    Path("saved/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert_right(PCA(2).fit("saved/train"), X[:100])
    assert_right(PCA(2).fit(["saved/train", "saved/test"]), X[:200])
    with pytest.raises(StreamPCAError, match="holds the splits train, test"):
        PCA(2).fit("saved")
    os.remove("saved/test/data-00000-of-00001.arrow")
    with pytest.raises(StreamPCAError, match="rows are missing"):
        PCA(2).fit("saved/test")


@pytest.mark.parametrize("columns", [None, "a"])
@pytest.mark.parametrize(
    ("usual", "last"),
    [({"n": 1}, {"n": 1, "new": 2}), ([{"n": 1}], [{"n": 1.5}]), ([1], [1.5])],
)
def test_a_kept_value_of_another_shape_is_refused_and_not_cut_to_fit(usual, last, columns):
    lines = [{"a": row / 7, "meta": usual} for row in range(6000)]
    Path("x.jsonl").write_text("\n".join(map(json.dumps, [*lines, {"a": 0.5, "meta": last}])))
    data = streampca.open("x.jsonl", columns=columns, keep="meta")
    with pytest.raises(StreamPCAError, match='line 6,001: column "meta"'):
        PCA(1).fit(data).write_scores(data, "s.parquet")


def test_json_ids_that_mix_long_whole_numbers_and_floats_are_passed_over():
    rows = [{"id": 2**62 if at else 1.0, "a": at, "b": at**2} for at in range(9)]
    Path("x.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert list(PCA(1).fit("x.jsonl").feature_names_in_) == ["a", "b"]

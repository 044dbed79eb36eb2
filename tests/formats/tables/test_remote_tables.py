"""Parquet and text in a real store: the same bits as from a disk, for few requests and bytes."""

import gzip
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.options import ReadOptions
from streampca.data.source import WHOLE, PartSizing
from streampca.formats.format import Request
from streampca.formats.listing import list_inputs
from streampca.formats.tables.parquet import footer, held, open_parquet, reader
from tests.reference import assert_right, correlated
from tests.relay import relayed

X = correlated(80_000, 8)
TABLE = pa.table(list(X.T), names=list("abcdefgh"))


class Store:
    """Holds a copy of the folder "data", behind a relay that counts."""

    def __init__(self, options, relay, url):
        self.relay, self.url = relay, url
        self._direct, self.options = options, options | {"endpoint_url": relay.url}

    def upload(self):
        import s3fs

        files = {f"{self.url}/{path.name}": path.read_bytes() for path in Path("data").iterdir()}
        s3fs.S3FileSystem(**self._direct).pipe(files)

    def fit(self, *, memory_limit=None, **reading):
        """Fit both copies, and return the model if they agree in every bit."""
        self.upload()
        here = PCA(2, memory_limit=memory_limit).fit(streampca.open("data", **reading))
        there = streampca.open(self.url, storage_options=self.options, **reading)
        there = PCA(2, memory_limit=memory_limit).fit(there)
        np.testing.assert_array_equal(there.components_, here.components_)
        np.testing.assert_array_equal(there.explained_variance_, here.explained_variance_)
        return there

    @property
    def downloads(self):
        return [request for request in self.relay.requests if request.range]

    @property
    def share_fetched(self):
        stored = sum(path.stat().st_size for path in Path("data").iterdir())
        return sum(request.reply_bytes for request in self.downloads) / stored


@pytest.fixture
def store(options, tmp_path):
    Path("data").mkdir()
    with relayed(options["endpoint_url"]) as relay:
        yield Store(options, relay, f"s3://bucket/{tmp_path.name}")


def write_small_files(write, suffix, count=20):
    for number in range(count):
        write(TABLE[number * 2000 :][:2000], f"data/{number}.{suffix}")
    return X[: count * 2000]


def test_a_small_parquet_file_takes_one_request(store):
    store.relay.delay = 0.1
    rows = write_small_files(pq.write_table, "parquet")
    assert_right(store.fit(), rows)
    assert len(store.downloads) == 20
    assert store.relay.most_at_once > 1


def test_small_files_that_cannot_be_held_take_two(store, monkeypatch):
    monkeypatch.setattr(held, "_MOST_FOR_ONE_INPUT", 500_000)
    rows = write_small_files(pq.write_table, "parquet")
    assert_right(store.fit(), rows)
    assert set(Counter(request.path for request in store.downloads).values()) == {1, 2}


@pytest.mark.parametrize("group_rows", [80_000, 5000])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_only_the_chosen_columns_are_fetched(store, monkeypatch, group_rows, is_mapped):
    if is_mapped:
        monkeypatch.setattr(footer, "_LARGEST_UNMAPPED_FOOTER", 0)
    table = TABLE.add_column(0, "v", pa.FixedSizeListArray.from_arrays(X[:, :2].ravel(), 2))
    pq.write_table(table, "data/x.parquet", row_group_size=group_rows)
    assert_right(store.fit(columns=["b", "v", "a"]), X[:, [1, 0, 1, 0]])
    assert store.share_fetched < 0.5
    assert len(store.downloads) <= 1 + 2 * len(X) // group_rows


def test_a_look_at_the_first_vectors_does_not_fetch_them_all(store):
    values = np.tile(X, (4, 1))
    vectors = pa.ListArray.from_arrays(np.arange(0, values.size + 1, 8), values.ravel())
    pq.write_table(pa.table({"v": vectors}), "data/x.parquet", use_dictionary=False)
    store.fit()
    assert store.share_fetched < 1.25


def test_one_wide_row_group_is_many_tasks_but_is_fetched_once(store):
    values = correlated(20_000, 130)
    names = [f"x{number}" for number in range(130)]
    pq.write_table(pa.table(list(values.T), names=names), "data/x.parquet", use_dictionary=False)
    assert_right(store.fit(columns=names[::-1]), values[:, ::-1])
    assert store.share_fetched < 1.03
    source = open_parquet(list_inputs(["data"], None).files, Request(reading=ReadOptions()))
    parts = list(source.parts(PartSizing(part_bytes=1 << 22, block_rows=1, room=1 << 30)))
    assert len(parts) == 5
    np.testing.assert_array_equal(np.vstack([next(part.read()).values for part in parts]), values)


def test_whole_columns_are_decoded_as_they_arrive(store, monkeypatch):
    monkeypatch.setattr(reader, "_RUN_BYTES", 1 << 20)
    pq.write_table(TABLE, "data/x.parquet", row_group_size=40_000)
    assert_right(store.fit(columns=list("hbcdefga")), X[:, [7, 1, 2, 3, 4, 5, 6, 0]])
    assert store.share_fetched < 1.3


def test_a_long_footer_is_fetched_once(store):
    long_names = [name * 500 for name in TABLE.column_names]
    pq.write_table(TABLE.rename_columns(long_names), "data/x.parquet", row_group_size=2000)
    assert pq.read_metadata("data/x.parquet").serialized_size > 100_000
    assert_right(store.fit(), X)
    assert store.share_fetched < 1.03


@pytest.mark.parametrize("rows", [2000, 80_000])
def test_a_part_in_another_process_fetches_for_itself(store, rows):
    pq.write_table(TABLE[:rows], "data/x.parquet")
    store.upload()
    source = open_parquet(
        list_inputs([store.url], store.options).files, Request(reading=ReadOptions())
    )
    (part,) = pickle.loads(pickle.dumps(list(source.parts(WHOLE))))
    assert len(pickle.dumps(part)) < 10_000
    np.testing.assert_array_equal(next(part.read()).values, X[:rows])


def test_a_damaged_file_among_many_is_named(store):
    write_small_files(pq.write_table, "parquet", count=4)
    Path("data/2.parquet").write_bytes(Path("data/2.parquet").read_bytes()[:-9])
    store.upload()
    with pytest.raises(StreamPCAError, match=r"s3://.*/2\.parquet"):
        PCA().fit(streampca.open(store.url, storage_options=store.options))


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
def test_a_small_text_file_takes_one_request(store, suffix):
    def write(table, path):
        with pa.output_stream(path) as stream:
            csv.write_csv(table[:200], stream)

    write_small_files(write, suffix)
    store.fit()
    assert len(store.downloads) == 21  # the first is also looked at beforehand


@pytest.mark.parametrize("is_compressed", [False, True])
def test_long_text_is_fetched_in_long_requests(store, is_compressed):
    notes = pa.array(['two\n"lines", here', "one"] * (len(X) // 2))
    path = Path("data/x.csv")
    csv.write_csv(TABLE.append_column("note", notes), path)
    if is_compressed:
        Path("data/x.csv.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
        path.unlink()
    assert_right(store.fit(memory_limit="128MB"), X)
    assert store.share_fetched < 1.25
    assert len(store.downloads) < 20


def test_a_bad_line_of_remote_text_is_named(store):
    Path("data/x.csv").write_text("a,b\n" + "1.5,2\n3,4.5\n" * 30_000 + "1,oops\n")
    store.upload()
    with pytest.raises(StreamPCAError, match="line 60,002"):
        PCA().fit(streampca.open(store.url, storage_options=store.options))


def test_row_groups_that_where_rules_out_are_not_fetched(store):
    values = correlated(200_000, 8)
    table = pa.table(list(values.T), names=list("abcdefgh"))
    table = table.append_column(
        "day", pa.array(np.arange(200_000, dtype="i4") // 4000).cast(pa.date32())
    )
    pq.write_table(table, "data/x.parquet", row_group_size=4000)
    assert_right(store.fit(where="day==1970-01-03"), values[8000:12_000])
    assert store.share_fetched < 0.03


@pytest.mark.parametrize("index", [range(5, 80_005), np.arange(80_000).astype(str)])
def test_labels_and_weights_beside_whole_columns(store, monkeypatch, index):
    monkeypatch.setattr(reader, "_RUN_BYTES", 1 << 20)
    weights = np.arange(len(X)) % 2
    frame = TABLE.to_pandas().assign(weight=weights).set_axis(index)
    frame.to_parquet("data/x.parquet", row_group_size=40_000)
    pca = store.fit(weights="weight")
    assert_right(pca, X[1::2])
    pca.write_scores(streampca.open(store.url, storage_options=store.options), "scores.parquet")
    scores = pq.read_table("scores.parquet").to_pandas()
    assert list(scores.pop("index")) == list(index)
    np.testing.assert_allclose(scores, pca.transform(X), atol=1e-12)
    assert store.share_fetched < 2.3

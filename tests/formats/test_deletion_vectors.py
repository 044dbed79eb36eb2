"""Rows that a Delta table marks as deleted, and leaves in their files."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import s3fs
from deltalake import DeltaTable, WriterProperties, write_deltalake

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated

X = correlated(300, 3)
FEATURES = ["a", "b", "c"]
# The example of Delta's protocol, for the folder "ab".
LETTERS, NAME = "ab^-aqEH.-t@S}K{vb[*k^", uuid.UUID("d2c639aa-8816-431a-aaf6-d3fe2512ff61")
VECTORS = Path(f"t/ab/deletion_vector_{NAME}.bin")


@pytest.fixture(autouse=True)
def table():
    rows = pd.DataFrame(X, columns=FEATURES).assign(user_id=np.arange(300))
    rows.loc[103, "a"] = np.inf  # every test deletes it
    write_deltalake(
        "t",
        rows.assign(day=np.repeat(["a", "b %/", "c"], 100)),
        partition_by="day",
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=30),
    )


def delete(*positions, cardinality=None):
    """Mark rows of the second day as Spark does, since deltalake writes no vectors.

    Return the ids of the rows that are left.
    """
    count = len(positions)
    # One Roaring bitmap with one sorted array.
    data = struct.pack(
        f"<IQIIIHHI{count}H", 1681511377, 1, 0, 12346, 1, 0, count - 1, 16, *positions
    )
    VECTORS.parent.mkdir(exist_ok=True)
    before = VECTORS.read_bytes() if VECTORS.exists() else b"\1"
    VECTORS.write_bytes(before + struct.pack(f">I{len(data)}sI", len(data), data, zlib.crc32(data)))
    vector = {
        "storageType": "u",
        "pathOrInlineDv": LETTERS,
        "offset": len(before),
        "sizeInBytes": len(data),
        "cardinality": cardinality or count,
    }
    commits = sorted(Path("t/_delta_log").glob("*.json"))
    actions = map(json.loads, commits[-1].read_text().splitlines())
    adds = (action["add"] for action in actions if "add" in action)
    old = next(add for add in adds if add["partitionValues"]["day"] == "b %/")
    commit = [{"remove": old}, {"add": old | {"deletionVector": vector}}]
    Path(f"t/_delta_log/{len(commits):020}.json").write_text("\n".join(map(json.dumps, commit)))
    return np.setdiff1d(np.arange(300), np.add(positions, 100))


def test_deleted_rows_are_left_out_as_deltalake_does():
    live = delete(0, 3, 29, 30, 64)
    assert sorted(pa.table(DeltaTable("t").scan())["user_id"].to_pylist()) == list(live)
    assert_right(PCA(2).fit("t"), X[live])
    assert_right(PCA(2).fit(DeltaTable("t")), X[live])
    later = streampca.open("t", where=[("user_id", ">=", 162)])  # which skips two row groups
    assert_right(PCA(2).fit(later), X[live[live >= 162]])
    masked = streampca.open("t", where=live % 2 == 0)
    assert_right(PCA(2).fit(masked), X[live[live % 2 == 0]])


def test_a_night_notices_a_new_vector_on_the_same_file():
    for positions in [(3,), (3, 99), tuple(range(100))]:
        live = delete(*positions)
        pca = streampca.update("state", "t", PCA(2))
        assert_right(pca, X[live], any_signs=True)
        served = PCA(2).fit(X)
        data = streampca.open("t", columns=FEATURES, keep="user_id")
        served.write_scores(data, "s.parquet", incremental=True)
        scores = pd.read_parquet("s.parquet")
        assert list(scores.user_id) == list(live)
        np.testing.assert_allclose(scores[["pc1", "pc2"]], served.transform(X[live]), atol=1e-12)
    assert (pca.changes_.read, pca.changes_.replaced) == (1, 1)


def test_a_vector_that_is_wrong_or_lost_is_refused():
    delete(3, cardinality=2)
    with pytest.raises(StreamPCAError, match="Deletion vector"):
        PCA(2).fit("t")
    delete(3)
    VECTORS.unlink()
    with pytest.raises(StreamPCAError, match="deletion_vector"):
        PCA(2).fit("t")


def test_vectors_are_fetched_from_a_store(options):
    live = delete(3, 50)
    s3fs.S3FileSystem(**options).put("t", "bucket/t", recursive=True)
    assert_right(PCA(2).fit(streampca.open("s3://bucket/t", storage_options=options)), X[live])

"""Delta tables, by their paths and as objects."""

import json
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated
from tests.servers import KEY, SECRET

X = correlated(300, 3)
FEATURES = ["a", "b", "c"]


def frame(values=X):
    rows = np.arange(len(values))
    return pd.DataFrame(values, columns=FEATURES).assign(user_id=rows, day=rows // 100)


def write_with_history(path="t", **options):
    """Leave X as the live rows of version 2, beside the files of two earlier versions."""
    for shift in (2, 1, 0):
        write_deltalake(path, frame(X + shift), partition_by="day", mode="overwrite", **options)


def rewrite_first_commit(change):
    """Change the log as other writers would have written it."""
    commit = Path("t/_delta_log/00000000000000000000.json")
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for action in actions:
        change(action)
    commit.write_text("\n".join(map(json.dumps, actions)))
    for checksum in commit.parent.glob("*.crc"):
        checksum.unlink()


def test_a_path_gives_the_live_rows_and_an_object_those_of_its_version():
    write_with_history()
    for data, rows in [("t", X), (DeltaTable("t"), X), (DeltaTable("t", version=0), X + 2)]:
        pca = PCA(2).fit(data)
        assert list(pca.feature_names_in_) == FEATURES
        assert_right(pca, rows)


def test_partition_values_come_from_the_log():
    write_deltalake("t", frame(), partition_by="day")

    def move_to_a_random_prefix(action):
        if add := action.get("add"):
            name = f"x y/{Path(add['path']).name}"
            Path("t/x y").mkdir(exist_ok=True)
            Path("t", add["path"]).rename(Path("t", name))
            add["path"] = name.replace(" ", "%20")

    rewrite_first_commit(move_to_a_random_prefix)
    pca = PCA(2).fit(streampca.open("t", where=[("day", ">=", 1)]))
    assert_right(pca, X[100:])
    assert_right(streampca.update("state", "t", PCA(2), window=1), X[200:])
    pca.write_scores(streampca.open("t", keep=["user_id", "day"]), "scores.parquet")
    scores = pd.read_parquet("scores.parquet")
    assert list(scores.day) == list(scores.user_id // 100)


@pytest.mark.parametrize(
    "values",
    [
        ["a b/%:é", "007", None],
        [date(2025, 1, 9), date(2025, 1, 10), None],
        [datetime(2025, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3)],
        [True, False, None],
    ],
)
def test_a_partition_column_keeps_its_kind_and_its_values(values):
    keys = pa.array(values).take(np.arange(300) // 100)
    table = pa.table(frame().drop(columns="day")).append_column("key", keys)
    write_deltalake("t", table, partition_by="key")
    assert_right(PCA(2).fit("t"), X)
    assert_right(PCA(2).fit(streampca.open("t", where=[("key", "==", values[1])])), X[100:200])
    PCA(2).fit("t").write_scores(streampca.open("t", keep=["user_id", "key"]), "scores.csv")
    assert sum(len(pd.read_csv(file)) for file in Path("scores.csv").glob("*/*.csv")) == 300


def test_a_column_that_was_added_later_is_null_in_the_earlier_files():
    write_deltalake("t", frame()[:200], partition_by="day")
    later = frame().assign(d=np.sin(np.arange(300)), note="new", shop_id=1.0)[200:]
    write_deltalake("t", later.reset_index(drop=True), mode="append", schema_mode="merge")
    with pytest.raises(StreamPCAError, match='day=0.*"d"'):
        PCA(2).fit("t")
    pca = PCA(2).fit(streampca.open("t", exclude="d"))
    assert_right(pca, X)
    filled = pa.table(DeltaTable("t").scan()).to_pandas()[[*FEATURES, "d"]]
    assert_right(PCA(2, missing="mean").fit("t"), filled.fillna(filled.mean()).to_numpy())
    pca.write_scores(streampca.open("t", keep="note"), "scores.parquet")
    assert pq.read_table("scores.parquet")["note"].to_pylist() == [None] * 200 + ["new"] * 100


def test_commits_during_a_run_change_nothing():
    write_with_history()
    commits = []

    def commit_once(block):
        if not commits and len(block) > 2:
            commits.append(DeltaTable("t").delete("user_id % 2 = 0"))
            write_deltalake("t", frame(X + 5), mode="append")
            DeltaTable("t").optimize.compact()
        return block

    assert_right(PCA(2, n_jobs=1).fit(streampca.open("t", preprocess=commit_once)), X)
    assert commits


def test_a_vacuumed_version_and_an_empty_table_are_refused():
    write_with_history()
    DeltaTable("t").vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    with pytest.raises(StreamPCAError, match="belongs to version 0 .* vacuumed"):
        PCA(2).fit(DeltaTable("t", version=0))
    DeltaTable("t").delete()
    with pytest.raises(StreamPCAError, match="has no rows"):
        PCA(2).fit("t")


def test_column_mapping_and_unknown_features_are_refused_by_name():
    write_deltalake("mapped", frame(), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(StreamPCAError, match="column mapping"):
        PCA(2).fit("mapped")
    write_deltalake("t", frame())

    def require_a_feature(action):
        if "protocol" in action:
            features = {"readerFeatures": ["timeCrystals"], "writerFeatures": ["timeCrystals"]}
            action["protocol"] = {"minReaderVersion": 3, "minWriterVersion": 7, **features}

    rewrite_first_commit(require_a_feature)
    with pytest.raises(StreamPCAError, match="timeCrystals"):
        PCA(2).fit("t")


def test_a_window_needs_partition_columns():
    write_deltalake("t", frame())
    with pytest.raises(StreamPCAError, match="no partition columns"):
        streampca.update("state", "t", PCA(2), window=1)


def test_nothing_is_written_inside_the_table():
    write_with_history()
    pca, before = PCA(2).fit("t"), sorted(Path("t").rglob("*"))
    for data in ("t", DeltaTable("t"), streampca.open("t", where=[("day", "==", 1)])):
        for output in ("t/scores.parquet", "t/day=0/scores.parquet", "t/_delta_log/x.csv"):
            with pytest.raises(StreamPCAError, match="overlaps the input"):
                pca.write_scores(data, output, overwrite=True)
        with pytest.raises(StreamPCAError, match="overlaps the input"):
            streampca.update("t/state", data, PCA(2))
    assert sorted(Path("t").rglob("*")) == before


def test_a_table_on_s3_is_read_with_our_options_or_with_its_own(options):
    its_own = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": options["endpoint_url"],
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    url = "s3://bucket/t"
    write_with_history(url, storage_options=its_own)
    by_url = streampca.open(url, storage_options=options)
    assert_right(PCA(2).fit(by_url), X)
    assert_right(PCA(2).fit(DeltaTable(url, version=1, storage_options=its_own)), X + 1)
    table = DeltaTable(url, storage_options=its_own)
    table.create_checkpoint()
    table.delete("day = 0")
    assert_right(PCA(2).fit(by_url), X[100:])

"""Bringing a folder of scores up to date."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import s3fs

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.outputs import lease
from tests.reference import correlated
from tests.relay import relayed

FEATURES = ["a", "b", "c"]
X = correlated(600, 3)
ROWS = pd.DataFrame(X, columns=FEATURES).assign(user_id=np.arange(600))
OUT = "scores.parquet"
PLAIN = "events/{}.parquet"


def put(day, rows=None, name="events/day={}/x.parquet"):
    path = Path(name.format(day))
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ROWS[100 * day : 100 * day + 100] if rows is None else rows
    rows.reset_index(drop=True).to_parquet(path)


def files(folder=OUT):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in found}


def assert_scores(pca, users, scores=None):
    scores = (pd.read_parquet(OUT) if scores is None else scores).sort_values("user_id")
    assert list(scores.user_id) == list(users)
    expected = (X[list(users)] - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(scores.filter(like="pc"), expected, atol=1e-12)


@pytest.fixture
def pca():
    fitted = PCA(2).fit(ROWS[FEATURES])
    fitted.save("model.npz")
    return fitted


@pytest.fixture
def night(cli, pca):
    def run(*words, data="events", output=OUT, code=0):
        command = ["transform", "model.npz", data, "--keep", "user_id", "-o", output]
        result = cli(*command, "--incremental", "--json", *words, code=code)
        return result.stderr if code else json.loads(result.stdout)

    return run


def test_a_folder_written_at_one_go_is_read_by_its_name_and_taken_over(night, pca):
    for day in range(3):
        put(day)
    pca.write_scores(streampca.open("events", keep="user_id"), OUT)
    assert_scores(pca, range(300), pl.read_parquet(OUT).to_pandas())
    assert night()["partitions"]["replaced"] == ["day=0", "day=1", "day=2"]
    assert_scores(pca, range(300))


def test_only_what_is_new_or_changed_is_written(night, pca):
    for day in range(3):
        put(day)
    assert night()["partitions"]["added"] == ["day=0", "day=1", "day=2"]
    first = files()
    assert (night()["unchanged"], files()) == (3, first)

    put(3)
    put(1, ROWS[100:150])
    shutil.rmtree("events/day=0")
    changes = {"added": ["day=3"], "replaced": ["day=1"], "removed": ["day=0"]}
    assert (night("--dry-run")["partitions"], files()) == (changes, first)
    told = night()
    assert (told["partitions"], told["n_samples"], told["unchanged"]) == (changes, 150, 1)
    assert [name[:5] for name, _ in files().items() & first.items()] == ["day=2"]
    assert sorted(os.listdir(OUT)) == ["_SUCCESS", "day=1", "day=2", "day=3"]
    assert sorted(os.listdir()) == ["events", "model.npz", OUT]

    users = [*range(100, 150), *range(200, 400)]
    for scores in (
        pd.read_parquet(OUT),
        pq.read_table(OUT).to_pandas(),
        pl.read_parquet(OUT).to_pandas(),
        duckdb.sql(f"from '{OUT}/**/*.parquet'").df(),
    ):
        assert_scores(pca, users, scores)
        assert list(scores.day.astype(int)) == list(scores.user_id // 100)
    assert PCA(1).fit(OUT).n_samples_ == len(users)


@pytest.mark.parametrize(
    "words",
    [
        ["-k", "1"],
        ["--keep", "a"],
        ["--where", "user_id>50"],
        ["--vector", "v"],
        ["--dtype", "float32"],
        ["--outliers"],
    ],
)
def test_other_options_replace_everything(night, words):
    put(0), put(1)
    night()
    assert night(*words)["replaced"] == 2
    assert night(*words)["unchanged"] == 2
    assert len(files()) == 3


def test_another_model_replaces_everything_and_each_file_names_it(night):
    put(0), put(1)
    night()
    other = PCA(2).fit(ROWS[FEATURES][:300])
    other.save("model.npz")
    told = night()
    assert told["replaced"] == 2
    assert_scores(other, range(200))
    for file in Path(OUT).glob("*/*"):
        assert told["model_id"].encode() in pq.read_metadata(file).metadata.values()


def test_conditions_on_keys_choose_partitions_and_one_without_rows_is_read_once(night, pca):
    for day in range(4):
        put(day)
    Path("events/day=0/x.parquet").write_text("never opened")
    night("--where", "day>=1", "--where", "user_id<250")
    assert_scores(pca, range(100, 250))
    told = night("--where", "day>=2", "--where", "user_id<250")
    assert (told["removed"], told["unchanged"]) == (1, 2)
    assert_scores(pca, range(200, 250))
    for nothing in ("day>9", "user_id<0"):
        assert "leaves no rows" in night("--where", "day>=1", "--where", nothing, code=2)
    assert_scores(pca, range(200, 250))


def test_plain_files_are_partitions(night, pca):
    put(0, name=PLAIN), put(1, name=PLAIN)
    night()
    put(2, name=PLAIN)
    os.remove(PLAIN.format(0))
    changes = {"added": ["2.parquet"], "replaced": [], "removed": ["0.parquet"]}
    assert night()["partitions"] == changes
    assert list(pl.read_parquet(OUT)["user_id"]) == list(range(100, 300))
    assert_scores(pca, range(100, 300))


def test_text_goes_to_text(night, pca):
    os.mkdir("events")
    for day in range(2):
        ROWS[100 * day : 100 * day + 100].to_csv(f"events/{day}.csv", index=False)
        assert night(output="scores.csv")["n_samples"] == 100
    assert_scores(pca, range(200), pd.concat(map(pd.read_csv, Path("scores.csv").glob("*.csv"))))


def test_an_array_is_scored_again_when_a_file_behind_it_changes():
    pca = PCA(2).fit(X)
    os.mkdir("in")
    layout = h5py.VirtualLayout((100, 3), float)
    layout[:] = h5py.VirtualSource(os.path.abspath("behind.h5"), "x", (100, 3))
    with h5py.File("in/0.h5", "w") as virtual, h5py.File("in/1.h5", "w") as plain:
        virtual.create_virtual_dataset("x", layout)
        plain["x"] = X[500:]
    for rows in (X[:100], X[100:200]):
        with h5py.File("behind.h5", "w") as behind:
            behind["x"] = rows
        pca.write_scores("in", OUT, incremental=True)
        np.testing.assert_allclose(pd.read_parquet(OUT), pca.transform(np.r_[rows, X[500:]]))
    before = files()
    pca.write_scores("in", OUT, incremental=True)
    assert files() == before


def test_all_files_keep_one_schema(night):
    narrow = {**dict.fromkeys(FEATURES, "float32"), "user_id": "int32"}
    put(0, ROWS[:100].astype(narrow))
    night()
    put(1)
    assert night()["partitions"]["replaced"] == ["day=0"]
    put(2, ROWS[200:300].astype(narrow))
    assert night()["unchanged"] == 2
    assert night()["unchanged"] == 3
    assert pl.read_parquet(OUT).dtypes[:2] == [pl.Int64, pl.Float64]


def test_a_partition_that_is_being_written_keeps_its_scores_while_the_model_stays(night, pca):
    for day in range(2):
        put(day)
        Path(f"events/day={day}/_SUCCESS").touch()
    night()
    os.remove("events/day=1/_SUCCESS")
    put(1, ROWS[100:110])
    assert night()["waiting"] == ["day=1"]
    assert_scores(pca, range(200))
    assert night("-k", "1")["partitions"]["removed"] == ["day=1"]


def test_outputs_that_were_written_whole_are_taken_over_and_back(night, pca):
    put(0), put(1)
    shutil.copytree(Path(__file__).parents[1] / "store/format_2/scores-folder.parquet", OUT)
    assert night()["partitions"]["removed"] == ["day=2"]
    with pytest.raises(StreamPCAError, match="exists already"):
        pca.write_scores("events", OUT)
    pca.write_scores("events", OUT, overwrite=True)
    assert night()["replaced"] == 2
    assert_scores(pca, range(200))

    pca.write_scores(ROWS[FEATURES], "file.parquet")
    assert "--overwrite" in night(output="file.parquet", code=2)
    assert night("--overwrite", output="file.parquet")["added"] == 2


@pytest.mark.parametrize("harm", ["another folder", "a further file", "a copy", "a changed file"])
def test_files_of_others_are_an_error_and_nothing_changes(night, harm):
    put(0)
    night()
    (ours,) = Path(OUT).glob("day=0/*")
    if harm == "another folder":
        ours.rename(ours.with_name("part-000000.parquet"))
    elif harm == "a further file":
        Path(OUT, "notes.txt").write_text("mine")
    elif harm == "a copy":
        shutil.copytree(ours.parent, Path(OUT, "day=7"))
    else:
        ROWS.to_parquet(ours)
    put(1)
    before = files()
    for words in ([], ["--overwrite"], ["--dry-run"]):
        assert "did not write" in night(*words, code=2)
    assert files() == before


def test_a_lost_file_is_written_again_and_bad_input_changes_nothing(night, pca):
    put(0), put(1)
    night()
    shutil.rmtree(f"{OUT}/day=0")
    assert night()["partitions"]["added"] == ["day=0"]
    before = files()
    put(2, ROWS[200:300].assign(a=np.inf))
    shutil.rmtree("events/day=0")
    assert "day=2" in night(code=2)
    assert files() == before


def test_what_has_no_partitions_is_refused(pca):
    put(0)
    masked = streampca.open("events", where=np.ones(100, bool))
    for data, output, said in [
        (ROWS[FEATURES], OUT, "paths"),
        ("events", "s.npy", "tables"),
        (masked, OUT, "mask"),
    ]:
        with pytest.raises(StreamPCAError, match=said):
            pca.write_scores(data, output, incremental=True)
    assert sorted(os.listdir()) == ["events", "model.npz"]


def test_a_cluster_and_a_checkpoint_write_the_same(pca, cluster):
    pca.set_params(checkpoint="checkpoint")
    with cluster.get_client():
        for day in range(2):
            put(day)
            pca.write_scores(streampca.open("events", keep="user_id"), OUT, incremental=True)
    assert_scores(pca, range(200))


def test_on_s3_two_runs_at_once_leave_the_scores_of_one(options):
    models = [PCA(2).fit(ROWS[FEATURES][:rows]) for rows in (300, 600)]
    store = s3fs.S3FileSystem(**options, use_listings_cache=False)
    of_other_tests = set(store.ls("bucket"))
    data = streampca.open("s3://bucket/events", keep="user_id", storage_options=options)

    def score(model):
        try:
            model.write_scores(data, f"s3://bucket/{OUT}", incremental=True)
        except StreamPCAError as error:
            assert "another run" in str(error)
            return None
        return model

    for day in range(3):
        put(day)
        store.put(f"events/day={day}/x.parquet", f"bucket/events/day={day}/x.parquet")
        with ThreadPoolExecutor(2) as pool:
            finished = list(filter(None, pool.map(score, [models[0], models[day % 2]])))
        assert store.exists(f"bucket/{OUT}/_SUCCESS")
        (named,) = {name.split("-")[-3] for name in store.glob(f"bucket/{OUT}/*/*")}
        model = next(each for each in finished if each.model_.model_id.startswith(named))
        scores = pd.read_parquet(f"bucket/{OUT}", filesystem=store)
        assert_scores(model, range(100 * day + 100), scores)
    assert set(store.ls("bucket")) == {*of_other_tests, "bucket/events", f"bucket/{OUT}"}


def test_on_s3_a_run_in_mid_exchange_keeps_others_out_and_a_killed_one_does_not(
    options, pca, monkeypatch
):
    store = s3fs.S3FileSystem(**options, use_listings_cache=False)
    target, refusals = f"s3://bucket/exchange/{OUT}", []
    put(0)
    data = streampca.open("events", keep="user_id")
    score = partial(pca.write_scores, data, target, incremental=True)

    def run_another(request):
        if request.method == "PUT" and request.path.endswith("_SUCCESS") and not refusals:
            with pytest.raises(StreamPCAError) as refusal:
                score(storage_options=options)
            refusals.append(refusal)

    with relayed(options["endpoint_url"]) as relay:
        relay.interfere = run_another
        score(storage_options=options | {"endpoint_url": relay.url})
    assert refusals[0].match("another run is writing it")
    assert store.exists(f"{target}/_SUCCESS")

    store.pipe(f"bucket/exchange/.{OUT}.partial/lock", b"left by a killed run")
    monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 0)
    put(1)
    score(storage_options=options)
    assert_scores(pca, range(200), pd.read_parquet(f"bucket/exchange/{OUT}", filesystem=store))
    assert store.ls("bucket/exchange") == [f"bucket/exchange/{OUT}"]

"""Thirty nights of `update` and `transform --incremental` on a Delta table, with kills."""

import json
import shutil
import signal
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streampca
from tests.reference import assert_right, correlated

TABLE, SCORES, WINDOW = "lake/events", "scores.parquet", 8
FEATURES = ["a", "b", "c", "d"]
UPDATE = f"update state/ {TABLE} --window {WINDOW} -k 2 -o latest.npz --json".split()
SCORE = f"transform served.npz {TABLE} --keep user_id --incremental -o {SCORES} --json".split()
NEW_COLUMN_FROM, NEW_MODEL_ON = 12, (0, 9, 20)
# Runs a command, and kills it just before it renames or removes a certain file for the nth time.
KILLED = """
import itertools, os, runpy, signal, sys
within, nth, count = sys.argv.pop(1), int(sys.argv.pop(1)), itertools.count(1)
def watch(event, arguments):
    if event in ("os.rename", "os.remove") and within in str(arguments) and next(count) == nth:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
runpy.run_module("streampca", run_name="__main__")
"""
# By night: the command, a part of the paths that count, and at which of those it dies.
KILLS = {
    3: (UPDATE, "state/files", 3),  # between a summary and the model
    5: (SCORE, "/pieces/", 2),  # while scores are staged
    7: (SCORE, "/publishing", 1),  # while the journal is written
    9: (SCORE, "/result", 6),  # while the folder of a new model is put together
    13: (UPDATE, "latest.npz", 1),  # after the commit, before the model is copied
    16: (SCORE, f"/{SCORES}/day", 1),  # with the marker gone
    20: (SCORE, "/previous/", 3),  # while the last model's scores are removed
    24: (SCORE, f"/{SCORES}/_SUCCESS", 2),  # with all but the marker in place
    27: (UPDATE, "manifest.json", 1),  # before the commit
}


class Lake:
    """The table, and the things that happen to it."""

    def __init__(self, seed):
        self.random, self.users = np.random.default_rng(seed), 0
        self.values = correlated(10_000, len(FEATURES), seed=seed)

    def append(self, day, night):
        users = np.arange(self.users, self.users + self.random.integers(20, 60))
        self.users += len(users)
        columns = dict(zip(FEATURES, self.values[users].T + day / 10, strict=True))
        if night >= NEW_COLUMN_FROM:
            columns["e"] = self.random.normal(size=len(users))
        table = pa.table({"user_id": users, "day": [as_date(day)] * len(users), **columns})
        write_deltalake(TABLE, table, mode="append", partition_by="day", schema_mode="merge")

    def live_through(self, night):
        self.append(night, night)
        if night < 2:
            return
        day = int(self.random.integers(max(night - 2 * WINDOW, 0), night))
        match night % 5:
            case 0 | 3:  # late data
                self.append(day, night)
            case 1:
                DeltaTable(TABLE).delete(f"day = '{as_date(day)}'")
            case 2:
                DeltaTable(TABLE).delete(f"user_id % 97 = {night}")
            case 4:
                DeltaTable(TABLE).optimize.compact()
        if night % 10 == 9:
            DeltaTable(TABLE).vacuum(0, dry_run=False, enforce_retention_duration=False)


def as_date(day):
    return date(2025, 1, 25) + timedelta(days=day)


def files_by_partition():
    files = {}
    for path in map(Path, DeltaTable(TABLE).file_uris()):
        files.setdefault(path.parent.name, set()).add(path.name)
    return files


def changes(before, now):
    return {
        "added": sorted(now.keys() - before.keys()),
        "replaced": sorted(
            name for name in now.keys() & before.keys() if now[name] != before[name]
        ),
        "removed": sorted(before.keys() - now.keys()),
    }


def kill(command, within, nth):
    words = [sys.executable, "-c", KILLED, within, str(nth), *command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr


def models_in_folder():
    return {
        pq.read_metadata(file).metadata[b"streampca_model"] for file in Path(SCORES).glob("*/*")
    }


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_each_night_the_model_is_a_fresh_fit_and_the_scores_a_fresh_transform(cli):
    lake, in_model, scored = Lake(seed=0), {}, {}
    for night in range(30):
        lake.live_through(night)
        rows = pa.table(DeltaTable(TABLE).scan()).to_pandas().sort_values("user_id")
        files, killed = files_by_partition(), KILLS.get(night, (None,))[0]

        if killed is UPDATE:
            kill(*KILLS[night])
        told = json.loads(cli(*UPDATE).stdout)
        window = {name: files[name] for name in sorted(files)[-WINDOW:]}
        recent = rows[rows.day >= sorted(set(rows.day))[-WINDOW:][0]]
        assert_right(streampca.load("latest.npz"), recent[FEATURES].to_numpy(), any_signs=True)
        if killed is not UPDATE:
            assert told["partitions"] == changes(in_model, window)
            assert told["new_columns"] == ["e"] * (night >= NEW_COLUMN_FROM)
        in_model = window

        if night in NEW_MODEL_ON:
            shutil.copy("latest.npz", "served.npz")
            scored = dict.fromkeys(scored)
        if killed is SCORE:
            kill(*KILLS[night])
            if Path(SCORES, "_SUCCESS").exists():
                assert len(models_in_folder()) == 1
            else:
                with pytest.raises(streampca.StreamPCAError, match="has not finished"):
                    streampca.PCA(1).fit(SCORES)
        told = json.loads(cli(*SCORE).stdout)
        if killed is not SCORE:
            assert told["partitions"] == changes(scored, files)
        scored = files

        served, scores = streampca.load("served.npz"), pl.read_parquet(SCORES).sort("user_id")
        assert scores["user_id"].to_list() == list(rows.user_id)
        assert scores["day"].to_list() == list(rows.day)
        expected = (rows[FEATURES].to_numpy() - served.mean_) @ served.components_.T
        np.testing.assert_allclose(scores["pc1", "pc2"].to_numpy(), expected, atol=1e-12)
        assert models_in_folder() == {told["model_id"].encode()}
        assert {path.name for path in Path(SCORES).iterdir()} == {"_SUCCESS", *files}
        assert not Path(f".{SCORES}.partial").exists()

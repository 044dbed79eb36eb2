"""`update` while columns come and go, and `update` and `accumulate` of some of the rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.reference import assert_right, correlated, mean_filled

X = correlated(400, 3)
ROWS = pd.DataFrame(X, columns=["a", "b", "c"]).assign(user_id=np.arange(400))


def put(day, rows=ROWS, suffix="parquet"):
    path = Path(f"events/day={day}/x.{suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(rows[100 * day : 100 * day + 100], f"to_{suffix}")(path, index=False)


@pytest.fixture
def night(cli):
    def run(*words, code=0):
        command = ["update", "state", "events", "-k", "2", "-o", "model.npz", "--json"]
        result = cli(*command, *words, code=code)
        return result.stderr if code else json.loads(result.stdout)

    return run


def assert_model(rows):
    assert_right(streampca.load("model.npz"), rows, any_signs=True)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_new_column_is_reported_and_passed_over_and_may_be_excluded(night, suffix, caplog):
    put(0, suffix=suffix)
    night()
    put(1, ROWS.assign(d=np.sin(np.arange(400))), suffix)
    told = night()
    assert told["new_columns"] == ["d"]
    assert 'day=1: passing over the new numeric column "d"' in caplog.text
    assert_model(X[:200])
    excluded = night("--exclude", "d")
    assert (excluded["read"], excluded["model_id"]) == (0, told["model_id"])
    put(2, ROWS.assign(d=0.5, e=1.5), suffix)
    put(3, suffix=suffix)
    told = night("--exclude", "d")
    assert (told["read"], told["new_columns"]) == (2, ["e"])
    assert_model(X)
    assert night()["read"] == 0
    assert "start a new state folder" in night("--exclude", "a", code=2)


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_a_feature_that_a_partition_lacks_is_a_gap_as_the_error_advises(night, missing):
    put(0), put(2)
    night()
    put(1, ROWS.drop(columns="b"))
    assert "(--missing)" in night(code=2)
    night("--missing", missing)
    rows = X[:300].copy()
    rows[100:200, 1] = np.nan
    assert_model(mean_filled(rows) if missing == "mean" else rows[~np.isnan(rows[:, 1])])


def test_the_result_names_the_partitions(night):
    for day in range(3):
        put(day)
    night("--window", "3")
    put(1), put(3)
    names = {"added": ["day=3"], "replaced": ["day=1"], "removed": ["day=0"]}
    assert night("--window", "3", "--dry-run")["partitions"] == names
    assert night("--window", "3")["partitions"] == names


def test_where_is_a_setting_and_what_it_rules_out_is_not_read(night):
    for day in range(4):
        put(day)
    Path("events/day=0/x.parquet").write_text("never opened")
    assert "leaves no rows" in night("--where", "day>9", code=2)
    assert "leaves no rows" in night("--where", "day>0", "--where", "user_id<0", code=2)
    assert night("--where", "day>=1", "--where", "user_id<250")["read"] == 3
    assert_model(X[100:250])
    assert night("--where", "user_id<250", "--where", "day>=1")["read"] == 0
    for other in ([], ["--where", "day>=1"], ["--where", "day>=1", "--where", "user_id<251"]):
        assert "made with where=" in night(*other, code=2)
    same = streampca.open("events", where=[("day", ">=", 1), ("user_id", "<", 250)])
    assert_right(streampca.update("state", same, PCA(2)), X[100:250], any_signs=True)
    with pytest.raises(StreamPCAError, match="a mask"):
        streampca.update("other", streampca.open("events", where=np.ones(400, bool)), PCA(2))


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        (["user_id<150"], ["user_id>=150"], 400),
        (["user_id>=0", "user_id<50"], ["user_id>=50", "user_id<70"], 70),
        (["day<2"], ["day==2"], 300),
        (["user_id<150"], ["user_id<150"], None),
        (["user_id<150"], ["user_id<=170"], None),
        (["user_id<150"], [], None),
        (["user_id<150"], ["user_id<150", "a>5"], None),
        (["day<2"], ["day>0"], None),
        (["user_id<9"], ["user_id>=1e1", "user_id<=20"], np.r_[:9, 10:21]),
        (["user_id in 0,1,2"], ["user_id not in 0,1,2"], 400),
        (["user_id in 0,1,2"], ["user_id in 3,4"], 5),
        (["user_id==0"], ["user_id>0"], 400),
        (["user_id<10"], ["user_id>5"], None),
        (["user_id<=10"], ["user_id>=10"], None),
        (["user_id in 0,1,2"], ["user_id in 2.0,3"], None),
        (["user_id in 0,1,2"], ["user_id!=1"], None),
        (["user_id!=1"], ["user_id!=2"], None),
        (["user_id<150"], ["a>5"], None),
    ],
)
def test_moments_of_the_same_files_add_unless_their_filters_share_rows(cli, first, second, rows):
    for day in range(4):
        put(day)
    for name, conditions in (("first.npz", first), ("second.npz", second)):
        cli("accumulate", "events", *(f"--where={each}" for each in conditions), "-o", name)
    if rows is not None:
        chosen = X[:rows] if isinstance(rows, int) else X[rows]
        assert_right(PCA(2).fit(["first.npz", "second.npz"]), chosen)
    else:
        with pytest.raises(StreamPCAError, match="counted twice"):
            PCA(2).fit(["first.npz", "second.npz"])


def test_moments_of_no_rows_are_refused():
    put(0)
    with pytest.raises(StreamPCAError, match="leaves no rows"):
        Moments.of(streampca.open("events", where=[("user_id", "<", 0)]))

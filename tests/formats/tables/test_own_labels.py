"""A table's index or row names come first in a table of results."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streampca
from streampca import PCA
from tests.reference import correlated

FRAME = pd.DataFrame(correlated(12, 3), columns=list("abc"))
PCA_OF_FRAME = PCA(1).fit(FRAME)
WORDS = [f"row {number:02}" for number in range(12)]


def parquet(frame):
    frame.to_parquet("x.parquet", row_group_size=5)
    return "x.parquet"


TABLES = {
    "pandas": lambda frame: frame,
    "arrow": pa.table,
    "parquet": parquet,
    "dask": lambda frame: dd.from_pandas(frame, 2, sort=False),
}


def labels_written(data, path="scores.parquet", **reading):
    PCA_OF_FRAME.write_scores(streampca.open(data, **reading), path, overwrite=True)
    scores = pd.read_parquet(path) if path.endswith("parquet") else pd.read_csv(path)
    np.testing.assert_allclose(scores.pop("pc1"), PCA_OF_FRAME.transform(FRAME)[:, 0])
    return list(scores.astype(object).where(scores.notna(), None).to_dict("list").items())


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.RangeIndex(12), None),
        (pd.RangeIndex(12, name="n"), "n"),
        (pd.RangeIndex(100, 124, 2), "index"),
        (pd.Index(WORDS), "index"),
        (pd.date_range("2025-01-01", periods=12, name="day"), "day"),
    ],
)
def test_an_index_comes_first_unless_it_only_counts(table, index, name):
    expected = [(name, list(index))] if name else []
    data = TABLES[table](FRAME.set_axis(index).assign(note="x"))
    assert labels_written(data) == expected
    assert labels_written(data, keep=["note", name or "note"]) == [*expected, ("note", ["x"] * 12)]


@pytest.mark.parametrize("table", ["pandas", "parquet"])
def test_levels_periods_and_a_name_that_is_taken(table):
    months = pd.period_range("2025-01", periods=12, freq="M", name="month")
    frame = FRAME.set_axis(pd.MultiIndex.from_arrays([months, WORDS]))
    expected = [("month", list(months.astype(str))), ("level_1", WORDS)]
    assert labels_written(TABLES[table](frame), "scores.csv") == expected
    frame = FRAME.set_axis(WORDS).assign(index="x")
    assert labels_written(TABLES[table](frame)) == [("level_0", WORDS)]


@pytest.mark.parametrize(
    ("header", "name"), [('"",a,b,c', "index"), ("rownames,a,b,c", "rownames"), ("a,b,c", "index")]
)
def test_row_names_of_a_text_file_stay_text(header, name):
    codes = [f"{number:03}" for number in range(12)]
    Path("x.csv").write_text(header + "\n" + FRAME.set_axis(codes).to_csv(header=False))
    assert labels_written("x.csv") == [(name, codes)]
    assert labels_written("x.csv", keep=[0]) == [(name, codes)]


def test_row_names_are_found_where_each_line_ends_with_a_separator():
    Path("x.csv").write_text(FRAME.set_axis(WORDS).to_csv().replace("\n", ",\n"))
    assert labels_written("x.csv") == [("index", WORDS)]


def test_files_that_differ_in_their_labels_stop_nothing():
    Path("data").mkdir()
    FRAME[:3].set_axis(WORDS[:3]).to_parquet("data/0.parquet")
    FRAME[3:6].to_parquet("data/1.parquet")
    FRAME[6:9].set_axis([9, 4, 1]).to_parquet("data/2.parquet")
    FRAME[9:].to_parquet("data/3.parquet", index=False)
    assert labels_written("data") == [("index", [*WORDS[:3], *"345941", None, None, None])]


def test_batches_have_labels_unless_they_go_on_counting():
    assert labels_written([FRAME[:5], FRAME[5:]]) == []
    frame = FRAME.set_axis(WORDS)
    assert labels_written(iter([frame[:5], frame[5:]])) == [("index", WORDS)]

"""A row of only separators is a row of gaps inside a table, and padding outside it."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.options import ReadOptions
from streampca.data.source import PartSizing
from streampca.formats.format import Request
from streampca.formats.listing import list_inputs
from streampca.formats.tables.csv.source import open_text
from tests.reference import assert_right, centred, correlated

X = correlated(12, 3, offset=0).round(3)
LINES = [",".join(map(str, row)) for row in X]


def rows_read(path, *, boundary=0, room=1 << 30):
    source = open_text(list_inputs([path], None).files, Request(reading=ReadOptions()))
    parts = list(source.parts(PartSizing(part_bytes=1, block_rows=1, room=room, boundary=boundary)))
    assert boundary in np.cumsum([0, *(part.extent for part in parts)])
    return np.vstack([block.values.copy() for part in parts for block in part.read()])


@pytest.mark.parametrize("empty", [",,", '"","",""', " , , ", ","])
@pytest.mark.parametrize("position", [0, 5])
def test_scores_line_up_with_the_rows(empty, position):
    lines = [empty, "a,b,c", *LINES[:position], empty, *LINES[position:], empty, "", empty]
    Path("x.csv").write_text("\n".join(lines))
    message = rf"line {position + 3} \(the whole row is empty; --missing drop passes over it"
    with pytest.raises(StreamPCAError, match=message):
        PCA().fit("x.csv")
    pca = PCA(missing="drop").fit("x.csv")
    assert_right(pca, X)
    expected = np.insert(centred(X) @ pca.components_.T, position, np.nan, axis=0)
    np.testing.assert_allclose(np.asarray(pca.transform("x.csv")), expected, atol=1e-12)


@pytest.mark.parametrize("empty", ["", '""', "  "])
def test_an_empty_line_in_one_column(empty):
    Path("x.csv").write_text(f"a\n1.5\n{empty}\n2.5\n4\n{empty}\n\n")
    np.testing.assert_array_equal(rows_read("x.csv")[:, 0], [1.5, np.nan, 2.5, 4])


def test_an_empty_row_needs_no_weight():
    Path("x.csv").write_text("a,b,w\n1.5,2,1\n,,\n3,5.5,3\n")
    pca = PCA(missing="drop").fit(streampca.open("x.csv", weights="w"))
    np.testing.assert_allclose(pca.mean_, [10.5 / 4, 18.5 / 4])


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12), st.floats(0, 1), st.booleans())
def test_every_row_once_wherever_the_file_is_cut(gaps, share, windows):
    lines = ["a,b,c"]
    for line, count in zip(LINES, gaps, strict=True):
        lines += [line, *[",,"] * count]
    size = Path("x.csv").write_bytes(("\r\n" if windows else "\n").join([*lines, ""]).encode())
    expected = np.insert(X, np.repeat(np.arange(1, 12), gaps[:-1]), np.nan, axis=0)
    np.testing.assert_array_equal(rows_read("x.csv", boundary=int(share * size)), expected)


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz"])
def test_runs_of_empty_rows_longer_than_a_part(name):
    run, values = ",,\n" * 800_000, "\n".join(LINES) + "\n"
    content = f"a,b,c\n{values}{run}{values}{run}".encode()
    Path(name).write_bytes(gzip.compress(content, 1) if name.endswith("gz") else content)
    expected = np.vstack([X, np.full((800_000, 3), np.nan), X])
    np.testing.assert_array_equal(rows_read(name, room=1), expected)

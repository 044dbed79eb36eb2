"""What saves time on tables changes no result: spare cores, footers taken as alike, late gaps."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streampca import PCA, StreamPCAError
from streampca.core.cores import lending_cores
from streampca.data.options import ReadOptions
from streampca.data.source import WHOLE, PartSizing
from streampca.formats.format import Request
from streampca.formats.listing import list_inputs
from streampca.formats.tables.parquet import open_parquet
from streampca.formats.tables.parquet.small_files import SmallFiles
from tests.reference import assert_right, correlated

X = correlated(40_000, 5)
TABLE = pa.table(list(X.T), names=list("abcde"))


@pytest.mark.parametrize("keep", [None, ["note"], ["kind"]])
@pytest.mark.parametrize("group_rows", [40_000, 7000])
def test_blocks_are_the_same_on_any_number_of_cores(keep, group_rows):
    notes = pa.array(np.arange(len(X)).astype(str))
    table = TABLE.append_column("note", notes).append_column("kind", notes.dictionary_encode())
    pq.write_table(table, "x.parquet", row_group_size=group_rows, use_dictionary=["kind"])
    source = open_parquet(
        list_inputs(["x.parquet"], None).files, Request(reading=ReadOptions(keep=keep))
    )
    parts = list(source.parts(PartSizing(part_bytes=1 << 30, block_rows=1, room=1 << 20)))

    def read(cores):
        with lending_cores(cores):
            blocks = (block for part in parts for block in part.read())
            return [(block.values.tobytes("A"), block.keep) for block in blocks]

    assert read(3) == read(1)


def test_small_files_that_differ_in_any_way_are_read_as_they_are():
    Path("data").mkdir()
    pieces = [
        (TABLE[:100], {}),
        (TABLE[100:130], {}),
        (TABLE[:0], {}),
        (TABLE[130:400], {"row_group_size": 100}),
        (TABLE[400:500].select(list("edcba")), {}),
        (TABLE[500:600], {"store_schema": False}),
        (TABLE[600:20_000], {"compression": "zstd"}),
    ]
    for number, (table, options) in enumerate(pieces):
        pq.write_table(table, f"data/{number}.parquet", **options)
    pca = PCA(2).fit("data")
    assert_right(pca, X[:20_000])
    assert pca.transform("data").shape == (20_000, 2)
    pq.write_table(TABLE[:100].rename_columns(list("abcdf")), "data/9.parquet")
    with pytest.raises(StreamPCAError, match=r'9\.parquet: lacks the column "e"'):
        PCA(2).fit("data")


@pytest.mark.parametrize("gap", ["", "NA", "nan", "-"])
def test_a_first_gap_far_down_a_text_file(gap):
    lines = [f"{a},{b}" for a, b in X[:5000, :2]]
    Path("x.csv").write_text("\n".join(["a,b", *lines, f"1e6,{gap}", ""]))
    assert_right(PCA(missing="drop").fit("x.csv"), X[:5000, :2])


def test_a_bad_value_among_small_files_is_named_by_its_own_file_and_row():
    Path("data").mkdir()
    for number in range(40):
        values = X[number * 10 :][:10].copy()
        if number == 33:
            values[7, 1] = np.inf
        pq.write_table(pa.table(list(values.T), names=list("abcde")), f"data/{number}.parquet")
    with pytest.raises(StreamPCAError, match=r'33\.parquet, row 7.*"b"'):
        PCA().fit("data")


def write_with_duckdb(table, path):
    import duckdb

    duckdb.from_arrow(table).to_parquet(path)


WRITERS = {
    "arrow": pq.write_table,
    "plain": partial(pq.write_table, use_dictionary=False, compression="none"),
    "groups": partial(pq.write_table, row_group_size=70, write_page_checksum=True),
    "version 2": partial(pq.write_table, data_page_version="2.0", write_page_index=True),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb": write_with_duckdb,
}


def write_small_files(write):
    """Write files of several lengths with a vector, gaps and text, and return their features."""
    values = X[:1000].copy()
    values[::7, 0] = np.nan
    columns = {"a": pa.array(values[:, 0], from_pandas=True), "v": list(values[:, 1:])}
    table = pa.table({"note": [f"row {row}" for row in range(1000)], **columns})
    Path("data").mkdir()
    for number, (start, stop) in enumerate(pairwise([0, 1, 200, 210, 700, 1000])):
        write(table[start:stop], f"data/{number}.parquet")
    return values


@pytest.mark.parametrize("writer", WRITERS)
def test_small_files_of_any_writer_are_read_as_one(writer, monkeypatch):
    values = write_small_files(WRITERS[writer])
    monkeypatch.delattr(SmallFiles, "_alone")
    source = open_parquet(list_inputs(["data"], None).files, Request(reading=ReadOptions()))
    (part,) = source.parts(WHOLE)
    np.testing.assert_array_equal(next(part.read()).values, values)


def test_damage_among_small_files_is_named_by_its_own_file():
    write_small_files(WRITERS["groups"])
    data = bytearray(Path("data/3.parquet").read_bytes())
    data[pq.read_metadata("data/3.parquet").row_group(1).column(1).data_page_offset - 9] ^= 1
    Path("data/3.parquet").write_bytes(data)
    with pytest.raises(StreamPCAError, match=r"3\.parquet: cannot be read"):
        PCA(missing="drop").fit("data")


@pytest.mark.parametrize("length", [300, 700_000])
def test_quoted_lines_across_the_blocks_of_a_piece(length):
    notes = ["1,2\n" * (length // 4 if row % 5 == 0 and row < 12 else 75) for row in range(5000)]
    frame = TABLE[:5000].to_pandas().assign(note=notes)[::-1]
    frame.to_csv("x.csv", index=False)
    assert_right(PCA(2).fit("x.csv"), X[:5000])


def test_a_bad_value_in_a_later_block_is_named_by_its_own_line():
    frame = TABLE.to_pandas()
    frame.loc[30_000, "b"] = np.inf
    pl.from_pandas(frame).write_csv("x.csv")
    with pytest.raises(StreamPCAError, match=r'line 30,002.*"b"'):
        PCA().fit("x.csv")

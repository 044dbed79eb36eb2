"""Masks, very wide arrays, and preprocess functions on wide blocks."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import streampca
from streampca import PCA, Moments, StreamPCAError
from streampca.data.source import PartSizing
from streampca.formats.opening import open_source
from tests.reference import assert_right, correlated

X = correlated(40, 5)
MASKS = {
    "list": list,
    "numpy": np.array,
    "pandas": pd.Series,
    "nullable": lambda flags: pd.Series(flags, dtype="boolean"),
    "polars": pl.Series,
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_needs_one_value_for_each_column(kind):
    flags = [True, False, True, False, True]
    for data in (X, pd.DataFrame(X, columns=list("abcde")), sparse.csr_array(X), Moments.of(X)):
        assert_right(PCA(2).fit(streampca.open(data, columns=MASKS[kind](flags))), X[:, ::2])
        assert_right(PCA(2).fit(streampca.open(data, exclude=MASKS[kind](flags))), X[:, 1::2])
        for option in ("columns", "exclude"):
            for wrong in (flags[:3], [*flags, False]):
                with pytest.raises(StreamPCAError, match=f"5 columns.*mask.*has {len(wrong)}"):
                    PCA(2).fit(streampca.open(data, **{option: MASKS[kind](wrong)}))


def test_a_mask_with_a_gap_is_refused():
    with pytest.raises(StreamPCAError, match="True or False for each column"):
        streampca.open(X, columns=pd.Series([True, None, True, True, True], dtype="boolean"))


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_leaving_out_a_column_of_a_wide_array_costs_one_array_of_positions():
    wide = streampca.open(np.zeros((2, 2_000_000), np.int8), exclude=[0])
    assert peak_of(lambda: open_source(wide)) < 12 * 2_000_000


@pytest.mark.parametrize("preprocess", ["l2", "lognorm", lambda rows: np.sqrt(rows * 2.0) + 1])
def test_preparing_a_wide_block_takes_no_more_than_its_part_says(preprocess):
    source = open_source(streampca.open(np.ones((200, 20_000), np.int8), preprocess=preprocess))
    sizing = PartSizing(part_bytes=1 << 30, block_rows=1024, room=4 << 20)
    (part,) = source.parts(sizing)
    rows = []
    peak = peak_of(lambda: rows.extend(len(block.values) for block in part.read()))
    assert sum(rows) == 200
    assert peak <= part.memory <= 4 * sizing.room

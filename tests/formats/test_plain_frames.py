"""A data frame that is passed as it is keeps its index in files, and its digits."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streampca import PCA
from tests.reference import assert_right, correlated

X = correlated(40, 3)
CODES = [f"{row:03}" for row in range(len(X))]
INDEXES = {
    "text": (pd.Index(CODES), {"index": CODES}),
    "two levels": (
        pd.MultiIndex.from_arrays([CODES, range(40)], names=["code", "visit"]),
        {"code": CODES, "visit": list(range(40))},
    ),
    "months": (
        pd.period_range("2020-01", periods=40, freq="M"),
        {"index": [f"{2020 + month // 12}-{month % 12 + 1:02}" for month in range(40)]},
    ),
    "default": (pd.RangeIndex(40), {}),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_the_index_comes_first_in_a_table_of_scores(kind):
    index, labels = INDEXES[kind]
    frame = pd.DataFrame(X, index, list("abc"))
    PCA(2).fit(frame).write_scores(frame, "s.parquet")
    written = pd.read_parquet("s.parquet")
    assert list(written) == [*labels, "pc1", "pc2"]
    assert written[list(labels)].to_dict("list") == labels


def test_decimals_of_polars_are_not_rounded():
    cents = np.random.default_rng(0).integers(0, 100, (40, 2))
    prices = [Decimal(10**17) + int(cent) for cent in cents[:, 0]]
    assert_right(PCA(2).fit(pl.DataFrame({"price": prices, "count": cents[:, 1]})), cents)


@pytest.mark.parametrize("kind", [pl.Float32, pl.Float64])
def test_one_row_of_polars_is_scored_as_among_others(kind):
    frame = pl.DataFrame({"a": [1.0, 2.0, 4.0], "b": [None, 1.0, 0.5]}).cast(kind)
    pca = PCA(1, missing="mean").fit(frame)
    one, all_rows = pca.transform(frame[:1]), pca.transform(frame)
    assert one.dtype == all_rows.dtype
    np.testing.assert_allclose(one, all_rows[:1], rtol=1e-6)

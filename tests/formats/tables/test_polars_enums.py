"""An Enum of Polars goes by its order, also from the releases that do not mark it as ordered."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import streampca
from tests.reference import assert_right, correlated

LEVELS = ["low", "mid", "high"]
X = correlated(90, 2)
FRAME = pl.DataFrame(X, ["a", "b"]).with_columns(
    dose=pl.Series(np.repeat(LEVELS, 30), dtype=pl.Enum(LEVELS))
)


def as_polars_1_gives_it():
    table = FRAME.to_arrow()
    unmarked = table.field("dose").with_type(pa.dictionary(pa.uint8(), pa.large_string()))
    return table.cast(table.schema.set(2, unmarked))


@pytest.mark.parametrize("form", ["frame", "lazy", "arrow", "x.parquet", "x.arrow", "own.parquet"])
def test_an_enum_is_compared_by_its_order(form):
    table = as_polars_1_gives_it()
    pq.write_table(table, "x.parquet", row_group_size=30)
    feather.write_feather(table, "x.arrow")
    FRAME.write_parquet("own.parquet", row_group_size=30)
    data = {"frame": FRAME, "lazy": FRAME.lazy(), "arrow": table}.get(form, form)
    data = streampca.open(data, where="dose>=mid", keep="dose")
    pca = streampca.PCA().fit(data)
    assert_right(pca, X[30:])
    pca.write_scores(data, "scores.parquet")
    assert pq.read_table("scores.parquet")["dose"].to_pylist() == FRAME["dose"][30:].to_list()

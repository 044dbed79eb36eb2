"""A mask from pandas or Polars chooses the rows that it chooses there."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import correlated

FRAME = pd.DataFrame(correlated(30, 3), columns=list("abc"))
AGE = pd.Series(np.resize([20, 50, None], 30), dtype="Int64")


@pytest.mark.parametrize(
    "mask",
    [AGE > 40, AGE.astype("int64[pyarrow]") > 40, pl.from_pandas(AGE) > 40, (AGE > 40)[::-1]],
    ids=["nullable", "arrow", "polars", "in another order"],
)
def test_gaps_choose_nothing_and_labels_are_lined_up(mask):
    pca = PCA(1).fit(streampca.open(FRAME, where=mask))
    np.testing.assert_allclose(pca.mean_, FRAME[1::3].mean())


def test_pandas_own_missing_value_is_refused_in_a_condition():
    with pytest.raises(StreamPCAError, match="missing value"):
        streampca.open(FRAME, where=[("a", "==", pd.NA)])

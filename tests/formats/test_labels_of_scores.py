"""Rows that are rebuilt from a table of scores have the labels that the scores had."""

import pandas as pd
import pytest

from streampca import PCA
from tests.reference import correlated


@pytest.mark.parametrize("scores", ["scores.csv", "scores.parquet"])
@pytest.mark.parametrize("name", [None, "obs_names"])
def test_labels_come_back_with_the_rebuilt_rows(scores, name):
    index = pd.Index([f"{number:03}" for number in range(20)], name=name)
    frame = pd.DataFrame(correlated(20, 3), columns=list("abc"), index=index)
    pca = PCA().fit(frame)
    pca.write_scores(frame, scores)
    pca.write_inverse(scores, "rebuilt.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("rebuilt.parquet"), frame.reset_index())

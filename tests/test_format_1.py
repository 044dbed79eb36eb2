"""Files of format version 1, which every release must open. They are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, Moments
from tests.reference import assert_right, centred, mean_filled

FILES = Path(__file__).parent / "format_1"
TABLE = pd.read_csv(FILES / "rows.csv")
X = TABLE[["a", "b", "c"]].to_numpy()
FILLED = mean_filled(X)


def test_model():
    pca = streampca.load(FILES / "model.npz")
    assert_right(pca, FILLED, standardize=True)
    assert list(pca.feature_names_in_) == ["a", "b", "c"]
    scores = centred(FILLED, standardize=True) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(FILES / "rows.csv").compute(), scores, atol=1e-12)
    assert not streampca.drift(pca, FILES / "rows.csv").drifted


def test_moments_still_merge():
    more = TABLE[["a", "b", "c"]] + 1
    both = Moments.load(FILES / "moments.npz") + Moments.of(more, missing="mean")
    assert_right(PCA().fit(both), mean_filled(np.vstack([X, X + 1])))


def test_state_still_holds_its_partitions():
    shutil.copytree(FILES / "state", "state")
    Path("events/day=3").mkdir(parents=True)
    (TABLE[["a", "b", "c"]] + 1).to_csv("events/day=3/part.csv", index=False)
    pca = streampca.update("state", "events", PCA(2, missing="mean"), keep_deleted=True)
    assert (pca.changes_.unchanged, pca.changes_.added) == (2, 1)
    assert_right(pca, mean_filled(np.vstack([X, X + 1])))


def whole_numbers(rows, width):
    """The same bytes on any machine, since a checkpoint knows its data by them."""
    cells = np.arange(rows * width, dtype=np.int64).reshape(rows, width)
    return (cells * cells % 1009 * (1 + np.arange(width) % 5)).astype(np.float64)


CHECKPOINTS = {"covariance": ((400_000, 6), 1), "gram": ((12, 200), 2), "iterative": ((60, 50), 1)}


@pytest.mark.parametrize("solver", CHECKPOINTS)
def test_checkpoints_are_still_resumed(solver, caplog):
    shape, passes = CHECKPOINTS[solver]
    shutil.copytree(FILES / f"checkpoint-{solver}", "checkpoint")
    data, pca = whole_numbers(*shape), PCA(3, solver=solver, memory_limit="1GB")
    with caplog.at_level("INFO", "streampca"):
        assert_right(pca.set_params(checkpoint="checkpoint").fit(data), data, rtol=1e-8, atol=1e-5)
    assert caplog.text.count("resuming after") == passes

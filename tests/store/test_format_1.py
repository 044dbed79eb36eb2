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
    assert_right(pca, mean_filled(np.vstack([X, X + 1])), any_signs=True)


def whole_numbers(rows, width):
    """The same bytes on any machine, since a checkpoint knows its data by them."""
    cells = np.arange(rows * width, dtype=np.int64).reshape(rows, width)
    return (cells * cells % 1009 * (1 + np.arange(width) % 5)).astype(np.float64)


CHECKPOINTS = {"covariance": ((400_000, 6), 1), "gram": ((12, 200), 2), "iterative": ((60, 50), 1)}


@pytest.mark.parametrize("solver", CHECKPOINTS)
def test_checkpoints_of_another_release_start_afresh(solver, caplog):
    shape, passes = CHECKPOINTS[solver]
    shutil.copytree(FILES / f"checkpoint-{solver}", "checkpoint")
    data, pca = whole_numbers(*shape), PCA(3, solver=solver, memory_limit="1GB")
    with caplog.at_level("INFO", "streampca"):
        assert_right(pca.set_params(checkpoint="checkpoint").fit(data), data, rtol=1e-8, atol=1e-5)
    assert caplog.text.count("starts afresh") == passes


MODELS = {
    "model-table": "table.parquet",
    "model-grid": "grid.nc",
    "model-time-last": "time-last.nc",
    "model-scalar-time": "scalar-time.nc",
    "model-sparse": "cells.h5ad",
    "model-lognorm-genes": "cells.h5ad",
    "model-lognorm-positions": "counts.npy",
}
COUNTS = np.load(FILES / "inputs/counts.npy").astype(np.float64)
GENES = [6, 2, 5, 7]


def lognorm_of_the_chosen(counts):
    """Version 1 took each row's total over the chosen columns only."""
    chosen = counts[:, GENES]
    return np.log1p(chosen / chosen.sum(axis=1, keepdims=True) * 10_000)


@pytest.mark.parametrize("name", MODELS)
def test_models_give_the_scores_that_they_gave_when_stored(name):
    expected, data = np.load(FILES / "scores.npz")[name], FILES / "inputs" / MODELS[name]
    tolerance = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    pca = streampca.load(FILES / f"{name}.npz")
    pca.save("again.npz")
    for model in (pca, streampca.load("again.npz")):
        np.testing.assert_allclose(np.asarray(model.transform(data)), expected, 0, tolerance)


def test_moments_with_gaps():
    values = np.load(FILES / "inputs/gaps.npy")
    assert_right(PCA().fit(FILES / "moments-gaps-mean.npz"), mean_filled(values))
    assert_right(PCA().fit(FILES / "moments-gaps-drop.npz"), values[~np.isnan(values).any(axis=1)])


def test_lognorm_moments_give_a_model_that_prepares_rows_as_they_were_prepared():
    pca, prepared = PCA(2).fit(FILES / "moments-lognorm.npz"), lognorm_of_the_chosen(COUNTS)
    assert_right(pca, prepared)
    scores = centred(prepared) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(COUNTS), scores, atol=1e-10)


def test_state_keeps_its_deleted_partition():
    shutil.copytree(FILES / "state-deleted", "state")
    days = np.load(FILES / "inputs/days.npy")
    Path("events/day=3").mkdir(parents=True)
    pd.DataFrame(days[1] + 1, columns=list("abc")).to_parquet("events/day=3/part.parquet")
    pca = streampca.update("state", "events", PCA(2), keep_deleted=True)
    assert_right(pca, np.vstack([*days, days[1] + 1]), any_signs=True)


def test_lognorm_state_goes_on_as_it_began():
    shutil.copytree(FILES / "state-lognorm", "state")
    Path("events/day=2").mkdir(parents=True)
    np.save("events/day=2/part.npy", COUNTS[5:30] + 1)
    data = streampca.open("events", columns=GENES, preprocess="lognorm")
    pca = streampca.update("state", data, PCA(2), keep_deleted=True)
    assert_right(pca, lognorm_of_the_chosen(np.vstack([COUNTS, COUNTS[5:30] + 1])), any_signs=True)

"""Files of format version 2, which every release must open. They are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca
from streampca import PCA, Moments
from tests.reference import assert_right, assert_same, mean_filled

FILES = Path(__file__).parent / "format_2"
INPUTS = Path(__file__).parent / "format_1" / "inputs"
MODELS = {
    "model-table": "table.parquet",
    "model-grid": "grid.nc",
    "model-time-last": "time-last.nc",
    "model-sparse": "cells.h5ad",
    "model-lognorm-genes": "cells.h5ad",
    "model-na-values": "counts.npy",
    "model-observed": "gaps.npy",
}


@pytest.mark.parametrize("name", MODELS)
def test_models_give_the_scores_that_they_gave_when_stored(name):
    expected, data = np.load(FILES / "scores.npz")[name], INPUTS / MODELS[name]
    tolerance = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    pca = streampca.load(FILES / f"{name}.npz")
    pca.save("again.npz")
    for model in (pca, streampca.load("again.npz")):
        np.testing.assert_allclose(np.asarray(model.transform(data)), expected, 0, tolerance)


def test_moments_with_gaps():
    values = np.load(INPUTS / "gaps.npy")
    assert_right(PCA().fit(FILES / "moments-gaps-mean.npz"), mean_filled(values))
    assert_right(PCA().fit(FILES / "moments-gaps-drop.npz"), values[~np.isnan(values).any(axis=1)])


def test_moments_of_a_grid_still_merge():
    grid = xr.load_dataarray(INPUTS / "grid.nc")
    both = Moments.load(FILES / "moments-grid.npz") + Moments.of(grid + 1)
    assert_same(PCA(3).fit(both), PCA(3).fit(xr.concat([grid, grid + 1], "time")))


def test_state_keeps_its_deleted_partition():
    shutil.copytree(FILES / "state-deleted", "state")
    days = np.load(INPUTS / "days.npy")
    Path("events/day=3").mkdir(parents=True)
    pd.DataFrame(days[1] + 1, columns=list("abc")).to_parquet("events/day=3/part.parquet")
    pca = streampca.update("state", "events", PCA(2), keep_deleted=True)
    assert_right(pca, np.vstack([*days, days[1] + 1]), any_signs=True)


def test_state_of_a_grid_goes_on():
    shutil.copytree(FILES / "state-grid", "state")
    grid = xr.load_dataarray(INPUTS / "grid.nc")
    Path("events").mkdir()
    grid[7:].to_netcdf("events/b.nc")
    data = streampca.open("events", feature_weights="coslat")
    pca = streampca.update("state", data, PCA(2), keep_deleted=True)
    whole = PCA(2).fit(streampca.open(grid, feature_weights="coslat"))
    np.testing.assert_allclose(pca.explained_variance_, whole.explained_variance_, rtol=1e-9)


def test_a_folder_of_scores_is_still_known_as_ours():
    shutil.copytree(FILES / "scores-folder.parquet", "scores.parquet")
    rows = np.load(INPUTS / "days.npy")[0]
    pca = PCA(2).fit(rows)
    pca.write_scores(rows, "scores.parquet", overwrite=True)
    np.testing.assert_allclose(pd.read_parquet("scores.parquet"), pca.transform(rows))

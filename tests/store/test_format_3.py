"""Files of format version 3, which every release must open. They are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake

import streampca
from streampca import PCA, Moments
from tests.reference import assert_right

FILES = Path(__file__).parent / "format_3"
INPUTS = Path(__file__).parent / "format_1" / "inputs"
MODELS = {
    "model-clip": INPUTS / "cells.h5ad",
    "model-variables": FILES / "inputs" / "fields.nc",
    "model-attributes": FILES / "inputs" / "fields.nc",
}
DAYS = np.load(INPUTS / "days.npy")
ROWS = np.vstack(DAYS)


def write_day(day, values):
    Path(f"events/day={day}").mkdir(parents=True)
    pd.DataFrame(values, columns=list("abc")).to_parquet(f"events/day={day}/part.parquet")


@pytest.mark.parametrize("name", MODELS)
def test_models_keep_their_scores_and_their_id(name):
    stored = np.load(FILES / "scores.npz")
    expected = stored[name]
    tolerance = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    pca = streampca.load(FILES / f"{name}.npz")
    pca.save("again.npz")
    for model in (pca, streampca.load("again.npz")):
        scores = np.asarray(model.transform(MODELS[name]))
        np.testing.assert_allclose(scores, expected, 0, tolerance)
        assert model.model_.model_id == stored[f"{name}-id"]


def test_rebuilt_variables_have_their_attributes():
    pca = streampca.load(FILES / "model-variables.npz")
    rebuilt = pca.inverse_transform(pca.transform(MODELS["model-variables"]))
    assert rebuilt.sst.attrs == {"units": "K", "long_name": "sea temperature"}
    assert (rebuilt.slp.units, rebuilt.lat.units) == ("hPa", "degrees_north")


def test_weighted_moments_with_gaps_still_merge():
    values = np.load(INPUTS / "gaps.npy")
    both = Moments.load(FILES / "moments-gaps-weights.npz") + Moments.of(values + 1, missing="mean")
    rows = np.vstack([np.repeat(values, np.arange(1, len(values) + 1), axis=0), values + 1])
    assert_right(PCA().fit(both), np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows))


def test_filtered_moments_merge_unless_they_share_rows():
    above, below, wider = (FILES / f"moments-{name}.npz" for name in ("above", "below", "wider"))
    assert_right(PCA().fit([above, below]), ROWS)
    with pytest.raises(streampca.StreamPCAError, match="counted twice"):
        PCA().fit([above, wider])


def test_state_keeps_its_filter():
    shutil.copytree(FILES / "state-where", "state")
    write_day(3, DAYS[1] + 1)
    with pytest.raises(streampca.StreamPCAError, match="where"):
        streampca.update("state", streampca.open("events", where="a>1"), PCA(2), keep_deleted=True)
    data = streampca.open("events", where="a>0")
    pca = streampca.update("state", data, PCA(2), keep_deleted=True)
    rows = np.vstack([ROWS, DAYS[1] + 1])
    assert_right(pca, rows[rows[:, 0] > 0], any_signs=True)


def test_state_of_a_delta_table_goes_on():
    shutil.copytree(FILES / "state-delta", "state")
    day = pd.DataFrame(DAYS[1] + 1, columns=list("abc")).assign(day=3)
    write_deltalake("table", day, partition_by="day")
    pca = streampca.update("state", "table", PCA(2), keep_deleted=True)
    assert_right(pca, np.vstack([ROWS, DAYS[1] + 1]), any_signs=True)


def test_an_incremental_folder_is_read_and_brought_up_to_date():
    shutil.copytree(FILES / "scores-incremental.parquet", "scores.parquet")
    pca = streampca.load(FILES / "model-days.npz")
    rebuilt = np.asarray(pca.inverse_transform("scores.parquet"))
    frame = pd.DataFrame(ROWS, columns=list("abc"))
    np.testing.assert_allclose(rebuilt, pca.inverse_transform(np.asarray(pca.transform(frame))))
    write_day(1, DAYS[2])
    pca.write_scores("events", "scores.parquet", incremental=True)
    scores = pd.read_parquet("scores.parquet")[["pc1", "pc2"]]
    np.testing.assert_allclose(scores, pca.transform(frame[40:]))


def test_scores_of_the_truncated_model_are_rebuilt_by_the_whole_one():
    pca = streampca.load(FILES / "model-days.npz")
    first = pca.components_[:1]
    rebuilt = np.asarray(pca.inverse_transform(FILES / "scores-truncated.parquet"))
    np.testing.assert_allclose(rebuilt, (DAYS[0] - pca.mean_) @ first.T @ first + pca.mean_)

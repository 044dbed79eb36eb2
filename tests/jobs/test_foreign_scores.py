"""Rows are rebuilt only from scores of the same fit, as far as the scores tell."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import streampca
from streampca import PCA, StreamPCAError
from tests.fs.scores import TABLE, X, save_partitions
from tests.reference import correlated

MODEL, OTHER = PCA(3).fit(TABLE), PCA(3).fit(TABLE[:60])
FOREIGN = "holds scores of the model"


def rebuilt(count):
    axes = MODEL.components_[:count]
    return (X - MODEL.mean_) @ axes.T @ axes + MODEL.mean_


@pytest.mark.parametrize("name", ["s.parquet", "folder.parquet", "s.zarr", "s.nc", "s.h5ad"])
def test_scores_of_another_model_are_refused_and_fewer_of_the_same_are_not(name):
    data = save_partitions() if name == "folder.parquet" else TABLE
    OTHER.write_scores(data, name)
    with pytest.raises(StreamPCAError, match=f"{FOREIGN} {OTHER.model_.model_id}"):
        MODEL.write_inverse(name, "rows.npy")
    with pytest.raises(StreamPCAError, match=FOREIGN):
        MODEL.inverse_transform(name)
    MODEL.truncate(2).truncate(1).set_params(missing="mean").write_scores(
        data, name, overwrite=True
    )
    MODEL.write_inverse(name, "rows.npy")
    np.testing.assert_allclose(np.load("rows.npy"), rebuilt(1))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("s.parquet", pq.read_table),
        ("s.zarr", zarr.open_array),
        ("s.nc", xr.load_dataset),
        ("s.h5ad", anndata.read_h5ad),
    ],
)
def test_so_it_is_when_their_own_library_has_opened_them(name, read):
    OTHER.write_scores(TABLE, name)
    with pytest.raises(StreamPCAError, match=FOREIGN):
        MODEL.inverse_transform(read(name))
    OTHER.inverse_transform(read(name))


def test_the_command_rebuilds_from_fewer_components_but_not_from_whitened_scores(cli):
    MODEL.save("model.npz")
    MODEL.write_scores(TABLE, "s.parquet")
    cli("transform", "model.npz", "s.parquet", "--inverse", "-k", 2, "-o", "rows.npy")
    np.testing.assert_allclose(np.load("rows.npy"), rebuilt(2))
    streampca.load("model.npz").set_params(whiten=True).write_scores(TABLE, "white.parquet")
    inputs = ["s.parquet", "white.parquet"]
    failed = cli("transform", "model.npz", *inputs, "--inverse", "-o", "both.npy", code=2)
    assert f"white.parquet: {FOREIGN}" in failed.output


def test_scores_without_an_id_and_rows_that_a_second_model_rebuilt_are_taken():
    scores = pd.DataFrame(MODEL.transform(TABLE), columns=["pc1", "pc2", "pc3"])
    scores.to_parquet("plain.parquet")
    second = PCA().fit(scores)
    second.write_inverse(second.transform(scores), "again.parquet")
    for name in ("plain.parquet", "again.parquet"):
        np.testing.assert_allclose(np.asarray(MODEL.inverse_transform(name)), rebuilt(3))


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_another_fit_of_the_same_rows_rebuilds_them(dtype, whiten):
    rows = correlated(2000, 60, offset=100).astype(dtype)
    writer = PCA(4, whiten=whiten).fit(rows)
    writer.write_scores(rows, "s.parquet")
    expected = writer.inverse_transform(writer.transform(rows))
    in_batches = PCA(4, whiten=whiten)
    for batch in np.array_split(rows[::-1], 3):
        in_batches.partial_fit(batch)
    others = [PCA(9, whiten=whiten, solver=each).fit(rows) for each in ("gram", "iterative")]
    for refit in (in_batches, PCA(whiten=whiten).fit(rows), *others):
        np.testing.assert_allclose(refit.inverse_transform("s.parquet"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "rows"),
    [({"standardize": True}, X), ({"center": False}, X), ({}, X + 0.01), ({}, X[1:]), ({}, -X)],
)
def test_a_fit_that_differs_a_little_is_refused_but_takes_the_bare_numbers(options, rows):
    MODEL.write_scores(TABLE, "s.parquet")
    other = PCA(3, **options).fit(rows)
    with pytest.raises(StreamPCAError, match="pass just the numbers"):
        other.inverse_transform("s.parquet")
    assert other.inverse_transform(pd.read_parquet("s.parquet").to_numpy()).shape == X.shape


def test_scores_that_carry_only_the_id_of_another_model_get_a_warning(caplog):
    MODEL.inverse_transform(Path(__file__).parents[1] / "store/format_3/scores-truncated.parquet")
    assert FOREIGN in caplog.text

"""--na-values and --absent reach the reader, and a model remembers them."""

import os

import numpy as np
import pandas as pd
import pytest
import zarr

import streampca
from tests.reference import assert_right, correlated

X = correlated(200, 4)


def write_zarr(name, values):
    zarr.create_array(name, data=values, chunks=(50, 4))


WRITERS = {
    "x.npy": np.save,
    "x.zarr": write_zarr,
    "x.csv": lambda name, values: pd.DataFrame(values).add_prefix("c").to_csv(name, index=False),
    "x.parquet": lambda name, values: pd.DataFrame(values).add_prefix("c").to_parquet(name),
}


def rows_without_scores(cli, *words):
    cli("transform", "m.npz", *words, "-o", "scores.npy", "--overwrite")
    return np.flatnonzero(np.isnan(np.load("scores.npy")).any(axis=1)).tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_markers_become_gaps(cli, name):
    marked = X.copy()
    marked[7, 1], marked[90, 3] = -9999, -1
    WRITERS[name](name, marked)
    assert "missing" in cli("fit", name, "--na-values=-1,-9999", "-o", "m.npz", code=2).stderr
    cli("fit", name, "--na-values=-1,-9999", "--missing", "drop", "-o", "m.npz")
    assert_right(streampca.load("m.npz"), np.delete(X, [7, 90], axis=0))
    assert "na_values=-1, -9999" in cli("inspect", "m.npz").stdout
    assert rows_without_scores(cli, name) == [7, 90]
    assert rows_without_scores(cli, name, "--na-values=") == []


def test_a_lost_chunk_is_what_the_flag_says(cli):
    write_zarr("x.zarr", X)
    os.remove("x.zarr/c/1/0")
    lost = list(range(50, 100))
    assert "--absent" in cli("fit", "x.zarr", "-o", "m.npz", code=2).stderr

    cli("fit", "x.zarr", "--absent", "gap", "--missing", "drop", "-o", "m.npz")
    assert_right(streampca.load("m.npz"), np.delete(X, lost, axis=0))
    assert rows_without_scores(cli, "x.zarr") == lost
    assert rows_without_scores(cli, "x.zarr", "--absent", "fill") == []
    np.save("x.npy", X)
    assert rows_without_scores(cli, "x.npy") == []  # what is remembered is never refused

    cli("fit", "x.zarr", "--absent", "fill", "-o", "m.npz", "--overwrite")
    zeroed = X.copy()
    zeroed[lost] = 0
    assert_right(streampca.load("m.npz"), zeroed)

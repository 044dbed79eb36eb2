"""The memory limit holds for sparse files and grids, as measured."""

import anndata
import numpy as np
import pytest
import xarray as xr
from scipy import sparse

from tests.memory import peak_bytes

LIMIT = 150_000_000


def cells(form, path, rows):
    rng, row_entries = np.random.default_rng(0), 100
    indices = np.arange(row_entries) * 5 + rng.integers(0, 5, (rows, 1))
    arrays = (rng.random(indices.size, np.float32), indices.ravel(), np.arange(rows + 1) * 100)
    anndata.AnnData(form(sparse.csr_matrix(arrays, (rows, 500)))).write_h5ad(path)


def packed_grid(path, rows):
    values = np.random.default_rng(0).integers(-999, 999, (rows, 10, 20), np.int16)
    values[:, 0] = -9999
    attributes = {"scale_factor": 0.01, "_FillValue": np.int16(-9999)}
    xr.DataArray(values, dims=("time", "y", "x"), attrs=attributes, name="v").to_netcdf(path)


# Each would take well over the limit as float64.
WRITERS = {
    "csr.h5ad": (lambda path, rows: cells(sparse.csr_matrix, path, rows), 100_000),
    "csc.h5ad": (lambda path, rows: cells(sparse.csc_matrix, path, rows), 100_000),
    "grid.nc": (packed_grid, 120_000),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_fit_stays_within_the_limit(name):
    write, rows = WRITERS[name]
    write(name, rows), write(f"small-{name}", 2000)
    options = f"-k 3 --solver covariance --memory-limit {LIMIT}"
    peak = peak_bytes(
        f"fit {name} -o m.npz {options}", warm_up=f"fit small-{name} -o s.npz {options}"
    )
    assert peak < LIMIT

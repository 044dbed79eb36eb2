"""Every option on every kind of source: it takes effect, or it is refused by name."""

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import xarray as xr
import zarr
from scipy import sparse

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.reference import assert_right, centred, correlated, mean_filled, save_zarr, with_gaps

X = np.column_stack([correlated(60, 5), 1 + np.arange(60) % 3])


def frame(values):
    return pd.DataFrame(values, columns=list("abcdef"))


def written(name, write):
    def make(values):
        write(values, name)
        return name

    return make


def to_hdf5(values, name):
    with h5py.File(name, "w") as file:
        file["x"] = values


def cells(values):
    return anndata.AnnData(sparse.csr_matrix(values))


npy = written("x.npy", lambda values, name: np.save(name, values))
hdf5 = written("x.h5", to_hdf5)
parquet = written("x.parquet", lambda values, name: frame(values).to_parquet(name))
CHUNKED = {"keep", "key", "text"}
ARRAY = CHUNKED | {"absent"}
TABLE = {"key", "sample_dims", "text", "absent"}
CELLS = {"keep", "sample_dims", "text"}
ONCE = {"checkpoint"}
UNCOUNTED = {"sample_weight"}

# How each is made, and what it refuses. A group refuses a key because it has no such array.
SOURCES = {
    "numpy": (np.asarray, ARRAY),
    "npy": (npy, ARRAY),
    "npy, two files": (lambda v: [npy(v[:30]), np.save("y.npy", v[30:]) or "y.npy"], ARRAY),
    "zarr": (lambda values: save_zarr("x.zarr", values), CHUNKED),
    "zarr, open": (lambda values: zarr.open_array(save_zarr("x.zarr", values)), CHUNKED),
    "hdf5": (hdf5, CHUNKED),
    "hdf5, open": (lambda values: h5py.File(hdf5(values))["x"], CHUNKED),
    "netcdf": (written("x.nc", lambda v, n: xr.DataArray(v).to_netcdf(n, engine="scipy")), ARRAY),
    "xarray": (xr.DataArray, ARRAY),
    "dask array": (lambda values: da.from_array(values, 25), ARRAY | {"checkpoint"}),
    "scipy": (sparse.csr_array, ARRAY | CELLS),
    "anndata": (cells, ARRAY | CELLS),
    "h5ad": (written("x.h5ad", lambda v, name: cells(v).write_h5ad(name)), CHUNKED | CELLS),
    "parquet": (parquet, TABLE),
    "csv": (
        written("x.csv", lambda values, name: frame(values).to_csv(name, index=False)),
        {"key", "sample_dims", "absent"} | UNCOUNTED,
    ),
    "pandas": (frame, TABLE),
    "polars": (lambda values: pl.from_pandas(frame(values)), TABLE),
    "arrow": (lambda values: pa.Table.from_pandas(frame(values)), TABLE),
    "polars, lazy": (lambda v: pl.scan_parquet(parquet(v)), TABLE | UNCOUNTED | {"checkpoint"}),
    "arrow dataset": (lambda v: ds.dataset(parquet(v)), TABLE | UNCOUNTED | {"checkpoint"}),
    "dask frame": (lambda v: dd.from_pandas(frame(v), 3), TABLE | UNCOUNTED | {"checkpoint"}),
    "batches": (lambda values: iter(np.split(values, 2)), ARRAY | ONCE),
    "moments": (
        lambda values: Moments.of(values, missing="mean" if np.isnan(values).any() else "error"),
        ARRAY
        | CELLS
        | UNCOUNTED
        | {"gram", "iterative", "weights", "feature_weights", "preprocess", "na_values"},
    ),
}
MARKER = -999.0
# What is stored, where it is not X.
STORED = {"missing": with_gaps(X), "na_values": np.nan_to_num(with_gaps(X), nan=MARKER)}
REPEATED = X.repeat(X[:, 5].astype(int), axis=0)
# What is given to open, to PCA and to fit, and the rows that the result should equal.
OPTIONS = {
    "columns": ({"columns": [3, 0, 2]}, {}, {}, X[:, [3, 0, 2]]),
    "exclude": ({"exclude": [1]}, {}, {}, np.delete(X, 1, axis=1)),
    "keep": ({"keep": [0]}, {}, {}, X[:, 1:]),
    "key": ({"key": "other"}, {}, {}, None),
    "sample_dims": ({"sample_dims": 1}, {}, {}, X.T),
    "weights": ({"weights": 5}, {}, {}, REPEATED[:, :5]),
    "feature_weights": ({"feature_weights": np.arange(6)}, {}, {}, X * np.arange(6)),
    "preprocess": ({"preprocess": "log1p"}, {}, {}, np.log1p(X)),
    "text": ({"sep": ","}, {}, {}, X),
    "sample_weight": ({}, {}, {"sample_weight": X[:, 5]}, REPEATED),
    "missing": ({}, {"missing": "mean"}, {}, mean_filled(with_gaps(X))),
    "na_values": ({"na_values": MARKER}, {"missing": "mean"}, {}, mean_filled(with_gaps(X))),
    "absent": ({"absent": "fill"}, {}, {}, X),
    "gram": ({}, {"solver": "gram"}, {}, X),
    "iterative": ({}, {"solver": "iterative"}, {}, X),
    "checkpoint": ({}, {"checkpoint": "checkpoint"}, {}, X),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_option_takes_effect_or_is_refused_by_name(kind, tmp_path, monkeypatch):
    make, refused = SOURCES[kind]
    for name, (reading, settings, fitting, expected) in OPTIONS.items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        data = streampca.open(make(STORED.get(name, X)), **reading)
        if name == "sample_dims" and kind in ("npy, two files", "batches"):
            expected = np.hstack(np.split(X, 2)).T  # each half is turned
        if name in refused:
            with pytest.raises(StreamPCAError, match=next(iter(reading | settings | fitting))):
                PCA(2, **settings).fit(data, **fitting)
        else:
            assert_right(PCA(2, **settings).fit(data, **fitting), expected)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("kind", [kind for kind in SOURCES if kind != "moments"])
def test_a_model_remembers_na_values(kind):
    pca = PCA(2, missing="mean").fit(streampca.open(STORED["na_values"], na_values=MARKER))
    scores = pca.transform(SOURCES[kind][0](STORED["na_values"]))
    scores = np.vstack(list(scores)) if kind == "batches" else np.asarray(scores)
    expected = centred(mean_filled(with_gaps(X))) @ pca.components_.T
    np.testing.assert_allclose(scores, expected, atol=1e-10)


@pytest.mark.parametrize(
    "wrap", [lambda path: path, lambda path: [path], lambda path: iter([path])]
)
def test_na_values_apply_once_to_what_is_stored(wrap):
    stored = np.random.default_rng(0).integers(1, 9, (60, 3)).astype(np.int16)
    # A stored 2 unpacks to 4, and must not be taken for the marker then.
    xr.DataArray(stored, attrs={"scale_factor": 2.0}).to_netcdf("x.nc")
    pca = PCA(2, missing="mean").fit(streampca.open(wrap("x.nc"), na_values=4))
    assert_right(pca, mean_filled(np.where(stored == 4, np.nan, 2.0 * stored)))

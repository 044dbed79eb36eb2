import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, mean_filled

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr)")


def counts(rows=900, width=400):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-4.5, 1, (6, width))[rng.integers(6, size=rows)]
    dense = rng.poisson(rates).astype(np.float64) * rng.integers(1, 4, (rows, width))
    dense[5], dense[:, 7] = 0, 0
    return dense


X = counts()
GENES = [f"g{at}" for at in range(400)]


def cells(matrix, genes=GENES, **more):
    return anndata.AnnData(matrix, var=pd.DataFrame(index=genes), **more)


def messy():
    """Unsorted, with every entry split in two."""
    half = sparse.csr_array(X[:, ::-1] / 2)
    arrays = (half.data.repeat(2), 399 - half.indices.repeat(2).astype(np.int64), half.indptr * 2)
    return sparse.csr_array(arrays, X.shape)


def h5ad(matrix):
    return lambda: cells(matrix).write_h5ad("x.h5ad") or "x.h5ad"


def as_layer():
    cells(sparse.csr_matrix(X * 0), layers={"counts": sparse.csc_matrix(X)}).write_zarr("x.zarr")
    return streampca.open("x.zarr", key="counts")


SOURCES = {
    "csr": lambda: sparse.csr_matrix(X),
    "csc of bytes": lambda: sparse.csc_array(X.astype(np.uint8)),
    "coo": lambda: sparse.coo_array(X),
    "unsorted and repeated": messy,
    "dask": lambda: da.from_array(sparse.csr_matrix(X), (200, 150), asarray=False),
    "AnnData": lambda: cells(sparse.csr_matrix(X)),
    "AnnData view": lambda: cells(sparse.csr_matrix(np.r_[X, X]))[:900],
    "backed AnnData": lambda: anndata.read_h5ad(h5ad(sparse.csr_matrix(X))(), backed="r"),
    "h5ad csr": h5ad(sparse.csr_matrix(X)),
    "h5ad csc": h5ad(sparse.csc_matrix(X)),
    "h5ad dense": h5ad(X),
    "h5ad messy": h5ad(messy()),
    "zarr layer": as_layer,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_sparse_source_gives_the_dense_answer(kind):
    data = SOURCES[kind]()
    pca = PCA(5, standardize=True, solver="covariance").fit(data)
    assert_right(pca, X, standardize=True)
    expected = centred(X, standardize=True) @ pca.components_.T
    np.testing.assert_allclose(np.asarray(pca.transform(data)), expected, atol=1e-11)


def test_the_users_matrix_is_not_changed():
    matrix = messy()
    before = matrix.indices.copy(), matrix.data.copy()
    PCA(2).fit_transform(streampca.open(matrix, preprocess="lognorm"))
    np.testing.assert_equal((matrix.indices, matrix.data), before)


@pytest.mark.parametrize("solver", ["covariance", "iterative"])
def test_full_columns_with_a_large_mean_and_weights(solver):
    dense, weights = X.copy(), np.arange(900) % 3
    dense[:, :2] += 1e9 + np.random.default_rng(0).standard_normal((900, 2))
    pca = PCA(4, solver=solver).fit(sparse.csr_array(dense), sample_weight=weights)
    counted = dense.repeat(weights, axis=0)
    assert_right(pca, counted, atol=1e-5)
    scores = pca.transform(sparse.csr_array(counted))
    np.testing.assert_allclose(scores, centred(counted) @ pca.components_.T, atol=1e-11)


def test_gaps_in_sparse_data():
    dense = X.copy()
    dense[33, 9] = np.nan
    assert_right(
        PCA(3, missing="mean", solver="covariance").fit(sparse.csr_array(dense)), mean_filled(dense)
    )
    with pytest.raises(StreamPCAError, match='row 33: column "g9" is missing'):
        PCA(3).fit(cells(sparse.csr_matrix(dense)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["l2", "log1p", "lognorm"])
def test_named_preprocessing(form, name):
    with np.errstate(invalid="ignore"):
        prepared = {
            "l2": X / np.linalg.norm(X, axis=1, keepdims=True),
            "log1p": np.log(1 + X),
            "lognorm": np.log(1 + 1e4 * X / X.sum(axis=1, keepdims=True)),
        }
    expected = np.nan_to_num(prepared[name])
    PCA(3, solver="covariance").fit(streampca.open(form(X), preprocess=name)).save("m.npz")
    pca = streampca.load("m.npz")
    assert_right(pca, expected)
    np.testing.assert_allclose(
        pca.transform(form(X)), centred(expected) @ pca.components_.T, atol=1e-11
    )


def test_scaled_data_is_not_taken_for_counts():
    with pytest.raises(StreamPCAError, match="needs counts"):
        PCA(2, missing="mean").fit(streampca.open(X - 2, preprocess="log1p"))


def test_genes_are_matched_by_name(cli):
    cells(sparse.csr_matrix(X[:400])).write_h5ad("a.h5ad")
    cells(sparse.csr_matrix(X[400:, ::-1]), GENES[::-1]).write_h5ad("b.h5ad")
    cells(sparse.csr_matrix(X[:, 20:]), GENES[20:]).write_h5ad("c.h5ad")
    cli("fit", "a.h5ad", "b.h5ad", "--columns", "g1?", "-k", 3, "-o", "m.npz")
    pca = streampca.load("m.npz")
    assert_right(pca, X[:, 10:20])
    expected = centred(X[:, 10:20])[400:] @ pca.components_.T
    np.testing.assert_allclose(pca.transform("b.h5ad").compute(), expected, atol=1e-12)
    assert 'lacks "g10"' in cli("transform", "m.npz", "c.h5ad", "-o", "s.npy", code=2).stderr
    assert "It has: X" in cli("fit", "a.h5ad", "--key", "counts", "-o", "n.npz", code=2).stderr


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("array", "at", "value"),
    [
        ("indices", 50, 10**6),
        ("indices", 50, -1),
        ("indptr", 9, 10**8),
        ("indptr", 9, -4),
        ("indptr", -1, 10**8),
    ],
)
def test_corrupt_structure_is_an_error(form, array, at, value):
    matrix = form(X)
    with h5py.File(h5ad(matrix)(), "r+") as file:
        file["X"][array][at] = value
    getattr(matrix, array)[at] = value
    for data in ("x.h5ad", matrix):
        with pytest.raises(StreamPCAError, match=f"{array} .* corrupt"):
            PCA(2).fit(data)


@pytest.mark.parametrize("solver", ["covariance", "iterative"])
def test_many_blocks_that_share_one_buffer(solver, monkeypatch):
    monkeypatch.setattr("streampca.formats.arrays.sparse.matrix._BLOCK_ENTRIES", 200)
    counts = np.random.default_rng(0).poisson(np.linspace(0.1, 3, 30), (200, 30)).astype("f4")
    anndata.AnnData(sparse.csr_matrix(counts)).write_h5ad("many.h5ad")
    matrix = sparse.csr_array(counts)
    for data in ("many.h5ad", matrix):
        pca = PCA(3, solver=solver).fit(streampca.open(data, preprocess="log1p"))
        expected = np.log1p(counts.astype(float))
        assert_right(pca, expected, rtol=1e-5, atol=1e-3)
        scores = (expected - pca.mean_) @ pca.components_.T
        np.testing.assert_allclose(np.asarray(pca.transform(data)), scores, atol=1e-4)
    np.testing.assert_array_equal(matrix.toarray(), counts)

"""Every solver stays within the memory limit, even at the least that it says it needs."""

import re
import tracemalloc

import anndata
import numpy as np
import pytest
from dask.utils import parse_bytes
from scipy import sparse

import streampca
from streampca import PCA
from streampca.errors import MemoryLimitError
from tests.memory import peak_bytes
from tests.reference import save_zarr

SHAPES = {"covariance": (6000, 1000), "gram": (500, 20_000), "iterative": (1500, 8000)}


def save_groups(name, shape, kind):
    """Write counts in three groups of rows, which make two strong components."""
    rng = np.random.default_rng(0)
    rates = 0.2 * rng.random((3, shape[1]), np.float32) ** 4
    X = (rng.random(shape, np.float32) < rates[np.arange(shape[0]) % 3]).astype(np.float32)
    if kind == "sparse":
        anndata.AnnData(sparse.csr_matrix(X)).write_h5ad(f"{name}.h5ad")
        return f"{name}.h5ad"
    np.save(f"{name}.npy", X.astype(np.float64))
    return f"{name}.npy"


def stated_need(data, **options):
    with pytest.raises(MemoryLimitError) as refusal:
        PCA(2, memory_limit="1MB", **options).fit(data)
    return parse_bytes(re.search(r"needs (.+) of memory", str(refusal.value))[1])


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("solver", SHAPES)
def test_the_figure_in_a_refusal_is_enough_and_is_kept(solver, kind):
    large, small = save_groups("large", SHAPES[solver], kind), save_groups("small", (60, 450), kind)
    limit = stated_need(large, solver=solver)
    command = f"fit -k 2 --solver {solver}"
    peak = peak_bytes(
        f"{command} {large} -o m.npz --memory-limit {limit}",
        warm_up=f"{command} {small} -o warm.npz",
    )
    assert peak <= limit


@pytest.mark.parametrize("options", [{}, {"missing": "drop"}, {"missing": "mean"}], ids=str)
def test_the_figure_is_enough_when_the_choice_is_automatic(options):
    data = save_groups("x", (300, 3000), "dense")
    assert PCA(2, memory_limit=stated_need(data, **options), **options).fit(data).n_components_ == 2


def test_wide_bytes_stored_transposed_with_a_preprocess_function():
    rng = np.random.default_rng(0)
    rows, pattern = rng.integers(-9, 10, 600, np.int8), rng.integers(-9, 10, 100_000, np.int8)
    save_zarr("x.zarr", np.outer(pattern, rows), (100_000, 100), compressors=None)
    halved = streampca.open("x.zarr", sample_dims=[1], preprocess=lambda block: block / 2)
    tracemalloc.start()  # a function cannot be given to the command line
    try:
        pca = PCA(1, memory_limit="256MB").fit(halved)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 256e6
    expected = np.var(rows / 2, ddof=1) * np.sum(pattern.astype(float) ** 2)
    np.testing.assert_allclose(pca.explained_variance_, [expected], rtol=1e-9)

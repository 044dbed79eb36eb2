"""The single-cell recipe beside scanpy's own."""

import numpy as np
import pytest
import scanpy as sc

import streampca
from tests.cells import FIT, WHERE, raw_cells, write_cell_ranger

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_same_pca(ours, theirs):
    signs = np.sign(np.sum(ours.varm["PCs"] * theirs.varm["PCs"], axis=0))
    np.testing.assert_allclose(ours.varm["PCs"] * signs, theirs.varm["PCs"], atol=1e-6)
    np.testing.assert_allclose(ours.obsm["X_pca"] * signs, theirs.obsm["X_pca"], atol=1e-6)
    for name in ("variance", "variance_ratio"):
        np.testing.assert_allclose(ours.uns["pca"][name], theirs.uns["pca"][name], rtol=1e-6)


def test_the_recipe_agrees_and_scanpy_goes_on_from_it(cli):
    raw_cells(1000, 300, dtype=np.float64).write_h5ad("raw.h5ad")
    cli("fit", "raw.h5ad", *FIT.split(), "-k", 50, "-o", "cells.npz")
    cli("transform", "cells.npz", "raw.h5ad", *WHERE.split(), "-o", "pcs.h5ad")
    raw = sc.read_h5ad("raw.h5ad")
    raw = raw[raw.obs.pct_mito < 20].copy()

    theirs = raw.copy()
    sc.pp.normalize_total(theirs, target_sum=1e4)
    sc.pp.log1p(theirs)
    sc.pp.scale(theirs, max_value=10)
    sc.pp.pca(theirs, n_comps=50, dtype="float64")

    ours = sc.read_h5ad("pcs.h5ad")
    assert_same_pca(ours, theirs)
    assert list(ours.obs_names) == list(theirs.obs_names)
    assert ours.uns["pca"]["params"] == theirs.uns["pca"]["params"]
    streampca.load("cells.npz").annotate(raw)
    assert_same_pca(raw, theirs)

    for cells in (ours, theirs):
        sc.pp.neighbors(cells)
    assert ((ours.obsp["distances"] > 0) != (theirs.obsp["distances"] > 0)).nnz == 0
    ours.write_h5ad("with-neighbours.h5ad")


@pytest.mark.parametrize("version", [2, 3])
def test_a_cell_ranger_file_is_read_as_scanpy_reads_it(cli, version):
    counts, names = raw_cells(genes=30).X, [f"g{number % 28}" for number in range(30)]
    types = ["Gene Expression"] * 29 + ["Antibody Capture"] if version == 3 else None
    write_cell_ranger("x.h5", counts, names, types=types, genomes=["hg19"] * 30)
    cli("fit", "x.h5", "--preprocess", "lognorm", "-k", 5, "-o", "m.npz")
    cli("transform", "m.npz", "x.h5", "-o", "pcs.h5ad")

    theirs, ours = sc.read_10x_h5("x.h5"), sc.read_h5ad("pcs.h5ad")
    assert ours.obs.equals(theirs.obs)
    assert ours.var.equals(theirs.var)
    theirs.X = theirs.X.astype(np.float64)
    sc.pp.normalize_total(theirs, target_sum=1e4)
    sc.pp.log1p(theirs)
    sc.pp.pca(theirs, n_comps=5, dtype="float64")
    assert_same_pca(ours, theirs)

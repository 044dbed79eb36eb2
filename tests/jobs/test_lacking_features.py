"""New arrays that lack some of a model's named features."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError

COUNTS = np.random.default_rng(0).poisson(np.linspace(0.2, 3, 12), (200, 12))
GENES = np.array([f"g{number}" for number in range(12)])
PRESENT = [11, 3, 4, 5, 0, 7, 8, 9, 2]
LACKING = [1, 6, 10]


def cells(values, genes):
    return anndata.AnnData(sparse.csr_matrix(values), var=pd.DataFrame(index=genes))


FORMS = {
    "cells": cells,
    "frame": lambda values, names: pd.DataFrame(values, columns=names),
    "bands": lambda values, names: xr.DataArray(values, {"band": names}, ("pixel", "band")),
}


@pytest.mark.parametrize("missing", ["mean", "model"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_they_are_scored_as_gaps(form, missing, caplog):
    pca = PCA(3, missing=missing, standardize=True).fit(form(COUNTS, GENES))
    with_gaps = COUNTS.astype(float)
    with_gaps[:, LACKING] = COUNTS.mean(axis=0)[LACKING] if missing == "mean" else np.nan
    narrow, whole = form(COUNTS[:, PRESENT], GENES[PRESENT]), form(with_gaps, GENES)
    np.testing.assert_allclose(pca.transform(narrow), pca.transform(whole), atol=1e-12)
    assert caplog.text.count("lacks 3 of") == 1
    np.testing.assert_allclose(pca.outlier_scores(narrow).q, pca.outlier_scores(whole).q)


def test_totals_run_over_the_genes_that_are_there(cli):
    cells(COUNTS, GENES).write_h5ad("a.h5ad")
    cells(COUNTS[:, PRESENT], GENES[PRESENT]).write_h5ad("b.h5ad")
    cli("fit", "a.h5ad", "--exclude", "g3,g4", "--preprocess", "lognorm", "-k", 2, "-o", "m.npz")
    refusal = cli("transform", "m.npz", "b.h5ad", "-o", "s.npy", code=2).stderr
    assert 'lacks "g1", "g6", "g10"' in refusal
    assert 'missing="mean" or missing="model"' in refusal
    said = cli("transform", "m.npz", "b.h5ad", "--missing", "mean", "-o", "s.npy").stderr
    assert "lacks 3 of the model's 10 features" in said
    pca, features = streampca.load("m.npz"), np.delete(np.arange(12), [3, 4])
    totals = COUNTS[:, PRESENT].sum(axis=1, keepdims=True)
    centred = np.log1p(1e4 * COUNTS[:, features] / totals) - pca.mean_
    centred[:, np.isin(features, LACKING)] = 0
    np.testing.assert_allclose(np.load("s.npy"), centred @ pca.components_.T, atol=1e-12)
    assert (
        "lacks 3 of" in cli("report", "m.npz", "b.h5ad", "--missing", "mean", "-o", "r.html").stderr
    )


def test_data_with_none_of_them_is_refused_and_none_is_fitted_with_fewer():
    pca = PCA(2, missing="mean").partial_fit(cells(COUNTS, GENES))
    with pytest.raises(StreamPCAError, match='none of them, but "G0"'):
        pca.transform(cells(COUNTS, np.char.upper(GENES)))
    with pytest.raises(StreamPCAError, match=r'lacks "g1".* as features\.$'):
        pca.partial_fit(cells(COUNTS[:, PRESENT], GENES[PRESENT]))


def test_sparse_rows_get_their_gaps_a_few_at_a_time():
    genes = [f"g{number}" for number in range(1000)]
    pca = PCA(2, missing="mean", n_jobs=1)
    pca.fit(cells(sparse.random(50, 1000, 0.1, rng=0), genes))
    narrow = cells(sparse.random(20_000, 10, 0.1, rng=0), genes[:10])
    pca.transform(narrow[:5].copy())  # compiles the loops
    tracemalloc.start()
    try:
        pca.transform(narrow)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25e6  # all the gaps at once would take 240 MB

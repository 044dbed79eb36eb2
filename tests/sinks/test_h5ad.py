"""Scores go to an AnnData that anndata opens, with the labels of their cells and genes."""

import io
import os

import fsspec
import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA
from streampca.errors import InputError, OutputError, StreamPCAError
from tests.memory import peak_bytes
from tests.reference import centred, correlated, svd_pca

anndata = pytest.importorskip("anndata")
from tests.cells import FIT, WHERE, raw_cells, recipe_matrix, write_cell_ranger  # noqa: E402


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_single_cell_recipe_agrees_with_numpy(cli, request, on_cluster):
    raw = raw_cells()
    raw.write_h5ad("raw.h5ad")
    place = []
    if on_cluster:
        place = ["--scheduler", request.getfixturevalue("cluster").scheduler_address]
    cli("fit", "raw.h5ad", *FIT.split(), "-k", 10, "-o", "cells.npz", *place)
    cli("transform", "cells.npz", "raw.h5ad", *WHERE.split(), "-o", "pcs.h5ad", *place)

    passed = (raw.obs.pct_mito < 20).to_numpy()
    Z, found = recipe_matrix(raw[passed]), anndata.read_h5ad("pcs.h5ad")
    variances, components = svd_pca(Z)
    assert found.X is None
    pd.testing.assert_frame_equal(found.obs, raw.obs[passed])
    pd.testing.assert_frame_equal(found.var, raw.var)
    np.testing.assert_allclose(found.obsm["X_pca"], centred(Z) @ components[:10].T, atol=2e-6)
    loadings, variable = found.varm["PCs"], raw.var.highly_variable
    np.testing.assert_allclose(loadings[variable], components[:10].T, atol=1e-9)
    assert not loadings[~variable].any()
    summary = found.uns["pca"]
    np.testing.assert_allclose(summary["variance"], variances[:10], rtol=1e-9)
    np.testing.assert_allclose(summary["variance_ratio"], variances[:10] / variances.sum())
    assert summary["params"]["mask_var"] == "highly_variable"


def test_several_files_pool_their_categories():
    parts = [raw_cells(seed=seed) for seed in (0, 1)]
    parts[1].obs["type"] = pd.Categorical([f"kind {number % 200}" for number in range(500)])
    parts[1].obs["stage"] = parts[1].obs.stage.cat.add_categories([5])
    for number, part in enumerate(parts):
        part.write_h5ad(f"part{number}.h5ad")
    PCA(2).fit("part*.h5ad").write_scores("part*.h5ad", "pcs.h5ad")
    found, expected = anndata.read_h5ad("pcs.h5ad").obs, pd.concat([part.obs for part in parts])
    assert found.type.dtype == "category"
    pd.testing.assert_frame_equal(found.astype(object), expected.astype(object))


def test_fields_that_hdf5_cannot_hold_become_text():
    cells = raw_cells()
    cells.obs["band"], cells.obs["mixed"] = pd.cut(cells.obs.n, [0, 2, 4]), [1, "x"] * 250
    PCA(2).fit(cells).write_scores(cells, "pcs.h5ad")
    obs = anndata.read_h5ad("pcs.h5ad").obs
    assert list(obs.band) == list(cells.obs.band.astype(str))
    assert list(obs.mixed[:2]) == ["1", "x"]


def test_outlier_fields_join_obs_and_replace_nothing():
    cells = raw_cells()
    cells.obs["outlier"] = cells.obs.pct_mito > 20
    pca = PCA(3).fit(cells)
    pca.write_scores(cells, "pcs.h5ad", outliers=True)
    obs, expected = anndata.read_h5ad("pcs.h5ad").obs, pca.outlier_scores(cells)
    np.testing.assert_array_equal(obs.outlier, cells.obs.outlier)
    np.testing.assert_array_equal(obs.pca_outlier, expected.outlier)
    np.testing.assert_allclose(obs.q, expected.q, rtol=1e-6)


def test_the_kept_columns_of_a_table_become_obs():
    table = pd.DataFrame(correlated(3000, 3), columns=[*"abc"])
    late_gap = np.arange(3000) == 2900
    table["count"] = pd.arrays.IntegerArray(np.arange(3000), late_gap)
    table["site"] = np.where(late_gap, None, "north")
    table["day"] = pd.Timestamp("2025-01-02").date()
    table.to_parquet("x.parquet", row_group_size=1000)
    given = streampca.open("x.parquet", columns=[*"abc"], keep=["count", "site", "day"])
    pca = PCA(2).fit(given)
    pca.write_scores(given, "pcs.h5ad")
    found = anndata.read_h5ad("pcs.h5ad")
    assert list(found.obs_names[:2]) == ["0", "1"]
    assert list(found.var_names) == [*"abc"]
    pd.testing.assert_extension_array_equal(found.obs["count"].array, table["count"].array)
    np.testing.assert_array_equal(found.obs.site.isna(), late_gap)
    assert set(found.obs.day) == {"2025-01-02"}
    np.testing.assert_allclose(found.obsm["X_pca"], pca.transform(table[[*"abc"]]), atol=1e-12)


def test_scores_go_back_to_labelled_rows(cli):
    cells = raw_cells(genes=8)
    cells.write_h5ad("raw.h5ad")
    cli("fit", "raw.h5ad", "-o", "m.npz")
    cli("transform", "m.npz", "raw.h5ad", "-o", "pcs.h5ad")
    cli("transform", "m.npz", "pcs.h5ad", "--inverse", "-o", "rebuilt.h5ad")
    rebuilt = anndata.read_h5ad("rebuilt.h5ad")
    expected = pd.DataFrame(cells.X.toarray(), cells.obs_names, cells.var_names)
    pd.testing.assert_frame_equal(rebuilt.to_df(), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_repeated_symbol_has_the_loadings_of_the_gene_that_was_used():
    cells = raw_cells(genes=9)
    cells.var_names = ["TBCE", "TBCE", *cells.var_names[2:]]  # only the second is highly variable
    pca = PCA(2).fit(streampca.open(cells, columns="highly_variable"))
    pca.write_scores(cells, "pcs.h5ad")
    loadings = anndata.read_h5ad("pcs.h5ad").varm["PCs"]
    np.testing.assert_array_equal(loadings[cells.var.highly_variable], pca.components_.T)
    write_cell_ranger("x.h5", cells.X, list(cells.var_names), genomes=["hg19"])
    pca.fit("x.h5").write_scores("x.h5", "all.h5ad")
    np.testing.assert_array_equal(anndata.read_h5ad("all.h5ad").varm["PCs"], pca.components_.T)


def test_annotate_fills_what_the_file_holds():
    cells = raw_cells()
    pca = PCA(3).fit(streampca.open(cells, columns="highly_variable", preprocess="lognorm"))
    pca.write_scores(cells, "pcs.h5ad")
    pca.annotate(cells)
    written = anndata.read_h5ad("pcs.h5ad")
    np.testing.assert_array_equal(cells.obsm["X_pca"], written.obsm["X_pca"])
    np.testing.assert_array_equal(cells.varm["PCs"], written.varm["PCs"])
    np.testing.assert_equal(cells.uns["pca"], written.uns["pca"])
    with pytest.raises(StreamPCAError, match="where"):
        pca.annotate(streampca.open(cells, where=[("n", ">", 1)]))
    with pytest.raises(StreamPCAError, match="AnnData"):
        pca.annotate(cells.X)


def test_a_refusal_leaves_nothing_and_spares_the_input():
    cells = raw_cells()
    cells.write_h5ad("raw.h5ad")
    pca = PCA(2).fit(cells)
    with pytest.raises(OutputError):
        pca.write_scores("raw.h5ad", "raw.h5ad", overwrite=True)
    cells.obs["/X"] = 1
    with pytest.raises(OutputError, match="/X"):
        pca.write_scores(cells, "pcs.h5ad")
    del cells.obs["/X"]
    cells.X.data[-1] = np.inf
    with pytest.raises(InputError, match="row 499"):
        pca.write_scores(cells, "pcs.h5ad")
    assert os.listdir() == ["raw.h5ad"]
    assert anndata.read_h5ad("raw.h5ad").X is not None


def test_from_a_store_to_a_store(options):
    cells = raw_cells()
    cells.write_h5ad("raw.h5ad")
    store = fsspec.filesystem("s3", **options, skip_instance_cache=True)
    store.put("raw.h5ad", "bucket/raw.h5ad")
    given = streampca.open("s3://bucket/raw.h5ad", where=[("n", ">", 1)], storage_options=options)
    PCA(2).fit(given).write_scores(given, "s3://bucket/pcs.h5ad", storage_options=options)
    found = anndata.read_h5ad(io.BytesIO(store.cat("bucket/pcs.h5ad")))
    pd.testing.assert_frame_equal(found.obs, cells.obs[cells.obs.n > 1])


def test_the_recipe_stays_within_the_limit():
    limit = 100_000_000
    small = raw_cells(2000, 600)
    small.write_h5ad("small.h5ad")
    anndata.concat([small] * 40, merge="same", index_unique="-").write_h5ad("raw.h5ad")

    def commands(name):
        yield f"fit {name}.h5ad {FIT} -k 50 -o {name}.npz --memory-limit {limit}"
        yield f"transform {name}.npz {name}.h5ad {WHERE} -o {name}-pcs.h5ad --memory-limit {limit}"

    for command, warm_up in zip(commands("raw"), commands("small"), strict=True):
        assert peak_bytes(command, warm_up=warm_up) < limit


@pytest.mark.parametrize("stored", [False, True])
def test_indexes_keep_their_names_and_ordered_fields_their_order(stored):
    raw = raw_cells(cells=60)
    raw.obs_names.name, raw.var_names.name = "barcode", "symbol"
    raw.write_h5ad("raw.h5ad")
    late = streampca.open("raw.h5ad" if stored else raw, where=["stage>=10"])
    PCA(2).fit(late).write_scores(late, "pcs.h5ad")
    found = anndata.read_h5ad("pcs.h5ad")
    pd.testing.assert_frame_equal(found.obs, raw.obs[raw.obs.stage >= 10])
    pd.testing.assert_frame_equal(found.var, raw.var)


def test_an_unknown_field_of_var_is_answered_with_those_that_can_choose():
    with pytest.raises(InputError, match=r"True and False are: highly_variable\."):
        PCA(2).fit(streampca.open(raw_cells(cells=20), columns="variable"))


@pytest.mark.parametrize("alike", [True, False])
def test_pooled_categories_are_ordered_only_if_all_files_agree(alike):
    parts = [raw_cells(cells=20, seed=seed) for seed in (0, 1)]
    if not alike:
        parts[1].obs["stage"] = parts[1].obs.stage.cat.set_categories([30, 5, 10, 20])
    PCA(2).fit(parts).write_scores(parts, "pcs.h5ad")
    assert anndata.read_h5ad("pcs.h5ad").obs.stage.cat.ordered == alike

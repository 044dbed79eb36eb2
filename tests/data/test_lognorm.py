"""The totals of "lognorm" run over all the genes, whichever of them are features."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred

COUNTS = np.random.default_rng(0).poisson(np.arange(1, 11), (80, 10)).astype(np.float64)
GENES = [f"g{number}" for number in range(10)]
CHOSEN = [6, 2, 5, 7]
NAMES = [GENES[gene] for gene in CHOSEN]
WEIGHTS = 1 + np.arange(80) % 3


def lognorm(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 10_000)


def table(counts, genes=GENES):
    return pd.DataFrame(counts, columns=genes)


def cells(counts, genes=GENES):
    return anndata.AnnData(sparse.csr_matrix(counts), var=pd.DataFrame(index=genes))


def saved(write, suffix):
    def make(counts, genes=GENES):
        path = f"{len(counts)}-{counts.sum()}{suffix}"
        write(counts, genes, path)
        return path

    return make


h5ad = saved(lambda counts, genes, path: cells(counts, genes).write_h5ad(path), ".h5ad")
parquet = saved(lambda counts, genes, path: table(counts, genes).to_parquet(path), ".parquet")
SOURCES = {
    "numpy": lambda counts, genes=GENES: counts,
    "sparse": lambda counts, genes=GENES: sparse.csr_array(counts),
    "npy": saved(lambda counts, genes, path: np.save(path, counts), ".npy"),
    "anndata": cells,
    "h5ad": h5ad,
    "pandas": table,
    "parquet": parquet,
    "csv": saved(lambda counts, genes, p: table(counts, genes).to_csv(p, index=False), ".csv"),
    "bare csv": saved(lambda counts, genes, p: np.savetxt(p, counts, delimiter=","), ".csv"),
}


def opened(data, **options):
    return streampca.open(data, preprocess="lognorm", **options)


@pytest.mark.parametrize("kind", SOURCES)
def test_columns_choose_after_the_totals(kind):
    make, expected = SOURCES[kind], lognorm(COUNTS)[:, CHOSEN]
    halves = [make(COUNTS[:30]), make(COUNTS[30:])]
    for data in (halves, iter(halves), make(COUNTS)):
        pca = PCA(2).fit(opened(data, columns=CHOSEN))
        assert_right(pca, expected)
    pca.save("model.npz")
    scores = streampca.load("model.npz").transform(streampca.open(make(COUNTS)))
    np.testing.assert_allclose(scores, centred(expected) @ pca.components_.T, atol=1e-10)
    pca = PCA(2).partial_fit(opened(halves[0], columns=CHOSEN))
    assert_right(pca.partial_fit(streampca.open(halves[1])), expected)


@pytest.mark.parametrize("kind", SOURCES)
def test_scoring_only_the_chosen_genes_is_refused(kind):
    PCA(2).fit(opened(SOURCES[kind](COUNTS), columns=CHOSEN)).save("model.npz")
    only = streampca.open(SOURCES[kind](COUNTS[:, CHOSEN], NAMES))
    with pytest.raises(StreamPCAError, match="over 4 columns, but for the model that is 10"):
        streampca.load("model.npz").transform(only)


def test_a_plain_frame_is_prepared_and_checked_too():
    pca = PCA(2).fit(opened(table(COUNTS)))
    expected = centred(lognorm(COUNTS)) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(table(COUNTS)), expected, atol=1e-10)
    pca = PCA(2).fit(opened(table(COUNTS), columns=NAMES))
    with pytest.raises(StreamPCAError, match="over 4 columns"):
        pca.transform(table(COUNTS)[NAMES])


def test_exclude_leaves_a_gene_in_the_totals_but_takes_a_column_out_of_a_table():
    assert_right(PCA(2).fit(opened(cells(COUNTS), exclude="g0")), lognorm(COUNTS)[:, 1:])
    data = opened(table(COUNTS).assign(cell_id=range(80)), exclude="g0", columns=["g3", "g1"])
    assert_right(PCA(2).fit(data), lognorm(COUNTS[:, 1:])[:, [2, 0]])


@pytest.mark.parametrize("kind", ["numpy", "sparse", "anndata", "pandas"])
def test_weights_are_no_counts(kind):
    data = SOURCES[kind](np.column_stack([COUNTS, WEIGHTS]), [*GENES, "w"])
    weights = "w" if kind in ("anndata", "pandas") else 10
    expected = lognorm(COUNTS)[:, CHOSEN]
    pca = PCA(2).fit(opened(data, columns=CHOSEN, weights=weights))
    assert_right(pca, expected.repeat(WEIGHTS, axis=0))
    scores = pca.transform(streampca.open(data))
    np.testing.assert_allclose(scores, (expected - pca.mean_) @ pca.components_.T, atol=1e-10)


def test_each_file_has_its_own_totals_if_a_few_genes_differ():
    files = [h5ad(COUNTS[:30]), h5ad(COUNTS[30:, :0:-1], GENES[:0:-1])]
    fewer = np.column_stack([np.zeros(50), COUNTS[30:, 1:]])
    expected = lognorm(np.vstack([COUNTS[:30], fewer]))[:, CHOSEN]
    assert_right(PCA(2).fit(opened(files, columns=NAMES)), expected)


def test_files_of_all_genes_and_of_the_chosen_are_not_mixed():
    files = [h5ad(COUNTS), h5ad(COUNTS[:, CHOSEN], NAMES)]
    for order in (files, files[::-1]):
        with pytest.raises(StreamPCAError, match="over 4 columns"):
            PCA(2).fit(opened(order, columns=NAMES))


def test_a_model_of_a_panel_of_genes_takes_totals_over_that_panel():
    pca = PCA(2).fit(opened(cells(COUNTS[:, CHOSEN], NAMES)))
    expected = centred(lognorm(COUNTS[:, CHOSEN])) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(cells(COUNTS)), expected, atol=1e-10)


def test_update_takes_the_same_totals(tmp_path):
    (tmp_path / "in").mkdir()
    for day, counts in enumerate(np.split(COUNTS, 2), 1):
        table(counts).to_parquet(f"in/{day}.parquet")
        pca = streampca.update("state", opened("in", columns=NAMES), PCA(2))
        assert_right(pca, lognorm(COUNTS[: 40 * day])[:, CHOSEN])


@pytest.mark.parametrize("value", [-1, np.inf])
def test_what_is_no_count_is_refused_though_it_is_not_chosen(value):
    counts = COUNTS.copy()
    counts[7, 0] = value
    for data in (counts, sparse.csr_array(counts)):
        with pytest.raises(StreamPCAError, match=f"row 7: column 0 is {value}"):
            PCA(2).fit(opened(data, columns=CHOSEN))


def test_l2_and_functions_see_the_chosen_columns():
    chosen = COUNTS[:, CHOSEN]
    expected = chosen / np.linalg.norm(chosen, axis=1, keepdims=True)
    for preprocess in ("l2", lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)):
        data = streampca.open(COUNTS, columns=CHOSEN, preprocess=preprocess)
        assert_right(PCA(2).fit(data), expected)

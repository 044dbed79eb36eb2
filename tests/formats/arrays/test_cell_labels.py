"""`obs` and `var` choose and label cells and genes, in AnnData of any kind and in 10x files."""

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA
from streampca.errors import InputError
from tests.reference import assert_right, assert_same

anndata = pytest.importorskip("anndata")
h5py = pytest.importorskip("h5py")
from tests.cells import raw_cells, write_cell_ranger  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(anndata|zarr)")


def as_file(cells):
    cells.write_h5ad("x.h5ad")
    return "x.h5ad"


def as_store(cells):
    cells.write_zarr("x.zarr")
    return "x.zarr"


def as_two_files(cells):
    cells[:200].copy().write_h5ad("a.h5ad")
    cells[200:].copy().write_h5ad("b.h5ad")
    return ["a.h5ad", "b.h5ad"]


FORMS = {
    "file": as_file,
    "store": as_store,
    "files": as_two_files,
    "object": lambda cells: cells,
    "backed": lambda cells: anndata.read_h5ad(as_file(cells), backed="r"),
    "handle": lambda cells: h5py.File(as_file(cells)),
}


@pytest.mark.parametrize("form", FORMS)
def test_fields_choose_weigh_and_label_the_cells(form):
    cells = raw_cells()
    data, obs = FORMS[form](cells.copy()), cells.obs
    where = [("type", "in", ["B", "T", "é"]), ("age", ">", 30), ("pct_mito", "<", 20)]
    used = (obs.type.isin(["B", "T", "é"]) & (obs.age > 30) & (obs.pct_mito < 20)).to_numpy(bool)
    pca = PCA(3).fit(streampca.open(data, where=where, weights="n", columns="highly_variable"))
    chosen = cells[used, cells.var.highly_variable]
    assert_right(pca, np.repeat(chosen.X.toarray(), chosen.obs.n, axis=0), rtol=1e-6)
    assert list(pca.feature_names_in_) == list(chosen.var_names)

    pca.write_scores(streampca.open(data, where=where, keep=["type", "doublet"]), "s.parquet")
    table = pd.read_parquet("s.parquet")
    assert list(table.columns[:3]) == ["obs_names", "type", "doublet"]
    assert list(table.obs_names) == list(chosen.obs_names)
    assert list(table.type) == list(chosen.obs.type)


def test_a_model_remembers_its_genes_and_not_the_field():
    cells = raw_cells()
    pca = PCA(3).fit(streampca.open(cells, exclude="highly_variable", preprocess="lognorm"))
    counts = cells.X.toarray().astype(float)
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    assert_right(pca, logs[:, ~cells.var.highly_variable])
    bare = anndata.AnnData(cells.X[:, ::-1], var=cells.var[[]][::-1])
    np.testing.assert_allclose(pca.transform(bare), pca.transform(cells), atol=1e-5)


def test_only_the_fields_that_are_asked_for_are_read():
    as_file(raw_cells())
    with h5py.File("x.h5ad", "a") as file:
        del file["obs/type/codes"]
    PCA(2).fit(streampca.open("x.h5ad", where=[("pct_mito", "<", 20)]))
    with pytest.raises(InputError, match="x.h5ad, type"):
        PCA(2).fit(streampca.open("x.h5ad", where=[("type", "==", "B")]))
    with pytest.raises(InputError, match="pct_mito"):
        PCA(2).fit(streampca.open("x.h5ad", where=[("mito", "<", 20)]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_old_layouts_of_obs_are_read_as_anndata_reads_them(version):
    X = np.random.default_rng(0).normal(size=(40, 4))
    names, codes = np.array([f"c{n}" for n in range(40)], "S"), np.arange(40, dtype="i1") % 3 - 1
    categories = np.array(["B", "T"], h5py.string_dtype())
    with h5py.File("old.h5ad", "w") as file:
        file["X"] = X
        file["var"] = np.rec.fromarrays([np.array([*"wxyz"], "S")], names="index")
        if version == "0.6":
            file["obs"] = np.rec.fromarrays([names, codes], names="index,type")
            file["uns/type_categories"] = categories
        else:
            file["obs/_index"], file["obs/type"] = names.astype(h5py.string_dtype()), codes
            file["obs/__categories/type"] = categories
            file["obs/type"].attrs["categories"] = file["obs/__categories/type"].ref
            layout = {"encoding-type": "dataframe", "encoding-version": "0.1.0"}
            file["obs"].attrs.update(layout | {"_index": "_index", "column-order": ["type"]})
    pca = PCA(2).fit(streampca.open("old.h5ad", where=[("type", "==", "T")]))
    assert_right(pca, X[anndata.read_h5ad("old.h5ad").obs.type == "T"])


def test_a_cell_ranger_file_is_its_gene_expression(cli):
    counts = raw_cells(genes=12).X.toarray()
    names = ["TBCE", "TBCE", *(f"g{number}" for number in range(10))]
    types = ["Gene Expression"] * 9 + ["Antibody Capture"] * 3
    genomes = ["human"] * 5 + ["mouse"] * 4 + [""] * 3
    write_cell_ranger("x.h5", counts, names, types=types, genomes=genomes)
    cli("fit", "x.h5", "--preprocess", "lognorm", "-k", 3, "-o", "m.npz")
    expected = PCA(3).fit(streampca.open(counts[:, :9].astype(int), preprocess="lognorm"))
    assert_same(streampca.load("m.npz"), expected)
    cli("transform", "m.npz", "x.h5", "-o", "s.csv")
    assert pd.read_csv("s.csv").obs_names[7] == "ACGT7-1"
    for key, columns in [
        ("Antibody Capture", np.s_[9:]),
        ("mouse", np.s_[5:9]),
        ("matrix", np.s_[:]),
    ]:
        assert_right(PCA(2).fit(streampca.open("x.h5", key=key)), counts[:, columns])
    with pytest.raises(InputError, match='"Antibody Capture", "human"'):
        PCA(2).fit(streampca.open("x.h5", key="rat"))


def test_a_cell_ranger_2_file_has_a_matrix_for_each_genome():
    counts, names = raw_cells(genes=6).X.toarray(), [*"abcdef"]
    write_cell_ranger("one.h5", counts, names, genomes=["hg19"])
    write_cell_ranger("two.h5", counts, names, genomes=["hg19", "mm10"])
    assert_right(PCA(2).fit("one.h5"), counts)
    assert list(PCA(2).fit(streampca.open("two.h5", key="mm10")).feature_names_in_) == names
    with pytest.raises(InputError, match="hg19, mm10"):
        PCA(2).fit("two.h5")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layout", ["tocsr", "tocsc", "toarray"])
def test_the_logarithm_is_not_taken_twice(form, layout):
    cells = raw_cells()
    counts = getattr(cells.X, layout)()
    cells.uns["log1p"] = {}  # as scanpy leaves it, even when the counts are put back
    cells.X = None
    cells.X, cells.layers["counts"] = getattr(raw_cells().X.log1p(), layout)(), counts
    data = FORMS[form](cells)
    with pytest.raises(InputError, match="logarithm has been taken already"):
        PCA(3).fit(streampca.open(data, preprocess="lognorm"))
    pca = PCA(3).fit(streampca.open(data, key="counts", preprocess="log1p"))
    assert_right(pca, np.log1p(raw_cells().X.toarray().astype(np.float64)))


def test_counts_that_were_put_back_are_taken_for_counts():
    cells = raw_cells()
    cells.uns["log1p"] = {}
    pca = PCA(3).fit(streampca.open(as_file(cells), preprocess="log1p"))
    assert_right(pca, np.log1p(cells.X.toarray().astype(np.float64)))

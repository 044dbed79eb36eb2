"""Single-cell PCA from an .h5ad file: normalise, scale, 50 components, scores into obsm.

Needs anndata and the "hdf5" and "plot" extras. Writes single_cell.png.
"""

import tempfile

import anndata
import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import streampca

# Made-up counts: five cell types, each with marker genes of its own, at varying depth.
rng = np.random.default_rng(0)
rates = rng.lognormal(-3.5, 1, 1500) * np.where(rng.random((5, 1500)) < 0.05, 12, 1)
types = rng.integers(5, size=6000)
counts = sparse.csr_matrix(rng.poisson(rates[types] * rng.lognormal(0, 0.3, (6000, 1))), dtype="f4")
cells = anndata.AnnData(counts)
cells.var_names = [f"gene{number}" for number in range(1500)]

with tempfile.TemporaryDirectory() as folder:
    cells.write_h5ad(f"{folder}/atlas.h5ad")
    atlas = streampca.open(f"{folder}/atlas.h5ad", preprocess="lognorm")
    pca = streampca.PCA(50, standardize=True).fit(atlas)
    cells.obsm["X_pca"] = pca.transform(atlas).compute()
    cells.varm["PCs"] = pca.components_.T

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
left.scatter(*cells.obsm["X_pca"][:, :2].T, c=types, s=4, cmap="Dark2")
left.set(xlabel="pc1", ylabel="pc2", title="cells, by type")
streampca.plot.scree(pca, ax=middle).set_ylim(0, 0.15)
streampca.plot.loadings(pca, 1, top=12, ax=right)
figure.savefig("single_cell.png")
print(f"{cells.obsm['X_pca'].shape} scores by the {pca.solver_} solver; see single_cell.png")

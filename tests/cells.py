"""Small single-cell data, and the usual recipe worked out in plain NumPy."""

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

WHERE = "--where pct_mito<20"
FIT = f"{WHERE} --columns highly_variable --preprocess lognorm --standardize --clip 10"


def raw_cells(cells=500, genes=120, seed=0, dtype=np.float32):
    """Counts of five cell types, with rare genes that a cap of 10 cuts, and every kind of field."""
    rng = np.random.default_rng(seed)
    types = rng.integers(0, 5, cells)
    rates = np.exp(rng.normal(-2, 2, genes) + rng.normal(0, 1, (5, genes)))
    counts = rng.poisson(rates[types] * rng.lognormal(0, 0.3, (cells, 1)))
    gaps = rng.random(cells) < 0.2
    obs = {
        "pct_mito": rng.gamma(3, 4, cells).astype(np.float32),
        "type": pd.Categorical.from_codes(np.where(gaps, -1, types), [*"BTNMé", "unused"]),
        "stage": pd.Categorical.from_codes(types % 3, [30, 10, 20], ordered=True),
        "n": rng.integers(1, 4, cells),
        "age": pd.arrays.IntegerArray(rng.integers(20, 90, cells), gaps),
        "doublet": pd.arrays.BooleanArray(rng.random(cells) < 0.1, gaps),
        "note": [f"=note {number}" for number in range(cells)],
    }
    var = {"highly_variable": np.arange(genes) % 3 > 0, "mean": counts.mean(axis=0)}
    return anndata.AnnData(
        sparse.csr_matrix(counts.astype(dtype)),
        obs=pd.DataFrame(obs, index=[f"cell-{seed}-{number}" for number in range(cells)]),
        var=pd.DataFrame(var, index=[f"gene{number}" for number in range(genes)]),
    )


def recipe_matrix(cells):
    """Return the values whose PCA the recipe is, given cells that have passed the filter."""
    counts = cells.X.toarray().astype(np.float64)
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    logs = logs[:, cells.var.highly_variable]
    spread = logs.std(axis=0, ddof=1)
    scaled = (logs - logs.mean(axis=0)) / np.where(spread > 0, spread, 1)
    assert scaled.max() > 10
    return np.clip(scaled, -10, 10)


def write_cell_ranger(path, counts, names, *, types=None, genomes=None):
    """Write the documented layout of version 3, or without `types` that of version 2."""
    counts = sparse.csr_matrix(counts, dtype=np.int32)
    shared = {
        "barcodes": np.array([f"ACGT{number}-1" for number in range(counts.shape[0])], "S"),
        "data": counts.data,
        "indices": counts.indices.astype(np.int64),
        "indptr": counts.indptr.astype(np.int64),
        "shape": np.array(counts.shape[::-1], np.int32),
    }
    ids = np.array([f"ENSG{number}" for number in range(len(names))], "S")
    if types is None:
        groups = dict.fromkeys(genomes, shared | {"genes": ids, "gene_names": np.array(names, "S")})
    else:
        features = {"id": ids, "name": names, "feature_type": types, "genome": genomes}
        described = {f"features/{key}": np.array(each, "S") for key, each in features.items()}
        groups = {"matrix": shared | described}
    with h5py.File(path, "w") as file:
        for group, arrays in groups.items():
            for name, values in arrays.items():
                file.create_dataset(
                    f"{group}/{name}", data=values, compression="gzip", shuffle=True
                )

"""The single-cell recipe beside scanpy's, from one .h5ad file of raw counts to the same scores.

Each command is a process of its own, so imports count. Ours write their scores to a file, and
scanpy's are only saved for the comparison. Run this with an interpreter that has both libraries.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

GENES, VARIABLE_GENES, COMPONENTS, CELL_TYPES = 20_000, 2_000, 50, 60
COUNTS_PER_CELL = 1_150  # which makes the matrix about 4.5% full
CELLS_AT_ONCE = 5_000
TARGET_BYTES, TARGET_SPEED_UP = 1e9, 3
WHERE = ["--where", "pct_mito<20"]
RECIPE = f"--columns highly_variable --preprocess lognorm --standardize --clip 10 -k {COMPONENTS}"

SCANPY = f"""
import sys, warnings
import numpy as np, scanpy as sc
warnings.simplefilter("ignore")
cells = sc.read_h5ad(sys.argv[1])
cells = cells[cells.obs.pct_mito < 20].copy()
sc.pp.normalize_total(cells, target_sum=1e4)
sc.pp.log1p(cells)
cells = cells[:, cells.var.highly_variable].copy()
sc.pp.scale(cells, max_value=10)
sc.pp.pca(cells, n_comps={COMPONENTS}, svd_solver=None if sys.argv[3] == "default" else sys.argv[3])
np.save(sys.argv[2], cells.obsm["X_pca"])
"""


def generate(path, cells):
    """Write counts of cell types that differ in the highly variable genes."""
    import anndata
    import h5py
    import pandas as pd
    from scipy import sparse

    rng = np.random.default_rng(0)
    variable = rng.permutation(GENES) < VARIABLE_GENES
    logs = rng.normal(0, 1.7, GENES) + variable * rng.normal(0, 1, (CELL_TYPES, GENES))
    shares = np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)
    # Drawing from a table of genes, each as often as its share, is far quicker than `choice`.
    tables = np.array([rng.choice(GENES, 1 << 18, p=each) for each in shares], np.int32)
    types = rng.choice(CELL_TYPES, cells, p=rng.dirichlet(np.full(CELL_TYPES, 3.0)))
    obs = pd.DataFrame(
        {"pct_mito": rng.gamma(3, 3, cells), "type": pd.Categorical(types.astype(str))},
        index=[f"AAACCCAAG{number:07}-1" for number in range(cells)],
    )
    var = pd.DataFrame({"highly_variable": variable}, index=[f"g{n}" for n in range(GENES)])
    anndata.AnnData(obs=obs, var=var).write_h5ad(path)
    with h5py.File(path, "a") as file:
        for first in range(0, cells, CELLS_AT_ONCE):
            some = types[first : first + CELLS_AT_ONCE]
            totals = (COUNTS_PER_CELL * rng.lognormal(0, 0.3, len(some))).astype(int)
            genes = tables[np.repeat(some, totals), rng.integers(0, 1 << 18, totals.sum())]
            starts = np.append(0, np.cumsum(totals))
            block = sparse.csr_matrix(
                (np.ones(len(genes), np.float32), genes, starts), (len(some), GENES)
            )
            block = block.tocsc().tocsr()  # which sorts the genes of each cell
            block.sum_duplicates()
            if first:
                anndata.io.sparse_dataset(file["X"]).append(block)
            else:
                anndata.io.write_elem(file, "X", block)


def measured(*words):
    """Run Python with these arguments, and return its seconds and its peak resident bytes."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words[:3]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def compare(raw, folder, solvers):
    """Print our figures, and then those of scanpy with each of its solvers."""
    model, scores = folder / "cells.npz", folder / "pcs.h5ad"
    fit = measured("-m", "streampca", "fit", raw, *WHERE, *RECIPE.split(), "-o", model)
    transform = measured("-m", "streampca", "transform", model, raw, *WHERE, "-o", scores)
    seconds, peak = fit[0] + transform[0], max(fit[1], transform[1])
    print(
        f"streampca: fit {fit[0]:.1f} s + transform {transform[0]:.1f} s, "
        f"peak {peak / 1e6:,.0f} MB (target: under {TARGET_BYTES / 1e6:,.0f} MB)",
        flush=True,
    )
    for solver in solvers:
        theirs = measured("-c", SCANPY, raw, folder / f"{solver}.npy", solver)
        print(
            f"scanpy, {solver}: {theirs[0]:.1f} s, peak {theirs[1] / 1e6:,.0f} MB; we are "
            f"{theirs[0] / seconds:.1f}× as fast (target: {TARGET_SPEED_UP}×)",
            flush=True,
        )
    for solver in solvers:  # only now, since a child's peak starts from this process's size
        difference = largest_difference(scores, folder / f"{solver}.npy")
        print(f"scanpy, {solver}: scores differ by at most {difference:.0e} of the largest")


def largest_difference(ours, theirs):
    import h5py

    with h5py.File(ours) as file:
        scores, peers = file["obsm/X_pca"][...], np.load(theirs)
    signs = np.sign(np.einsum("ij,ij->j", scores, peers))
    return np.abs(scores - signs * peers).max() / np.abs(scores).max()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="the file of counts, which is made if it is absent")
    parser.add_argument("--cells", type=int, default=500_000)
    parser.add_argument("--solvers", nargs="*", default=["default", "covariance_eigh"])
    parser.add_argument("--generate", action="store_true", help="only make the file")
    arguments = parser.parse_args()
    if arguments.generate:
        generate(arguments.raw, arguments.cells)
        sys.exit()
    if not arguments.raw.exists():
        measured(__file__, arguments.raw, "--cells", arguments.cells, "--generate")
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments.raw, Path(scratch), arguments.solvers)

"""Whole commands: embeddings from Parquet to a shorter vector column, against Polars."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

WIDTH, FILE_ROWS, GROUP_ROWS = 768, 100_000, 20_000
TARGET_LEAD, TARGET_MEGABYTES = 1.5, 512

FIT = "fit corpus --columns embedding -k 256 --overwrite -o e.npz"
TRANSFORM = "transform e.npz corpus -k 128 --vector embedding --overwrite -o small.parquet"
PEER = """
import pickle, sys
import polars as pl
from sklearn.decomposition import PCA

fits, dtype = sys.argv[1] == "fit", sys.argv[2]
docs = pl.read_parquet("corpus/*.parquet", columns=["doc_id", "embedding"])
X = docs["embedding"].to_numpy()
if fits:
    pickle.dump(PCA(256, svd_solver="covariance_eigh").fit(X), open("peer.pickle", "wb"))
pca = pickle.load(open("peer.pickle", "rb"))
pca.components_ = pca.components_[:128]
small = pl.Series("embedding", pca.transform(X).astype(dtype, copy=False))
docs.select("doc_id").with_columns(small).write_parquet("peer.parquet")
"""


def write_corpus(folder, rows):
    """Write made-up embeddings with text ids, as pyarrow does by default."""
    rng = np.random.default_rng(0)
    spread = (1 / np.arange(1, WIDTH + 1) ** 0.5).astype(np.float32)
    folder.mkdir(parents=True)
    for first in range(0, rows, FILE_ROWS):
        count = min(FILE_ROWS, rows - first)
        values = rng.standard_normal((count, WIDTH), np.float32) * spread
        table = pa.table(
            {
                "doc_id": [f"doc-{row:09}" for row in range(first, first + count)],
                "embedding": pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH),
            }
        )
        pq.write_table(table, folder / f"part-{first}.parquet", row_group_size=GROUP_ROWS)


def measure(words, folder):
    """Return the seconds and the peak megabytes of a command."""
    started = time.perf_counter()
    process = subprocess.Popen(
        words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, words
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def ours(command, folder):
    return measure([sys.executable, "-m", "streampca", *command.split()], folder)


def show(job, found, peer):
    line = f"{job:28} {found[0]:6.2f} s, {found[1]:4.0f} MB (target {TARGET_MEGABYTES})"
    if peer:
        line += f"; peer {peer[0]:6.2f} s, {peer[1]:5.0f} MB"
        line += f"; {peer[0] / found[0]:.2f}× as fast (target {TARGET_LEAD})"
    print(line, flush=True)


def race(folder, python):
    def peer(*words):
        return python and measure([python, "-c", PEER, *words], folder)

    fit = ours(FIT, folder)
    half = ours(f"{TRANSFORM} --keep doc_id --dtype float16", folder)
    both = fit[0] + half[0], max(fit[1], half[1])
    show("fit and transform, float16", both, peer("fit", "float16"))
    show("transform, float16", half, peer("transform", "float16"))
    single = ours(f"{TRANSFORM} --keep doc_id", folder)
    show("transform, float32", single, peer("transform", "float32"))
    bare = ours(TRANSFORM, folder)
    print(f"Keeping the text ids costs {single[0] / bare[0] - 1:+.0%} (target at most 10%)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peers", metavar="PYTHON", help="run Polars too, in 8 GB of memory")
    parser.add_argument("--data", help="a folder in which the corpus is kept for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.data or scratch, f"vectors-{arguments.rows}")
        if not folder.exists():
            # A child's peak would include the memory that this process had taken.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_corpus, folder / "corpus", arguments.rows).result()
        race(folder, arguments.peers and str(Path(arguments.peers).absolute()))

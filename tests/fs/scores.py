"""A small table, a model of it, and the scores that every output must hold."""

from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from streampca import PCA
from tests.reference import centred, correlated

X = correlated(90, 4)
TABLE = pd.DataFrame(X, columns=list("abcd"))
MODEL = PCA(2).fit(TABLE)
SCORES = np.asarray(centred(X) @ MODEL.components_.T, float)


def save_partitions(path="events", days=3):
    TABLE.assign(day=np.arange(90) // (90 // days)).to_parquet(path, partition_cols=["day"])
    return path


def assert_scores(path, expected=SCORES):
    readers = {
        ".zarr": zarr.load,
        ".npy": np.load,
        ".parquet": pd.read_parquet,
        ".csv": pd.read_csv,
    }
    found = readers[Path(path).suffix](path)
    if isinstance(found, pd.DataFrame):
        found = found[["pc1", "pc2"]]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def snapshot():
    """Return the bytes of every file below the working directory, and where every link leads."""
    return {
        path: path.readlink() if path.is_symlink() else path.read_bytes()
        for path in Path().rglob("*")
        if path.is_symlink() or path.is_file()
    }


def batches_then(action):
    """Yield the table in two batches, and call `action` once the run is under way."""
    yield TABLE[:45]
    yield TABLE[45:]
    action()

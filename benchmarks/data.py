"""Making the data, and the reference answer."""

import gzip
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.stores import STORES, path_of

FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


_MOST_FOR_EIGH = 6000


def row_weights(workload):
    return 1.0 + np.arange(workload.rows) % 3 if workload.weighted else None


def generate(workload):
    """Variances that fall as a power law along random axes, over noise, with column offsets."""
    if workload.name == "fashion-mnist" and FASHION.exists():
        return np.frombuffer(gzip.decompress(FASHION.read_bytes()), "u1", offset=16).reshape(
            -1, 784
        )
    rng, shape = np.random.default_rng(0), (workload.rows, workload.width)
    if workload.density < 1:
        return _counts(workload, rng)
    rank = min(*shape, 128)
    axes = np.linalg.qr(rng.standard_normal((workload.width, rank)))[0].T
    axes *= (workload.width**0.5 * np.arange(1, rank + 1) ** -0.6)[:, None]
    offsets, X = rng.uniform(-5, 5, workload.width), np.empty(shape, workload.dtype)
    for rows in np.array_split(X, max(X.size >> 24, 1)):
        block = rng.standard_normal((len(rows), rank)) @ axes + offsets
        block += 0.3 * rng.standard_normal(rows.shape, np.float32)
        if workload.gaps:
            block[rng.random(rows.shape) < workload.gaps] = np.nan
        if workload.land:
            block[:, np.arange(workload.width) % 50 < 50 * workload.land] = np.nan
        rows[:] = block if X.dtype.kind == "f" else np.clip(10 * block + 128, 0, 255)
    return X


def _counts(workload, rng):
    """Log counts of cells of several types, each type with its own rates."""
    from scipy import sparse

    rates = rng.lognormal(0, 1, workload.width) * rng.lognormal(
        0, 0.7, (workload.cell_types, workload.width)
    )
    rates *= workload.density / rates.mean()
    shares = rng.lognormal(0, 1.5, workload.cell_types) if workload.uneven_types else None
    blocks = []
    for start in range(0, workload.rows, 5000):
        size = min(5000, workload.rows - start)
        if shares is None:
            chances = rates[rng.integers(workload.cell_types, size=size)]
        else:
            chances = rates[rng.choice(workload.cell_types, size, p=shares / shares.sum())]
        block = sparse.csr_matrix(rng.random(chances.shape) < chances, dtype=workload.dtype)
        block.data[:] = np.log1p(rng.geometric(0.5, block.nnz))
        blocks.append(block)
    return sparse.vstack(blocks, "csr")


def make(workload, folder):
    """Write the data and its reference variances, unless they are there."""
    path = path_of(workload, folder)
    answer = Path(f"{path}.variances.txt")
    if not answer.exists():
        workload = workload.as_stored()
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(path, ignore_errors=True)
        X = generate(workload)
        STORES[workload.store].write(workload, X, path)
        if min(X.shape) > _MOST_FOR_EIGH:
            np.savetxt(answer, arpack_variances(X, workload.k))
        else:
            np.savetxt(answer, _variances(X, row_weights(workload)))
    return np.loadtxt(answer)[: workload.k]


@contextmanager
def repeated(workload, folder, copies):
    """Give a temporary folder with so many copies of a workload's files, which are one input."""
    make(workload, folder)
    path = path_of(workload, folder)
    members = sorted(path.iterdir()) if path.suffix == ".parquet" else [path]
    with tempfile.TemporaryDirectory(dir=folder) as name:
        for number in range(copies):
            for member in members:
                copy = shutil.copytree if member.is_dir() else shutil.copy
                copy(member, Path(name, f"{number}-{member.name}"))
        yield Path(name)


def arpack_variances(X, count):
    """The leading variances by ARPACK in float64, for a covariance too large to solve whole."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    X, (rows, width) = X.astype(np.float64, copy=False), X.shape
    mean = np.asarray(X.mean(axis=0)).ravel()

    def covariance(vector):
        scores = X @ vector - mean @ vector
        return (X.T @ scores - mean * scores.sum()) / (rows - 1)

    operator = LinearOperator((width, width), covariance, dtype=float)
    return eigsh(operator, count, tol=1e-8)[0][::-1]


def _variances(X, weights):
    """By float64 products of centred rows: good to about 1e-15 of the largest."""
    if hasattr(X, "tocsr"):
        X = X.astype(np.float64)
        mean = np.asarray(X.mean(axis=0))
        scatter = (X.T @ X).toarray() - X.shape[0] * mean.T * mean
        return np.linalg.eigvalsh(scatter)[::-1] / (X.shape[0] - 1)
    Z = (
        X.astype(np.float64)
        if weights is None
        else X.repeat(weights.astype(int), axis=0).astype(float)
    )
    Z -= np.nansum(Z, axis=0) / np.maximum(np.isfinite(Z).sum(axis=0), 1)
    np.nan_to_num(Z, copy=False)
    return np.linalg.eigvalsh(Z.T @ Z if len(Z) > Z.shape[1] else Z @ Z.T)[::-1] / (len(Z) - 1)

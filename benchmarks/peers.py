"""The peers, as their documentation uses them. Each returns what is to be timed."""

import numpy as np

from benchmarks.data import row_weights
from benchmarks.ours import batches, ignore


def _load(workload, X):
    if workload.store == "zarr":
        import zarr

        return zarr.open_array(X, mode="r")[:]
    return np.load(X) if workload.store == "npy" else X


def _lazy(workload, X):
    import dask.array as da

    if workload.store == "csr":
        return da.from_array(X, chunks=(25_000, -1), asarray=False, name=False)
    if workload.store == "zarr":
        return da.from_zarr(X)
    mapped = np.load(X, mmap_mode="r")
    rows = (16 << 20) // mapped[0].nbytes
    sizes = da.core.normalize_chunks((rows, -1), mapped.shape)
    return da.map_blocks(
        lambda block_id=None: np.asarray(mapped[block_id[0] * rows :][:rows]),
        chunks=sizes, meta=np.empty((0, 0), mapped.dtype), name="npy",
    )  # fmt: skip


def sklearn(workload, X, scratch):
    from sklearn.decomposition import PCA

    pca = PCA(workload.k, svd_solver="covariance_eigh")
    if workload.operation == "fit":
        return lambda: pca.fit(_load(workload, X)).explained_variance_
    scores = pca.fit_transform(X)

    def outliers():
        found = pca.transform(X)
        residual = X - pca.inverse_transform(found)
        return (found**2 / pca.explained_variance_).sum(axis=1), (residual**2).sum(axis=1)

    jobs = {"transform": lambda: pca.transform(X), "inverse": lambda: pca.inverse_transform(scores)}
    return lambda: ignore(jobs.get(workload.operation, outliers)())


def arpack(workload, X, scratch):
    from sklearn.decomposition import PCA

    return lambda: PCA(workload.k, svd_solver="arpack").fit(_load(workload, X)).explained_variance_


def polars_sklearn(workload, X, scratch):
    import polars

    read = polars.read_csv if workload.store == "csv" else polars.read_parquet
    return lambda: _fit_in_ram(workload, read(X).to_numpy())


def impute_sklearn(workload, X, scratch):
    from sklearn.impute import SimpleImputer

    return lambda: _fit_in_ram(workload, SimpleImputer().fit_transform(np.load(X)))


def _fit_in_ram(workload, X):
    from sklearn.decomposition import PCA

    return PCA(workload.k, svd_solver="covariance_eigh").fit(X).explained_variance_


def numpy_cov(workload, X, scratch):
    weights = row_weights(workload).astype(int)
    return lambda: np.linalg.eigh(np.cov(np.load(X).T, fweights=weights))[0][::-1][: workload.k]


def scanpy(workload, X, scratch):
    # The solver behind scanpy.pp.pca(svd_solver="covariance_eigh"), without the time that
    # AnnData would take to name millions of rows.
    from scanpy.preprocessing._pca._dask import PCAEighDask

    return lambda: (
        PCAEighDask(workload.k).fit(_lazy(workload, X).rechunk({1: -1})).explained_variance_
    )


def onedal(workload, X, scratch):
    from sklearnex.preview.decomposition import IncrementalPCA

    def pieces():
        if workload.store == "memory":
            return batches(X)
        if workload.store == "zarr":
            import zarr

            stored = zarr.open_array(X, mode="r")
            rows = stored.chunks[0] * max((32 << 20) // (stored.chunks[0] * stored[0].nbytes), 1)
        else:
            stored, rows = np.load(X, mmap_mode="r"), 65536
        return (stored[start : start + rows] for start in range(0, workload.rows, rows))

    return lambda: _feed(IncrementalPCA(workload.k), pieces())


def incremental(workload, X, scratch):
    from sklearn.decomposition import IncrementalPCA

    return lambda: _feed(IncrementalPCA(workload.k), batches(X))


def _feed(pca, pieces):
    for piece in pieces:
        pca.partial_fit(piece)
    return pca.explained_variance_


def dask_ml(workload, X, scratch, **options):
    from dask_ml.decomposition import PCA

    return lambda: PCA(workload.k, **options).fit(_lazy(workload, X)).explained_variance_


def dask_ml_power(workload, X, scratch):
    return dask_ml(workload, X, scratch, svd_solver="randomized", iterated_power=4)


def dask(workload, X, scratch):
    mean = np.ones(workload.width, workload.dtype)
    axes = np.random.default_rng(0).random((workload.width, workload.k)).astype(workload.dtype)
    return lambda: ignore(((_lazy(workload, X) - mean) @ axes).to_zarr(scratch / "scores.zarr"))

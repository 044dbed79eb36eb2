"""The peers, as their documentation uses them. Each returns what is to be timed."""

import numpy as np

from benchmarks.data import row_weights
from benchmarks.ours import ignore, some_rows
from benchmarks.stores import STORES, slices

_FITS = ("fit", "partial_fit", "update")


def _load(workload, X):
    return STORES[workload.store].load(X)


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
        chunks=sizes,
        meta=np.empty((0, 0), mapped.dtype),
        name="npy",
    )


def sklearn(workload, X, scratch):
    """Everything in memory. For partial_fit and update, the quickest way is to fit again."""
    if workload.operation in _FITS:
        return lambda: _fit_in_ram(workload, _load(workload, X))
    return _mapping(workload, X, scratch, lambda: [_load(workload, X)])


def in_pieces(workload, X, scratch):
    """oneDAL, or scikit-learn's fitted model, on one piece after another."""
    if workload.operation in _FITS:
        return onedal(workload, X, scratch)
    return _mapping(workload, X, scratch, lambda: STORES[workload.store].pieces(X))


def _mapping(workload, X, scratch, pieces):
    import zarr
    from sklearn.decomposition import PCA

    pca = PCA(workload.k).fit(some_rows(workload))

    def outliers(rows):
        rows = rows.to_numpy() if hasattr(rows, "to_numpy") else rows
        found = pca.transform(rows)
        residual = np.asarray(rows - np.asarray(pca.inverse_transform(found)))
        t2, q = (found**2 / pca.explained_variance_).sum(axis=1), (residual**2).sum(axis=1)
        return np.column_stack([t2, q])

    function = {"transform": pca.transform, "inverse": pca.inverse_transform, "outliers": outliers}

    def job():
        results = [function[workload.operation](piece) for piece in pieces()]
        result = np.concatenate(results) if len(results) > 1 else results[0]
        if workload.operation == "transform" and STORES[workload.store].is_path:
            zarr.create_array(
                scratch / "s.zarr", data=result, chunks=result.shape, compressors=None
            )

    return job


def arpack(workload, X, scratch):
    from sklearn.decomposition import PCA

    return lambda: PCA(workload.k, svd_solver="arpack").fit(_load(workload, X)).explained_variance_


def randomized(workload, X, scratch):
    from sklearn.decomposition import PCA

    pca = PCA(workload.k, svd_solver="randomized", random_state=0)
    return lambda: pca.fit(_load(workload, X)).explained_variance_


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

    pieces = STORES[workload.store].pieces or (lambda X: slices(X, 256))
    return lambda: _feed(IncrementalPCA(workload.k), pieces(X))


def incremental(workload, X, scratch):
    from sklearn.decomposition import IncrementalPCA

    return lambda: _feed(IncrementalPCA(workload.k), slices(X, 256))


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

"""streampca through each interface. Each returns what is to be timed."""

import compileall
import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.data import row_weights
from benchmarks.stores import STORES, path_of, slices

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_clients = []


def threads(workload, X, scratch):
    import dask

    import streampca

    # Small inputs do without these, so the untimed run would not import them.
    for module in ("dask.system", "dask.task_spec", "dask.threaded", "scipy.sparse.linalg"):
        import_module(module)
    pca, weights = _estimator(workload), row_weights(workload)
    fits = {
        "fit": lambda: pca.fit(X, sample_weight=weights),
        "partial_fit": lambda: pca.partial_fit(X),
        "small_batches": lambda: [pca.partial_fit(batch) for batch in slices(X, 256)][-1],
        "update": lambda: streampca.update(scratch / "state", X, pca),
    }
    if workload.operation in fits:
        return lambda: fits[workload.operation]().explained_variance_
    pca.fit(some_rows(workload) if workload.are_scores else X)

    def outliers():
        found = pca.outlier_scores(X)
        return dask.compute(found.t2, found.q)

    jobs = {
        "transform": lambda: _computed(pca.transform(X)),
        "inverse": lambda: _computed(pca.inverse_transform(X)),
        "outliers": outliers,
    }
    if STORES[workload.store].is_path:
        jobs["transform"] = lambda: pca.write_scores(X, scratch / "scores.zarr")
    return lambda: ignore(jobs[workload.operation]())


def local(workload, X, scratch):
    """The same job on the disk's copy of a remote input, which lies beside `scratch`."""
    return threads(workload, str(path_of(workload, scratch.parent)), scratch)


def _estimator(workload):
    from streampca import PCA

    return PCA(workload.k, missing="mean" if workload.gaps else "error")


def _computed(result):
    return result.compute() if hasattr(result, "compute") else result


def cluster(workload, X, scratch):
    from distributed import Client

    if not _clients:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        _clients.append(Client(n_workers=CORES, threads_per_worker=1, **loopback))
    return threads(workload, X, scratch)


def cli(workload, X, scratch):
    """The whole command, imports included. The package has its bytecode, as pip leaves it."""
    compileall.compile_dir(Path(import_module("streampca").__file__).parent, quiet=2)
    model, operation = scratch / "model.npz", workload.operation
    options = ["-k", str(workload.k), "-o", model, *["--missing", "mean"] * bool(workload.gaps)]
    words = {
        "fit": ["fit", X, *options],
        "partial_fit": ["accumulate", X, "-o", model],
        "update": ["update", scratch / "state", X, *options],
    }.get(operation)
    if words is None:
        _estimator(workload).fit(some_rows(workload) if workload.are_scores else X).save(model)
        words = ["transform", model, X, "-o", scratch / "scores.zarr"]
        words += [] if operation == "transform" else [f"--{operation}"]
    command = [sys.executable, "-m", "streampca", *words, "--json"]
    return lambda: json.loads(subprocess.check_output(command)).get("explained_variance")


def some_rows(workload):
    """For a model whose scores are given."""
    return np.random.default_rng(0).random((1000, workload.width)).astype(workload.dtype)


def ignore(result):
    """For operations that have no variances to check."""

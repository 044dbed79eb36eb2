"""Lazy results refuse data that has changed, and clusters are used as the user asked."""

import io
import os
import sys

import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster, get_task_stream
from distributed.system import MEMORY_LIMIT

import streampca
from streampca import PCA, StreamPCAError
from streampca.engine import plan
from streampca.engine.resources import Resources
from streampca.upstream import memory_present
from tests.reference import assert_right, correlated, save_zarr

X = correlated(300, 4)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["x"] = values


WRITERS = {
    "x.npy": np.save,
    "x.zarr": lambda path, values: save_zarr(path, values, overwrite=True),
    "x.h5": write_hdf5,
    "x.parquet": lambda path, values: pd.DataFrame(values).add_prefix("c").to_parquet(path),
    "x.csv": lambda path, values: pd.DataFrame(values).add_prefix("c").to_csv(path, index=False),
}


@pytest.mark.parametrize("path", WRITERS)
def test_values_that_change_before_a_compute_are_refused(path):
    WRITERS[path](path, X)
    pca = PCA(2).fit(path)
    scores = pca.transform(path)
    np.testing.assert_allclose(scores.compute(), (X - X.mean(0)) @ pca.components_.T, atol=1e-12)
    WRITERS[path](path, X[::-1])
    with pytest.raises(StreamPCAError, match="changed"):
        scores.compute()


def test_scores_may_be_added_to_the_store_that_they_come_from():
    xr.Dataset({"x": (("time", "cell"), X)}, {"time": range(len(X))}).to_zarr(
        "x.zarr", zarr_format=2
    )
    pca = PCA(2).fit("x.zarr")
    scores = pca.transform("x.zarr")
    scores.to_dataset(name="scores").to_zarr("x.zarr", mode="a")
    store = zarr.open_group("x.zarr")
    np.testing.assert_allclose(store["scores"][:], (X - X.mean(0)) @ pca.components_.T, atol=1e-12)
    store["x"][0, 0] = 7
    with pytest.raises(StreamPCAError, match="changed"):
        scores.compute()


def test_values_that_change_during_a_compute_are_refused():
    np.save("x.npy", X)
    computing = []

    def meddle(block):
        if computing:
            np.save("x.npy", X[::-1])
        return block

    data = streampca.open("x.npy", preprocess=meddle)
    scores = PCA(2).fit(data).transform(data)
    computing.append(True)
    with pytest.raises(StreamPCAError, match="changed"):
        scores.compute()


def test_a_cluster_checks_at_each_compute(cluster):
    path = save_zarr("x.zarr", X)
    scores = PCA(2).fit(path).transform(path)
    with Client(cluster):
        scores.compute()
        save_zarr(path, X[::-1], overwrite=True)
        with pytest.raises(StreamPCAError, match="changed"):
            scores.compute()


def test_a_handle_that_cannot_travel_says_how_to_compute(cluster):
    pca = PCA(2).fit(X)
    with h5py.File(io.BytesIO(), "w") as file, Client(cluster):
        file["x"] = X
        scores = pca.transform(file["x"])
        with pytest.raises(StreamPCAError, match='scheduler="threads"'):
            scores.compute()
        np.testing.assert_allclose(
            scores.compute(scheduler="threads"), pca.transform(X), atol=1e-12
        )


@pytest.mark.parametrize("work", ["brief", "long", "the user's own"])
def test_only_brief_work_is_shared_out_beforehand(cluster, monkeypatch, work):
    """Other work leaves tasks waiting, for which an adaptive cluster grows."""
    if work == "long":
        monkeypatch.setattr(plan, "_BRIEF_SECONDS", 0.001)
    np.save("x.npy", np.random.default_rng(0).standard_normal((500_000, 20)))
    data = streampca.open("x.npy", preprocess=np.tanh if work == "the user's own" else None)
    on_threads = PCA(2).fit(data)
    with Client(cluster) as client, get_task_stream(client) as stream:
        on_workers = PCA(2).fit(data)
    workers = [task["worker"] for task in stream.data if task["key"][0].startswith("covariance")]
    assert len(set(workers)) == 2
    assert (len(workers) == 2) == (work == "brief")
    np.testing.assert_array_equal(on_workers.components_, on_threads.components_)


def test_annotated_workers_do_all_the_work(cluster):
    path = save_zarr("x.zarr", np.tile(X, (2000, 1)), (20_000, 4))
    with Client(cluster) as client:
        for worker in client.nthreads():
            with dask.annotate(workers=worker), get_task_stream() as stream:
                PCA(2).fit(path)
            assert {task["worker"] for task in stream.data} == {worker}


def test_annotated_retries_outlast_a_failure(cluster):
    np.save("x.npy", X)
    mark, client_process = os.path.abspath("failed"), os.getpid()

    def fail_once(block):
        if os.getpid() != client_process and not os.path.exists(mark):
            open(mark, "w").close()
            raise ConnectionError
        return block

    with Client(cluster), dask.annotate(retries=2):
        assert_right(PCA(2).fit(streampca.open("x.npy", preprocess=fail_once)), X)
    assert os.path.exists(mark)


def test_an_adaptive_cluster_grows_and_its_workers_memory_counts(cli):
    np.save("x.npy", X)
    np.save("wide.npy", np.zeros((3000, 3000), np.int8))
    options = {"n_workers": 0, "threads_per_worker": 1, "memory_limit": "400MB", **LOOPBACK}
    with LocalCluster(**options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        words = ["-o", "m.npz", "--solver", "covariance", "--scheduler", cluster.scheduler_address]
        assert "limit is 200 MB" in cli("fit", "wide.npy", *words, code=2).stderr
        cli("fit", "x.npy", *words)
    assert_right(streampca.load("m.npz"), X)


def test_the_default_limit_is_half_of_what_distributed_finds(monkeypatch):
    monkeypatch.delitem(sys.modules, "distributed")
    memory_present.cache_clear()
    assert Resources().memory == MEMORY_LIMIT // 2
    assert "distributed" not in sys.modules

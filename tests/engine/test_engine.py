import os
import subprocess
import sys
import threading
from dataclasses import asdict

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, get_task_stream
from threadpoolctl import threadpool_info, threadpool_limits

import streampca
from streampca import PCA, Moments, StreamPCAError
from streampca.engine import plan, waves
from streampca.engine.progress import Progress
from tests.reference import assert_right, correlated, save_zarr

X = correlated(100_000, 64, decay=0.95)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return str(save_zarr(tmp_path_factory.mktemp("engine") / "x.zarr", X, (1500, 64)))


def assert_same_bits(first, second):
    np.testing.assert_equal(asdict(first._accumulated.scatter), asdict(second._accumulated.scatter))


def test_moments_are_bit_identical_on_any_number_of_threads_or_workers(
    stored, cluster, monkeypatch
):
    one = Moments.of(stored, n_jobs=1)
    for n_jobs in (2, 5):
        assert_same_bits(Moments.of(stored, n_jobs=n_jobs), one)
    with Client(cluster):
        assert_same_bits(Moments.of(stored), one)
    monkeypatch.setattr(plan, "_BRIEF_SECONDS", 0)  # each task then travels alone
    with Client(cluster), get_task_stream() as stream:
        assert_same_bits(Moments.of(stored), one)
    folds = [task for task in stream.data if "covariance" in str(task["key"])]
    assert len(folds) > 2


@pytest.mark.parametrize("size", [1, 3])
def test_waves_do_not_change_the_result(stored, monkeypatch, size):
    whole = Moments.of(stored)
    monkeypatch.setattr(waves, "WAVE_TASKS", size)
    assert_same_bits(Moments.of(stored), whole)


def test_a_cluster_fits_and_writes(stored, cluster):
    with Client(cluster):
        pca = PCA(4, progress=True).fit(da.from_zarr(stored).persist())
        pca.write_scores(stored, "scores.zarr")
        lazy = pca.transform(stored).compute()
    assert_right(pca, X)
    np.testing.assert_allclose(zarr.open_array("scores.zarr")[:], pca.transform(X), atol=1e-12)
    np.testing.assert_allclose(lazy, pca.transform(X), atol=1e-12)


def test_a_long_lived_cluster_reads_rewritten_data_and_reports_bad_cells(cluster):
    with Client(cluster):
        PCA(2).fit(save_zarr("x.zarr", X[:500]))
        assert_right(PCA(2).fit(save_zarr("x.zarr", X[500:900], overwrite=True)), X[500:900])
        zarr.open_array("x.zarr")[333, 7] = np.nan
        with pytest.raises(StreamPCAError, match="x.zarr, row 333: column 7"):
            PCA(2, progress=True).fit("x.zarr")


def test_a_function_that_cannot_be_sent_to_the_workers(stored, cluster):
    lock = threading.Lock()
    with Client(cluster), pytest.raises(StreamPCAError, match="_thread.lock.* must be picklable"):
        PCA(2).fit(streampca.open(stored, preprocess=lambda block: lock and block))


def test_blas_threads_and_environment_are_left_as_found(stored, cli):
    PCA(2).fit(X[:9])
    with threadpool_limits(2):
        before = threadpool_info(), dict(os.environ)
        PCA(2).fit(stored)
        cli("fit", stored, "-k", 2, "-o", "model.npz", "--workers", 2)
        assert (threadpool_info(), dict(os.environ)) == before


def test_tasks_get_one_blas_thread_whichever_thread_set_or_ends_the_limit(stored):
    def counts():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    seen = set()

    def look(block):
        seen.update(counts() if len(block) > 2 else ())
        return block

    with threadpool_limits(2):
        for _ in range(4):
            PCA(2, n_jobs=3).fit(streampca.open(stored, preprocess=look))
            assert (seen, counts()) == ({1}, {2})


def test_what_cannot_fit_is_refused_with_both_numbers():
    zarr.create_array("x.zarr", shape=(10**9, 100), chunks=(10**6, 100), dtype="f8")
    with pytest.raises(StreamPCAError, match=r"needs 1\.\d+ GB .* limit is 256 MB.*smaller chunks"):
        PCA(2, memory_limit="256MB").fit("x.zarr")


def test_input_that_changes_during_a_pass_is_an_error():
    np.save("x.npy", X[:900])

    def meddle(block):
        if len(block) > 2:
            np.lib.format.open_memmap("x.npy", "r+")[0] += 1
            os.utime("x.npy")
        return block

    with pytest.raises(StreamPCAError, match="changed while"):
        PCA(2).fit(streampca.open("x.npy", preprocess=meddle))


def test_the_bar_shows_rate_and_time_left_and_only_when_wanted(stored, capsys):
    PCA(2).fit(stored)
    assert not capsys.readouterr().err
    PCA(2, progress=True).fit(stored)
    last = capsys.readouterr().err.split("\r")[-1]
    assert all(sign in last for sign in ("100%", "B/s", "<00:00"))


def test_without_a_terminal_progress_goes_to_the_log(caplog, monkeypatch):
    monkeypatch.setattr("streampca.engine.progress._LOG_SECONDS", 0)
    with caplog.at_level("INFO", "streampca"):
        Progress("covariance", total=4_000_000, done=0, wanted=None).advance(1_000_000)
    assert "covariance: 1 MB of 4 MB at" in caplog.text


PEAK = """
import sys, dask.threaded, zarr, numpy, streampca
def status(name):
    return next(int(l.split()[1]) for l in open("/proc/self/status") if l.startswith(name)) * 1024
pca = streampca.PCA(8, memory_limit="64MB", n_jobs=8)
before = status("VmRSS")
pca.fit(sys.argv[1]).write_scores(sys.argv[1], "scores.zarr")
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("path", ["x.npy", "x.zarr"])
def test_peak_memory_stays_under_the_limit(path):
    big = np.tile(X, (5, 1))
    np.save(path, big) if path == "x.npy" else save_zarr(path, big, (8192, 64))
    done = subprocess.run([sys.executable, "-c", PEAK, path], capture_output=True, check=True)
    assert int(done.stdout) < 64e6

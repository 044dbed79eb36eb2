"""Checkpoints, dying workers and failing disks."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, assert_same, correlated, save_zarr, with_singular_values
from tests.servers import COMMAND, dask_processes, free_port, wait_until

X = correlated(160_000, 48, decay=0.9)


class Counted:
    """A preprocess that counts the rows it is given, and can fail after some."""

    def __init__(self, fail_after=np.inf):
        self.rows, self.fail_after, self.factor = 0, fail_after, 1

    def __call__(self, block):
        if self.rows > self.fail_after:
            raise KeyboardInterrupt
        self.rows += len(block) * (len(block) > 2)
        return block * self.factor


def counted(path, fail_after=np.inf):
    counter = Counted(fail_after)
    return streampca.open(path, preprocess=counter), counter


def interrupt(job, path, rows):
    with pytest.raises(KeyboardInterrupt):
        job(counted(path, rows)[0])


CASES = {
    "one pass": (lambda: X, {"n_components": 5}),
    "second pass": (lambda: with_singular_values(np.logspace(0, -8, 48), 160_000), {}),
    "iterative": (
        lambda: correlated(3000, 500, decay=0.97),
        {"n_components": 5, "solver": "iterative"},
    ),
    "gram": (lambda: correlated(90, 4000), {"n_components": 5, "solver": "gram"}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_fit_resumes_with_the_same_bits(case, monkeypatch):
    monkeypatch.setattr("streampca.engine.keeping.KEPT_SHARE_OF_SPARE", 0)  # so every pass reads
    make, options = CASES[case]
    path = save_zarr(
        "x.zarr", make(), {"gram": (16, 4000), "iterative": (2000, 500)}.get(case, (2000, 48))
    )
    data, whole = counted(path)
    expected = PCA(**options).fit(data)
    Path("ckpt").mkdir()
    Path("ckpt/mine.npz").write_text("not streampca's")
    interrupt(PCA(**options, checkpoint="ckpt", n_jobs=1).fit, path, 0.6 * whole.rows)
    data, rest = counted(path)
    assert_same(PCA(**options, checkpoint="ckpt", n_jobs=3).fit(data), expected, rtol=0)
    assert 0 < rest.rows < 0.8 * whole.rows
    assert os.listdir("ckpt") == ["mine.npz"]


@pytest.mark.parametrize("change", ["data", "options", "function", "torn"])
def test_stale_or_torn_work_is_never_used(change):
    path, pca, data = (
        save_zarr("x.zarr", X, (2000, 48)),
        PCA(3, checkpoint="ckpt", n_jobs=1),
        X.copy(),
    )
    interrupt(pca.fit, path, 100_000)
    (file,) = Path("ckpt").iterdir()
    if change == "data":
        zarr.open_array(path)[0] = data[0] = 99
    elif change == "function":
        data *= 10
    elif change == "options":
        pca.set_params(missing="drop")
    else:
        os.truncate(file, file.stat().st_size // 2)
    given, counter = counted(path)
    counter.factor = 10 if change == "function" else 1
    assert_right(pca.fit(given), data)
    assert counter.rows == len(X)


def test_input_whose_changes_cannot_be_seen_is_refused_a_checkpoint():
    with pytest.raises(StreamPCAError, match="checkpoint cannot be used"):
        PCA(2, checkpoint="ckpt").fit(da.from_array(X[:9]))


@pytest.mark.parametrize("lose_pieces", [False, True])
def test_a_transform_resumes_and_the_old_output_survives(lose_pieces):
    path = save_zarr("x.zarr", X, (2000, 48))
    pca = PCA(3, checkpoint="ckpt", n_jobs=1).fit(counted(path)[0])
    pca.write_scores(X[:5], "s.zarr")
    interrupt(lambda data: pca.write_scores(data, "s.zarr", overwrite=True), path, 120_000)
    assert zarr.open_array("s.zarr").shape == (5, 3)
    if lose_pieces:
        next(Path().glob(".s.zarr.partial/*/pieces/*/0")).unlink()
    data, counter = counted(path)
    pca.write_scores(data, "s.zarr", overwrite=True)
    assert (counter.rows == len(X)) == lose_pieces
    np.testing.assert_allclose(zarr.open_array("s.zarr")[:], pca.transform(X), atol=1e-12)
    assert sorted(os.listdir()) == ["ckpt", "s.zarr", "x.zarr"]


def test_a_worker_dies_in_mid_task_and_no_row_counts_twice():
    path, mark = save_zarr("x.zarr", X, (2000, 48)), Path("died").absolute()

    def die_once(block):
        if len(block) > 2 and (block[-1] == last_row).all() and not mark.exists():
            mark.touch()
            os._exit(1)
        return block

    last_row = X[-1].copy()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        pca = PCA(4, progress=True).fit(streampca.open(path, preprocess=die_once))
    assert mark.exists()
    assert pca.n_samples_seen_ == len(X)
    assert_same(pca, PCA(4).fit(path), rtol=0)


@pytest.mark.parametrize("output", ["s.zarr", "s.npy", "s.parquet", "s.csv"])
def test_a_full_disk_loses_nothing(output):
    PCA(8).fit(X[:99]).save("m.npz")
    streampca.load("m.npz").write_scores(X[:9], output)
    np.save("x.npy", X[:20_000])
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    done = subprocess.run(
        [*COMMAND, "transform", "m.npz", "x.npy", "-o", output, "--overwrite"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert (done.returncode, "free space" in done.stderr) == (2, True), done.stderr
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc as a folder that nobody may write")
def test_an_unwritable_folder_is_found_before_any_work(cli):
    np.save("x.npy", np.array([[1, np.inf], [2, 3]]))
    for flags in (["-o", "/proc/m.npz"], ["-o", "m.npz", "--checkpoint", "/proc/ckpt"]):
        assert "cannot be written" in cli("fit", "x.npy", *flags, code=2).stderr


def test_a_worker_dies_while_our_cluster_is_starting():
    words = ["fit", save_zarr("x.zarr", X[:500]), "-k", "2", "-o", "m.npz", "--workers", "2"]
    process = subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True)

    def workers():
        return [
            c for c in psutil.Process(process.pid).children() if "spawn_main" in str(c.cmdline())
        ]

    wait_until(workers)[0].kill()
    notes = process.communicate(timeout=300)[1]
    assert process.returncode == 0, notes
    assert_right(streampca.load("m.npz"), X[:500])


def test_a_scheduler_that_is_not_there(cli, monkeypatch):
    monkeypatch.setattr("streampca.engine.schedulers.connect._CONNECT_SECONDS", 0.2)
    np.save("x.npy", X[:9])
    address = f"tcp://127.0.0.1:{free_port()}"
    assert address in cli("fit", "x.npy", "-o", "m.npz", "--scheduler", address, code=2).stderr


def test_workers_that_lack_the_package_or_the_path():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    np.save("x.npy", X[:9])
    with LocalCluster(n_workers=1, **loopback) as cluster, Client(cluster) as client:
        if sys.platform == "linux":  # the same path, but another file in each process
            with open("x.npy", "rb") as file:
                os.dup2(file.fileno(), 777)
            with pytest.raises(StreamPCAError, match="cannot see /proc/self/fd/777"):
                PCA().fit("/proc/self/fd/777")
            os.close(777)
        client.run(lambda: sys.modules.update(streampca=None))
        with pytest.raises(StreamPCAError, match="has no streampca"):
            PCA().fit("x.npy")


# The command, but it waits two seconds for a scheduler to come back, and not ten.
IMPATIENT = """
from streampca.cli.commands import main
from streampca.engine.schedulers import connect
connect._RECONNECT["distributed.comm.timeouts.connect"] = "2s"
main()
"""


def test_a_lost_scheduler_is_an_error_and_the_rerun_resumes(cli):
    zarr.open_array(save_zarr("x.zarr", X, (2000, 48))).resize((8 * len(X), 48))
    for chunk in range(80, 8 * 80):  # long to read, and quick to write
        os.mkdir(f"x.zarr/c/{chunk}")
        os.link(f"x.zarr/c/{chunk % 80}/0", f"x.zarr/c/{chunk}/0")
    words = ["fit", "x.zarr", "-k", "3", "-o", "m.npz", "--checkpoint", "ckpt"]
    with dask_processes(workers=1) as (scheduler, address):
        client = subprocess.Popen(
            [sys.executable, "-c", IMPATIENT, *words, "--scheduler", address],
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_until(lambda: any(Path("ckpt").glob("streampca-*")))
        scheduler.kill()
        notes = client.communicate(timeout=120)[1]
    assert (client.returncode, "scheduler was lost" in notes) == (2, True), notes
    assert "Traceback" not in notes
    assert "resuming" in cli(*words).stderr
    assert_same(streampca.load("m.npz"), PCA(3).fit("x.zarr"), rtol=0)


def test_a_cluster_that_we_start_listens_on_loopback_only():
    from streampca.engine.schedulers.connect import connected

    us = psutil.Process()
    before = {child.pid for child in us.children()}
    with connected(2, None, None):
        workers = [
            c for c in us.children() if c.pid not in before and "spawn_main" in str(c.cmdline())
        ]
        sockets = [s for process in (us, *workers) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert [worker.is_running() for worker in workers] == [False, False]

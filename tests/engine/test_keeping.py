"""Blocks that are kept between passes: in memory, on scratch disk, and on workers."""

import gc
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client
from scipy import sparse

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.memory.block_store import BlockStore
from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.formats.opening import open_source
from streampca.solvers.steps import accumulating
from tests.reference import assert_right, correlated
from tests.servers import wait_until

X = correlated(60_000, 64)


@dataclass
class Tally:
    """A preprocess function that notes in a file how many rows were decoded."""

    path: Path

    def __call__(self, block):
        if len(block) > 2:  # not the trial on two made-up rows
            with self.path.open("a") as file:
                file.write(f"{len(block)}\n")
        return block

    @property
    def rows(self):
        return sum(map(int, self.path.read_text().split()))


def three_passes(data, *, kept_megabytes, slow_to_decode=False):
    """Returns how many times over the rows were decoded."""
    tally = Tally(Path("tally").absolute())
    source = open_source(Input.of(streampca.open(data, preprocess=tally)))
    run = Run(replace(source, slow_to_decode=slow_to_decode), Resources(memory_limit="1GB"))
    step = replace(accumulating(source, "error"), most_part_bytes=1 << 20)
    reserved = run.keeping_plan(step=step).bytes_per_process / 0.9 - kept_megabytes * 1e6
    with run, run.keeping_blocks(step=step, reserved_bytes=int(reserved)):
        first, *later = (run.reduce(step) for _ in range(3))
    np.testing.assert_allclose(first.products / (len(X) - 1), np.cov(X.T), atol=1e-13)
    for scatter in later:
        np.testing.assert_array_equal(scatter.products, first.products)
    return tally.rows / len(X)


@pytest.fixture
def stored():
    np.save("x.npy", X)
    return "x.npy"


def test_blocks_that_fit_are_decoded_once(stored):
    assert three_passes(stored, kept_megabytes=50) == 1


def test_only_the_blocks_that_do_not_fit_are_read_again(stored):
    assert 1.5 < three_passes(stored, kept_megabytes=18) < 2.5


def test_a_dear_source_keeps_the_rest_on_scratch_disk(stored):
    assert three_passes(stored, kept_megabytes=10, slow_to_decode=True) == 1


def test_without_scratch_disk_it_is_read_again(stored, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "not there")
    assert three_passes(stored, kept_megabytes=0, slow_to_decode=True) == 3


def test_a_dask_array_is_computed_once():
    computed = []

    def noted(chunk):
        computed.append(len(chunk))
        return chunk

    lazy = da.from_array(X, (10_000, -1)).map_blocks(noted, meta=X[:0])
    assert three_passes(lazy, kept_megabytes=50) == 1
    assert sum(computed) == len(X)


def test_workers_keep_their_own_blocks_and_then_let_them_go(stored, cluster):
    def count_stores():
        return sum(type(each) is BlockStore for each in gc.get_objects())

    with Client(cluster) as client:
        client.run(gc.collect)
        client.run(gc.disable)  # a full collection may be hours away
        try:
            assert three_passes(stored, kept_megabytes=50) == 1
            wait_until(lambda: not any(client.run(count_stores).values()))
        finally:
            client.run(gc.enable)


def fail_in_the_last_part():
    np.save("bad.npy", np.vstack([X, np.full(64, np.inf)]))
    with pytest.raises(StreamPCAError, match="infinite"):
        three_passes("bad.npy", kept_megabytes=10, slow_to_decode=True)


def test_workers_let_go_of_the_blocks_of_a_job_that_failed(cluster):
    def stores_in_use():
        stores = (each for each in gc.get_objects() if type(each) is BlockStore)
        return sum(bool(store._parts) or not store.scratch_error for store in stores)

    with Client(cluster) as client:
        client.run(gc.collect)
        client.run(gc.disable)
        try:
            fail_in_the_last_part()
            wait_until(lambda: not any(client.run(stores_in_use).values()))
        finally:
            client.run(gc.enable)


def test_a_job_that_failed_on_threads_is_freed_with_its_error():
    def count_runs():
        return sum(type(each) is Run for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count_runs()
        fail_in_the_last_part()
        assert count_runs() == before
    finally:
        gc.enable()


def test_a_file_that_changes_between_kept_passes_is_noticed(stored):
    source = open_source(Input.of(stored))
    run, step = Run(source, Resources()), accumulating(source, "error")
    with pytest.raises(StreamPCAError, match="changed"), run, run.keeping_blocks(step=step):
        run.reduce(step)
        np.save(stored, X + 1)


WIDE = correlated(120, 6000)


@pytest.mark.parametrize("solver", ["auto", "gram", "iterative"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_batches_too_wide_for_a_covariance_use_the_wide_solvers(solver, form):
    batches = (form(batch) for batch in np.split(WIDE, 8))
    pca = PCA(3, solver=solver, memory_limit="200MB").fit(batches)
    assert pca.solver_ != "covariance"
    assert_right(pca, WIDE, rtol=1e-6, atol=1e-5)


WIDE_BATCHES = """
import resource, signal, sys, time, numpy, streampca
def batches():
    for number in range(40):
        yield numpy.random.default_rng(number).random((100, 6000))
    print("kept", flush=True)
    time.sleep(60)
if sys.argv[1:]:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
try:
    streampca.PCA(3, memory_limit="200MB").fit(batches())
except streampca.StreamPCAError as error:
    print(error)
"""


def fitting_wide_batches(*arguments):
    os.mkdir("scratch")
    words = [sys.executable, "-c", WIDE_BATCHES, *arguments]
    env = os.environ | {"TMPDIR": os.path.abspath("scratch")}
    return subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_files_are_private_and_gone_after_a_kill():
    with fitting_wide_batches() as process:
        try:
            assert process.stdout.readline() == "kept\n"
            opened = Path(f"/proc/{process.pid}/fd").iterdir()
            (scratch,) = [file for file in opened if "/scratch/" in os.readlink(file)]
            assert scratch.stat().st_size > 100e6
            assert scratch.stat().st_mode & 0o077 == 0
            assert psutil.Process(process.pid).memory_info().rss < 400e6
        finally:
            process.kill()
    assert os.listdir("scratch") == []


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_batches_that_fill_the_scratch_disk_are_a_clear_error():
    with fitting_wide_batches("small disk") as process:
        assert "Set TMPDIR to a folder with room" in process.stdout.read()
    assert os.listdir("scratch") == []


FULL_DISK = """
import resource, signal, numpy
from streampca.data.memory.block_store import BlockStore
from streampca.data.source import Block
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
store = BlockStore(memory_bytes=0, use_scratch=True)
for key in range(20):
    list(store.record(key, [Block(values=numpy.full((10, 10), key), place=str)], copy=True))
print([int(next(store.replay(key)).values.mean()) for key in range(20) if key in store])
store.close()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_disk_that_fills_up_still_gives_back_what_it_took():
    printed = subprocess.check_output([sys.executable, "-c", FULL_DISK], text=True)
    assert printed == f"{list(range(12))}\n"

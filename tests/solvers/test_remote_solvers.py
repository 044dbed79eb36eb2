"""Solvers that make many passes download each byte once, and give the bits of a local fit."""

from contextlib import nullcontext

import anndata
import numpy as np
import pytest
import s3fs
from distributed import Client
from scipy import sparse

import streampca
from streampca import PCA
from streampca.solvers import covariance
from tests.reference import assert_same, correlated, save_zarr, with_singular_values
from tests.relay import relayed

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")


def write_sparse(path):
    rows = sparse.random_array((20_000, 500), density=0.03, dtype=np.float32, rng=0, format="csr")
    rows.data *= (1 + rows.indices) ** -0.7
    anndata.AnnData(sparse.csr_matrix(rows)).write_zarr(path)


GRADED = with_singular_values(np.logspace(0, -9, 20), rows=20_000)
WIDE_WITH_GAPS = correlated(60, 8000)
WIDE_WITH_GAPS[::7, 5] = np.nan
WRITERS = {
    "tall": lambda path: save_zarr(path, correlated(4000, 300, dtype=np.float32), (500, 300)),
    "wide": lambda path: save_zarr(path, correlated(150, 8000, dtype=np.float32), (150, 1000)),
    "long": lambda path: save_zarr(path, correlated(100_000, 60), (700, 60)),
    "sparse": write_sparse,
    "graded": lambda path: save_zarr(path, GRADED, (2500, 20)),
    "gaps": lambda path: save_zarr(path, WIDE_WITH_GAPS, (20, 4000)),
}


@pytest.fixture(scope="module")
def uploaded(tmp_path_factory, options):
    """Give the folder of the local copies, the options that reach the store, and its requests."""
    folder = tmp_path_factory.mktemp("stores")
    with relayed(options["endpoint_url"]) as relay:
        for name, write in WRITERS.items():
            write(str(folder / f"{name}.zarr"))
            store = s3fs.S3FileSystem(**options)
            store.put(str(folder / f"{name}.zarr"), f"s3://bucket/{name}.zarr", recursive=True)
        yield folder, options | {"endpoint_url": relay.url}, relay.requests


@pytest.mark.parametrize("where", ["memory", "scratch", "workers"])
@pytest.mark.parametrize(
    ("name", "solver"),
    [("tall", "iterative"), ("wide", "iterative"), ("sparse", "iterative"), ("wide", "gram")],
)
def test_each_byte_is_downloaded_once(uploaded, name, solver, where, request, monkeypatch):
    folder, options, requests = uploaded
    expected = PCA(3, solver=solver).fit(str(folder / f"{name}.zarr"))
    if where == "scratch":
        monkeypatch.setattr("streampca.engine.keeping.KEPT_SHARE_OF_SPARE", 0)
    remote = streampca.open(f"s3://bucket/{name}.zarr", storage_options=options)
    with Client(request.getfixturevalue("cluster")) if where == "workers" else nullcontext():
        requests.clear()
        found = PCA(3, solver=solver).fit(remote)
    assert_same(found, expected, rtol=0)
    assert found.n_passes_ > 1
    assert times_downloaded(folder / f"{name}.zarr", requests) < 1.3


@pytest.mark.parametrize("where", ["memory", "scratch", "foretold", "workers"])
def test_a_pass_for_very_weak_components_downloads_nothing(uploaded, where, request, monkeypatch):
    folder, options, requests = uploaded
    expected = PCA().fit(str(folder / "graded.zarr"))
    if where == "scratch":
        monkeypatch.setattr("streampca.engine.keeping.KEPT_SHARE_OF_SPARE", 0)
    if where == "foretold":
        monkeypatch.setattr(covariance, "_ALWAYS_KEPT_BYTES", 0)
    remote = streampca.open("s3://bucket/graded.zarr", storage_options=options)
    with Client(request.getfixturevalue("cluster")) if where == "workers" else nullcontext():
        requests.clear()
        found = PCA().fit(remote)
    assert_same(found, expected, rtol=0)
    assert found.n_passes_ == 2
    assert times_downloaded(folder / "graded.zarr", requests) < 1.1


def test_a_large_fit_of_one_pass_keeps_no_downloads(uploaded, monkeypatch):
    monkeypatch.setattr(covariance, "_ALWAYS_KEPT_BYTES", 0)
    verdicts, judge = [], covariance._needs_rotating
    monkeypatch.setattr(
        covariance, "_needs_rotating", lambda *given: verdicts.append(judge(*given))
    )
    found = PCA(2).fit(streampca.open("s3://bucket/graded.zarr", storage_options=uploaded[1]))
    assert (found.n_passes_, verdicts) == (1, [False])


@pytest.mark.parametrize("limit", ["1GB", "40MB"])
def test_the_gram_solver_downloads_once_for_its_rows_and_its_slabs(uploaded, limit):
    folder, options, requests = uploaded
    settings = {"solver": "gram", "missing": "drop", "memory_limit": limit}
    expected = PCA(3, **settings).fit(str(folder / "gaps.zarr"))
    requests.clear()
    remote = streampca.open("s3://bucket/gaps.zarr", storage_options=options)
    found = PCA(3, **settings).fit(remote)
    assert_same(found, expected, rtol=0)
    assert found.n_passes_ == 4
    assert times_downloaded(folder / "gaps.zarr", requests) < 1.1


@pytest.mark.parametrize("how", ["threads", "workers", "checkpoint"])
def test_a_fit_with_clip_has_the_same_bits_wherever_the_files_lie(uploaded, how, request):
    folder, options, _ = uploaded
    settings = {"standardize": True, "clip": 2, "memory_limit": "24MB"}
    expected = PCA(3, **settings).fit(str(folder / "long.zarr"))
    remote = streampca.open("s3://bucket/long.zarr", storage_options=options)
    checkpoint = "checkpoint" if how == "checkpoint" else None
    with Client(request.getfixturevalue("cluster")) if how == "workers" else nullcontext():
        found = PCA(3, checkpoint=checkpoint, **settings).fit(remote)
    assert_same(found, expected, rtol=0)
    assert_same(found, PCA(3, **settings).fit(remote), rtol=0)


def times_downloaded(store, requests):
    downloaded = sum(each.reply_bytes for each in requests if "?" not in each.path)
    return downloaded / sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

"""Solvers that make many passes download each byte once, and give the bits of a local fit."""

from contextlib import nullcontext
from pathlib import Path

import anndata
import numpy as np
import pytest
import s3fs
from distributed import Client
from scipy import sparse

import streampca
from streampca import PCA
from tests.reference import assert_same, correlated, save_zarr
from tests.relay import relayed
from tests.servers import s3_server

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|Consolidated)")


def write_sparse(path):
    rows = sparse.random_array((20_000, 500), density=0.03, dtype=np.float32, rng=0, format="csr")
    rows.data *= (1 + rows.indices) ** -0.7
    anndata.AnnData(sparse.csr_matrix(rows)).write_zarr(path)


WRITERS = {
    "tall": lambda path: save_zarr(path, correlated(4000, 300, dtype=np.float32), (500, 300)),
    "wide": lambda path: save_zarr(path, correlated(150, 8000, dtype=np.float32), (150, 1000)),
    "sparse": write_sparse,
}


@pytest.fixture(scope="module")
def uploaded(tmp_path_factory):
    """Give the folder of the local copies, the options that reach the store, and its requests."""
    folder = tmp_path_factory.mktemp("stores")
    with (
        s3_server(tmp_path_factory.mktemp("minio")) as (_, options),
        relayed(options["endpoint_url"]) as relay,
    ):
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
    files = [path for path in Path(folder, f"{name}.zarr").rglob("*") if path.is_file()]
    downloaded = sum(each.reply_bytes for each in requests if "?" not in each.path)
    assert found.n_passes_ > 1
    assert downloaded < 1.3 * sum(path.stat().st_size for path in files)

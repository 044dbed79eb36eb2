"""gs://, az:// and https://, each against a server on loopback."""

import importlib.util
import shutil
import ssl
import sys
import uuid
from pathlib import Path

import fsspec  # noqa: F401 (its registry is patched)
import numpy as np
import pytest
import zarr

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.locations import Location
from tests.fs.scores import MODEL, TABLE, X, assert_scores, save_partitions
from tests.reference import assert_right
from tests.servers import azure_server, google_server, ranged_web_server

CLOUDS = {
    "gs": ("gcsfs", "gcp-storage-emulator", google_server),
    "az": ("adlfs", "azurite-blob", azure_server),
}
INPUTS = ["events", "events/day=*/*.parquet", "x.npy", "x.csv", "x.zarr"]


def save_inputs():
    save_partitions("site/events")
    np.save("site/x.npy", X)
    TABLE.to_csv("site/x.csv", index=False)
    zarr.create_array("site/x.zarr", data=X, chunks=(30, 4))


@pytest.fixture(scope="module", params=CLOUDS)
def server(request, tmp_path_factory):
    package, program, start = CLOUDS[request.param]
    if not (importlib.util.find_spec(package) and shutil.which(program)):
        pytest.skip(f"needs {package}, and {program} on PATH")
    with start(tmp_path_factory.mktemp(request.param)) as options:
        yield request.param, options


@pytest.fixture
def cloud(server):
    """Returns a new folder in the store, and its storage options."""
    protocol, options = server
    return Location.of(f"{protocol}://bucket/{uuid.uuid4().hex}", options), options


def test_inputs_in_a_cloud(cloud):
    top, options = cloud
    save_inputs()
    for name, _, _ in Location.of("site").walk():
        (top / name).write_bytes(Path("site", name).read_bytes())
    for name in INPUTS:
        assert_right(PCA(2).fit(streampca.open(f"{top}/{name}", storage_options=options)), X)
    with pytest.raises(StreamPCAError, match="no such file"):
        PCA(2).fit(streampca.open(f"{top}/absent.npy", storage_options=options))


def test_outputs_in_a_cloud(cloud):
    top, options = cloud
    events = save_partitions()
    for name in ("s.parquet", "s.zarr", "s.npy"):
        for overwrite in (False, True):
            MODEL.write_scores(
                events, f"{top}/{name}", overwrite=overwrite, storage_options=options
            )
    with pytest.raises(StreamPCAError, match="exists already"):
        MODEL.write_scores(events, f"{top}/s.npy", storage_options=options)
    assert sorted(top.names()) == ["s.npy", "s.parquet", "s.zarr"]
    for name, _, _ in top.walk():
        Location.of(name).write_bytes((top / name).read_bytes())
    for name in top.names():
        assert_scores(name)
    MODEL.save(f"{top}/m.npz", storage_options=options)
    assert_right(streampca.load(f"{top}/m.npz", storage_options=options), X)


def test_a_file_in_a_cloud_appears_whole_or_not_at_all(cloud):
    file, data = cloud[0] / "large", np.arange(1_200_000.0).tobytes()
    with pytest.raises(KeyError), file.create() as out:
        out.write(data)
        raise KeyError
    assert not file.exists()
    with file.create() as out:
        out.write(data)
    with pytest.raises(FileExistsError), file.create(may_replace=lambda: False) as out:
        out.write(b"other")
    assert file.read_bytes() == data


def test_https_with_a_certificate_that_is_trusted_and_one_that_is_not():
    authority = pytest.importorskip("trustme").CA()
    served, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(served)
    authority.configure_trust(trusting)
    save_inputs()
    with ranged_web_server("site", served) as site:
        for name in ("x.npy", "x.csv", "x.zarr"):
            data = streampca.open(f"{site}/{name}", storage_options={"ssl": trusting})
            assert_right(PCA(2).fit(data), X)
        with pytest.raises(StreamPCAError, match="SSL_CERT_FILE"):
            PCA(2).fit(f"{site}/x.npy")
        with pytest.raises(StreamPCAError, match="cannot be written to"):
            MODEL.write_scores(TABLE, f"{site}/s.npy")


@pytest.mark.parametrize(
    ("protocol", "package", "extra"), [("gcs", "gcsfs", "gcs"), ("abfs", "adlfs", "azure")]
)
def test_a_missing_client_is_named_with_its_extra(monkeypatch, protocol, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    # fsspec remembers a client that an earlier test has imported.
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, protocol, raising=False)
    with pytest.raises(StreamPCAError, match=f'needs the "{extra}" extra'):
        Location.of(f"{protocol}://bucket/x.npy")

import compileall
import os
from unittest import mock

import pytest
from click.testing import CliRunner
from hypothesis import settings
from threadpoolctl import threadpool_limits

import streampca
from streampca.cli.commands import main
from tests.servers import s3_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# No cloud client may ask the machine's metadata server, or Google about a bucket.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GCSFS_NO_TELEMETRY"] = os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
# In the commands that tests start, idle BLAS threads sleep at once, and leave the core to others.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"


def pytest_sessionstart():
    """Compile the package once, or under PYTHONDONTWRITEBYTECODE every command would."""
    compileall.compile_dir(streampca.__path__[0], quiet=2)


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """BLAS threads wait for each other by spinning, which on busy cores takes far longer."""
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)

    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """Runs a command, checks its exit code, and returns the result."""

    def run(*words, code=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes that all tests share. A test that harms a worker starts its own."""
    from distributed import LocalCluster

    with mock.patch.dict(os.environ):  # its workers' settings would reach later commands
        started = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
    with started:
        yield started


@pytest.fixture(scope="session")
def _minio(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as (_, options):
        yield options


@pytest.fixture(scope="module")
def options(_minio):
    """The storage options of a real S3 server on loopback. Each module finds "bucket" empty."""
    import s3fs

    store = s3fs.S3FileSystem(**_minio)
    store.invalidate_cache()
    if files := store.find("bucket"):
        store.rm(files)
    return _minio

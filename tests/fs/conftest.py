import shutil
import uuid

import pytest
import s3fs

from tests.servers import s3_server


@pytest.fixture(scope="package")
def options(tmp_path_factory):
    """The storage options of a real S3 server on loopback."""
    if not shutil.which("minio"):
        pytest.skip("the S3 tests need minio on PATH")
    with s3_server(tmp_path_factory.mktemp("s3")) as (_, found):
        yield found


@pytest.fixture
def store(options):
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def url():
    return f"s3://bucket/{uuid.uuid4().hex}"

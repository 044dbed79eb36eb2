import uuid

import pytest
import s3fs


@pytest.fixture
def store(options):
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def url():
    return f"s3://bucket/{uuid.uuid4().hex}"

"""Tasks reuse freed memory on a Dask worker, and leave every process as they found it."""

import platform
from unittest import mock

import pytest
from distributed import Client

from streampca.engine import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc's setting")

BUFFER_BYTES, BUFFERS = 4 << 20, 20
PAGES_IN_BUFFER = BUFFER_BYTES // 4096


def fresh_pages():
    """Count the pages that this thread first touches while it fills and frees some buffers."""
    import resource

    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(BUFFERS):
        bytearray(BUFFER_BYTES)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def before_during_and_after():
    before = fresh_pages()
    with allocator.reusing_freed_memory():
        during = fresh_pages()
    return before, during, fresh_pages()


def test_a_worker_reuses_memory_only_during_a_task(cluster):
    with Client(cluster) as client:
        before, during, after = client.submit(before_during_and_after, pure=False).result()
    if before < BUFFERS * PAGES_IN_BUFFER / 2:
        pytest.skip("this system maps huge pages, or had a hole of that size")
    assert during < 3 * PAGES_IN_BUFFER
    assert after >= BUFFERS * PAGES_IN_BUFFER / 2


def test_the_variable_that_dask_leaves_in_the_client_changes_nothing():
    with mock.patch.dict("os.environ", MALLOC_TRIM_THRESHOLD_="12345"):
        assert allocator._trim_threshold_at_start.__wrapped__() != 12345

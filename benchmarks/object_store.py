"""MinIO on loopback, perhaps behind a relay that is as slow to answer as a cloud store."""

import os
import socket
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.stores import DIRECT_ENDPOINT
from tests import relay
from tests.servers import as_environment, free_port, running, s3_server, wait_until


@contextmanager
def object_store(*, slow_link):
    """Starts and stops the servers. Processes started meanwhile find them by the AWS variables."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = stack.enter_context(s3_server(folder))[1]
        direct = options["endpoint_url"]
        if slow_link:
            port = free_port()
            words = [sys.executable, relay.__file__, str(port), direct.rpartition(":")[2]]
            stack.enter_context(running(words, folder))
            wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close())
            options = options | {"endpoint_url": f"http://127.0.0.1:{port}"}
        # With a region and these keys, no client looks for either anywhere else.
        settings = {
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            DIRECT_ENDPOINT: direct,
        }
        os.environ.update(as_environment(options) | settings)
        yield

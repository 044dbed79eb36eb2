"""Real servers on loopback."""

import asyncio
import base64
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

KEY, SECRET = "made-up-key", "made-up-secret"
COMMAND = [sys.executable, "-m", "streampca"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.01)
    raise TimeoutError(condition)


@contextmanager
def running(words, folder, env=None):
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not on PATH")
    Path(folder).mkdir(exist_ok=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(words, cwd=folder, env=os.environ | (env or {}), **quiet)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3_server(folder):
    """Yields the process and the storage options of a MinIO with the bucket "bucket"."""
    import s3fs

    port = free_port()
    env = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    words = ["minio", "server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs"]
    with running(words, folder, env) as process:
        wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close())
        options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}
        wait_until(lambda: not s3fs.S3FileSystem(**options).mkdir("bucket"))
        yield process, options


@contextmanager
def web_server(folder, *, dated=True):
    """Yields the address of Python's own file server, which sends no ETag and knows no ranges."""

    class Handler(SimpleHTTPRequestHandler):
        def send_header(self, keyword, value):
            if dated or keyword != "Last-Modified":
                super().send_header(keyword, value)

        def log_message(self, *_):
            pass

    handler = partial(Handler, directory=os.path.abspath(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def as_environment(options):
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": options["endpoint_url"],
    }


@contextmanager
def dask_processes(env=None, workers=2):
    """Yields the scheduler's process and address. Each process has its own working directory."""
    from distributed import Client

    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address = f"tcp://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        words = [
            *dask,
            "scheduler",
            "--port",
            str(port),
            "--scheduler-file",
            "file.json",
            *loopback,
        ]
        scheduler = stack.enter_context(running(words, "scheduler", env))
        for number in range(workers):
            words = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", *loopback]
            stack.enter_context(running(words, f"worker{number}", env))
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield scheduler, address


@contextmanager
def ranged_web_server(folder, tls=None):
    """Yields the address of aiohttp's file server, which has ETags, ranges and indexes."""
    from aiohttp import web

    application, loop, port = web.Application(), asyncio.new_event_loop(), free_port()
    application.router.add_static("/", os.path.abspath(folder), show_index=True)
    runner = web.AppRunner(application, shutdown_timeout=0.01)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start())
    serving = threading.Thread(target=loop.run_forever, daemon=True)
    serving.start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{port}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        serving.join()
        loop.close()


@contextmanager
def azure_server(folder):
    """Yields the storage options of an Azurite with the container "bucket"."""
    import adlfs

    port, key = free_port(), base64.b64encode(SECRET.encode()).decode()
    words = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    words += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry"]
    with running(words, folder, {"AZURITE_ACCOUNTS": f"madeup:{key}"}):
        wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close())
        endpoint = f"http://127.0.0.1:{port}/madeup"
        options = {
            "connection_string": "DefaultEndpointsProtocol=http;AccountName=madeup;"
            f"AccountKey={key};BlobEndpoint={endpoint};"
        }
        adlfs.AzureBlobFileSystem(**options).mkdir("bucket")
        yield options


@contextmanager
def google_server(folder):
    """Yields the storage options of a gcp-storage-emulator with the bucket "bucket"."""
    # conftest.py has switched off the parts of gcsfs that ask other servers.
    assert "gcsfs" not in sys.modules or "Extended" not in repr(sys.modules["gcsfs"].GCSFileSystem)
    port = free_port()
    words = ["gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", str(port)]
    with running([*words, "--in-memory", "--default-bucket", "bucket"], folder):
        wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close())
        yield {"token": "anon", "project": "made-up", "endpoint_url": f"http://127.0.0.1:{port}"}

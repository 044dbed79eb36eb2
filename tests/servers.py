"""Real servers on loopback."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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

"""Starting or reaching a cluster for the length of one command."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from streampca.engine.cpu_count import cores_present
from streampca.errors import ClusterError, InputError

# A scheduler that is there answers at once, so a wrong address can be reported soon.
_CONNECT_SECONDS = 5
# By default a client waits half a minute for a scheduler that has gone.
_RECONNECT = {"distributed.comm.timeouts.connect": "10s"}
# One worker that dies while starting is bad luck, and three in a row are not.
_STARTS = 3


@contextmanager
def connected(workers: int | None, address: str | None, file: str | None) -> Iterator[None]:
    """Make a client the active one. With no argument given, nothing is started."""
    chosen = [value for value in (workers, address, file) if value is not None]
    if len(chosen) > 1:
        raise InputError("Give only one of --workers, --scheduler and --scheduler-file.")
    if not chosen:
        yield
        return
    import dask
    from distributed import Client

    with dask.config.set(_RECONNECT), _quiet_dask(), ExitStack() as stack:
        if workers:
            target = {"address": stack.enter_context(_local_cluster(workers))}
        elif address:
            target = {"address": address}
        else:
            target = {"scheduler_file": _once_written(str(file))}
        try:
            client = Client(**target, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ClusterError(
                f"No Dask scheduler answers at {address or file}. Check the address, and that "
                "the scheduler is running."
            ) from error
        stack.callback(_close, client)
        yield


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Silence Dask's tracebacks for a while, since what goes wrong reaches the user as an error."""
    with ExitStack() as stack:
        for name in ("distributed", "distributed.client", "tornado.application"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _close(client: Any) -> None:
    with suppress(Exception):  # the scheduler may be gone
        client.close(timeout=2)


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    """Run worker processes on this machine, and leave nothing of them behind."""
    before = dict(os.environ)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="streampca-") as scratch,
            _started(workers, scratch) as cluster,
        ):
            yield cluster
    finally:  # a nanny leaves its workers' settings in this process's environment
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _started(workers: int, scratch: str) -> Any:
    """Start a cluster. Dask replaces a worker that dies, but not while it is starting."""
    from distributed import LocalCluster

    for _ in range(_STARTS):
        try:
            # The scheduler's web server listens on every interface unless it is told otherwise.
            return LocalCluster(
                n_workers=workers,
                threads_per_worker=max(cores_present() // workers, 1),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                local_directory=scratch,
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            failure = error
    raise ClusterError(
        f"The workers did not start ({failure}). Ask for fewer, or use threads (--jobs)."
    ) from failure


def _once_written(file: str) -> str:
    """Wait a little for a scheduler file. A client would wait for ever."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while not os.path.exists(file):
        if time.monotonic() > deadline:
            raise ClusterError(f"{file}: no such scheduler file. Check that the scheduler started.")
        time.sleep(0.1)
    return file

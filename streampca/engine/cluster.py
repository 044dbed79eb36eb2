"""Starting or reaching a cluster for the length of one command."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from streampca.engine.progress import log
from streampca.errors import ClusterError, InputError

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 600
_STARTS = 3


@contextmanager
def connected(workers: int | None, address: str | None, file: str | None) -> Iterator[None]:
    """Make a client the active one. With no argument given, nothing is started."""
    chosen = [value for value in (workers, address, file) if value is not None]
    if len(chosen) > 1:
        raise InputError("Give only one of --workers, --scheduler and --scheduler-file.")
    with ExitStack() as stack:
        if chosen:
            import dask
            from distributed import Client

            # By default a client waits half a minute for a scheduler that has gone.
            stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": "10s"}))
            # What goes wrong reaches the user as one message, not as Dask's tracebacks too.
            for name in ("distributed", "distributed.client", "tornado.application"):
                logger = logging.getLogger(name)
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
            if workers:
                target = {"address": stack.enter_context(_local_cluster(workers))}
            else:
                target = (
                    {"address": address} if address else {"scheduler_file": _written(str(file))}
                )
            try:
                client = Client(**target, timeout=_CONNECT_SECONDS)
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise ClusterError(
                    f"No Dask scheduler answers at {address or file}. Check the address, and that "
                    "the scheduler is running."
                ) from error
            stack.callback(_close, client)
            _await_worker(client)
        yield


def _close(client: Any) -> None:
    with suppress(Exception):  # the scheduler may be gone
        client.close(timeout=2)


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    before = dict(os.environ)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="streampca-") as scratch,
            _started(workers, scratch) as cluster,
        ):
            yield cluster
    finally:  # a nanny leaves its workers' settings in this process's environment
        os.environ.clear()
        os.environ.update(before)


def _started(workers: int, scratch: str) -> Any:
    """Dask replaces a worker that dies, unless it dies while the cluster is starting."""
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    for _ in range(_STARTS):
        try:
            # The scheduler's web server listens on every interface unless it is told otherwise.
            return LocalCluster(
                n_workers=workers,
                threads_per_worker=max(CPU_COUNT // workers, 1),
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


def _written(file: str) -> str:
    """A client would wait for ever for a scheduler file that never comes."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while not os.path.exists(file):
        if time.monotonic() > deadline:
            raise ClusterError(f"{file}: no such scheduler file. Check that the scheduler started.")
        time.sleep(0.1)
    return file


def _await_worker(client: Any) -> None:
    if not client.nthreads():
        log.warning("The scheduler has no workers yet. Waiting for one.")
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise ClusterError(
                f"No worker joined within {_WORKER_SECONDS} s. Start one."
            ) from error

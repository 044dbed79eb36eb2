"""Running a wave on the workers of a distributed.Client."""

import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from streampca.data.memory.block_store import BlockStore
from streampca.data.provenance import Provenance
from streampca.engine.progress import log
from streampca.engine.resources import DEFAULT_SHARE, Resources
from streampca.engine.schedulers.graph import Key, WaveGraph
from streampca.engine.schedulers.threads import OnFinished
from streampca.engine.stretches import Work
from streampca.errors import ClusterError, StreamPCAError
from streampca.upstream import is_unreachable_scheduler

# Dask gives up on a task that was on several dying workers, even if it was not the cause.
_ATTEMPTS = 4
# For a cluster that cannot ask for workers. One that can is waited for as long as its queue takes.
_WORKER_SECONDS = 600
# A folder that is not shared shows in the first file, and there may be millions.
_PATHS_CHECKED = 2
# The annotations that the scheduler acts on.
_ANNOTATIONS = ("workers", "allow_other_workers", "resources", "retries", "priority")


def _discard(result: object) -> None:
    """Do nothing: that this task has finished tells the client that its leaf has."""


class Cluster:
    """The Scheduler for the workers of a distributed.Client."""

    local = False

    def __init__(self, client: Any, resources: Resources) -> None:
        import dask

        self._client = client
        self._resources = resources
        # A graph of plain tasks carries no annotations, so they are passed with each request.
        self._annotations = {
            name: value
            for name, value in dask.get_annotations().items()
            if name in _ANNOTATIONS and not callable(value)
        }

    @property
    def slots(self) -> int:
        """The threads of the workers that there are now."""
        return max(sum(worker["nthreads"] for worker in self._workers().values()), 1)

    @property
    def memory(self) -> int:
        """The limit that was given, else a share of the smallest worker's memory."""
        if self._resources.memory_limit:
            return self._resources.memory
        workers = (self._workers() or self._first_workers).values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return int(DEFAULT_SHARE * min(limits)) if limits else self._resources.memory

    def check_sees(self, provenance: Provenance) -> None:
        """Refuse workers that lack this release of streampca, or the input's path."""
        from streampca import __version__

        paths = [place.path for place in provenance.locations[:_PATHS_CHECKED] if place.local]

        # Defined here so that it is sent by value: a worker may lack this package.
        def look() -> tuple[str | None, list[str]]:
            import importlib.util
            import os

            found = importlib.util.find_spec("streampca")
            version = getattr(__import__("streampca"), "__version__", None) if found else None
            return version, [path for path in paths if not os.path.exists(path)]

        with self._in_touch():
            answers = self._client.run(look, workers=list(self._first_workers), on_error="ignore")
        for worker, (version, unseen) in answers.items():
            if version != __version__:
                has = f"streampca {version}" if version else "no streampca"
                raise ClusterError(
                    f"The worker {worker} has {has}. Install streampca {__version__} in the "
                    "environment of every worker, and of the scheduler."
                )
            if unseen:
                raise ClusterError(
                    f"The worker {worker} cannot see {unseen[0]}. Use a path that is the same "
                    "on every machine, or object storage."
                )

    @property
    def threads_in_a_process(self) -> int:
        """The threads of the largest worker."""
        return max((worker["nthreads"] for worker in self._first_workers.values()), default=1)

    @property
    def processes(self) -> int:
        """The workers that there are now."""
        return max(len(self._workers()), 1)

    @contextmanager
    def stores(self, memory_bytes: int, use_scratch: bool) -> Iterator[list[Any]]:
        """Provide a store on each worker, as a future, so that it cannot outlive the client."""
        from distributed import fire_and_forget

        with self._in_touch():
            futures = [
                self._client.submit(
                    BlockStore,
                    memory_bytes,
                    use_scratch,
                    pure=False,
                    workers=[address],
                    allow_other_workers=True,
                )
                for address in sorted(self._workers())
            ]
        try:
            yield futures
        except BaseException:
            # A worker holds on to a task's error, and so to the store among its arguments.
            with suppress(Exception):
                fire_and_forget(self._client.map(BlockStore.close, futures, pure=False))
            raise
        finally:
            for future in futures:
                future.release()

    def run(
        self, work: Work, inputs: Mapping[Any, Any], on_finished: OnFinished | None, joined: bool
    ) -> list[Any]:
        """Run a wave, and again if workers die under it."""
        from distributed import KilledWorker

        wave = WaveGraph(work, inputs, joined=joined)
        ticks = {
            wave.after(key, _discard): work.tasks_of(stretch)
            for stretch, key in wave.stretches.items()
            if on_finished
        }
        for _ in range(_ATTEMPTS):
            try:
                with self._in_touch():
                    return self._attempt(wave, ticks, on_finished)
            except KilledWorker as error:
                killed = error
        raise ClusterError(
            "Workers keep dying on the same task. If they run out of memory, lower memory_limit "
            "(--memory-limit) or give them more."
        ) from killed

    def _all_workers(self) -> dict[str, Any]:
        """Return what the scheduler knows of each worker, by address."""
        with self._in_touch():
            return dict(self._client.scheduler_info(n_workers=-1).get("workers", {}))

    def _workers(self) -> dict[str, Any]:
        """Return the workers that may run our tasks."""
        workers = self._all_workers()
        wanted = self._annotations.get("workers")
        if wanted is None or self._annotations.get("allow_other_workers"):
            return workers
        names = {wanted} if isinstance(wanted, str | int) else set(wanted)
        return {
            address: worker
            for address, worker in workers.items()
            if names & {address, address.partition("://")[2], worker["name"], worker["host"]}
        }

    @cached_property
    def _first_workers(self) -> dict[str, Any]:
        """The workers at the start. With none, a task is sent, for which a cluster may grow."""
        if workers := self._workers():
            return workers
        from distributed import wait

        log.warning("The scheduler has no workers for this job yet. Waiting for one.")
        with self._in_touch():
            request = self._client.submit(int, pure=False, **self._annotations)
            try:
                wait(request, timeout=None if self._client.cluster else _WORKER_SECONDS)
                # The scheduler also knows workers by names that we cannot match, such as aliases.
                return self._workers() or self._all_workers()
            except TimeoutError as error:
                raise ClusterError(
                    f"No worker joined within {_WORKER_SECONDS} s. Start one."
                ) from error
            finally:
                request.release()

    def _attempt(
        self, wave: WaveGraph, ticks: Mapping[Key, Any], on_finished: OnFinished | None
    ) -> list[Any]:
        from distributed import as_completed

        keys = wave.results
        futures = self._submit(wave, [*keys, *ticks])
        try:
            for tick in as_completed(futures[len(keys) :]):
                if tick.status != "finished":
                    break
                if on_finished:
                    for task in ticks[tick.key]:
                        on_finished(task)
                tick.release()  # or a dying worker would have its leaf computed again
            return list(self._client.gather(futures[: len(keys)]))
        except BaseException:
            with suppress(Exception):
                self._client.cancel(futures)
            raise
        finally:
            for future in futures:
                future.release()

    def _submit(self, wave: WaveGraph, keys: list[Key]) -> list[Any]:
        """Send a wave's graph, and return the futures of these keys."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # one matrix, sent once
            try:
                return list(self._client.get(wave.graph, keys, sync=False, **self._annotations))
            except TypeError as error:
                raise ClusterError(
                    f"The work cannot be sent to the cluster ({error.__cause__ or error}). A "
                    "preprocess function must be picklable: open files and locks inside it."
                ) from error

    @contextmanager
    def _in_touch(self) -> Iterator[None]:
        """Report a scheduler that has gone, which shows as one of several errors."""
        from distributed.comm import CommClosedError

        try:
            yield
        except StreamPCAError:
            raise
        except Exception as error:
            unreachable = is_unreachable_scheduler(error)
            cut_off = isinstance(error, CancelledError | CommClosedError) or unreachable
            if not cut_off and self._client.status == "running":
                raise
            raise ClusterError(
                "The connection to the Dask scheduler was lost. Run the same command again; with "
                "checkpoint (--checkpoint) it continues where it stopped."
            ) from error

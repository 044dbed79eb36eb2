"""Running a wave: on the active distributed.Client if there is one, else on Dask's threads."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from streampca.data.source import (
    Source,
)
from streampca.engine.graph import Key, Wave
from streampca.engine.resources import DEFAULT_SHARE, Resources
from streampca.errors import ClusterError, StreamPCAError
from streampca.fs.locations import Location
from streampca.upstream import is_unreachable_scheduler

OnLeaf = Callable[[int], None] | None
_ATTEMPTS = 4


def choose_scheduler(source: Source, resources: Resources) -> "Threads | Cluster":
    """Data in this process stays here: sending it would cost more than multiplying it."""
    distributed = sys.modules.get("distributed")
    if distributed and source.capabilities.travels:
        with suppress(ValueError):
            client = distributed.default_client()
            # A task that waited for other tasks could wait for its own thread.
            if not _inside_task(distributed):
                return Cluster(client, resources)
    return Threads(resources, source.provenance.remote)


def _inside_task(distributed: Any) -> bool:
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


class Threads:
    local = True

    def __init__(self, resources: Resources, remote: bool) -> None:
        self._resources, self._remote = resources, remote
        self.memory = resources.memory

    @property
    def slots(self) -> int:
        return self._resources.threads(self._remote)

    def check_sees(self, locations: Sequence[Location]) -> None:
        """This process has opened them already."""

    def run(
        self, wave: Wave, inputs: Mapping[Any, Any], keys: list[Key], at_once: int, on_leaf: OnLeaf
    ) -> Sequence[Any]:
        from dask.threaded import get

        ticks = [
            wave.after(leaf, partial(_tell, on_leaf, index))
            for index, leaf in enumerate(wave.leaves if on_leaf else ())
        ]
        # Leaving the block waits for running tasks, so none outlives an error.
        with ThreadPoolExecutor(min(self.slots, at_once), "streampca") as pool:
            return list(get({**inputs, **wave.graph}, [*keys, *ticks], pool=pool))[: len(keys)]


def _tell(on_leaf: OnLeaf, index: int, result: object) -> None:
    if on_leaf:
        on_leaf(index)


class Cluster:
    local = False

    def __init__(self, client: Any, resources: Resources) -> None:
        self._client, self._resources = client, resources

    @property
    def slots(self) -> int:
        with self._in_touch():
            return max(sum(self._client.nthreads().values()), 1)

    @property
    def memory(self) -> int:
        with self._in_touch():
            workers = self._client.scheduler_info().get("workers", {}).values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        if self._resources.memory_limit or not limits:
            return self._resources.memory
        return int(DEFAULT_SHARE * min(limits))

    def check_sees(self, locations: Sequence[Location]) -> None:
        from streampca import __version__

        paths = [location.path for location in locations[:2] if location.local]

        # Defined here so that it is sent by value: a worker may lack this package.
        def look() -> tuple[str | None, list[str]]:
            import importlib.util
            import os

            found = importlib.util.find_spec("streampca")
            version = getattr(__import__("streampca"), "__version__", None) if found else None
            return version, [path for path in paths if not os.path.exists(path)]

        with self._in_touch():
            answers = self._client.run(look, on_error="ignore")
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

    def run(
        self, wave: Wave, inputs: Mapping[Any, Any], keys: list[Key], at_once: int, on_leaf: OnLeaf
    ) -> Sequence[Any]:
        from distributed import KilledWorker

        ticks = [wave.after(leaf, partial(_tell, None, 0)) for leaf in wave.leaves if on_leaf]
        graph = {**inputs, **wave.graph}
        # Dask gives up on a task that was on several dying workers, even if it was not the cause.
        for _ in range(_ATTEMPTS):
            try:
                with self._in_touch():
                    return self._attempt(graph, keys, ticks, on_leaf)
            except KilledWorker as error:
                killed = error
        raise ClusterError(
            "Workers keep dying on the same task. If they run out of memory, lower memory_limit "
            "(--memory-limit) or give them more."
        ) from killed

    def _attempt(
        self, graph: dict[Any, Any], keys: list[Key], ticks: list[Key], on_leaf: OnLeaf
    ) -> Sequence[Any]:
        from distributed import as_completed

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # one matrix, sent once
            try:
                futures = self._client.get(graph, [*keys, *ticks], sync=False)
            except TypeError as error:
                raise ClusterError(
                    f"The work cannot be sent to the cluster ({error.__cause__ or error}). A "
                    "preprocess function must be picklable: open files and locks inside it."
                ) from error
        results, pending = futures[: len(keys)], futures[len(keys) :]
        position = {key: index for index, key in enumerate(ticks)}
        try:
            for tick in as_completed(pending):
                if tick.status != "finished":
                    break
                _tell(on_leaf, position[tick.key], None)
                tick.release()  # or a dying worker would have its leaf computed again
            return list(self._client.gather(results))
        except BaseException:
            with suppress(Exception):
                self._client.cancel(futures)
            raise
        finally:
            for future in futures:
                future.release()

    @contextmanager
    def _in_touch(self) -> Iterator[None]:
        """A scheduler that has gone shows as one of several errors, depending on the moment."""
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

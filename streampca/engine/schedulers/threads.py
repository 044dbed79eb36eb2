"""Running a wave on threads of this process."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from streampca.core.linalg.blas import one_blas_thread
from streampca.core.stats.tree import Tree
from streampca.data.memory.block_store import BlockStore
from streampca.data.provenance import Provenance
from streampca.engine.plan import Task
from streampca.engine.resources import Resources
from streampca.engine.schedulers.graph import WaveGraph
from streampca.engine.stretches import Work, run_stretch

OnFinished = Callable[[Task], None]


class Threads:
    """The Scheduler for threads of this process."""

    local = True
    processes = 1

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self.memory = resources.memory

    @property
    def slots(self) -> int:
        """The number of threads."""
        return self._resources.threads

    threads_in_a_process = slots

    def check_sees(self, provenance: Provenance) -> None:
        """Accept any source, since this process has opened it already."""

    @contextmanager
    def stores(self, memory_bytes: int, use_scratch: bool) -> Iterator[list[Any]]:
        """Provide the one store that all the threads share."""
        with closing(BlockStore(memory_bytes, use_scratch)) as store:
            yield [store]

    def run(
        self, work: Work, inputs: Mapping[Any, Any], on_finished: OnFinished | None, joined: bool
    ) -> list[Any]:
        """Run a wave. Dask is needed only where it computes the parts' rows."""
        if any(part.needs for task in work.tasks for part in task):
            return _run_with_dask(work, WaveGraph(work, inputs, joined=joined), on_finished)
        roots = _Team(work, on_finished).run()
        return [Tree(roots=tuple(roots)).total()] if joined else roots


class _Team:
    """Threads that take the stretches in order. Whoever finishes a pair of subtrees merges it."""

    def __init__(self, work: Work, on_finished: OnFinished | None) -> None:
        self._work, self._on_finished = work, on_finished
        self._roots = work.roots
        self._untaken = list(work.stretches())[::-1]
        self._finished: dict[range, Any] = {}
        self._errors: dict[int, BaseException] = {}
        self._stopping = False
        self._lock = threading.Lock()

    def run(self) -> list[Any]:
        """Return the summary of each root. No thread outlives an error."""
        count = min(self._work.at_once, len(self._untaken))
        helpers = [
            threading.Thread(target=self._take_stretches, name="streampca")
            for _ in range(count - 1)
        ]
        with one_blas_thread():
            try:
                for helper in helpers:
                    helper.start()
                self._take_stretches()
                for helper in helpers:
                    helper.join()
            finally:
                self._stopping = True
                for helper in filter(threading.Thread.is_alive, helpers):
                    helper.join()
        if self._errors:
            try:
                raise self._errors[min(self._errors)]  # the earliest in the data
            finally:  # their tracebacks lead back here, and a cycle would keep the tasks' memory
                self._errors.clear()
        return [self._finished[root] for root in self._roots]

    def _take_stretches(self) -> None:
        work = self._work
        while stretch := self._next():
            try:
                self._merge_upwards(
                    stretch,
                    run_stretch(
                        work.fold,
                        work.tasks_of(stretch),
                        work.allowance,
                        work.store_of(stretch),
                        after_task=self._after_task,
                    ),
                )
            except _Stopped:
                return
            except BaseException as error:
                self._errors[stretch.start if isinstance(error, Exception) else -1] = error
                self._stopping = True

    def _next(self) -> range | None:
        with self._lock:
            return self._untaken.pop() if self._untaken and not self._stopping else None

    def _after_task(self, task: Task) -> None:
        if self._stopping:
            raise _Stopped
        if self._on_finished:
            self._on_finished(task)

    def _merge_upwards(self, leaves: range, summary: Any) -> None:
        """Merge a subtree with each sibling that is finished already, and put the result by."""
        while True:
            start = leaves.start ^ len(leaves)
            sibling = range(start, start + len(leaves))
            with self._lock:
                if leaves in self._roots or sibling not in self._finished:
                    self._finished[leaves] = summary
                    return
                other = self._finished.pop(sibling)
            summary = other + summary if start < leaves.start else summary + other
            del other
            leaves = range(min(start, leaves.start), max(sibling.stop, leaves.stop))


class _Stopped(Exception):
    """Ends a stretch early, because another has failed."""


def _run_with_dask(work: Work, wave: WaveGraph, on_finished: OnFinished | None) -> list[Any]:
    from dask.threaded import get

    ticks = []
    if on_finished:
        for stretch, key in wave.stretches.items():
            ticks.append(wave.after(key, partial(_report, on_finished, work.tasks_of(stretch))))
    # Leaving the block waits for running tasks, so none outlives an error.
    with ThreadPoolExecutor(work.at_once, "streampca") as pool:
        return list(get(wave.graph, [*wave.results, *ticks], pool=pool))[: len(wave.results)]


def _report(on_finished: OnFinished, tasks: Any, result: object) -> None:
    for task in tasks:
        on_finished(task)

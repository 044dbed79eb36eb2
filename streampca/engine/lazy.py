"""A function of each task's rows, as a Dask array that reads nothing until it is computed."""

import os
import pickle
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.data.source import Part, Source, rows_of
from streampca.engine.plan import Task
from streampca.engine.stretches import run_fold
from streampca.errors import ClusterError

# From some parts to their results, which it writes to the keyword `out` unless that is None.
Fold = Callable[..., Array]
# Each chunk looks at this many local files again after reading. A folder, a store or more files
# would cost more than the chunk, and are looked at once for each compute.
_MOST_FILES_CHECKED_AGAIN = 64


def lazy_rows(
    source: Source, tasks: Sequence[Task], fold: Fold, width: int, dtype: np.dtype
) -> Any:
    """Return a Dask array with one chunk for each task. It refuses files that have changed."""
    from streampca.engine.lazy_array import InPlaceArray

    name, tasks = f"project-{uuid.uuid4().hex}", tasks or [()]
    graph = partial(_graph, name, source, tasks, fold)
    lengths = tuple(np.nan if rows is None else rows for rows in map(rows_of, tasks))
    array = InPlaceArray(graph(), name, (lengths, (width,)), meta=np.empty((0, width), dtype))
    if not np.isnan(lengths).any():
        array.graph_writing_to = {name: graph}
    return array


def _graph(
    name: str, source: Source, tasks: Sequence[Task], fold: Fold, out: Array | None = None
) -> dict[Any, Any]:
    """Return the graph of the array. With `out`, each chunk is written to its place in that."""
    from dask.task_spec import DataNode, TaskRef
    from dask.task_spec import Task as DaskTask

    fold_key, check_key, tasks_key = (f"{role}-{name}" for role in ("recipe", "check", "parts"))
    watched = source.provenance.of_arrays_alone()
    if _is_cheap_to_check(watched):
        fold = partial(_fold_then_check, fold, watched)
    graph = {
        **source.graph,
        fold_key: DataNode(fold_key, fold),
        check_key: DaskTask(check_key, watched.check_unchanged),
    }
    if not source.capabilities.travels:
        graph[tasks_key] = DataNode(tasks_key, _LocalTasks(source.name, tasks))
    stop = 0
    for index, task in enumerate(tasks):
        key = (name, index, 0)
        start, stop = stop, stop + (rows_of(task) or 0)
        target = None if out is None else out[start:stop]
        parts: Any = task
        if not source.capabilities.travels:
            parts = DaskTask(None, _LocalTasks.get, TaskRef(tasks_key), index)
        chunks = [TaskRef(need) for part in task for need in part.needs]
        shared = (TaskRef(check_key), TaskRef(fold_key))
        graph[key] = DaskTask(key, _chunk, *shared, target, parts, *chunks)
    return graph


def _chunk(checked: None, fold: Fold, out: Array | None, parts: Task, *chunks: Any) -> Any:
    """Compute one chunk. `checked` only makes it wait for the check of the files."""
    return run_fold(partial(fold, out=out), parts, *chunks)


def _is_cheap_to_check(watched: Provenance) -> bool:
    if not 0 < len(watched.files) <= _MOST_FILES_CHECKED_AGAIN:
        return False
    return all(file.location.local and os.path.isfile(file.location.path) for file in watched.files)


def _fold_then_check(
    fold: Fold, watched: Provenance, parts: Sequence[Part], out: Array | None
) -> Array:
    rows = fold(parts, out=out)
    watched.check_unchanged()
    return rows


class _LocalTasks:
    """The tasks of a source that may be tied to this process, such as an open file's.

    Whoever computes the array chooses where. If the tasks cannot be sent there, an empty holder
    arrives in their place, and says so.
    """

    def __init__(self, name: str, tasks: Sequence[Task] | None) -> None:
        self._name = name
        self._tasks = tasks

    def get(self, index: int) -> Task:
        """Return the parts of one task."""
        if self._tasks is None:
            raise ClusterError(
                f"{self._name}: can be read only in the process that opened it, not by the "
                'workers. Use compute(scheduler="threads") or write_scores, or close it and pass '
                "its path."
            )
        return self._tasks[index]

    def __dask_tokenize__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped]

        try:
            return _unpickled_tasks, (self._name, cloudpickle.dumps(self._tasks))
        except Exception:  # each library refuses in its own way
            return _LocalTasks, (self._name, None)


def _unpickled_tasks(name: str, pickled: bytes) -> _LocalTasks:
    return _LocalTasks(name, pickle.loads(pickled))

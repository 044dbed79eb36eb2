"""The Dask graph of one wave, and what its tasks run."""

import operator
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from streampca.core.linalg.blas import one_blas_thread
from streampca.data.source import Part
from streampca.engine.plan import Step, Task

# A name, the first leaf that the result covers, and how many leaves it covers.
Key = tuple[str, int, int]
# A fold that holds more than this goes to each worker once. A smaller one is cheaper to repeat,
# because a dependency draws the tasks to the worker that holds it.
_MOST_REPEATED_BYTES = 1 << 20

# For each wave that is running in this process, what bounds its tasks at once.
_gates: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
_gates_lock = threading.Lock()


def run_fold(fold: Callable[[Sequence[Part]], Any], parts: Task, *chunks: Any) -> Any:
    """Fold the parts of one task. `chunks` are the values of their `needs`, in order."""
    values = iter(chunks)
    bound = []
    for part in parts:
        if part.needs:
            read = partial(part.read, *islice(values, len(part.needs)))
            bound.append(replace(part, read=read))
        else:
            bound.append(part)
    with one_blas_thread():
        return fold(bound)


def _run_gated(wave: str, at_once: int, fold: "_Opaque", parts: "_Opaque", *chunks: Any) -> Any:
    """Run a task when there is room for it: a worker may have more threads than memory."""
    with _gates_lock:
        gate = _gates.setdefault(wave, threading.Semaphore(at_once))
    with gate:
        return run_fold(fold.value, parts.value, *chunks)


class _Opaque:
    """Keeps Dask from searching a value for keys, and from hashing it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class Wave:
    """Tasks `first`, `first + 1`, ... of a pass, and their merges."""

    def __init__(
        self,
        step: Step[Any],
        tasks: Sequence[Task],
        *,
        first: int,
        at_once: int,
        inputs: Mapping[Any, Any],
    ) -> None:
        """`inputs` is the graph that computes what the parts need."""
        from dask.task_spec import DataNode, TaskRef

        self.at_once = at_once
        self.graph: dict[Any, Any] = dict(inputs)
        self.leaves: list[Key] = []
        self._first = first
        # Keys are new for every run: a long-lived cluster must not answer from yesterday's.
        self._token = uuid.uuid4().hex
        fold: Any = _Opaque(step.fold)
        if step.shared_bytes > _MOST_REPEATED_BYTES:
            fold_key = f"recipe-{self._token}"
            self.graph[fold_key] = DataNode(fold_key, fold)
            fold = TaskRef(fold_key)
        name = f"{step.label.replace(' ', '-')}-{self._token}"
        for index, parts in enumerate(tasks, first):
            key = (name, index, 1)
            chunks = [TaskRef(need) for part in parts for need in part.needs]
            self._call(key, _run_gated, self._token, at_once, fold, _Opaque(parts), *chunks)
            self.leaves.append(key)

    def merge(self, leaves: range) -> Key:
        """Add the merges of a whole subtree, and return the key of its root."""
        if len(leaves) == 1:
            return self.leaves[leaves.start - self._first]
        half = len(leaves) // 2
        return self._add(self.merge(leaves[:half]), self.merge(leaves[half:]))

    def total(self, roots: Sequence[Key]) -> Key:
        """Join subtrees from the right, as Tree.total does, and return the key of the result."""
        return reduce(lambda right, left: self._add(left, right), roots[::-1])

    def after(self, leaf: Key, function: Callable[[Any], None]) -> Key:
        """Add a task that follows a leaf without keeping its result alive, and return its key."""
        from dask.task_spec import TaskRef

        return self._call((f"progress-{self._token}", leaf[1], 1), function, TaskRef(leaf))

    def _add(self, left: Key, right: Key) -> Key:
        from dask.task_spec import TaskRef

        key = (f"merge-{self._token}", left[1], left[2] + right[2])
        return self._call(key, operator.add, TaskRef(left), TaskRef(right))

    def _call(self, key: Key, function: Callable[..., Any], *arguments: Any) -> Key:
        from dask.task_spec import Task as DaskTask

        self.graph[key] = DaskTask(key, function, *arguments)
        return key

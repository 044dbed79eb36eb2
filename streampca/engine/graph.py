"""The Dask graph of one wave, and what its tasks run."""

import operator
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any
from weakref import WeakValueDictionary

from streampca.core.linalg.blas import one_blas_thread
from streampca.data.source import Part
from streampca.engine.plan import Step, Task

Key = tuple[str, int, int]
_gates: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
_gates_lock = threading.Lock()


def run_fold(fold: Callable[[Sequence[Part]], Any], parts: Task, *chunks: Any) -> Any:
    values = iter(chunks)
    bound = [
        replace(part, read=partial(part.read, *[next(values) for _ in part.needs]))
        if part.needs
        else part
        for part in parts
    ]
    with one_blas_thread():
        return fold(bound)


def _gated(run: str, at_once: int, fold: Any, parts: "_Opaque", *chunks: Any) -> Any:
    """A worker may have more threads than the memory limit has room for."""
    with _gates_lock:
        gate = _gates.setdefault(run, threading.Semaphore(at_once))
    with gate:
        return run_fold(fold.value, parts.value, *chunks)


class _Opaque:
    """Keeps Dask from searching a value for keys, and from hashing it."""

    def __init__(self, value: Any) -> None:
        self.value, self._token = value, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class Wave:
    """Tasks `first`, `first + 1`, ... of a pass, and their merges."""

    def __init__(self, step: Step[Any], tasks: Sequence[Task], first: int, at_once: int) -> None:
        from dask.task_spec import DataNode, TaskRef
        from dask.task_spec import Task as Call

        # Keys are new for every run: a long-lived cluster must not answer from yesterday's.
        self._token, self._name = uuid.uuid4().hex, step.label.replace(" ", "-")
        self._call, self._ref = Call, TaskRef
        self.graph: dict[Any, Any] = {}
        recipe: Any = _Opaque(step.fold)
        # A large matrix goes to each worker once. A small one is cheaper to repeat, because
        # a dependency draws the tasks to the worker that holds it.
        if step.shared_bytes > 1 << 20:
            name = f"recipe-{self._token}"
            self.graph[name], recipe = DataNode(name, recipe), TaskRef(name)
        self.leaves: list[Key] = []
        for index, parts in enumerate(tasks, first):
            key = (f"{self._name}-{self._token}", index, 1)
            chunks = [TaskRef(need) for part in parts for need in part.needs]
            arguments = (self._token, at_once, recipe, _Opaque(parts), *chunks)
            self.graph[key] = Call(key, _gated, *arguments)
            self.leaves.append(key)
        self._first = first

    def merge(self, leaves: range) -> Key:
        """The key of a whole subtree."""
        if len(leaves) == 1:
            return self.leaves[leaves.start - self._first]
        half = len(leaves) // 2
        return self.add(self.merge(leaves[:half]), self.merge(leaves[half:]))

    def total(self, roots: Sequence[Key]) -> Key:
        """Subtrees joined from the right, as Tree.total joins them."""
        return reduce(lambda right, left: self.add(left, right), roots[::-1])

    def add(self, left: Key, right: Key) -> Key:
        key = (f"merge-{self._token}", left[1], left[2] + right[2])
        self.graph[key] = self._call(key, operator.add, self._ref(left), self._ref(right))
        return key

    def after(self, leaf: Key, function: Callable[[Any], None]) -> Key:
        """A task that follows a leaf without keeping its result alive."""
        key = (f"progress-{self._token}", leaf[1], 1)
        self.graph[key] = self._call(key, function, self._ref(leaf))
        return key

"""The Dask graph of one wave."""

import operator
import pickle
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

from streampca.engine.stretches import Work, run_stretch

# A name, the first leaf that the result covers, and how many leaves it covers.
Key = tuple[str, int, int]
# A fold that holds more than this goes to each worker once. A smaller one is cheaper to repeat,
# because a dependency draws the tasks to the worker that holds it.
_MOST_REPEATED_BYTES = 1 << 20

# For each wave that is running in this process, what bounds its stretches at once.
_gates: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
_gates_lock = threading.Lock()


class WaveGraph:
    """A Dask task for each stretch of a wave, and for each merge above them."""

    def __init__(self, work: Work, inputs: Mapping[Any, Any], *, joined: bool) -> None:
        """`inputs` computes what the parts need. If `joined`, the roots are merged too."""
        from dask.task_spec import DataNode, TaskRef

        self.graph: dict[Any, Any] = dict(inputs)
        self.stretches: dict[range, Key] = {}
        # Keys are new for every run: a long-lived cluster must not answer from yesterday's.
        self._token = uuid.uuid4().hex
        fold: Any = _Opaque(work.fold)
        # With stores, it is they that must draw the tasks.
        if work.shared_bytes > _MOST_REPEATED_BYTES and not work.stores:
            fold_key = f"recipe-{self._token}"
            self.graph[fold_key] = DataNode(fold_key, fold)
            fold = TaskRef(fold_key)
        name = f"{work.label.replace(' ', '-')}-{self._token}"
        for stretch in work.stretches():
            tasks = work.tasks_of(stretch)
            chunks = [TaskRef(need) for task in tasks for part in task for need in part.needs]
            gate = (self._token, work.at_once)
            self.stretches[stretch] = self._call(
                (name, stretch.start, len(stretch)),
                _run_gated,
                _Opaque(gate),
                fold,
                _Pickled(tasks),
                work.allowance,
                work.store_of(stretch),
                *chunks,
            )
        roots = [self._merge(root) for root in work.roots]
        self.results = [self._total(roots)] if joined else roots

    def after(self, key: Key, function: Callable[[Any], None]) -> Key:
        """Add a task that follows another without keeping its result alive, and return its key."""
        from dask.task_spec import TaskRef

        return self._call((f"progress-{self._token}", key[1], key[2]), function, TaskRef(key))

    def _merge(self, leaves: range) -> Key:
        """Add the merges of a whole subtree, and return the key of its root."""
        if leaves in self.stretches:
            return self.stretches[leaves]
        half = len(leaves) // 2
        return self._add(self._merge(leaves[:half]), self._merge(leaves[half:]))

    def _total(self, roots: Sequence[Key]) -> Key:
        """Join subtrees from the right, as Tree.total does, and return the key of the result."""
        return reduce(lambda right, left: self._add(left, right), roots[::-1])

    def _add(self, left: Key, right: Key) -> Key:
        from dask.task_spec import TaskRef

        key = (f"merge-{self._token}", left[1], left[2] + right[2])
        return self._call(key, operator.add, TaskRef(left), TaskRef(right))

    def _call(self, key: Key, function: Callable[..., Any], *arguments: Any) -> Key:
        from dask.task_spec import Task as DaskTask

        self.graph[key] = DaskTask(key, function, *arguments)
        return key


class _Opaque:
    """Keeps Dask from searching a value for keys, and from hashing it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class _Pickled(_Opaque):
    """Travels as bytes, which spares the scheduler unpacking many small objects to send them on."""

    _pickled: bytes | None = None

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        return {"_token": self._token, "_pickled": self._pickled or cloudpickle.dumps(self.value)}

    def opened(self) -> Any:
        """Return the value, whether or not it has travelled."""
        return pickle.loads(self._pickled) if self._pickled else self.value


def _run_gated(gate: _Opaque, fold: _Opaque, tasks: _Pickled, *arguments: Any) -> Any:
    """Run a stretch when there is room for it: a worker may have more threads than memory."""
    wave, at_once = gate.value
    with _gates_lock:
        semaphore = _gates.setdefault(wave, threading.Semaphore(at_once))
    with semaphore:
        return run_stretch(fold.value, tasks.opened(), *arguments)

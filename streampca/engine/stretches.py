"""What a thread or a worker runs: the fold of a task, or of a stretch of tasks.

A stretch is a whole subtree of the merge tree that one thread does in turn. It gives the same bits
as separate tasks would, but can fetch the bytes of its later tasks while it decodes the first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from streampca.core.cores import lending_cores
from streampca.core.linalg.blas import one_blas_thread
from streampca.core.stats.tree import Tree, subtrees
from streampca.data.derived.kept import keeping_in
from streampca.data.memory.block_store import BlockStore
from streampca.data.source import Part
from streampca.engine.allocator import reusing_freed_memory
from streampca.engine.plan import Task
from streampca.fs.fetch.ahead import reading_ahead
from streampca.fs.locations import Location

Fold = Callable[[Sequence[Part]], Any]

# For a chunk of a lazy result, which runs under no plan of ours.
_LAZY_FETCH_ROOM = 32 << 20


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """What one running stretch may use, beside the memory of its tasks."""

    fetch_room: int = 0  # the bytes that it may fetch ahead
    cores: int = 1  # more than one where there are fewer stretches than cores
    keeps_downloads: bool = False  # whether its bytes go through its store


@dataclass(frozen=True, kw_only=True)
class Work:
    """One wave, ready for a scheduler. Tasks are numbered as the leaves of the merge tree."""

    label: str
    fold: Fold
    shared_bytes: int  # that the fold holds
    tasks: Sequence[Task]
    first: int  # the number of the first task
    stretch_length: int  # a power of two
    at_once: int  # how many stretches one process may run together
    allowance: Allowance
    # Where blocks are kept: a store for each process, or its future.
    stores: Sequence[Any] = ()

    @property
    def roots(self) -> list[range]:
        """The fewest whole subtrees that cover the wave."""
        return list(subtrees(self.first, self.first + len(self.tasks)))

    def stretches(self) -> Iterator[range]:
        """Yield the subtrees that are run as one, in order."""
        for root in self.roots:
            length = min(self.stretch_length, len(root))
            for start in root[::length]:
                yield range(start, start + length)

    def tasks_of(self, stretch: range) -> Sequence[Task]:
        """Return the tasks with these numbers."""
        return self.tasks[stretch.start - self.first : stretch.stop - self.first]

    def store_of(self, stretch: range) -> Any:
        """Return the store for a stretch, which is the same in every pass."""
        if not self.stores:
            return None
        return self.stores[stretch.start // self.stretch_length % len(self.stores)]


def run_stretch(
    fold: Fold,
    tasks: Sequence[Task],
    allowance: Allowance,
    store: BlockStore | None,
    *chunks: Any,
    after_task: Callable[[Task], None] | None = None,
) -> Any:
    """Fold each task and merge the summaries. `chunks` are the values of the parts' `needs`."""
    values = iter(chunks)
    parts = [part for task in tasks for part in task] if allowance.fetch_room else []
    download = (
        store.downloads.download if store and allowance.keeps_downloads else Location.download
    )
    tree: Tree[Any] = Tree()
    with (
        one_blas_thread(),
        reusing_freed_memory(),
        keeping_in(store),
        reading_ahead((part.wanted() for part in parts), allowance.fetch_room, download),
        lending_cores(allowance.cores),
    ):
        for task in tasks:
            tree = tree.push(fold([_with_chunks(part, values) for part in task]))
            if after_task:
                after_task(task)
    return tree.total()


def run_fold(fold: Fold, parts: Task, *chunks: Any) -> Any:
    """Fold the parts of one task outside any Run."""
    wanted = parts[0].wanted() if len(parts) > 1 else ()
    remote = bool(wanted) and not wanted[0].location.local
    allowance = Allowance(fetch_room=_LAZY_FETCH_ROOM if remote else 0)
    return run_stretch(fold, [parts], allowance, None, *chunks)


def _with_chunks(part: Part, values: Iterator[Any]) -> Part:
    if not part.needs:
        return part
    return replace(part, read=partial(part.read, *islice(values, len(part.needs))))
